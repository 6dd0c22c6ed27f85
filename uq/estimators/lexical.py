"""Estimators from how alike the responses are in wording."""

from functools import cache
from itertools import combinations
from statistics import fmean

from ralm.tasks.grading import words
from uq.estimators.registry import register
from uq.records import Item


def rouge_l(first: list[str], second: list[str]) -> float:
    """F1 of the longest common subsequence, which is found a whole row at a time in the bits of one integer."""
    places: dict[str, int] = {}
    for place, word in enumerate(first):
        places[word] = places.get(word, 0) | 1 << place
    row = full = (1 << len(first)) - 1
    for word in second:
        matches = row & places.get(word, 0)
        row = ((row + matches) | (row - matches)) & full
    return 2 * (len(first) - row.bit_count()) / (len(first) + len(second) or 1)


@register("lexsim", range=(-1.0, 0.0), needs="samples", source="Fomicheva et al. 2020")
def lexical_similarity(item: Item) -> float:
    """Minus the mean ROUGE-L of all pairs of responses, in any script."""
    split = cache(words)
    similarity = cache(lambda first, second: 1.0 if first == second else rouge_l(split(first), split(second)))
    return -fmean(similarity(*pair) for pair in combinations([response.text for response in item.pool], 2))


@register("lexsim-bertscore", range=(-1.0, 0.0), needs="samples", cost="encoder: n texts", source="Zhang et al. 2024")
def bertscore_similarity(item: Item) -> float:
    """Minus the mean BERTScore F1 of all pairs of responses."""
    texts = [response.text for response in item.pool]
    vectors = {text: item.models.aligner.token_vectors(text) for text in set(texts)}

    def bertscore(first: str, second: str) -> float:
        cosines = vectors[first] @ vectors[second].T
        if first == second or not cosines.size:
            return float(first == second)
        precision, recall = (max(0.0, float(cosines.max(axis).mean())) for axis in (0, 1))
        return 2 * precision * recall / (precision + recall or 1)

    return -fmean(bertscore(*pair) for pair in combinations(texts, 2))
