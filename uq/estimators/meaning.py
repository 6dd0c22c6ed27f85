"""Which responses say the same thing. Every method that compares whole responses asks NLI these same pairs."""

import re
import unicodedata

import numpy as np

from uq.estimators.registry import Asking
from uq.nli import ENTAIL, Pair
from uq.records import Item, Response

# Narrower than the grading rule, which would make "3.5" and "35", or "-1" and "1", the same answer.
_WITHOUT_MEANING = re.compile(r"^[\s\"'“”‘’]*((a|an|the)\s+(?=\S))?|[\s\"'“”‘’.,;:!?。]+$")


def same_text_key(item: Item, response: Response) -> str:
    """Responses with one key need no NLI to be the same."""
    if item.is_closed:
        return response.text
    return _WITHOUT_MEANING.sub("", " ".join(unicodedata.normalize("NFKC", response.text).casefold().split()))


class Meanings:
    """The pool's distinct texts, each with the question in front; `of[i]` is the text of pooled response i."""

    def __init__(self, item: Item) -> None:
        keys = [same_text_key(item, response) for response in item.pool]
        distinct = list(dict.fromkeys(keys))
        self.of = np.array([distinct.index(key) for key in keys])
        # Of several spellings always the same one, so that the order of samples does not change what NLI sees.
        spellings = [
            min(r.text.strip() for r, own in zip(item.pool, keys, strict=True) if own == key) for key in distinct
        ]
        self._texts = [f"{item.prompt} {text}".strip() for text in spellings]
        self._comparable = [bool(key) and not item.is_closed for key in distinct]

    def __len__(self) -> int:
        return len(self._texts)

    def probabilities(self, pairs: list[tuple[int, int]]) -> Asking[np.ndarray]:
        """[pairs, 3]. A text entails itself; different labels, and an empty text with any other, contradict."""
        found = np.array([(1.0, 0.0, 0.0) if first == second else (0.0, 0.0, 1.0) for first, second in pairs])
        open_places = [
            place for place, (i, j) in enumerate(pairs) if i != j and self._comparable[i] and self._comparable[j]
        ]
        if open_places:
            asked: list[Pair] = [(self._texts[pairs[place][0]], self._texts[pairs[place][1]]) for place in open_places]
            found[open_places] = np.exp((yield asked))
        return found.reshape(len(pairs), 3)

    def equivalent(self, first: int, others: list[int]) -> Asking[list[int]]:
        """Those of `others` that entail `first` and are entailed by it. Most fail one way, and are not asked back."""
        forward = yield from self.probabilities([(first, other) for other in others])
        entailed = [other for other, found in zip(others, forward, strict=True) if found.argmax() == ENTAIL]
        backward = yield from self.probabilities([(other, first) for other in entailed])
        return [other for other, found in zip(entailed, backward, strict=True) if found.argmax() == ENTAIL]


def clusters(item: Item) -> Asking[np.ndarray]:
    """A cluster number for each pooled response; the answer's is 0. Each joins the first cluster that it fits."""
    meanings = Meanings(item)
    cluster_of = np.zeros(len(meanings), int)
    left, cluster = list(range(len(meanings))), 0
    while left:
        members = [left[0], *(yield from meanings.equivalent(left[0], left[1:]))]
        cluster_of[members] = cluster
        left, cluster = [text for text in left if text not in members], cluster + 1
    found = cluster_of[meanings.of]
    item.record["clusters"] = found.tolist()
    return found


def pairwise(item: Item) -> Asking[np.ndarray]:
    """NLI probabilities for every ordered pair of the pool: [premise, hypothesis, 3]."""
    meanings = Meanings(item)
    size = len(meanings)
    found = yield from meanings.probabilities([(i, j) for i in range(size) for j in range(size)])
    return found.reshape(size, size, 3)[np.ix_(meanings.of, meanings.of)]


def with_answer(item: Item, answer_first: bool) -> Asking[np.ndarray]:
    """NLI probabilities between the answer and each sample, in one direction: [samples, 3]."""
    meanings = Meanings(item)
    return (yield from meanings.probabilities([(0, own) if answer_first else (own, 0) for own in meanings.of[1:]]))
