"""Whole commands from a cold start, and an answer from Python with the models loaded."""

import json
import os
from collections.abc import Iterator
from functools import partial
from unittest.mock import patch

from benchmarks.index_build import write_corpus
from benchmarks.inputs import Inputs
from benchmarks.measuring import Comparison, command, in_turn
from indexing import Index
from ralm import Atlas
from ralm_lab import Run, ask
from uq import Models
from uq.records import text_of


def run(inputs: Inputs) -> Iterator[Comparison]:
    with patch.dict(os.environ, RALM_CACHE=str(inputs.folder / "cache")):
        yield from _run(inputs)


def _run(inputs: Inputs) -> Iterator[Comparison]:
    folder, placement = inputs.folder, ("--device", inputs.device, "--dtype", inputs.dtype)
    index, run, passages, limit = folder / "index", folder / "run", inputs.sized(500), inputs.sized(24)
    corpus = write_corpus(folder / "corpus.jsonl", inputs.texts(passages))
    models = ("--index", index, "--model", inputs.reader, "--nli", inputs.nli, *placement)
    questions = [own.question for own in inputs.examples(inputs.sized(7) + 2, 0)]
    for work, arguments in {
        "--help": ["--help"],
        f"index build, {passages} passages": ["index", "build", corpus, "--out", index, *placement],
        "index info": ["index", "info", index],
        "index search": ["index", "search", index, questions[0], *placement],
        "ask": ["ask", questions[0], *models],
        f"eval qa, {limit} questions": ["eval", "qa", inputs.questions, "--limit", limit, "--out", run, *models],
    }.items():
        yield Comparison(f"ralm {work}", command(*arguments))

    records, count = list(Run.open(run).records()), inputs.sized(1000)
    texts = [
        {"answer": text_of(r["answer"]), "samples": list(map(text_of, r["samples"])), "gold": r["gold"]}
        for r in records
    ]
    for kind, rows, methods in (
        ("texts", texts, "lexsim"),
        ("whole", records, "combined-context,msp,npe,text-entropy"),
    ):
        (folder / "saved.jsonl").write_text("".join(json.dumps(rows[n % len(rows)]) + "\n" for n in range(count)))
        scored = command("score", folder / "saved.jsonl", "--methods", methods, "--out", folder / kind)
        yield Comparison(f"ralm score, {count:,} such records ({kind}), {methods}", scored)
    yield Comparison("ralm report on both runs", command("report", run, folder / "whole", "--out", folder / "a.html"))

    atlas = Atlas.load(inputs.reader, Index.open(index), device=inputs.device, dtype=inputs.dtype)
    shared = Models(inputs.nli, cache=False, device=inputs.device, dtype=inputs.dtype)
    sides = [partial(ask, atlas, methods=methods, models=shared) for methods in (["combined-context"], None)]
    alone, with_all = in_turn(sides, questions[2:], warm_up=questions[1])
    yield Comparison("ask() from Python, 5 passages, the default method", alone)
    yield Comparison("The same with all default scores, NLI included", with_all)
