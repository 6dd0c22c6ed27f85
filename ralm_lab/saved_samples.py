"""Scores samples that were saved earlier, by us or by anyone."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from itertools import islice, starmap

from ralm.common.digests import digest
from ralm.common.files import StrPath
from ralm_lab.record_files import Columns, unchecked_records
from ralm_lab.runs import Run, Work, check_limit, refuse_input_in_output, write_run
from uq.calibration.calibrator import Calibrator, binding_of
from uq.defaults import Holdings, Plan, check_methods
from uq.models import Models
from uq.records import Item, Record
from uq.scoring import score_by_plan

_LONG_RECORDS_AT_ONCE, _SHORT_RECORDS_AT_ONCE = 8, 128


def score_file(
    file: StrPath | Sequence[StrPath],
    out: StrPath,
    methods: Sequence[str] | None = None,
    *,
    samples: int | None = None,
    limit: int | None = None,
    columns: Columns | None = None,
    models: Models | None = None,
    calibrator: Calibrator | None = None,
    overwrite: bool = False,
) -> Run:
    """`samples` and `limit` take the first so many samples of each record, and records of the file."""
    check_limit("limit", limit)
    check_limit("samples", samples, least=0)
    check_methods(methods)
    refuse_input_in_output(file, out)
    shared = models or Models()

    def placed() -> Iterator[tuple[Record, str]]:
        for record, where in islice(unchecked_records(file, columns), limit):
            yield record | {"samples": record["samples"][:samples]} if "samples" in record else record, where

    def records() -> Iterator[Record]:
        return (record for record, _ in placed())

    digests: list[str] = []

    def noted(record: Record, where: str) -> Item:
        digests.append(digest(record))
        return Item(record, where=where)

    # A first pass checks every row, before any model loads.
    plan = Plan.choose(Holdings.of(starmap(noted, placed())), methods, calibrator)
    if calibrator:
        calibrator.check(binding_of(records()) | shared.describe())

    at_once = _LONG_RECORDS_AT_ONCE if plan.is_long else _SHORT_RECORDS_AT_ONCE
    work = Work(records(), len(digests), lambda batch: score_by_plan(batch, plan, shared), lambda: at_once)
    settings = {"command": "score", "data": digest(digests), **plan.describe(), **shared.describe()}
    named = {key: name for key, name in asdict(columns or Columns()).items() if name}
    shown = {"data": file, "samples": samples, "limit": limit, "columns": named, "dtype": shared.dtype}
    return write_run(out, settings, shown, work, overwrite)
