"""What an estimator is, and the list of them.

An estimator is a function of one `Item`. If it needs NLI it is a generator: it yields (premise, hypothesis) pairs and
is sent their log-probabilities, as often as it likes. The scorer runs the pairs of all records and methods together.
"""

import math
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from ralm.common.errors import UserError
from uq.nli import Pair
from uq.records import Item

T = TypeVar("T")
Function = TypeVar("Function", bound=Callable[[Item], Any])
Asking = Generator[list[Pair], np.ndarray, T]

UNIT, POSITIVE, ANY = (0.0, 1.0), (0.0, math.inf), (-math.inf, math.inf)


@dataclass(frozen=True)
class BySentence:
    """A score for the answer, with one for each of its sentences and what that rests on."""

    value: float
    uncertainties: list[float]
    evidence: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True)
class Estimator:
    name: str
    function: Callable[[Item], Any]
    range: tuple[float, float]
    needs: str
    cost: str
    source: str

    @property
    def needs_logprobs(self) -> bool:
        return "log-probabilities" in self.needs or "entropies" in self.needs

    def describe(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "description": (self.function.__doc__ or "").strip().partition("\n")[0],
            "range": [bound if math.isfinite(bound) else None for bound in self.range],
            "needs": self.needs,
            "cost": self.cost,
            "source": self.source,
        }


_ESTIMATORS: dict[str, Estimator] = {}


def register(
    name: str, *, range: tuple[float, float] = ANY, needs: str = "", cost: str = "none", source: str = ""
) -> Callable[[Function], Function]:
    """A decorator that adds an estimator. It raises `Unavailable` for a record that it cannot score."""

    def add(function: Function) -> Function:
        old = _ESTIMATORS.get(name)
        if old and old.function.__module__.startswith("uq."):
            raise UserError(f"{name!r} is a built-in method. Choose another name.")
        _ESTIMATORS[name] = Estimator(name, function, range, needs, cost, source)
        return function

    return add


def methods() -> dict[str, Estimator]:
    return dict(_ESTIMATORS)
