"""Whether a passage states an answer among the question's own words."""

from functools import lru_cache

from ralm.tasks.grading import words
from uq.estimators.registry import UNIT, register
from uq.records import Item, Unavailable

# Words are compared by their first letters, and short ones are mostly grammar.
_STEM, _SHORTEST_CONTENT_WORD = 5, 4


@register("answer-context", range=UNIT, needs="a prompt, passages", source="ralm")
def answer_context(item: Item) -> float:
    """The share of the question's words that are missing around the answer, where a passage states it best."""
    return 1 - _share_around(item.answer.text, item)


@register("rival-context", range=UNIT, needs="a prompt, passages, samples", source="ralm")
def rival_context(item: Item) -> float:
    """Above a half if a passage has more of the question's words around another answer than around this one."""
    rivals = [other.text for other in item.pool if words(other.text) != words(item.answer.text)]
    return (answer_context(item) + max((_share_around(text, item) for text in rivals), default=0.0)) / 2


def _share_around(text: str, item: Item) -> float:
    if not (item.prompt and item.passages):
        raise Unavailable("needs a prompt and passages")
    question, answer = _stems(item.prompt), _stems(text)
    asked = set(question) - set(answer)
    wanted = {word for word in asked if len(word) >= _SHORTEST_CONTENT_WORD} or asked
    reach, found = len(question), 0
    for passage in item.passages if answer else ():
        stems, start = _stems(f"{passage.heading} {passage.text}"), -1
        for _ in range(stems.count(answer[0])):
            start = stems.index(answer[0], start + 1)
            if stems[start : (end := start + len(answer))] == answer:
                found = max(found, len(wanted.intersection(stems[max(0, start - reach) : end + reach])))
    return found / max(1, len(wanted))


@lru_cache(maxsize=128)
def _stems(text: str) -> tuple[str, ...]:
    return tuple([word[:_STEM] for word in words(text)])
