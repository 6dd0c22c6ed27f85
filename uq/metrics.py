"""How well an uncertainty ranks answers by their quality, with bootstrap intervals.

Every measure takes `counts` [resamples, answers], how often each answer was drawn, so that a whole bootstrap is a few
array operations on data that is sorted once. Tied answers count as their mean, so the order of rows never matters.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

RESAMPLES = 500
_CELLS_AT_ONCE = 50_000

Measures = Callable[[np.ndarray], dict[str, np.ndarray]]


class _Ties:
    """Answers grouped by equal value, in rising order."""

    def __init__(self, values: np.ndarray) -> None:
        self.order = np.argsort(values, kind="stable")
        _, self.starts = np.unique(values[self.order], return_index=True)
        self.group = np.unique(values, return_inverse=True)[1]

    def sums(self, weights: np.ndarray) -> np.ndarray:
        return np.add.reduceat(weights[:, self.order], self.starts, axis=1)

    def ranks(self, counts: np.ndarray) -> np.ndarray:
        sizes = self.sums(counts)
        return (sizes.cumsum(1) - (sizes - 1) / 2)[:, self.group]

    def mean_kept_quality(self, quality: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """The mean, over k, of the mean quality of the first k answers."""
        sizes, totals = self.sums(counts), self.sums(counts * quality)
        ends = sizes.cumsum(1).astype(int)
        harmonic = np.append(0, np.cumsum(1 / np.arange(1, ends.max() + 1)))
        before, means = ends - sizes.astype(int), totals / np.maximum(sizes, 1)
        # Within a group the first k hold (total before) + mean * (k - count before); the sum over k has a closed form.
        areas = totals + (totals.cumsum(1) - totals - means * before) * (harmonic[ends] - harmonic[before])
        return areas.sum(1) / ends[:, -1]


def _mean(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    return (counts * values).sum(1) / counts.sum(1)


def _correlation(first: np.ndarray, second: np.ndarray, counts: np.ndarray) -> np.ndarray:
    first, second = (values - _mean(values, counts)[:, None] for values in (first, second))
    spread = np.sqrt(_mean(first**2, counts) * _mean(second**2, counts))
    return _mean(first * second, counts) / np.where(spread > 1e-12, spread, np.nan)


def ranking_measures(uncertainty: np.ndarray, quality: np.ndarray) -> Measures:
    """An answer counts as right from quality 0.5 up. A measure that is undefined, as with one class, is NaN."""
    by_uncertainty, by_quality, is_right = _Ties(uncertainty), _Ties(-quality), quality >= 0.5

    def measures(counts: np.ndarray) -> dict[str, np.ndarray]:
        right, wrong = counts * is_right, counts * ~is_right
        ranks, mean_quality = by_uncertainty.ranks(counts), _mean(quality, counts)
        area = by_uncertainty.mean_kept_quality(quality, counts)
        best_gain = by_quality.mean_kept_quality(quality, counts) - mean_quality
        return {
            "auroc": 0.5 + (_mean(ranks, wrong) - _mean(ranks, right)) / counts.sum(1),
            "prr": (area - mean_quality) / np.where(best_gain > 1e-12, best_gain, np.nan),
            "aurc": 1 - area,
            "pearson": _correlation(uncertainty, quality, counts),
            "spearman": -_correlation(ranks, by_quality.ranks(counts), counts),
            "mean_right": _mean(uncertainty, right),
            "mean_wrong": _mean(uncertainty, wrong),
        }

    return measures


def mean_measures(**columns: np.ndarray) -> Measures:
    return lambda counts: {name: _mean(values, counts) for name, values in columns.items()}


def difference(first: Measures, second: Measures) -> Measures:
    """For a paired interval: both are measured on the same resamples."""

    def measures(counts: np.ndarray) -> dict[str, np.ndarray]:
        subtracted = second(counts)
        return {name: values - subtracted[name] for name, values in first(counts).items()}

    return measures


def point_values(measures: Measures, size: int) -> dict[str, float | None]:
    """Each measure on the data as it is; None where it is undefined."""
    with np.errstate(invalid="ignore", divide="ignore"):
        found = measures(np.ones((1, size)))
    return {name: float(values[0]) if np.isfinite(values[0]) else None for name, values in found.items()}


def with_intervals(measures: Measures, size: int) -> dict[str, Any]:
    """Each measure's value, and under `intervals` its 95% percentile bootstrap interval."""
    with np.errstate(invalid="ignore", divide="ignore"):
        parts = [measures(counts) for counts in _resamples(size)]
    intervals = {}
    for name in parts[0]:
        drawn = np.concatenate([part[name] for part in parts])
        if len(drawn := drawn[np.isfinite(drawn)]) >= RESAMPLES // 2 and size > 1:
            intervals[name] = np.percentile(drawn, [2.5, 97.5]).tolist()
    return point_values(measures, size) | {"intervals": intervals}


