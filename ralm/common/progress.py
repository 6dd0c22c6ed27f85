"""Progress and notices, on standard error. Silent until the command line, or a caller, asks for them."""

import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_SECONDS_BETWEEN_LOG_LINES = 20
_shown = False


def show_progress(shown: bool = True) -> None:
    global _shown
    _shown = shown


def printable(text: str) -> str:
    """Text from files and models with nothing left in it that a terminal would obey."""
    return _CONTROL.sub("\ufffd", text)


def notice(message: str) -> None:
    if _shown:
        print(printable(message), file=sys.stderr, flush=True)


@contextmanager
def progress(label: str, total: int | None = None, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with each amount of work done. A terminal gets a bar, a log file a line now and then."""
    if _shown and sys.stderr.isatty():
        from rich.console import Console
        from rich.progress import MofNCompleteColumn, Progress

        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(*columns, console=Console(stderr=True), transient=True, speed_estimate_period=300) as bar:
            task = bar.add_task(label, total=total, completed=done)
            yield lambda amount: bar.advance(task, amount)
        return
    started = logged = time.monotonic()
    count = done

    def advance(amount: int) -> None:
        nonlocal count, logged
        count += amount
        now = time.monotonic()
        if now - logged >= _SECONDS_BETWEEN_LOG_LINES and count > done:
            logged = now
            left = timedelta(seconds=round((now - started) * ((total or count) - count) / (count - done)))
            notice(f"{label}: {count:,} of {total:,}, {left} left" if total else f"{label}: {count:,}")

    yield advance
