import json

import numpy as np
import pytest
from helpers import read_jsonl, write_jsonl
from scipy.special import expit, softmax

from uq.calibration.calibrator import Calibrator
from uq.calibration.fitting import fit_calibrator
from uq.calibration.guarantees import abstention_threshold, conformal_floor
from uq.metrics import calibration_measures


def simulated(count, seed):
    """The true chance of being right is expit(3 - 2 msp)."""
    random = np.random.default_rng(seed)
    surprise = random.uniform(0.01, 3, count)
    rows = zip(surprise, random.random(count) < expit(3 - 2 * surprise), strict=True)
    return [
        {"answer": {"text": "a", "logprobs": [-s]}, "scores": {"msp": s}, "quality": float(right)} for s, right in rows
    ]


def test_the_fit_recovers_the_true_probability():
    calibrator = fit_calibrator(simulated(4000, 0), {}, risk=0.25)
    for record in simulated(20, 1):
        assert calibrator.apply(record)["confidence"] == pytest.approx(expit(3 - 2 * record["scores"]["msp"]), abs=0.05)
    assert calibrator.apply({"scores": {"msp": None}})["abstain"]


def test_the_risk_promise_holds_over_1000_splits():
    random, broken, certified = np.random.default_rng(0), 0, 0
    for _ in range(1000):
        confidences = random.random(400)  # Calibrated, so the error from t up is (1 - t) / 2.
        threshold = abstention_threshold(confidences, random.random(400) < confidences, 0.25)
        certified += threshold is not None
        broken += threshold is not None and (1 - threshold) / 2 > 0.25
    assert broken <= 100
    assert certified > 900


def test_conformal_coverage_over_1000_splits():
    random = np.random.default_rng(0)
    misses = [
        conformal_floor(random.random(39), 0.1) for _ in range(1000)
    ]  # A uniform score falls below t with chance t.
    assert np.mean(misses) == pytest.approx(0.1, abs=0.005)
    assert conformal_floor([0.5] * 8, 0.1) == -np.inf


def test_temperature_and_answer_sets():
    def records(count, seed):
        random = np.random.default_rng(seed)
        for logits in random.normal(size=(count, 4)) * 2:
            gold = "ABCD"[random.choice(4, p=softmax(logits))]
            ranked = sorted(
                zip(np.log(softmax(3 * logits)), "ABCD", strict=True), reverse=True
            )  # Three times too sure.
            answer, *samples = ({"text": letter, "logprobs": [logprob]} for logprob, letter in ranked)
            shared = {"decoding": "options", "gold": [gold], "quality": float(answer["text"] == gold)}
            yield {"answer": answer, "samples": samples, "scores": {"msp": -answer["logprobs"][0]}} | shared

    calibrator = fit_calibrator(list(records(3000, 0)), {}, risk=0.1)
    assert calibrator.temperature == pytest.approx(3, rel=0.12)
    covered = [record["gold"][0] in calibrator.apply(record)["answer_set"] for record in records(3000, 1)]
    assert np.mean(covered) == pytest.approx(0.9, abs=0.025)


def test_kept_sentences_are_all_true_at_the_stated_rate():
    def records(count, seed):
        random = np.random.default_rng(seed)
        for doubts in random.random((count, 5)):
            sentences = [{"text": "s", "scores": {"luq": d}, "quality": float(random.random() > d)} for d in doubts]
            quality = np.mean([sentence["quality"] for sentence in sentences])
            yield {"answer": "s", "sentences": sentences, "scores": {"luq": doubts.mean()}, "quality": quality}

    calibrator = fit_calibrator(list(records(2000, 0)), {}, risk=0.2)
    kept = [[s["quality"] for s in calibrator.apply(record)["sentences"] if s["keep"]] for record in records(3000, 1)]
    assert np.mean([all(own) for own in kept]) == pytest.approx(0.8, abs=0.03)


def test_ece_and_brier_by_hand():
    found = calibration_measures(
        np.array([0.2] * 10 + [0.9] * 10), np.array([1, 0] * 5 + [1] * 10, bool), np.arange(20) < 10
    )
    assert (found["ece"], found["brier"]) == pytest.approx(((0.3 + 0.1) / 2, (0.34 + 0.01) / 2))
    assert (found["answered"], found["error_when_answered"]) == (0.5, 0)


def test_calibrate_then_score(ralm, tmp_path):
    for name, count, seed in (("fit", 600, 0), ("new", 600, 1), ("few", 12, 2)):
        ralm("score", write_jsonl(tmp_path / f"{name}.jsonl", simulated(count, seed)), "--out", tmp_path / name)
    file = tmp_path / "calibrator.json"
    assert "at least 43 labelled rows" in ralm("calibrate", tmp_path / "few", "--out", file, code=2).err
    for _ in range(2):
        ralm("calibrate", tmp_path / "fit", "--out", file, "--risk", 0.25)
    assert "--overwrite" in ralm("calibrate", tmp_path / "new", "--out", file, code=2).err
    assert (
        "not a ralm calibrator"
        in ralm("calibrate", tmp_path / "fit", "--out", tmp_path / "fit.jsonl", "--overwrite", code=2).err
    )
    command = ("score", tmp_path / "new.jsonl", "--calibrator", file, "--json", "--out", tmp_path / "applied")
    found = ralm(*command).json["calibration"]
    assert found["error_when_answered"] < 0.25 < 0.4 < found["answered"]
    assert "nli was" in ralm(*command, "--nli", "other/model", code=2).err
    file.write_text(json.dumps(json.loads(file.read_text()) | {"format_version": 9}))
    assert "version 9" in ralm(*command, code=2).err


def test_a_calibrator_binds_to_the_set_up_but_not_the_data(ralm, reader, nli, index, tmp_path):
    shared = (
        "--model",
        reader,
        "--nli",
        nli,
        "--index",
        index.path,
        "--passages",
        2,
        "--beams",
        1,
        "--max-new-tokens",
        3,
    )
    questions = [{"question": f"what is {n}?", "answers": ["x"]} for n in range(30)]
    ralm("eval", "qa", write_jsonl(tmp_path / "a.jsonl", questions), "--out", tmp_path / "first", *shared)
    for question, record in list(zip(questions, read_jsonl(tmp_path / "first/records.jsonl"), strict=True))[::2]:
        question["answers"].append(record["answer"]["text"])
    ralm("eval", "qa", write_jsonl(tmp_path / "b.jsonl", questions), "--out", tmp_path / "run", *shared)
    ralm("calibrate", tmp_path / "run", "--out", tmp_path / "c.json", "--risk", 0.7)
    ask = ("ask", "what is 3?", "--calibrator", tmp_path / "c.json", *shared, "--json")
    expected = Calibrator.load(tmp_path / "c.json").apply(read_jsonl(tmp_path / "run/records.jsonl")[3])
    assert ralm(*ask, "--methods", "msp").json["confidence"] == pytest.approx(expected["confidence"], abs=0.02)
    assert "passages was 2, is 3" in ralm(*ask, "--passages", 3, code=2).err
    assert "beams was 1, is 2" in ralm(*ask, "--beams", 2, code=2).err
    ralm(
        "score",
        tmp_path / "run/records.jsonl",
        "--nli",
        nli,
        "--calibrator",
        tmp_path / "c.json",
        "--out",
        tmp_path / "again",
    )
