"""Results on standard output. Nothing here reads markup, and control characters in users' text are disarmed."""

import json
import shutil
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ralm.common.progress import printable

if TYPE_CHECKING:
    from ralm_lab.runs import Run

_RIVALS_SHOWN = 4


def say(text: str = "", indent: int = 0) -> None:
    width = min(120, shutil.get_terminal_size().columns)
    wrapped = textwrap.fill(
        text,
        width,
        initial_indent=" " * indent,
        subsequent_indent=" " * indent,
        break_long_words=False,
        break_on_hyphens=False,
    )
    print(printable(wrapped))


def print_json(value: Any) -> None:
    print(json.dumps(value))


def print_table(rows: Sequence[Sequence[str]]) -> None:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        print(printable("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip()))


def print_values(values: dict[str, Any], as_json: bool) -> None:
    if as_json:
        print_json(values)
    else:
        print_table(
            [[key, f"{value:.4f}" if isinstance(value, float) else str(value)] for key, value in values.items()]
        )


def print_passages(passages: list[dict[str, Any]]) -> None:
    for rank, passage in enumerate(passages, 1):
        heading = ": ".join(filter(None, [passage["title"], passage["section"]]))
        details = [f"id {passage['id']}", str(passage["year"] or "")]
        details += [f"score {passage['score']:.2f}"] if passage["score"] is not None else []
        details += [f"{passage['share']:.0%} of the answer"] if "share" in passage else []
        say(f"{rank}. {heading} ({', '.join(filter(None, details))})".replace(".  (", ". ("))
        say(passage["text"], indent=3)


def print_answer(record: dict[str, Any]) -> None:
    from ralm_lab.wording import confidence_in_words, meanings, uncertainty_in_words

    say(f"Answer: {record['answer']['text']}")
    value = record["uncertainty"]
    number = f"{value:.2f}" if value is not None else record["reasons"][record["default_method"]]
    say(f"Uncertainty is {uncertainty_in_words(record)} ({record['default_method']} {number}).")
    if "abstain" in record:
        say(confidence_in_words(record))
    if record["samples"]:
        say()
        say("Candidates by meaning, with their weights among themselves:")
        for group in meanings(record)[: 1 + _RIVALS_SHOWN]:
            say(f"{group['weight']:4.0%}  {' | '.join(group['texts'])}", indent=2)
    if record["passages"]:
        say()
        say("Passages:")
        print_passages(record["passages"])


def print_run(run: "Run", as_json: bool) -> None:
    from ralm_lab.report.tables import headline_figures, member_table, method_table
    from ralm_lab.wording import verdict

    if as_json:
        print_json(run.metrics)
        return
    say(verdict(run.metrics))
    say("; ".join(f"{name} {value}" for name, value in headline_figures(run.metrics).items()))
    for table in (member_table(run.metrics), method_table(run.metrics, with_intervals=False)):
        if table.rows:
            say()
            print_table([table.header, *table.rows])
    say()
    for name, (count, reason) in run.unscored().items():
        say(f"{name} is missing from {count:,} records: {reason}.")
    say(f"Report: {run.path / 'report.html'}")
