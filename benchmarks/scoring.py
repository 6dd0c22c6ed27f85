"""Scoring saved samples, against other toolkits with the same NLI model. Loading is not timed, and our cache is off."""

import json
import subprocess
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

import uq
from benchmarks.inputs import Inputs
from benchmarks.measuring import Comparison, Measured, agree, once
from ralm_lab.record_files import read_records
from uq.records import text_of

_GRAPH_METHODS = ["discrete-semantic-entropy", "eigv", "deg", "ecc"]


def long_text(inputs: Inputs) -> Iterator[Comparison]:
    rows = _rows(inputs.records, inputs.sized(2), samples=10)
    theirs = _peer(inputs, "uqlm", rows)
    # The peer's own sentences, so that both sides judge the same pairs.
    rows = [row | {"sentences": own["sentences"]} for row, own in zip(rows, theirs.results, strict=True)]
    aligned = _ours(inputs, rows, ["luq-align"])
    for name, peer, hypothesis_first in (
        ("UQLM", theirs, False),
        ("SelfCheckGPT", _peer(inputs, "selfcheckgpt", rows), True),
    ):
        same = _ours(inputs, rows, ["selfcheck-nli"], hypothesis_first)
        note = agree("scores", np.abs(np.subtract(*_columns("selfcheck-nli", same, peer))).max(), inputs.placement)
        yield Comparison(f"selfcheck-nli, {len(rows)} answers, 10 samples", same, name, peer, note=note)
        yield Comparison("luq-align on the same", aligned, name, peer, note="another estimator")


def semantic(inputs: Inputs) -> Iterator[Comparison]:
    rows = _rows(inputs.short_records, inputs.sized(30), samples=9)
    ours, theirs = _ours(inputs, rows, _GRAPH_METHODS), _peer(inputs, "lm_polygraph", rows)
    # It asks NLI whether a text entails itself, and tells "Paris" from "paris.", so the scores are close but not equal.
    least = min(np.corrcoef(*_columns(method, ours, theirs))[0, 1] for method in _GRAPH_METHODS)
    if not least > 0.8:
        raise SystemExit(f"A score correlates with LM-Polygraph's at only {least}.")
    work = f"Semantic entropy and 3 graph scores, {len(rows)} x 10 answers"
    yield Comparison(work, ours, "LM-Polygraph", theirs, note=f"each score correlates at {least:.2f} or more")


def _rows(file: Any, count: int, samples: int) -> list[dict[str, Any]]:
    return [
        {"answer": text_of(record["answer"]), "samples": list(map(text_of, record["samples"][:samples]))}
        for record in islice(read_records(file), count)
    ]


def _columns(method: str, *sides: Measured) -> list[list[float]]:
    return [[own[method] for own in side.results] for side in sides]


def _ours(inputs: Inputs, rows: list[Any], methods: list[str], hypothesis_first: bool = False) -> Measured:
    models = uq.Models(inputs.nli, None, hypothesis_first, cache=False, device=inputs.device, dtype=inputs.dtype)
    uq.score([{"answer": "It rains. It pours.", "samples": ["The sun is out."]}], methods, models)
    measured = once(uq.score, rows, methods, models)
    return Measured(measured.seconds, measured.memory, [record["scores"] for record in measured.results[0]])


def _peer(inputs: Inputs, name: str, rows: list[Any]) -> Measured:
    exchange = inputs.folder / "rows.json"
    exchange.write_text(json.dumps(rows))
    script = Path(__file__).with_name("peer_scorers.py")
    done = subprocess.run(
        [inputs.peer_python, "-P", script, name, inputs.nli, exchange], capture_output=True, text=True
    )
    if done.returncode:
        raise SystemExit(done.stderr[-2000:])
    return Measured(**json.loads(exchange.read_text()))
