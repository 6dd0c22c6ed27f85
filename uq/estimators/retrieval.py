"""Estimators that use what the retriever and the reader know about each passage."""

import numpy as np

from ralm.settings import DEFAULT_PRIOR
from uq.estimators.context import answer_context, rival_context
from uq.estimators.likelihood import SAMPLED_LOGPROBS
from uq.estimators.meaning import Meanings
from uq.estimators.registry import POSITIVE, UNIT, register
from uq.estimators.semantic import group_logprobs, text_entropy
from uq.records import Item, Unavailable, softmax

_LIKELIHOODS = "the answer's likelihood under each passage"
_SCORES = "retrieval scores"
# Chosen on SciQ's training questions.
_ANSWER_WEIGHT, _RIVAL_WEIGHT = 3, 4


def passage_evidence(logprobs: np.ndarray, relevances: np.ndarray | None) -> np.ndarray:
    """The log of each passage's retrieval weight times the answer's likelihood under it alone."""
    tempered = np.zeros(len(logprobs)) if relevances is None else relevances / DEFAULT_PRIOR
    return logprobs + tempered - np.logaddexp.reduce(tempered)


def _relevances_if_any(item: Item) -> np.ndarray | None:
    try:
        return item.passage_values("relevance", _SCORES)
    except Unavailable:
        return None


@register("passage-likelihood", range=POSITIVE, needs=_LIKELIHOODS, source="ralm")
def passage_likelihood(item: Item) -> float:
    """Minus the log of the answer's likelihood under each passage alone, weighted by retrieval score."""
    evidence = passage_evidence(item.passage_values("logprob", _LIKELIHOODS), _relevances_if_any(item))
    return max(0.0, -float(np.logaddexp.reduce(evidence)))


@register("combined", range=POSITIVE, needs=f"{SAMPLED_LOGPROBS}; {_LIKELIHOODS}", source="ralm")
def combined(item: Item) -> float:
    """text-entropy, plus minus the log-probability of the answer's text in any spelling, plus passage-likelihood."""
    return text_entropy(item) - float(group_logprobs(item, Meanings(item).of)[0]) + passage_likelihood(item)


@register("combined-context", range=POSITIVE, needs=f"{SAMPLED_LOGPROBS}; {_LIKELIHOODS}; a prompt", source="ralm")
def combined_with_context(item: Item) -> float:
    """combined, plus three times answer-context and four times rival-context."""
    return combined(item) + _ANSWER_WEIGHT * answer_context(item) + _RIVAL_WEIGHT * rival_context(item)


@register("passage-disagreement", range=UNIT, needs=_LIKELIHOODS, source="ralm")
def passage_disagreement(item: Item) -> float:
    """One minus the passages' mean likelihood of the answer, as a share of the highest."""
    shares = softmax(item.passage_values("logprob", _LIKELIHOODS))
    return float(1 - shares.mean() / shares.max())


@register("retrieval-score", needs=_SCORES, source="ralm")
def retrieval_score(item: Item) -> float:
    """Minus the best passage's retrieval score, on the scale of a cosine."""
    return -float(item.passage_values("relevance", _SCORES).max())


@register("retrieval-margin", range=(-np.inf, 0.0), needs=_SCORES, source="ralm")
def retrieval_margin(item: Item) -> float:
    """Minus the lead of the best passage over the second."""
    relevances = np.sort(item.passage_values("relevance", _SCORES))
    if len(relevances) < 2:
        raise Unavailable("needs two passages or more")
    return float(relevances[-2] - relevances[-1])
