import numpy as np
import pytest
import tiny
import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from ralm import UserError
from ralm.common.devices import Placement
from uq.nli import labels
from uq.nli.judge import Judge
from uq.nli.windows import Windows

FP32 = Placement.choose("cpu", "fp32")
PAIRS = [("the sun is a gas", "light"), ("iron", "water"), ("x" * 60, "the cell is what?"), ("acid", "sun")]


@torch.no_grad()
def stock(folder, pairs):
    inputs = AutoTokenizer.from_pretrained(folder)(*zip(*pairs, strict=True), padding=True, return_tensors="pt")
    return AutoModelForSequenceClassification.from_pretrained(folder)(**inputs).logits.log_softmax(-1).numpy()


@pytest.mark.parametrize("architecture", ["deberta", "bert"])
def test_equals_transformers_with_labels_read_by_name(tmp_path, architecture):
    folder = tiny.nli(tmp_path, ("CONTRADICTION", "NEUTRAL", "ENTAILMENT"), architecture)
    np.testing.assert_allclose(Judge(folder, FP32, cache=False)(PAIRS), stock(folder, PAIRS)[:, ::-1], atol=1e-4)


def test_generic_labels_are_refused_unless_known_or_given(tmp_path, monkeypatch):
    folder = tiny.nli(tmp_path, ("LABEL_0", "LABEL_1"))
    with pytest.raises(UserError, match="--nli-labels"):
        Judge(folder, FP32)(PAIRS)
    given = Judge(folder, FP32, "contradiction, entailment")(PAIRS)
    np.testing.assert_allclose(given[:, [2, 0]], stock(folder, PAIRS), atol=1e-4)
    monkeypatch.setitem(labels.KNOWN, folder, labels.KNOWN["potsawee/deberta-v3-large-mnli"])
    known = Judge(folder, FP32)(PAIRS)
    np.testing.assert_allclose(known[:, [0, 2]], stock(folder, [pair[::-1] for pair in PAIRS]), atol=1e-4)
    assert np.isneginf(known[:, 1]).all()


def test_a_second_run_loads_no_model_and_the_cache_holds_no_text(nli, tmp_path, monkeypatch):
    monkeypatch.setenv("RALM_CACHE", str(tmp_path))
    first, second = Judge(nli, FP32), Judge(nli, FP32)
    np.testing.assert_array_equal(first(PAIRS * 2)[:4], second(PAIRS))
    assert first.pairs_computed == 4
    assert "classifier" not in vars(second)
    assert b"the sun" not in (tmp_path / "nli.sqlite").read_bytes()
    assert not np.allclose(Judge(nli, FP32, hypothesis_first=True)(PAIRS), second(PAIRS))


def test_a_damaged_cache_costs_only_time(nli, tmp_path, monkeypatch):
    monkeypatch.setenv("RALM_CACHE", str(tmp_path))
    (tmp_path / "nli.sqlite").write_text("not a database, but long enough to be looked at")
    np.testing.assert_allclose(Judge(nli, FP32)(PAIRS), stock(nli, PAIRS)[:, [1, 2, 0]], atol=1e-4)


def test_windows_fit_and_cover_both_texts():
    premise, hypothesis = " ".join(f"Fact p{n} holds." for n in range(40)), " ".join(f"h{n}" for n in range(50))
    windows = Windows.of((premise, hypothesis), 30, lambda text: len(text.split()))
    assert all(len(f"{first} {second}".split()) <= 30 for first, second in windows.pairs)
    assert set(" ".join(windows.premises).split()) == set(premise.split())
    assert " ".join(windows.hypotheses) == hypothesis


@pytest.mark.parametrize("late", [(0.9, 0.05, 0.05), (0.05, 0.05, 0.9)])
def test_the_window_that_bears_on_the_sentence_decides(late):
    windows = Windows(["Rain fell.", "Ann sang.", "Ann was born in Rome."], ["Ann was born in Oslo."])
    assert np.exp(windows.combine(np.log([(0.01, 0.01, 0.98), (0.15, 0.8, 0.05), late]))) == pytest.approx(late)
