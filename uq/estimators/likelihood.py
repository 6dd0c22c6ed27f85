"""Estimators that need only the generator's token probabilities."""

from statistics import fmean

import numpy as np

from uq.estimators.registry import POSITIVE, register
from uq.records import Item, Response, Unavailable

LOGPROBS = "log-probabilities"
SAMPLED_LOGPROBS = "samples with log-probabilities"
FIRST_PAPER = "Wagle et al. 2023"


def entropy(shares: np.ndarray) -> float:
    shares = shares[shares > 0]
    return max(0.0, float(-shares @ np.log(shares)))


@register("msp", range=POSITIVE, needs=LOGPROBS, source="Fadeeva et al. 2023")
def msp(item: Item) -> float:
    """Minus the answer's log-probability."""
    return -item.answer.logprob


@register("token-entropy", range=POSITIVE, needs="token entropies", source="Fomicheva et al. 2020")
def token_entropy(item: Item) -> float:
    """The mean entropy of the next-token distribution along the answer."""
    if not item.answer.entropies:
        raise Unavailable("needs token entropies")
    return fmean(item.answer.entropies)


@register("pe", range=POSITIVE, needs=SAMPLED_LOGPROBS, source="Malinin and Gales 2021")
def predictive_entropy(item: Item) -> float:
    """Predictive entropy: the expected negative log-probability, with beams weighted by their probability."""
    return float(-item.weights @ [response.logprob for response in item.pool])


@register("npe", range=POSITIVE, needs=SAMPLED_LOGPROBS, source="Malinin and Gales 2021")
def normalised_predictive_entropy(item: Item) -> float:
    """Predictive entropy per token."""
    return float(-item.weights @ [response.mean_logprob for response in item.pool])


register("mcse", range=POSITIVE, needs=SAMPLED_LOGPROBS, source="Malinin and Gales 2021")(predictive_entropy)


def _probabilities(response: Response) -> np.ndarray:
    if not response.logprobs:
        raise Unavailable("needs token log-probabilities")
    return np.exp(response.logprobs)


def _printed_entropy(response: Response) -> float:
    return float(-_probabilities(response) @ response.logprobs)


@register("paper-pe", range=POSITIVE, needs=SAMPLED_LOGPROBS, source=f"{FIRST_PAPER}, eq. 2")
def paper_pe(item: Item) -> float:
    """The printed predictive entropy, minus sign restored: -p log p of the emitted tokens."""
    return fmean(map(_printed_entropy, item.pool))


@register("paper-npe", range=(0.0, 1 / np.e), needs=SAMPLED_LOGPROBS, source=f"{FIRST_PAPER}, eq. 3")
def paper_npe(item: Item) -> float:
    """The printed predictive entropy per token, minus sign restored."""
    return fmean(_printed_entropy(response) / len(response.logprobs) for response in item.pool)


@register("paper-code-npe", range=(0.0, 1 / np.e), needs=SAMPLED_LOGPROBS, source=f"{FIRST_PAPER}, released code")
def paper_code_npe(item: Item) -> float:
    """How even the emitted tokens' probabilities are; near ln(n)/n for n tokens, whatever the confidence."""
    return fmean(entropy(own / (own.sum() or 1)) / len(own) for own in map(_probabilities, item.pool))
