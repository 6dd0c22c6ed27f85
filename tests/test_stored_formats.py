"""Folders as each format version wrote them, made from tiny models. Every later release must open them, unchanged."""

from pathlib import Path

import pytest
from helpers import PAPERS

from indexing import Index
from ralm_lab import Run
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
