"""A run's metrics, from its scored records."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import numpy as np

from ralm.common.row import as_text
from ralm.tasks.grading import token_f1
from uq.estimators import methods as known_methods
from uq.estimators.registry import UNIT
from uq.metrics import (
    calibration_measures,
    mean_measures,
    precision_recall_measures,
    ranking_measures,
    selective_table,
    with_intervals,
)
from uq.records import Record, text_of

_PREVIEW_CHARACTERS = 140
_MEASURES = ("auroc", "prr", "aurc", "pearson", "spearman", "mean_right", "mean_wrong")


@dataclass(slots=True)
class Outcome:
    """The little that metrics need of a record, so that a run of any size fits in memory."""

    question: str
    answer: str
    scores: dict[str, float | None]
    method: str
    quality: float | None
    group: str
    category: str
    refused: bool
    words: int
    facts: int | None
    f1: float | None
    # For a closed set of labels: the answer, the gold labels, and the labels predicted as a set.
    labels: tuple[str, list[str], list[str]] | None
    # For long text: each sentence's scores and its own quality.
    sentences: list[tuple[dict[str, float], float | None]] | None
    # With a calibrator:
    confidence: float | None
    abstain: bool
    answer_set: list[str] | None

    @classmethod
    def of(cls, record: Record) -> "Outcome":
        text, gold = text_of(record["answer"]), record.get("gold")
        gold = [] if gold is None else list(map(as_text, gold if isinstance(gold, list) else [gold]))
        is_closed = record.get("decoding") == "options" or bool(record.get("options"))
        sentences = [own for own in record.get("sentences") or () if isinstance(own, dict)]
        return cls(
            str(record.get("prompt") or record.get("topic") or record.get("id") or "")[:_PREVIEW_CHARACTERS],
            text[:_PREVIEW_CHARACTERS],
            record["scores"],
            record["default_method"],
            record.get("quality"),
            group="" if record.get("group") is None else str(record["group"]),
            category="" if record.get("category") is None else str(record["category"]),
            confidence=record.get("confidence") if "abstain" in record else None,
            abstain=bool(record.get("abstain")),
            answer_set=record.get("answer_set"),
            refused=bool(record.get("refused")),
            words=len(text.split()),
            facts=len(record["facts"]) if isinstance(record.get("facts"), list) else None,
            f1=token_f1(text, gold) if gold and not is_closed else None,
            labels=(text, gold, record.get("predicted_labels") or []) if gold and is_closed else None,
            sentences=[(own.get("scores", {}), own.get("quality")) for own in sentences]
            if "sentences" in record
            else None,
        )


def summarize(records: Iterable[Record]) -> dict[str, Any]:
    return summarize_outcomes(list(map(Outcome.of, records)))


def summarize_outcomes(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    names, default = list(outcomes[0].scores), outcomes[0].method
    summary = {"default_method": default} | _summarize_part(outcomes, names) | _label_measures(outcomes)
    if any(outcome.sentences is not None for outcome in outcomes):
        summary |= _long_text_measures(outcomes, default)
    uncertainty, quality = graded(outcomes, default)
    if len(quality):
        summary["selective"] = selective_table(uncertainty, quality)
    summary |= _calibration(outcomes)
    summary["groups"] = _by(outcomes, names, lambda outcome: outcome.group)
    if categories := _by(outcomes, names, lambda outcome: outcome.category):
        summary["categories"] = categories
    return summary


def graded(outcomes: Iterable[Outcome], method: str) -> tuple[np.ndarray, np.ndarray]:
    """Uncertainty and quality of the answers that have both. Refusals are no answers."""
    pairs = [(o.scores[method], o.quality) for o in outcomes if _is_graded(o, method)]
    uncertainty, quality = np.array(pairs, dtype=float).reshape(-1, 2).T
    return uncertainty, quality


def _is_graded(outcome: Outcome, method: str) -> bool:
    return not outcome.refused and outcome.quality is not None and outcome.scores.get(method) is not None


def _by(outcomes: Sequence[Outcome], names: list[str], key: Callable[[Outcome], str]) -> dict[str, Any]:
    parts = defaultdict(list)
    for outcome in filter(key, outcomes):
        parts[key(outcome)].append(outcome)
    return {name: _summarize_part(part, names) for name, part in sorted(parts.items())}


def _summarize_part(outcomes: Sequence[Outcome], names: list[str]) -> dict[str, Any]:
    qualities = np.array([o.quality for o in outcomes if o.quality is not None and not o.refused], dtype=float)
    accuracy = (
        with_intervals(mean_measures(accuracy=qualities), len(qualities)) if len(qualities) else {"accuracy": None}
    )
    f1 = [outcome.f1 for outcome in outcomes if outcome.f1 is not None]
    return (
        {"n": len(outcomes)}
        | accuracy
        | ({"f1": fmean(f1)} if f1 else {})
        | {"methods": {name: _summarize_method(outcomes, name) for name in names}}
    )


def _summarize_method(outcomes: Sequence[Outcome], name: str) -> dict[str, Any]:
    values = [value for o in outcomes if not o.refused and (value := o.scores.get(name)) is not None]
    uncertainty, quality = graded(outcomes, name)
    summary: dict[str, Any] = (
        with_intervals(ranking_measures(uncertainty, quality), len(quality))
        if len(quality)
        else dict.fromkeys(_MEASURES)
    )
    if rows := labelled_sentences(outcomes, name):
        scores, qualities, owners = np.array(rows).T
        found = with_intervals(precision_recall_measures(scores, qualities < 1, owners.astype(int)), len(outcomes))
        summary["sentence_auc_pr"] = found["auc_pr"]
        summary.setdefault("intervals", {})["sentence_auc_pr"] = found["intervals"].get("auc_pr")
    return {"n": len(values), "mean": fmean(values) if values else None} | summary


def labelled_sentences(outcomes: Sequence[Outcome], name: str) -> list[tuple[float, float, int]]:
    """Score, quality and the answer's number, for each sentence that has both."""
    return [
        (scores[name], quality, owner)
        for owner, outcome in enumerate(outcomes)
        for scores, quality in outcome.sentences or ()
        if name in scores and quality is not None
    ]


