"""`ralm ask`, `eval` and `report`, with tiny models."""

import subprocess
import sys

import numpy as np
import pytest
from helpers import PAPERS, read_jsonl, write_jsonl
from scipy.special import softmax

from ralm.common.files import Journal
from ralm_lab import evaluation


@pytest.fixture
def models(reader, nli):
    return "--model", reader, "--nli", nli, "--dtype", "fp32", "--max-new-tokens", 5


def test_ask(ralm, index, models):
    record = ralm("ask", "what is the sun?", "--index", index.path, "--passages", 3, *models, "--json").json
    assert [p["id"] for p in record["passages"]] == [hit.passage.id for hit in index.search("what is the sun?", 3)]
    assert len(record["samples"]) == 4
    assert record["uncertainty"] == record["scores"]["combined-context"]
    assert sum(passage["share"] for passage in record["passages"]) == pytest.approx(1, abs=1e-4)
    printed = ralm("ask", "what is the sun?", "--index", index.path, *models, "--temperature", 0.7).out
    assert "Uncertainty is" in printed
    assert "of the answer" in printed
    assert ralm("ask", "sun?", *models, "--beams", 1, "--json").json["default_method"] == "msp"


def test_scoring_a_run_s_records_gives_the_same_scores(ralm, index, questions, models, nli, tmp_path):
    metrics = ralm("eval", "qa", questions, "--index", index.path, "--out", tmp_path / "a", *models, "--json").json
    assert (metrics["n"], metrics["default_method"]) == (5, "combined-context")
    ralm("score", tmp_path / "a/records.jsonl", "--out", tmp_path / "b", "--nli", nli, "--dtype", "fp32")
    assert read_jsonl(tmp_path / "b/records.jsonl") == read_jsonl(tmp_path / "a/records.jsonl")
    ralm("report", tmp_path / "a", tmp_path / "b", "--out", tmp_path / "both.html")
    assert (tmp_path / "both.html").read_text().count('class="verdict"') == 3
    assert "not a ralm report" in ralm("report", tmp_path / "a", "--out", questions, code=2).err
    assert (
        "would be replaced"
        in ralm("score", tmp_path / "a/records.jsonl", "--out", tmp_path / "a", "--overwrite", code=2).err
    )


def test_a_killed_run_resumes(ralm, index, questions, models, tmp_path, monkeypatch):
    monkeypatch.setattr(evaluation, "_BUDGET_PER_QUESTION", 700)
    command = ("eval", "qa", questions, "--index", index.path, *models, "--temperature", 1, "--out")
    ralm(*command, tmp_path / "whole")
    append = Journal.append

    def torn(self, values):
        append(self, values)
        with self.path.open("a") as file:
            file.write('{"id": "to')
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Journal, "append", torn)
        ralm(*command, tmp_path / "killed", code=130)
    assert "not finished" in ralm("report", tmp_path / "killed", code=2).err
    assert "seed" in ralm(*command, tmp_path / "killed", "--seed", 1, code=2).err
    ralm(*command, tmp_path / "killed")
    for name in ("records.jsonl", "metrics.json"):
        assert (tmp_path / "killed" / name).read_text() == (tmp_path / "whole" / name).read_text()


def test_debiasing_averages_the_rotations(ralm, models, tmp_path):
    texts = ["sun", "iron", "iron acid"]
    rows = [{"question": "what?", "choices": texts[by:] + texts[:by], "answer": 0} for by in range(3)]
    data = write_jsonl(tmp_path / "rows.jsonl", rows)
    ralm("eval", "multiple-choice", data, "--out", tmp_path / "plain", *models)
    ralm("eval", "multiple-choice", data, "--out", tmp_path / "debiased", *models, "--debias", "--limit", 1)

    def shares(record):
        responses = sorted([record["answer"], *record["samples"]], key=lambda response: response["text"])
        return softmax([sum(response["logprobs"]) for response in responses])

    expected = np.mean(
        [np.roll(shares(own), by) for by, own in enumerate(read_jsonl(tmp_path / "plain/records.jsonl"))], 0
    )
    assert shares(read_jsonl(tmp_path / "debiased/records.jsonl")[0]) == pytest.approx(expected, abs=1e-5)


def test_fos_grades_by_the_top_label_and_skips_its_own_paper(ralm, index, models, tmp_path):
    paper = {"corpus_id": "p1", "title": "x", "abstract": PAPERS[1]["text"]}
    command = (
        "eval",
        "fos",
        tmp_path / "rows.jsonl",
        "--index",
        index.path,
        "--passages",
        8,
        *models,
        "--json",
        "--overwrite",
        "--out",
        tmp_path / "run",
    )
    write_jsonl(tmp_path / "rows.jsonl", [paper | {"labels": list(range(23))}])
    metrics = ralm(*command).json
    [record] = read_jsonl(tmp_path / "run/records.jsonl")
    assert (metrics["accuracy"], metrics["exact_set_match"], len(record["samples"])) == (1, 0, 22)
    assert {passage["id"] for passage in record["passages"]} == {own["id"] for own in PAPERS} - {"p1"}
    ralm(*command, "--allow-own-paper")
    assert len(read_jsonl(tmp_path / "run/records.jsonl")[0]["passages"]) == 8


def test_a_broken_row_stops_the_run_before_models_load(ralm, tmp_path):
    data = write_jsonl(tmp_path / "rows.jsonl", [{"question": "q", "answers": ["a"]}, {"question": "q"}])
    assert "line 2" in ralm("eval", "qa", data, "--out", tmp_path / "run", "--model", "/none", code=2).err
    assert not (tmp_path / "run").exists()


def test_users_text_stays_text(ralm, tmp_path):
    nasty = "</script><img src=x>\x1b[31m'{{7*7}}"
    row = {"prompt": nasty, "answer": nasty, "samples": ["b"], "gold": ["c"], "group": nasty, "passages": [nasty]}
    result = ralm("score", write_jsonl(tmp_path / "a.jsonl", [row]), "--out", tmp_path / "run", "--methods", "lexsim")
    assert "<img src=x>" not in (tmp_path / "run/report.html").read_text()
    assert "\x1b" not in result.out + ralm("index", "info", nasty, code=2).err


def test_importing_and_help_load_no_torch():
    code = (
        "import sys, indexing, training, uq, ralm_lab.cli; uq.score, indexing.Index; assert 'torch' not in sys.modules"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
