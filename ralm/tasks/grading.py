"""When an answer counts as right."""

import re
import string
import unicodedata
from collections import Counter
from collections.abc import Sequence

_WITHOUT_PUNCTUATION = str.maketrans("", "", string.punctuation)
_ARTICLES = re.compile(r"\b(a|an|the)\b")
# Scripts written without spaces count each character as a word.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(
    f"[{_UNSPACED}]|(?:[^\\W_{_UNSPACED}]|[\u0300-\u036f\u0591-\u05c7\u064b-\u065f\u0900-\u0963\u0966-\u0dff])+"
)


def words(text: str) -> list[str]:
    """Lower-cased words of any script, without punctuation."""
    return _WORD.findall(unicodedata.normalize("NFKC", text).casefold())


def normalize_answer(text: str) -> str:
    """SQuAD's rule, which ATLAS uses. An answer that is only an article or a sign, such as "A" or "+", stays itself."""
    lowered = unicodedata.normalize("NFKC", text).lower()
    bare = lowered.translate(_WITHOUT_PUNCTUATION)
    return " ".join(_ARTICLES.sub(" ", bare).split() or bare.split() or lowered.split())


def exact_match(answer: str, gold: Sequence[str]) -> float:
    return float(normalize_answer(answer) in map(normalize_answer, gold))


def mentions(answer: str, gold: Sequence[str]) -> float:
    """For long answers, which never equal a gold one: whether one stands in it, as whole words."""
    said = f" {' '.join(words(answer))} "
    return float(any(words(text) and f" {' '.join(words(text))} " in said for text in gold))


def token_f1(answer: str, gold: Sequence[str]) -> float:
    given = Counter(normalize_answer(answer).split())
    wanted = [Counter(normalize_answer(text).split()) for text in gold]
    return max(2 * (given & own).total() / (given.total() + own.total() or 1) for own in wanted)


def grade(answer: str, gold: Sequence[str], closed: bool) -> float:
    """With a `closed` set of options the spelling is exact: the labels "C" and "C++" are not one."""
    return float(answer in gold) if closed else exact_match(answer, gold)