def _label_measures(outcomes: Sequence[Outcome]) -> dict[str, float]:
    """Macro and weighted F1 of the top label, and the majority class. A right label stands for all gold ones."""
    rows = [outcome.labels for outcome in outcomes if outcome.labels]
    if not rows:
        return {}
    given = Counter(answer for answer, _, _ in rows)
    wanted = Counter(answer if answer in gold else gold[0] for answer, gold, _ in rows)
    right = Counter(answer for answer, gold, _ in rows if answer in gold)
    f1 = {label: 2 * right[label] / (given[label] + wanted[label]) for label in given | wanted}
    measures = {
        "f1": fmean(f1.values()),
        "weighted_f1": sum(f1[label] * count for label, count in wanted.items()) / len(rows),
        "majority": max(Counter(label for _, gold, _ in rows for label in gold).values()) / len(rows),
    }
    if any(predicted for _, _, predicted in rows):
        measures["exact_set_match"] = fmean(set(predicted) == set(gold) for _, gold, predicted in rows)
    return measures


def _long_text_measures(outcomes: Sequence[Outcome], default: str) -> dict[str, Any]:
    """LUQ's response rate, and its penalised scores: a refusal has factuality 0 and uncertainty 1."""
    answered = [outcome for outcome in outcomes if not outcome.refused]
    rate = len(answered) / len(outcomes)
    qualities = [outcome.quality for outcome in answered if outcome.quality is not None]
    values = [value for outcome in answered if (value := outcome.scores[default]) is not None]
    facts = [outcome.facts for outcome in answered if outcome.facts is not None]
    is_bounded = default not in known_methods() or known_methods()[default].range == UNIT
    return {
        "response_rate": rate,
        "pfs": rate * fmean(qualities) if qualities else None,
        "pus": rate * fmean(values or [1]) + 1 - rate if is_bounded and (values or not answered) else None,
        "words": fmean(outcome.words for outcome in answered) if answered else None,
        "facts": fmean(facts) if facts else None,
    }


def _calibration(outcomes: Sequence[Outcome]) -> dict[str, Any]:
    rows = [
        (o.confidence, o.quality >= 0.5, o.abstain)
        for o in outcomes
        if o.confidence is not None and o.quality is not None
    ]
    if not rows:
        return {}
    measures = calibration_measures(*map(np.array, zip(*rows, strict=True)))
    if sets := [(set(o.answer_set), o.labels[1]) for o in outcomes if o.answer_set is not None and o.labels]:
        measures["set_coverage"] = fmean(not own.isdisjoint(gold) for own, gold in sets)
        measures["set_size"] = fmean(len(own) for own, _ in sets)
    return {"calibration": measures}
