"""Uncertainty: the logit hook, samplers, NLI, estimators and metrics."""

from typing import TYPE_CHECKING

from ralm.common.lazy import lazy_exports

if TYPE_CHECKING:
    from uq.estimators import Unavailable, methods, register
    from uq.generators.api import ApiGenerator
    from uq.generators.local import LocalGenerator
    from uq.hook import LogitHook
    from uq.models import Models
    from uq.sampling import sample
    from uq.scoring import score
    from uq.summary import summarize

_MODULES = {
    "ApiGenerator": "generators.api",
    "LocalGenerator": "generators.local",
    "LogitHook": "hook",
    "Models": "models",
    "Unavailable": "estimators",
    "methods": "estimators",
    "register": "estimators",
    "sample": "sampling",
    "score": "scoring",
    "summarize": "summary",
}
__all__ = [
    "ApiGenerator",
    "LocalGenerator",
    "LogitHook",
    "Models",
    "Unavailable",
    "methods",
    "register",
    "sample",
    "score",
    "summarize",
]
__getattr__ = lazy_exports(__name__, _MODULES)
