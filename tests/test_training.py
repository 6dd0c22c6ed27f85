"""Whole training runs with tiny models."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch
from helpers import launch_two_ranks, read_jsonl, write_jsonl
from safetensors.torch import load_file
from transformers import T5ForConditionalGeneration

from indexing import Index, build_index
from ralm import Atlas, UserError
from ralm.common.folders import OutputFolder
from ralm.reader.templates import ATLAS
from training import load_recipe
from training.data import TrainingData
from training.learner import Learner
from training.stepping import Stepper, rate_factor


@pytest.fixture
def command(reader, index, questions):
    keys = f"reader={reader} index={index.path} data={questions} steps=6 passages=2 save_every=2 retriever_lr=1e-3"
    return ["train", "laptop", *keys.split(), "--dtype", "fp32", "--device", "cpu"]


def weights(model):
    return {
        f"{file.relative_to(model)}/{name}": value
        for file in sorted(model.rglob("*.safetensors"))
        for name, value in load_file(file).items()
    }


def test_query_side_training(ralm, command, encoder, index, questions, nli, tmp_path):
    keys = [
        f"eval_data={questions}",
        "steps=40",
        "eval_every=20",
        "save_every=20",
        "reader_lr=1e-2",
        "templates=atlas",
        "prior=off",
    ]
    summary = ralm(*command, *keys, "--out", tmp_path / "run", "--json").json
    model, losses = (
        tmp_path / "run/model",
        [e["eval_loss"] for e in read_jsonl(tmp_path / "run/log.jsonl") if "eval_loss" in e],
    )
    assert len(losses) == 3
    assert summary["eval_loss"] < losses[0] / 3
    start = load_file(Path(encoder) / "model.safetensors")
    passage, query = (load_file(model / f"{side}_encoder/model.safetensors") for side in ("passage", "query"))
    assert all(torch.equal(passage[name], value) for name, value in start.items())
    assert not all(torch.equal(query[name], value) for name, value in start.items())
    atlas = Atlas.load(model, index, dtype="fp32")
    assert (atlas.prompter.templates, atlas.prior) == (ATLAS, None)
    assert torch.equal(T5ForConditionalGeneration.from_pretrained(model).lm_head.weight, atlas.network.lm_head.weight)
    evaluate = (
        "eval",
        "qa",
        questions,
        "--index",
        index.path,
        "--passages",
        2,
        "--beams",
        1,
        "--dtype",
        "fp32",
        "--json",
    )
    assert ralm(*evaluate, "--model", model, "--out", tmp_path / "eval").json["accuracy"] == summary["eval_accuracy"]
    assert "Its model is" in ralm("ask", "x", "--model", tmp_path / "run", code=2).err
    other = build_index(write_jsonl(tmp_path / "a.jsonl", [{"text": "sun"}]), tmp_path / "index", model)
    assert other.info()["fingerprint"] == index.info()["fingerprint"]


@pytest.mark.parametrize(
    "keys", [["dropout=0.2"], ["retriever_mode=full", "refresh=3", "rerank=4", "pretrain.steps=3"]]
)
def test_killed_anywhere_a_run_ends_the_same(ralm, command, keys, tmp_path, monkeypatch):
    ralm(*command, *keys, "--out", tmp_path / "whole")
    commit, step, killed_at = OutputFolder.commit, Stepper.step, set()

    def die_once(place):
        if place not in killed_at:
            killed_at.add(place)
            raise KeyboardInterrupt

    def commit_or_die(self, **state):
        die_once((self.path, state.get("last"), state.get("complete")))
        commit(self, **state)

    def step_and_die(self, number, lessons):
        figures = step(self, number, lessons)
        if number == 4:
            die_once("mid-way")
        return figures

    monkeypatch.setattr(OutputFolder, "commit", commit_or_die)
    monkeypatch.setattr(Stepper, "step", step_and_die)
    from training import train

    for _ in range(20):
        try:
            train(load_recipe("laptop", [*command[2:-4], *keys]), tmp_path / "killed", device="cpu", dtype="fp32")
            break
        except KeyboardInterrupt:
            continue
    assert len(killed_at) >= 6
    torch.testing.assert_close(weights(tmp_path / "killed/model"), weights(tmp_path / "whole/model"), atol=0, rtol=0)
    assert read_jsonl(tmp_path / "killed/log.jsonl") == read_jsonl(tmp_path / "whole/log.jsonl")


def test_full_training_writes_its_own_index(ralm, command, index, tmp_path):
    before = {file: file.read_bytes() for file in index.path.rglob("*") if file.is_file()}
    ralm(*command, "retriever_mode=full", "refresh=0-4:2", "--out", tmp_path)
    assert all(file.read_bytes() == content for file, content in before.items())
    with pytest.raises(UserError, match="not the one that built"):
        Atlas.load(tmp_path / "model", index)
    refreshed = Index.open(tmp_path / "index")
    encoder = Atlas.load(tmp_path / "model", refreshed, dtype="fp32").retriever.passage_encoder
    assert refreshed.vectors(range(8)) == pytest.approx(encoder.embed_passages(index.passages(range(8))), abs=1e-5)


# accelerate shards only on accelerators, but FSDP2 itself also runs on CPU ranks.
FSDP_ON_CPU = """
from accelerate.utils import DistributedType
from ralm_lab.cli import main
from training import run, stepping
from torch.distributed.tensor import DTensor

