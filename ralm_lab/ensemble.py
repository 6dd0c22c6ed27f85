"""LUQ-Ensemble: for each question, the answer of the run that is least uncertain of it."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from ralm.common.digests import file_digest
from ralm.common.errors import UserError
from ralm.common.files import StrPath
from ralm_lab.runs import Run, Work, name_runs, refuse_input_in_output, write_run
from uq.records import Record


def ensemble_runs(paths: Sequence[StrPath], out: StrPath, method: str | None = None, overwrite: bool = False) -> Run:
    """Runs are joined by id. A refusal is chosen only if all refuse; a tie goes to the run named first."""
    named = name_runs(list(map(Run.open, paths)))
    names, runs = list(named), list(named.values())
    if len(runs) < 2:
        raise UserError("An ensemble needs two runs or more.")
    refuse_input_in_output([run.path / "records.jsonl" for run in runs], out)
    chosen_method = method or runs[0].metrics["default_method"]
    tables = [_by_id(run, chosen_method) for run in runs]
    ids = list(dict.fromkeys(name for table in tables for name in table))
    if not any(all(name in table for table in tables) for name in ids):
        raise UserError("The runs have no id in common, so there is nothing to choose between.")
    shared_methods = [
        name for name in runs[0].metrics["methods"] if all(name in run.metrics["methods"] for run in runs)
    ]

    def choose(question: str) -> Record:
        offers = {name: table[question] for name, table in zip(names, tables, strict=True) if question in table}
        if len({offer["prompt"] for offer in offers.values() if offer.get("prompt")}) > 1:
            raise UserError(f"The id {question!r} stands for different prompts in different runs.")
        values = {name: offer["scores"][chosen_method] for name, offer in offers.items()}
        best = min(offers, key=lambda n: (bool(offers[n].get("refused")), math.inf if values[n] is None else values[n]))
        scores = {name: offers[best]["scores"][name] for name in shared_methods}
        decided = {"default_method": chosen_method, "uncertainty": values[best], "chosen": best, "candidates": values}
        return offers[best] | {"scores": scores} | decided

    records = list(map(choose, ids))

    def members(_: Run) -> dict[str, Any]:
        counts = Counter(record["chosen"] for record in records)
        metrics = {name: run.metrics_by(chosen_method) for name, run in named.items()}
        own = {name: {key: metrics[name].get(key) for key in ("accuracy", "pfs", "pus")} for name in names}
        return {"shares": {name: counts[name] / len(records) for name in names}, "members": own}

    contents = [file_digest(run.path / "records.jsonl") for run in runs]
    settings = {"command": "ensemble", "runs": [names, contents], "method": chosen_method}
    work = Work(records, len(records), list, lambda: 1000)
    return write_run(out, settings, {"runs": list(map(str, paths))}, work, overwrite, members)


def _by_id(run: Run, method: str) -> dict[str, Record]:
    if method not in run.metrics["methods"]:
        raise UserError(f"{run.path} has no scores by {method}. Score it with --methods {method}, or choose --method.")
    records: dict[str, Record] = {}
    for record in run.records():
        if records.setdefault(record["id"], record) is not record:
            raise UserError(f"{run.path} has the id {record['id']!r} twice, so it cannot be joined by id.")
    return records
