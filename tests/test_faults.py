"""Real kills, files that cannot grow, and input past the limits."""

import gzip
import json
import re
import shutil
import signal
import sys
from random import Random

import pytest
import tiny
from forked import command, run_forked
from helpers import PAPERS, read_jsonl, roughly, snapshot, write_jsonl

from indexing import Index
from ralm.common import limits

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's process limits")

SMALL_STEPS = [
    ("indexing.writing", "SMALLEST_SHARD", 6),
    ("indexing.shards", "FEWEST_FOR_A_SCAN", 6),
    ("ralm_lab.evaluation", "_MOST_QUESTIONS_AT_ONCE", 2),
    ("ralm_lab.saved_samples", "_SHORT_RECORDS_AT_ONCE", 2),
]


@pytest.fixture(params=["index build", "index add", "eval", "score", "sample", "train"])
def job(request, encoder, reader, nli, chat_model, index, questions, tmp_path):
    """Runs one long command, with the output in a named folder."""
    random = Random(0)
    texts = [" ".join(random.choices(tiny.WORDS, k=9)) for _ in range(24)]
    rows = write_jsonl(tmp_path / "rows.jsonl", [{"text": t, "answer": t, "samples": texts[:2]} for t in texts])

    def run(name, **faults):
        out = tmp_path / name / "out"
        if request.param == "index add" and not out.exists():
            shutil.copytree(index.path, out)
        arguments = {
            "index build": [rows, "--encoder", encoder, "--out", out],
            "index add": [out, rows],
            "eval": ["qa", questions, "--index", index.path, "--model", reader, "--methods", "combined", "--out", out],
            "score": [rows, "--methods", "lexsim", "--limit", 9, "--out", out],
            "sample": [questions, "--model", chat_model, "-n", 2, "--max-new-tokens", 5, "--out", out],
            "train": ["laptop", f"reader={reader}", f"data={questions}", f"index={index.path}", "--out", out]
            + ["steps=3", "save_every=1", "passages=2", "batch_size=2"],
        }[request.param]
        words = [*request.param.split(), *arguments, "--dtype", "fp32"]
        done = run_forked(command, *words, under=out.parent, settings=SMALL_STEPS, **faults)
        assert "Traceback" not in done.printed, done.printed
        if (manifest := out / "manifest.json").exists() and json.loads(manifest.read_text()).get("shards"):
            opened = Index.open(out)
            assert len(opened.search_vectors(opened.vectors([0]), 99)[0]) == len(opened)
        return done

    return run


def contents(folder):
    """Byte for byte, except for a file of samples: it resumes by the response, and so in other batches."""
    if (folder / "out").is_file():
        return roughly(read_jsonl(folder / "out"))
    return {name: content for name, (_, content) in snapshot(folder).items()}


def test_kills_and_a_full_disk_cost_nothing(job, tmp_path):
    unbroken = job("unbroken")
    assert unbroken.code == 0, unbroken.printed
    expected, random = contents(tmp_path / "unbroken"), Random(1)
    changes = int(re.search(r"changes: (\d+)", unbroken.printed)[1])

    # Each try gets a little further than the last, so that the kills fall all along the work.
    codes = [job("killed", stop_at=random.randint(2, 2 + changes // 2)).code for _ in range(4)]
    assert codes[0] == -signal.SIGKILL and set(codes) <= {-signal.SIGKILL, 0}
    assert job("killed").code == 0 and contents(tmp_path / "killed") == expected

    assert job("full", stop_at=changes // 3, how=signal.SIGINT).code == 130
    largest = max(
        len(content) for name, (_, content) in snapshot(tmp_path / "unbroken").items() if "encoder/" not in name
    )
    for room in (largest // 40, largest - 1):
        stopped = job("full", largest_file=room)
        assert stopped.code == 2 and "File too large" in stopped.printed, stopped.printed
    assert job("full").code == 0 and contents(tmp_path / "full") == expected

    finished = snapshot(tmp_path / "full")
    assert job("full").code == 0 and snapshot(tmp_path / "full") == finished


def capped(*arguments):
    return run_forked(command, *arguments, "--dtype", "fp32", memory=1_500_000_000)


@pytest.mark.parametrize(
    ("name", "start", "message"),
    [
        ("a.jsonl.gz", '{"answer": "', "line 1: more than 128,000,000 characters in a row"),
        ("a.json.gz", '[{"answer": "', "more than 128,000,000 characters in a row"),
        ("a.csv.gz", "answer,samples\n", "line 2: more than 128,000,000 characters in a row"),
    ],
)
def test_an_endless_row_is_refused(tmp_path, name, start, message):
    (tmp_path / name).write_bytes(gzip.compress(start.encode()) + gzip.compress(b"a" * 10**7) * 400)
    done = capped("score", tmp_path / name, "--out", tmp_path / "run")
    assert done.code == 2 and message in done.printed


@pytest.mark.parametrize(
    ("name", "make", "message"),
    [
        ("a.jsonl", lambda: '{"answer": "a", "x": ' + "[" * 101 + "]" * 101 + "}", "100 levels"),
        ("a.json", lambda: "[" * 100_000, "100 levels"),
        ("a.csv", lambda: 'answer,samples\na,"[1,' + "[" * 100_000 + '"', "100 levels"),
        ("a.jsonl", lambda: json.dumps({"answer": "a", "samples": ["b"] * 1001}), "1,000 samples"),
        ("a.jsonl", lambda: json.dumps({"answer": "It rains. " * 2001}), "2,000 sentences"),
        ("a.jsonl", lambda: json.dumps({"answer": "a" * 200_001}), "200,000 characters"),
        ("a.jsonl", lambda: json.dumps({"answer": "a", "prompt": "a" * 10_000_001}), "10,000,000 characters"),
    ],
)
def test_a_record_past_a_limit_is_refused(tmp_path, name, make, message):
    (tmp_path / name).write_text(make())
    done = capped("score", tmp_path / name, "--out", tmp_path / "run")
    assert done.code == 2 and message in done.printed and "line " in done.printed, done.printed


def test_too_many_pairs_are_not_even_listed(tmp_path, nli):
    long = " ".join(f"It rains on day {day}." for day in range(1900))
    rows = write_jsonl(tmp_path / "a.jsonl", [{"answer": long, "samples": [long] * 20}])
    done = capped("score", rows, "--methods", "luq-pair", "--nli", nli, "--out", tmp_path / "run")
    assert done.code == 0 and "2,000,000 NLI pairs" in (tmp_path / "run/records.jsonl").read_text()


def test_the_longest_texts_fit_in_little_memory(tmp_path, encoder, reader):
    huge = "the sun is a gas " * (limits.TEXT_CHARACTERS // 17)
    papers = write_jsonl(tmp_path / "a.jsonl", [{"text": huge}, {"text": huge * 2}, *PAPERS])
    done = capped("index", "build", papers, "--encoder", encoder, "--chunk-words", 0, "--out", tmp_path / "index")
    assert done.code == 0 and "line 2: 'text': more than 10,000,000" in done.printed, done.printed
    questions = write_jsonl(tmp_path / "q.jsonl", [{"question": huge, "answers": ["gas"]}])
    options = ("--index", tmp_path / "index", "--model", reader, "--methods", "msp", "--out", tmp_path / "run")
    assert capped("eval", "qa", questions, *options).code == 0
    assert json.loads((tmp_path / "run/records.jsonl").read_text())["shortened"]
