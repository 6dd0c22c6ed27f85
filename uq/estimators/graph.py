"""Estimators over the graph whose edges say how alike two responses are."""

import numpy as np

from uq.estimators.likelihood import entropy
from uq.estimators.meaning import pairwise
from uq.estimators.registry import POSITIVE, UNIT, Asking, register
from uq.nli import ENTAIL, NEUTRAL
from uq.records import Item

_ALL_PAIRS = "NLI: n² pairs"
_LIN = "Lin et al. 2024"
_ECCENTRICITY_EIGENVALUE = 0.9
_HEAT = 0.3


def _affinity(item: Item) -> Asking[np.ndarray]:
    entailment = (yield from pairwise(item))[..., ENTAIL]
    return (entailment + entailment.T) / 2


def _spectrum(affinity: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    scale = affinity.sum(1) ** -0.5
    return np.linalg.eigh(np.eye(len(affinity)) - scale[:, None] * affinity * scale)


def eigenvalue_sum(affinity: np.ndarray) -> float:
    return float(np.maximum(0, 1 - _spectrum(affinity)[0]).sum())


def eccentricity(affinity: np.ndarray) -> float:
    values, vectors = _spectrum(affinity)
    embedding = vectors[:, values < _ECCENTRICITY_EIGENVALUE]
    return float(np.linalg.norm(embedding - embedding.mean(0)))


def degree(affinity: np.ndarray) -> float:
    return float(1 - affinity.mean())


@register("eigv", range=(1.0, np.inf), needs="samples", cost=_ALL_PAIRS, source=_LIN)
def eigv(item: Item) -> Asking[float]:
    """A soft count of meanings, from the eigenvalues of the graph's Laplacian."""
    return eigenvalue_sum((yield from _affinity(item)))


@register("deg", range=UNIT, needs="samples", cost=_ALL_PAIRS, source=_LIN)
def deg(item: Item) -> Asking[float]:
    """One minus the mean affinity."""
    return degree((yield from _affinity(item)))


@register("ecc", range=POSITIVE, needs="samples", cost=_ALL_PAIRS, source=_LIN)
def ecc(item: Item) -> Asking[float]:
    """The spread of the responses in the graph's spectral embedding."""
    return eccentricity((yield from _affinity(item)))


@register("kle", range=UNIT, needs="samples", cost=_ALL_PAIRS, source="Nikitin et al. 2024")
def kernel_language_entropy(item: Item) -> Asking[float]:
    """The von Neumann entropy of the graph's heat kernel, over its largest possible value."""
    found = yield from pairwise(item)
    weights = found[..., ENTAIL] + found[..., NEUTRAL] / 2
    weights = weights + weights.T
    values, vectors = np.linalg.eigh(np.diag(weights.sum(1)) - weights)
    kernel = (vectors * np.exp(-_HEAT * values)) @ vectors.T
    scale = (len(kernel) * kernel.diagonal()) ** -0.5
    return entropy(np.linalg.eigvalsh(scale[:, None] * kernel * scale)) / float(np.log(len(kernel)))
