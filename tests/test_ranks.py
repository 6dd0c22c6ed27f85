"""Two real CPU ranks against one process."""

import json

import numpy as np
from helpers import PAPERS, launch_two_ranks, read_jsonl, roughly, write_jsonl

from indexing import Index, building, relevance, writing
from ralm_lab import evaluation, saved_samples

# Small batches and shards, so that each rank gets several and the last turn leaves one rank idle.
SMALL = [
    (writing, "SMALLEST_SHARD", 3),
    (building, "_DOCUMENTS_AT_ONCE", 3),
    (building, "_PASSAGES_AT_ONCE", 2),
    (evaluation, "_MOST_QUESTIONS_AT_ONCE", 2),
    (saved_samples, "_SHORT_RECORDS_AT_ONCE", 2),
    (relevance, "_QUERIES_AT_ONCE", 1),
]
# One launch for all commands, since starting ranks takes longer than the work.
PROGRAM = """
import importlib, json, os, sys
from indexing import Index, searching_together, shard_set
from ralm_lab.cli import main

small, commands = json.loads(sys.argv[1])
for module, name, value in small:
    setattr(importlib.import_module(module), name, value)
search_parts = shard_set.search_parts

def only_own_shards(parts, *rest):
    assert {int(part.shard._files[0].stem) % 2 for part in parts} == {int(os.environ["RANK"])}
    return search_parts(parts, *rest)

shard_set.search_parts = only_own_shards
for command, code in commands:
    sys.argv = ["ralm", *command]
    try:
        main()
    except SystemExit as exit:
        assert exit.code == code, command

whole, field = Index.open(commands[1][0][2]), ["Odd", "Even"][int(os.environ["RANK"])]
with searching_together(whole):
    [hits] = whole.within([field]).search_vectors(whole.vectors([0]), 9)
assert [hit.passage.fields for hit in hits] == [(field,)] * (4 + (field == "Even"))
"""


def test_two_ranks_give_what_one_process_gives(ralm, encoder, reader, nli, tmp_path, monkeypatch):
    # One question excludes so many passages that it searches again while the other rank reads.
    twins = [
        {"id": f"t{number}", "title": "Twin", "text": "A twin.", "field": ["Even", "Odd"][number % 2]}
        for number in range(9)
    ]
    papers, more = write_jsonl(tmp_path / "a.jsonl", PAPERS + [{"oops": 1}]), write_jsonl(tmp_path / "b.jsonl", twins)
    labelled = [{"title": p["title"], "text": p["text"], "label": p["id"][-1] < "4"} for p in twins[:1] + PAPERS]
    task = write_jsonl(tmp_path / "task.jsonl", labelled)
    queries = write_jsonl(tmp_path / "queries.jsonl", [{"_id": p["id"], "text": p["title"]} for p in PAPERS[:3]])
    qrels = write_jsonl(tmp_path / "qrels.jsonl", [{"qid": p["id"], "docid": p["id"], "score": 1} for p in PAPERS[:3]])

    def commands(out):
        answering = ["eval", "classify", task, "--index", out / "index", "--model", reader, "--out", out / "run"]
        scoring = ["score", out / "run/records.jsonl", "--out", out / "scored", "--methods", "msp,lexsim"]
        listed = [
            (["index", "build", papers, "--encoder", encoder, "--out", out / "index"], 0),
            (["index", "add", out / "index", more], 0),
            (["index", "search", out / "index", "light"], 0),
            (["index", "eval", out / "index", "--queries", queries, "--qrels", qrels], 0),
            ([*answering, "--passages", 2, "--nli", nli], 0),
            ([*answering, "--passages", 3, "--nli", nli], 2),
            (scoring, 0),
        ]
        return [([*map(str, command), "--dtype", "fp32", "--json"], code) for command, code in listed]

    for setting in SMALL:
        monkeypatch.setattr(*setting)
    printed = [ralm(*command, code=code).json for command, code in commands(tmp_path / "one")]
    (tmp_path / "program.py").write_text(PROGRAM)
    small = [(module.__name__, name, value) for module, name, value in SMALL]
    done = launch_two_ranks(tmp_path / "program.py", json.dumps([small, commands(tmp_path / "two")]))
    assert done.returncode == 0, done.stderr[-4000:]
    assert done.stderr.count("other settings or inputs (passages)") == 1

    one, two = (Index.open(tmp_path / name / "index") for name in ("one", "two"))
    assert len(one.shards) > 3 and one.passages(range(17)) == two.passages(range(17))
    assert np.allclose(one.vectors(range(17)), two.vectors(range(17)), atol=1e-5)
    assert roughly(list(map(json.loads, done.stdout.splitlines()))) == roughly([own for own in printed if own])
    for run in ("run", "scored"):
        one, two = (roughly(read_jsonl(tmp_path / name / run / "records.jsonl")) for name in ("one", "two"))
        assert one == two and len(one) == 9