make, step = run._accelerator, stepping.Stepper.step

def sharding(*arguments):
    accelerator = make(*arguments)
    accelerator.state.distributed_type, accelerator.state.fsdp_plugin = DistributedType.FSDP, run.fsdp_plugin()
    return accelerator

def sharded_step(self, number, lessons):
    assert all(isinstance(weight, DTensor) for weight in self.model.parameters())
    if number == STOP:
        raise KeyboardInterrupt
    return step(self, number, lessons)

run._accelerator, stepping.Stepper.step = sharding, sharded_step
main()
"""


@pytest.mark.parametrize("kind", ["ddp", "fsdp"])
def test_two_ranks_and_accumulation_match_one_process(ralm, command, questions, tmp_path, kind):
    keys = [f"eval_data={questions}", "retriever_mode=full", "refresh=3"] if kind == "ddp" else []
    ralm(*command, *keys, "--out", tmp_path / "one")
    arguments = [*command, *keys, "micro_batch_size=1", "--out", str(tmp_path / "two")]
    for stop in [None] if kind == "ddp" else [3, None]:  # The sharded run is also stopped and resumed.
        (tmp_path / "sharded.py").write_text(FSDP_ON_CPU.replace("STOP", str(stop)))
        program = ["-m", "ralm_lab"] if kind == "ddp" else [str(tmp_path / "sharded.py")]
        done = launch_two_ranks(*program, *arguments)
        assert (done.returncode == 0) == (stop is None), done.stderr[-4000:]
    assert kind == "ddp" or "Resuming from step 2" in done.stderr
    torch.testing.assert_close(weights(tmp_path / "two/model"), weights(tmp_path / "one/model"), atol=1e-4, rtol=0)
    for two, one in zip(read_jsonl(tmp_path / "two/log.jsonl"), read_jsonl(tmp_path / "one/log.jsonl"), strict=True):
        assert two == pytest.approx(one, rel=1e-3, abs=1e-5)


def test_out_of_memory_halves_the_micro_batch(ralm, command, tmp_path, monkeypatch):
    ralm(*command, "--out", tmp_path / "roomy")
    forward = Learner.forward

    def one_at_most(self, lessons):
        losses = forward(self, lessons)
        if len(lessons) > 1:
            sum(losses).backward()
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return losses

    monkeypatch.setattr(Learner, "forward", one_at_most)
    assert "micro_batch_size=1" in ralm(*command, "--out", tmp_path / "tight").err
    torch.testing.assert_close(weights(tmp_path / "tight/model"), weights(tmp_path / "roomy/model"), atol=1e-4, rtol=0)


def test_bf16(command, tmp_path):
    # accelerate fixes the precision once for a process.
    subprocess.run(
        [sys.executable, "-m", "ralm_lab", *command, "--dtype", "bf16", "--out", tmp_path],
        check=True,
        capture_output=True,
    )
    assert {value.dtype for value in weights(tmp_path / "model").values()} == {torch.float32}


def test_a_loss_that_is_not_finite_stops_the_run(ralm, command, index, tmp_path):
    error = ralm(*command, "reader_lr=1e30", "save_every=1", "steps=20", "--out", tmp_path, code=2).err
    assert "not finite" in error
    [last] = (tmp_path / "checkpoints").iterdir()
    assert str(last) in error
    assert all(weight.isfinite().all() for weight in Atlas.load(last, index).network.parameters())


def test_mixed_few_shot_tasks_with_shuffled_options(reader, questions, tmp_path):
    choices = write_jsonl(
        tmp_path / "mc.jsonl", [{"question": f"q{n}", "choices": ["right", "x", "y"], "answer": "A"} for n in range(9)]
    )
    prompter = Atlas.load(reader).prompter

    def lessons(seed):
        [recipe] = load_recipe("laptop", ["task=[qa,mmlu]", f"data=[{questions},{choices}]", "shots=2", f"seed={seed}"])
        return [lesson for step in range(10) for lesson in TrainingData(recipe, None).batch(step, prompter)]

    seen = [{lesson.example.question for lesson in lessons(seed)} for seed in (0, 0, 1)]
    assert len(seen[0]) == 4
    assert seen[0] == seen[1] != seen[2]
    letters = [(prompter.text(own.target), own.example.options) for own in lessons(0) if own.example.options]
    assert {letter for letter, _ in letters} == {"A", "B", "C"}
    assert all(options["ABC".index(letter)].text == "right" for letter, options in letters)


def test_the_papers_recipes_run_with_stand_in_models(ralm, reader, encoder, index, questions, tmp_path):
    keys = [
        f"reader={reader}",
        f"index={index.path}",
        "task=qa",
        f"data={questions}",
        "steps=1",
        "batch_size=2",
        "passages=2",
        "--dtype",
        "fp32",
    ]
    first = ["atlas-s2orc", f"retriever={encoder}", "pretrain.steps=1", "pretrain.batch_size=2"]
    for name, *own in (first, ["atlas-cc-wiki-s2orc"]):
        assert ralm("train", name, *own, *keys, "--out", tmp_path / name, "--json").json["steps"] == 1
    assert (tmp_path / "atlas-s2orc/pretrain/model/config.json").exists()


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ("stepz=3", "Did you mean 'steps'"),
        ("steps=0", "steps=0"),
        ("steps", "key=value"),
        ("retriever_loss=kl", "pdist"),
        ("refresh=often", "ranges"),
        ("task=trivia", "Unknown task"),
        ("data=/none.jsonl", "no such file"),
        ("trackers=nowhere", "tracker"),
    ],
)
def test_mistakes_are_found_before_weights_load(ralm, command, tmp_path, key, message):
    assert message in ralm(*command, "reader=/none", key, "--out", tmp_path / "run", code=2).err


@pytest.mark.parametrize(
    ("schedule", "expected"), [("linear", [0.1, 0.55, 1, 0.55]), ("cosine", [0.1, 0.6, 1, 0.1 + 0.9 / 2**0.5])]
)
def test_schedules(schedule, expected):
    [recipe] = load_recipe("laptop", ["data=x", "steps=110", "warmup=10", f"schedule={schedule}"])
    assert [rate_factor(recipe, step) for step in (0, 5, 10, 60)] == pytest.approx(expected)
