"""A run folder: scored records, the settings that made them, their metrics and their report."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import version
from itertools import accumulate, islice
from pathlib import Path
from typing import Any, Generic, TypeVar

import yaml

from ralm.common.batching import chunks
from ralm.common.errors import UserError
from ralm.common.files import Journal, StrPath, write_json, write_text
from ralm.common.folders import Format, OutputFolder
from ralm.common.progress import progress
from ralm.common.ranks import current_ranks
from ralm.common.sources import find_sources
from uq.records import Record
from uq.summary import Outcome, summarize_outcomes

RUN_FORMAT = Format("run", 1, ("records.jsonl", "config.yaml", "metrics.json", "report.html"))

T = TypeVar("T")


class Run:
    def __init__(self, path: Path) -> None:
        self.path = path

    @classmethod
    def open(cls, path: StrPath) -> "Run":
        if not RUN_FORMAT.read(Path(path)).get("complete"):
            raise UserError(f"The run {path} is not finished. Repeat its command, and it will go on.")
        return cls(Path(path))

    @property
    def name(self) -> str:
        return self.path.resolve().name

    def records(self) -> Iterator[Record]:
        return iter(Journal(self.path / "records.jsonl"))

    def records_at(self, numbers: Iterable[int]) -> Iterator[bytes]:
        """The lines of these records, without reading the others."""
        with (self.path / "records.jsonl").open("rb") as file:
            for number in numbers:
                file.seek(self._offsets[number])
                yield file.readline()

    @cached_property
    def _offsets(self) -> list[int]:
        with (self.path / "records.jsonl").open("rb") as file:
            return list(accumulate(map(len, file), initial=0))

    def unscored(self) -> dict[str, tuple[int, str]]:
        """For each method that some records lack: how many, and the first reason."""
        found: dict[str, tuple[int, str]] = {}
        if any(method["n"] < self.metrics["n"] for method in self.metrics["methods"].values()):
            for name, reason in (own for record in self.records() for own in record.get("reasons", {}).items()):
                count, first = found.get(name, (0, reason))
                found[name] = count + 1, first
        return found

    @cached_property
    def outcomes(self) -> list[Outcome]:
        return list(map(Outcome.of, self.records()))

    @cached_property
    def metrics(self) -> dict[str, Any]:
        return json.loads((self.path / "metrics.json").read_bytes())

    def metrics_by(self, method: str) -> dict[str, Any]:
        """As they would be with `method` as the default."""
        if method == self.metrics["default_method"]:
            return self.metrics
        return summarize_outcomes([replace(outcome, method=method) for outcome in self.outcomes])

    @cached_property
    def config(self) -> dict[str, Any]:
        return yaml.safe_load((self.path / "config.yaml").read_bytes())


def name_runs(runs: Sequence[Run]) -> dict[str, Run]:
    """By their folders' names, or by their paths if two folders have one name."""
    named = {run.name: run for run in runs}
    return named if len(named) == len(runs) else {str(run.path): run for run in runs}


@dataclass(frozen=True)
class Work(Generic[T]):
    """`size` inputs, of which `records` turns `at_once` into as many records."""

    inputs: Iterable[T]
    size: int
    records: Callable[[list[T]], list[Record]]
    at_once: Callable[[], int]


def write_run(
    out: StrPath,
    settings: dict[str, Any],
    shown: dict[str, Any],
    work: Work[Any],
    overwrite: bool,
    more_metrics: Callable[[Run], dict[str, Any]] | None = None,
) -> Run:
    """Makes, resumes or just opens a run. `settings` decide its records; `shown` says the same in the user's words."""
    ranks = current_ranks()
    with OutputFolder(out, RUN_FORMAT, settings, overwrite, ranks) as folder:
        run, journal = Run(folder.path), Journal(folder.path / "records.jsonl")
        done = ranks.on_main(lambda: len(journal)) if folder.manifest else 0
        if folder.complete and done == work.size and all((folder.path / name).exists() for name in RUN_FORMAT.contents):
            return run
        if done < work.size:
            # Batches are those of an unbroken run in one process, so that the last digits are too.
            whole_batches, saved = divmod(done, at_once := work.at_once())
            with progress("Records", work.size, done) as advance:
                for records in ranks.map(work.records, islice(chunks(work.inputs, at_once), whole_batches, None)):
                    folder.begin()
                    if ranks.is_main:
                        journal.append(records[saved:])
                    advance(len(records) - saved)
                    saved = 0
        ranks.on_main(lambda: _write_summary(run, settings | shown, more_metrics))
        folder.commit(complete=True)
    return run


def _write_summary(run: Run, config: dict[str, Any], more_metrics: Callable[[Run], dict[str, Any]] | None) -> None:
    from ralm_lab.report.page import write_report

    plain = json.loads(json.dumps(config | {"versions": _versions()}, default=str))
    write_text(run.path / "config.yaml", yaml.safe_dump(plain, allow_unicode=True, sort_keys=False))
    metrics = summarize_outcomes(run.outcomes) | (more_metrics(run) if more_metrics else {})
    write_json(run.path / "metrics.json", metrics)
    write_report(name_runs([run]), run.path / "report.html")


def _versions() -> dict[str, str]:
    used = [name for name in ("torch", "transformers", "numpy") if name in sys.modules]
    return {name: version(name) for name in ("ralm", *used)}


def check_limit(name: str, limit: int | None, least: int = 1) -> None:
    if limit is not None and limit < least:
        raise UserError(f"{name} must be at least {least}, not {limit}.")


def refuse_input_in_output(inputs: StrPath | Sequence[StrPath], out: StrPath) -> None:
    for source in find_sources(inputs):
        if source.path and source.path.resolve().parent == Path(out).resolve() and RUN_FORMAT.is_at(Path(out)):
            raise UserError(f"{source} would be replaced by the run made from it. Choose another --out.")
