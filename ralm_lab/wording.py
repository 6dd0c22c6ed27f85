"""Results in words, for the terminal and the report alike."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from uq.estimators.semantic import group_logprobs, response_masses
from uq.records import Item, Record, Unavailable

# The share of the weight that the answer's meaning needs, for each wording.
_LEVELS = ((0.8, "low"), (0.5, "moderate"), (0.0, "high"))


def meanings(record: Record) -> list[dict[str, Any]]:
    """The responses grouped by meaning, the answer's group first, each with its share of the weight."""
    item = Item(record)
    responses = [item.answer, *item.samples]
    try:
        masses = response_masses(item)
    except Unavailable:
        masses = np.full(len(responses), 1 / len(responses))
    groups: dict[object, dict[str, Any]] = {}
    for response, mass, cluster in zip(
        responses, masses, record.get("clusters") or [r.text for r in responses], strict=True
    ):
        group = groups.setdefault(cluster, {"texts": [], "weight": 0.0})
        group["texts"] = list(dict.fromkeys([*group["texts"], response.text]))
        group["weight"] += float(mass)
    first, *rivals = groups.values()
    return [first, *sorted(rivals, key=lambda group: -group["weight"])]


def uncertainty_level(record: Record) -> tuple[str, float]:
    """A word, and the share of the reader's weight that it rests on.

    Beams may all mean the same and still hold little, so theirs is a share of all possible answers, not of the beams.
    """
    item = Item(record)
    share = meanings(record)[0]["weight"]
    if item.decoding == "beam" or not item.samples:
        groups = np.array(record.get("clusters") or range(1 + len(item.samples)))
        share = float(np.exp(group_logprobs(item, groups)[0] if item.samples else item.answer.logprob))
    return next(level for least, level in _LEVELS if share >= least), share


def uncertainty_in_words(record: Record) -> str:
    level, share = uncertainty_level(record)
    return f"{level}: the reader puts {share:.0%} of its weight on this answer"


def confidence_in_words(record: Record) -> str:
    if record["confidence"] is None:
        return "The calibrator lacks a signal for this answer, and would abstain."
    decision = "abstain" if record["abstain"] else "answer"
    return f"Probability of being right: {record['confidence']:.0%}. At the calibrated risk it would {decision}."


class ShownNumber(str):
    """A number as it is shown, which still knows its value for a CSV or JSON file."""

    value: float | None
    interval: Sequence[float] | None

    @classmethod
    def of(cls, text: str, value: float | None, interval: Sequence[float] | None = None) -> "ShownNumber":
        shown = cls(text)
        shown.value, shown.interval = value, interval
        return shown


def figure(summary: dict[str, Any], key: str, digits: int = 3) -> ShownNumber:
    """A value with its interval, if it has one."""
    value, interval = summary.get(key), summary.get("intervals", {}).get(key)
    if value is None:
        return ShownNumber.of("–", None)
    bounds = f" ({interval[0]:.{digits}f} to {interval[1]:.{digits}f})" if interval else ""
    return ShownNumber.of(f"{value:.{digits}f}{bounds}", value, interval)


def count(number: int) -> ShownNumber:
    return ShownNumber.of(f"{number:,}", number)


def share(fraction: float) -> ShownNumber:
    return ShownNumber.of(f"{fraction:.1%}", fraction)


def verdict(metrics: dict[str, Any]) -> str:
    """What a run shows, claiming no more than its intervals allow."""
    name = metrics["default_method"]
    method, is_long = metrics["methods"][name], "response_rate" in metrics
    if not method["n"]:
        return f"None of the {metrics['n']:,} records could be scored by {name}. Their 'reasons' say why."
    if metrics["accuracy"] is None:
        return (
            f"{metrics['n']:,} answers were scored by {name}. They have no gold answer or quality to check it against."
        )
    if is_long:
        opening = f"The {metrics['n']:,} answers have a mean quality of {metrics['accuracy']:.2f}."
        key, chance, sign, label = "pearson", 0.0, -1, "a correlation with quality"
    else:
        opening = f"{metrics['accuracy']:.1%} of {metrics['n']:,} answers are right."
        key, chance, sign, label = "auroc", 0.5, 1, "an AUROC"
    interval = method.get("intervals", {}).get(key)
    if method[key] is None or not interval:
        return f"{opening} There are too few of both good and bad answers to judge {name}."
    low, high = sorted(sign * (bound - chance) for bound in interval)
    if low > 0:
        finding = "Worse answers get higher uncertainty"
    elif high < 0:
        finding = "Worse answers look more certain, so the score runs backwards"
    else:
        finding = "This run cannot tell the score from chance"
    return f"{opening} {finding}: {name} has {label} of {figure(method, key, 2)}."


def comparison_verdict(runs: dict[str, dict[str, Any]]) -> str:
    graded = {name: own for name, own in runs.items() if own["accuracy"] is not None}
    if not graded:
        return f"None of the {len(runs)} runs has gold answers or a quality to compare them by."
    best = max(graded, key=lambda name: graded[name]["accuracy"])
    return f"Of {len(runs)} runs, {best} has the highest quality, {figure(graded[best], 'accuracy', 2)}."
