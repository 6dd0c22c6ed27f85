"""A run's tables, for the report and the terminal."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ralm_lab.wording import ShownNumber, count, figure, share


@dataclass(frozen=True)
class Table:
    title: str
    header: list[str]
    rows: Sequence[Sequence[str]]

    def plain(self) -> list[list[str | float | None]]:
        """The header, then the rows: numbers unrounded, and each end of an interval in a column of its own."""
        columns: list[list[Any]] = []
        for name, *cells in zip(self.header, *self.rows, strict=True):
            columns.append([name, *(cell.value if isinstance(cell, ShownNumber) else cell for cell in cells)])
            if any(intervals := [getattr(cell, "interval", None) for cell in cells]):
                for end, word in enumerate(("low", "high")):
                    columns.append([f"{name}, {word}", *(own[end] if own else None for own in intervals)])
        return list(map(list, zip(*columns, strict=True)))


def method_table(metrics: dict[str, Any], with_intervals: bool = True) -> Table:
    columns = {
        "auroc": "AUROC",
        "prr": "PRR",
        "aurc": "AURC",
        "mean_right": "Mean if right",
        "mean_wrong": "Mean if wrong",
    }
    if "response_rate" in metrics:
        columns = {"pearson": "Pearson", "spearman": "Spearman", "sentence_auc_pr": "Sentence AUC-PR", "auroc": "AUROC"}
    methods = metrics["methods"]
    columns = {key: name for key, name in columns.items() if any(own.get(key) is not None for own in methods.values())}
    columns = columns or {"mean": "Mean"}
    rows = [
        [
            name,
            count(own["n"]),
            *(
                figure(own if with_intervals else own | {"intervals": {}}, key, 2 if with_intervals else 3)
                for key in columns
            ),
        ]
        for name, own in methods.items()
    ]
    return Table("Estimators", ["Method", "Scored", *columns.values()], rows)


def group_table(metrics: dict[str, Any], key: str, title: str) -> Table:
    method, is_long = metrics["default_method"], "response_rate" in metrics
    columns = (
        {"mean": "Mean uncertainty", "pearson": "Pearson"}
        if is_long
        else {"auroc": "AUROC", "mean_right": "Mean if right", "mean_wrong": "Mean if wrong"}
    )
    rows = [
        [
            name,
            count(own["n"]),
            figure(own, "accuracy", 2),
            *(figure(own["methods"][method], column, 2) for column in columns),
        ]
        for name, own in metrics.get(key, {}).items()
    ]
    return Table(
        f"{title} ({method})", ["Group", "Answers", "Quality" if is_long else "Accuracy", *columns.values()], rows
    )


def selective_table(metrics: dict[str, Any]) -> Table:
    rows = [
        [share(row["percentile"] / 100), figure(row, "quality"), figure(row, "uncertainty")]
        for row in metrics.get("selective", [])
    ]
    return Table("Declining the most uncertain", ["Declined", "Quality of the rest", "Their uncertainty"], rows)


def member_table(metrics: dict[str, Any]) -> Table:
    rows = [
        [name, share(metrics["shares"][name]), *(figure(own, key) for key in ("accuracy", "pfs", "pus"))]
        for name, own in metrics.get("members", {}).items()
    ]
    return Table("Members of the ensemble", ["Run", "Share of answers", "Own quality", "Own PFS", "Own PUS"], rows)


def headline_figures(metrics: dict[str, Any]) -> dict[str, str]:
    names = {
        "accuracy": "Mean quality" if "response_rate" in metrics else "Accuracy",
        "f1": "F1",
        "exact_set_match": "Exact set match",
        "majority": "Majority class",
        "factscore": "FActScore",
        "factscore_penalized": "With length penalty",
        "response_rate": "Response rate",
        "pfs": "Penalised factuality",
        "pus": "Penalised uncertainty",
    }
    counts = {"words": "Words per answer", "facts": "Facts per answer"}
    calibrated = {
        "ece": "ECE",
        "brier": "Brier score",
        "answered": "Answered",
        "error_when_answered": "Error among them",
    }
    names |= calibrated | {"set_coverage": "Answer sets that hold the truth", "set_size": "Mean set size"}
    metrics = metrics | metrics.get("calibration", {})
    return {
        name: figure(metrics, key, 1 if key in counts else 3)
        for key, name in (names | counts).items()
        if metrics.get(key) is not None
    }


def comparison_table(runs: dict[str, dict[str, Any]]) -> Table:
    """Runs side by side; a sweep over sample count or temperature is one run for each value."""
    keys = ("mean", "auroc", "pearson", "spearman")
    rows = [
        [name, count(own["n"]), figure(own, "accuracy", 2), own["default_method"]]
        + [figure(own["methods"][own["default_method"]], key, 2) for key in keys]
        for name, own in runs.items()
    ]
    return Table(
        "Runs", ["Run", "Answers", "Quality", "Method", "Mean uncertainty", "AUROC", "Pearson", "Spearman"], rows
    )
