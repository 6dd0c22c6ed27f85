"""Folders as each format version wrote them, made from tiny models. Every later release must open them, unchanged."""

import shutil
from pathlib import Path

import pytest
from helpers import PAPERS, write_jsonl

from indexing import Index, add_to_index, search
from ralm import Atlas, load_examples
from ralm_lab import Run, evaluate
from uq.calibration.calibrator import Calibrator

FORMATS = Path(__file__).with_name("formats")


def test_version_1(ralm, tmp_path):
    index, run = Index.open(FORMATS / "index-1"), Run.open(FORMATS / "run-1")
    assert [passage.text for passage in index.passages(range(len(index)))] == [paper["text"] for paper in PAPERS]
    stored = next(run.records())
    settings = ("--passages", 2, "--beams", 1, "--max-new-tokens", 8, "--dtype", "fp32", "--json")
    files = ("--index", index.path, "--model", FORMATS / "model-1", "--calibrator", FORMATS / "calibrator-1.json")
    fresh = ralm("ask", stored["prompt"], *files, *settings).json
    assert fresh["answer"]["logprobs"] == pytest.approx(stored["answer"]["logprobs"], abs=1e-4)
    assert fresh["confidence"] == pytest.approx(0.49965, abs=1e-3)
    assert Calibrator.load(FORMATS / "calibrator-1.json").risk == 0.8
    ralm("report", run.path, "--out", tmp_path / "report.html")
    assert "of 20 answers are right" in (tmp_path / "report.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["index-2", "index-2-sq8"])
def test_index_version_2(name, monkeypatch):
    monkeypatch.setattr(search, "_ROWS_PER_RIVAL", 1)  # So that even four rows are searched through their scan.
    old, new = Index.open(FORMATS / "index-1"), Index.open(FORMATS / name, verify=True)
    assert new.passages(range(8)) == old.passages(range(8))
    queries = old.vectors(range(8))
    for count in (1, 8):
        assert new.nearest(queries[-count:], 2)[0] == pytest.approx(old.nearest(queries[-count:], 2)[0], rel=0.01)


def test_a_version_1_index_can_be_added_to(tmp_path):
    path = shutil.copytree(FORMATS / "index-1", tmp_path / "index")
    grown = add_to_index(path, write_jsonl(tmp_path / "more.jsonl", [{"id": "new", "text": "Cells burn sugar."}]))
    assert {hit.passage.id for hit in grown.search("cell", 20)} == {"new", *(paper["id"] for paper in PAPERS)}


@pytest.mark.parametrize(("name", "spoken"), [("model-1", "maybe"), ("model-2", "It's impossible to say")])
def test_a_model_keeps_its_words_for_claims(name, spoken, tmp_path):
    claims = write_jsonl(tmp_path / "claims.jsonl", [{"claim": "iron is a gas", "label": "NOT ENOUGH INFO"}])
    prompter, [claim] = Atlas.load(FORMATS / name).prompter, load_examples("fever", claims)
    assert prompter.gold_target(claim) == prompter.option_targets(claim)[2] == [*prompter.tokens(spoken), prompter.end]
    [record] = evaluate("fever", claims, tmp_path / "run", model=FORMATS / name).records()
    assert ("verdicts" in record["generator"]) == (name == "model-2")  # What a calibrator binds to.