def _resamples(size: int) -> Iterator[np.ndarray]:
    generator, at_once = np.random.default_rng(0), max(1, _CELLS_AT_ONCE // size)
    for done in range(0, RESAMPLES, at_once):
        rows = min(at_once, RESAMPLES - done)
        drawn = generator.integers(size, size=(rows, size)) + size * np.arange(rows)[:, None]
        yield np.bincount(drawn.ravel(), minlength=rows * size).reshape(rows, size).astype(float)


def precision_recall_measures(scores: np.ndarray, is_positive: np.ndarray, owners: np.ndarray) -> Measures:
    """The trapezoid area under the precision-recall curve, as SelfCheckGPT reports it.

    Sentence i belongs to answer `owners[i]`, and is drawn with it.
    """
    falling = _Ties(-scores)

    def measures(counts: np.ndarray) -> dict[str, np.ndarray]:
        flagged, found = (falling.sums(counts[:, owners] * weight).cumsum(1) for weight in (1, is_positive))
        precision = np.pad(np.where(flagged > 0, found / flagged, 1), ((0, 0), (1, 0)), constant_values=1)
        return {"auc_pr": np.trapezoid(precision, np.pad(found / found[:, -1:], ((0, 0), (1, 0))))}

    return measures


def risk_coverage(uncertainty: np.ndarray, quality: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """At each possible threshold: the share of questions answered, and the error among them."""
    ties = _Ties(uncertainty)
    answered, good = (ties.sums(values[None]).cumsum() for values in (np.ones(len(quality)), quality))
    return answered / len(quality), 1 - good / answered


def selective_table(uncertainty: np.ndarray, quality: np.ndarray) -> list[dict[str, float]]:
    """LUQ's table: mean quality and uncertainty after declining the most uncertain 0 to 15% of questions."""
    ties = _Ties(uncertainty)
    evened = (ties.sums(quality[None]) / ties.sums(np.ones((1, len(quality)))))[0][ties.group][ties.order]
    rows = []
    for percentile in np.arange(0, 15.1, 2.5):
        kept = len(quality) - int(len(quality) * percentile / 100)
        means = {"quality": evened[:kept].mean(), "uncertainty": uncertainty[ties.order][:kept].mean()}
        rows.append({"percentile": float(percentile)} | {name: float(value) for name, value in means.items()})
    return rows


def calibration_measures(confidences: np.ndarray, is_right: np.ndarray, abstains: np.ndarray) -> dict[str, Any]:
    """ECE over 10 bins of equal mass (equal confidences stay together), the Brier score, and what abstaining leaves."""
    ties = _Ties(confidences)
    bins = (10 * ties.starts // len(confidences))[ties.group]
    reliability = [
        {"n": int(own.sum()), "confidence": float(confidences[own].mean()), "accuracy": float(is_right[own].mean())}
        for own in (bins == number for number in np.unique(bins))
    ]
    return {
        "n": len(confidences),
        "auroc": point_values(ranking_measures(-confidences, is_right.astype(float)), len(is_right))["auroc"],
        "ece": sum(own["n"] * abs(own["confidence"] - own["accuracy"]) for own in reliability) / len(confidences),
        "brier": float(np.mean((confidences - is_right) ** 2)),
        "answered": float(np.mean(~abstains)),
        "error_when_answered": None if abstains.all() else float(np.mean(~is_right[~abstains])),
        "reliability": reliability,
    }
