"""Thresholds that keep a promise on new questions drawn like the labelled ones."""

import math
import warnings
from collections.abc import Sequence

import numpy as np

CONFIDENCE = 0.9
# The shares of questions to try answering. Each one tried makes the test of the others stricter, so they are few.
_COVERAGES = (0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.85, 1.0)


def rows_needed(risk: float) -> int:
    """The fewest rows that can keep the promise, if every one of them is right."""
    return math.ceil(math.log((1 - CONFIDENCE) / len(_COVERAGES)) / math.log(1 - risk))


def abstention_threshold(confidences: np.ndarray, is_right: np.ndarray, risk: float) -> float | None:
    """The lowest confidence from which the error stays under `risk` with 90% confidence (Learn then Test), if any."""
    from mapie.risk_control import BinaryClassificationController

    grid = np.quantile(confidences, [1 - share for share in _COVERAGES], method="lower")
    controller = BinaryClassificationController(
        lambda given: np.column_stack([1 - np.asarray(given), given]),
        risk="precision",
        target_level=1 - risk,
        confidence_level=CONFIDENCE,
        list_predict_params=np.unique(grid),
    )
    with warnings.catch_warnings(action="ignore"):  # That none is valid is our result to report.
        controller.calibrate(confidences, is_right.astype(int))
    return float(min(controller.valid_predict_params)) if len(controller.valid_predict_params) else None


def conformal_floor(scores: Sequence[float], risk: float) -> float:
    """A new score, exchangeable with these, falls below the result with probability at most `risk`."""
    rank = math.floor((len(scores) + 1) * risk + 1e-9)
    return sorted(scores)[rank - 1] if rank else -math.inf
