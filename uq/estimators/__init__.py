"""The estimators. Importing a module registers the ones in it; higher is always less certain."""

from uq.estimators import alignment, context, graph, lexical, likelihood, long_text, retrieval, self_report, semantic
from uq.estimators.registry import Estimator, methods, register
from uq.records import Unavailable

__all__ = [
    "Estimator",
    "Unavailable",
    "alignment",
    "context",
    "graph",
    "lexical",
    "likelihood",
    "long_text",
    "methods",
    "register",
    "retrieval",
    "self_report",
    "semantic",
]
