"""Estimators over clusters of responses that mean the same."""

import numpy as np

from uq.estimators.likelihood import FIRST_PAPER, SAMPLED_LOGPROBS, entropy
from uq.estimators.meaning import Meanings, clusters, with_answer
from uq.estimators.registry import POSITIVE, UNIT, Asking, register
from uq.nli import CONTRADICT, ENTAIL, NEUTRAL
from uq.records import Item, softmax

CLUSTERING = "NLI: up to n² short pairs"
AGAINST_ANSWER = "NLI: up to 2n short pairs"
# NLI also matches near misses, such as a garbled name with the right one, so its match counts less than an equal text.
_PARAPHRASE_CREDIT = 0.25


def response_masses(item: Item) -> np.ndarray:
    """Each response's share of the probability: beams by their total, samples per token as in Farquhar et al."""
    if item.decoding == "sample":
        return softmax(np.array([response.mean_logprob for response in item.pool]))
    return item.weights


@register("semantic-entropy", range=POSITIVE, needs=SAMPLED_LOGPROBS, cost=CLUSTERING, source="Farquhar et al. 2024")
def semantic_entropy(item: Item) -> Asking[float]:
    """The entropy of the probability that falls on each meaning."""
    masses = response_masses(item)
    return entropy(np.bincount((yield from clusters(item)), masses))


@register("text-entropy", range=POSITIVE, needs=SAMPLED_LOGPROBS, source="ralm")
def text_entropy(item: Item) -> float:
    """Semantic entropy with only equal texts as one meaning; it suits grading by exact match."""
    return entropy(np.bincount(Meanings(item).of, response_masses(item)))


@register("discrete-semantic-entropy", range=POSITIVE, needs="samples", cost=CLUSTERING, source="Farquhar et al. 2024")
def discrete_semantic_entropy(item: Item) -> Asking[float]:
    """The entropy of how many responses have each meaning."""
    return entropy(np.bincount((yield from clusters(item))) / len(item.pool))


@register("num-sets", range=(1.0, np.inf), needs="samples", cost=CLUSTERING, source="Lin et al. 2024")
def number_of_sets(item: Item) -> Asking[float]:
    """The number of different meanings."""
    return float((yield from clusters(item)).max() + 1)


def cluster_logprobs(item: Item) -> Asking[np.ndarray]:
    response_masses(item)  # Without log-probabilities, fail before paying for NLI.
    return group_logprobs(item, (yield from clusters(item)))


def group_logprobs(item: Item, found: np.ndarray) -> np.ndarray:
    """The log of each group's total probability. A sequence that was drawn twice counts once."""
    logprobs = [response.logprob for response in item.pool]
    distinct: dict[object, tuple[int, float]] = {}
    for place, (response, cluster, logprob) in enumerate(zip(item.pool, found, logprobs, strict=True)):
        key = (response.text, len(response.logprobs)) if item.decoding == "sample" else place
        distinct.setdefault(key, (cluster, logprob))
    totals = np.full(found.max() + 1, -np.inf)
    for cluster, logprob in distinct.values():
        totals[cluster] = np.logaddexp(totals[cluster], logprob)
    return np.minimum(totals, 0.0)


@register("cluster-probability", range=POSITIVE, needs=SAMPLED_LOGPROBS, cost=CLUSTERING, source="ralm")
def cluster_probability(item: Item) -> Asking[float]:
    """Minus the log of the total probability of the answer's meaning."""
    return -float((yield from cluster_logprobs(item))[0])


@register("paper-se", range=POSITIVE, needs=SAMPLED_LOGPROBS, cost=CLUSTERING, source=f"{FIRST_PAPER}, eq. 5")
def paper_semantic_entropy(item: Item) -> Asking[float]:
    """Minus the mean log-probability of the clusters; on beams it runs backwards."""
    return -float((yield from cluster_logprobs(item)).mean())


@register("agreement", range=UNIT, needs="samples", cost=AGAINST_ANSWER, source="ralm")
def agreement(item: Item) -> Asking[float]:
    """One minus the share of samples that match the answer: fully by text, in part by entailment both ways."""
    meanings = Meanings(item)
    credit = np.zeros(len(meanings))
    credit[0] = 1
    credit[(yield from meanings.equivalent(0, list(range(1, len(meanings)))))] = _PARAPHRASE_CREDIT
    return 1 - float(credit[meanings.of[1:]].mean())


@register(
    "cocoa", range=POSITIVE, needs="log-probabilities, samples", cost=AGAINST_ANSWER, source="Vashurin et al. 2025"
)
def cocoa(item: Item) -> Asking[float]:
    """msp times how unlike the answer its samples are, likeness being the mean entailment of both directions."""
    surprise = -item.answer.logprob
    both_ways = (yield from with_answer(item, True)) + (yield from with_answer(item, False))
    return surprise * float(1 - both_ways[:, ENTAIL].mean() / 2)


@register(
    "semantic-density",
    range=(-1.0, 0.0),
    needs=SAMPLED_LOGPROBS,
    cost=AGAINST_ANSWER,
    source="Qiu and Miikkulainen 2024",
)
def semantic_density(item: Item) -> Asking[float]:
    """Minus the probability-weighted closeness of the distinct responses to the answer."""
    texts = [response.text for response in item.pool]
    first = [place for place, text in enumerate(texts) if texts.index(text) == place]
    weights = softmax(np.array([item.pool[place].mean_logprob for place in first]))
    found = yield from with_answer(item, True)
    closeness = np.append(1.0, 1 - found[:, CONTRADICT] - found[:, NEUTRAL] / 2)
    return -float(weights @ closeness[first])
