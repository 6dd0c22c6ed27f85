"""A part of a run, chosen by domain and by right or wrong."""

import math
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ralm_lab.runs import Run
from uq.metrics import risk_coverage
from uq.summary import Outcome, graded


@dataclass
class Selection:
    run: Run
    method: str
    domains: Collection[str] = ()
    is_right: bool | None = None

    @cached_property
    def numbers(self) -> list[int]:
        """Record numbers, the most certain first and the unscored last."""
        scores = {
            number: own.scores.get(self.method) for number, own in enumerate(self.run.outcomes) if self._holds(own)
        }
        return sorted(scores, key=lambda number: math.inf if (score := scores[number]) is None else score)

    @property
    def outcomes(self) -> list[Outcome]:
        return list(filter(self._holds, self.run.outcomes))

    def _holds(self, outcome: Outcome) -> bool:
        if self.domains and outcome.group not in self.domains and outcome.category not in self.domains:
            return False
        return self.is_right is None or (outcome.quality is not None and (outcome.quality >= 0.5) == self.is_right)


class Operating(NamedTuple):
    threshold: float
    coverage: float
    error: float


def at_coverage(selection: Selection, share: float) -> Operating | None:
    """The lowest threshold that answers at least `share` of the graded questions."""
    uncertainty, quality = graded(selection.outcomes, selection.method)
    if not len(quality):
        return None
    coverage, error = risk_coverage(uncertainty, quality)
    place = min(len(coverage) - 1, int(np.searchsorted(coverage, share - 1e-9)))
    return Operating(float(np.unique(uncertainty)[place]), float(coverage[place]), float(error[place]))
