"""LUQ as published, its two variants, and SelfCheckNLI."""

from collections.abc import Callable, Sequence

import numpy as np

from ralm.common.batching import regroup
from uq.estimators.registry import UNIT, Asking, BySentence, register
from uq.facts import response_facts
from uq.nli import support
from uq.records import Item, Response, Unavailable, check_pairs

_LUQ = "Zhang et al. 2024"

Premises = Callable[[Response], list[str]]


def sentence_texts(response: Response) -> list[str]:
    return [sentence.text for sentence in response.sentences]


def answer_sentences(item: Item) -> list[str]:
    if not item.answer.sentences:
        raise Unavailable("the answer has no sentence")
    return sentence_texts(item.answer)


def _whole(response: Response) -> list[str]:
    return [response.text.strip()] if response.sentences else []


def _supports(item: Item, claims: Sequence[list[str]], premises: Premises) -> Asking[list[np.ndarray]]:
    """For response i with `claims[i]`: [claims, other responses], the best support by any of that one's premises.

    An empty response supports nothing.
    """
    offered = [premises(response) for response in item.pool]
    total = sum(map(len, offered))
    check_pairs(sum(len(stated) * (total - len(offered[i])) for i, stated in enumerate(claims)))
    others = [[own for j, own in enumerate(offered) if j != i] for i in range(len(claims))]
    cells = [(claim, own) for i, stated in enumerate(claims) for claim in stated for own in others[i]]
    found = support((yield [(premise, claim) for claim, own in cells for premise in own]))
    best = [max(own, default=0.0) for own in regroup(found, (len(own) for _, own in cells))]
    return [
        np.reshape(own, (-1, len(offered) - 1)) for own in regroup(best, (len(c) * (len(offered) - 1) for c in claims))
    ]


def _luq(supports: list[np.ndarray]) -> float:
    """A response that claims nothing counts as wholly uncertain, as a refusal does."""
    return float(np.mean([1 - own.mean() if own.size else 1.0 for own in supports]))


def by_sentence(supports: np.ndarray, value: float | None = None) -> BySentence:
    uncertainties = 1 - supports.mean(1)
    evidence = [{"support": own.round(4).tolist()} for own in supports]
    return BySentence(float(uncertainties.mean()) if value is None else value, uncertainties.tolist(), evidence)


def _over_all_responses(item: Item, premises: Premises) -> Asking[BySentence]:
    answer_sentences(item)
    supports = yield from _supports(item, list(map(sentence_texts, item.pool)), premises)
    return by_sentence(supports[0], _luq(supports))


@register("luq", range=UNIT, needs="samples", cost="NLI: n² m long pairs", source=_LUQ)
def luq(item: Item) -> Asking[BySentence]:
    """One minus the support of each response's sentences by each other response, over all n + 1."""
    return (yield from _over_all_responses(item, _whole))


@register("luq-pair", range=UNIT, needs="samples", cost="NLI: n² m² short pairs", source=_LUQ)
def luq_pair(item: Item) -> Asking[BySentence]:
    """LUQ with the best single sentence of the other response as premise."""
    return (yield from _over_all_responses(item, sentence_texts))


@register("luq-atomic", range=UNIT, needs="samples; facts or a generator", cost="NLI: n² f long pairs", source=_LUQ)
def luq_atomic(item: Item) -> Asking[float]:
    """LUQ over atomic facts in place of sentences."""
    return _luq((yield from _supports(item, response_facts(item, item.pool), _whole)))


@register("selfcheck-nli", range=UNIT, needs="samples", cost="NLI: n m long pairs", source="Manakul et al. 2023")
def selfcheck_nli(item: Item) -> Asking[BySentence]:
    """How much the samples contradict each sentence of the answer: LUQ for the answer alone."""
    return by_sentence((yield from _supports(item, [answer_sentences(item)], _whole))[0])
