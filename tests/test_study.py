import csv
import json
from random import Random

import numpy as np
import pytest
import tiny
import yaml
from helpers import PAPERS, read_jsonl, snapshot, write_jsonl
from scipy.stats import pearsonr

from ralm_lab import plan_study
from ralm_lab.study.config import load_study
from training import run as training_run

LABELS = ["Biology", "Physics", "Chemistry"]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, random = tmp_path_factory.mktemp("study data"), Random(0)

    def text():
        return " ".join(random.choices(tiny.WORDS, k=14))

    write_jsonl(folder / "s2orc/papers.jsonl", PAPERS + [{"id": f"x{n}", "text": text()} for n in range(12)])
    for name in ("scirepeval_fos", "scirepeval_mag"):
        rows = [{"doc_id": n, "title": text(), "labels_text": [LABELS[n % 2]]} for n in range(24)]
        write_jsonl(folder / name / "rows.jsonl", rows)
    for split in ("dev", "val"):
        (folder / "mmlu" / split).mkdir(parents=True)
        lines = [f"{text()},cell,sun,gas,iron,{random.choice('ABCD')}\n" for _ in range(30)]
        (folder / "mmlu" / split / f"anatomy_{split}.csv").write_text("".join(lines))
    return folder


@pytest.fixture
def laptop(data, reader, encoder, nli, tmp_path):
    keys = [f"data={data}", f"nli={nli}", f"training.reader={reader}", "training.steps=2", "training.reader_lr=0.02"]
    keys += [f"variants.{name}.encoder={encoder}" for name in ("general", "scientific")]
    keys += ["variants.scientific.training.pretrain.steps=2", "benchmarks.mag.limit=10"]
    return ["study", "laptop", "--out", tmp_path / "study", "--dtype", "fp32", *keys]


def test_the_laptop_study(ralm, laptop, tmp_path, monkeypatch):
    out, tuned, train = tmp_path / "study", [], training_run.train
    plan = ralm(*laptop, "--dry-run", "--json").json
    assert [stage["state"] for stage in plan["stages"]] == ["to do"] * 9 and not out.exists()

    def stops_in_the_second_training(*arguments, examples, **options):
        if tuned:
            raise KeyboardInterrupt
        tuned.extend(examples["fos"])
        train(*arguments, examples=examples, **options)

    with monkeypatch.context() as patch:
        patch.setattr(training_run, "train", stops_in_the_second_training)
        ralm(*laptop, code=130)
    before = snapshot(out)
    assert [own["state"] for own in ralm(*laptop, "--dry-run", "--json").json["stages"]][4:6] == ["written", "to do"]
    findings = ralm(*laptop, "--json").json
    finished = snapshot(out)
    assert {name for name in before if before[name] != finished[name]} == {"manifest.json"}
    assert ralm(*laptop, "--json").json == findings and snapshot(out) == finished

    general, scientific = (read_jsonl(out / f"runs/{name}-fos/records.jsonl") for name in ("general", "scientific"))
    assert len(general) == len(tuned) == 12 and not {own["prompt"] for own in general} & {own.query for own in tuned}
    first, second = (np.array([own["scores"]["paper-se"] for own in run]) for run in (general, scientific))
    rq1, rq2, used = findings.values()
    [row] = (r for r in rq1["tables"]["Mean uncertainty by benchmark"] if [*r.values()][:2] == ["fos", "paper-se"])
    assert [row["general"], row["scientific minus general"]] == pytest.approx([first.mean(), (second - first).mean()])
    width = row["scientific minus general, high"] - row["scientific minus general, low"]
    assert width == pytest.approx(2 * 1.96 * (second - first).std() / 12**0.5, rel=0.2)
    [row] = (r for r in rq1["tables"]["fos by domain, printed"] if r["Domain"] == "Physics")
    assert row["paper-se: general"] == pytest.approx(first[[own["group"] == "Physics" for own in general]].mean())
    mmlu = read_jsonl(out / "runs/general-mmlu/records.jsonl")
    right, wrong = ([own["scores"]["npe"] for own in mmlu if own["quality"] == side] for side in (1, 0))
    table = rq2["tables"]["Mean uncertainty of right and wrong answers"]
    [row] = (r for r in table if [*r.values()][:3] == ["mmlu", "general", "npe"])
    assert row["Wrong minus right"] == pytest.approx(np.mean(wrong) - np.mean(right))
    assert "stand-ins" in used["verdict"] and "(10 examples)" in (out / "report.html").read_text(encoding="utf-8")

    assert "--overwrite" in ralm(*laptop, "benchmarks.mag.limit=11", code=2).err and snapshot(out) == finished
    ralm(*laptop, "benchmarks.mag.limit=11", "--overwrite")
    changed = {name for name, content in snapshot(out).items() if content != finished.get(name)}
    assert {name.split("/")[1] for name in changed if name.count("/") > 1} == {"general-mag", "scientific-mag"}


def test_the_paper_s_study_is_planned_without_its_data(ralm, tmp_path):
    plan = plan_study("paper", tmp_path / "out")
    assert [stage["name"].split()[0] for stage in plan["stages"]].count("evaluate") == 6
    assert plan["disk"] > 2 * 354e6 * 768 * 4 > plan_study("paper", tmp_path, ["index_type=sq8"])["disk"]
    assert "needs corpus=PATH" in ralm("study", "paper", "--out", tmp_path / "out", code=2).err
    assert "Did you mean 'beams'" in ralm("study", "paper", "beam=3", "--out", tmp_path / "out", code=2).err
    assert "no such folder" in ralm("study", "laptop", "data=nowhere", "--out", tmp_path / "out", code=2).err
    assert "passages=N" in ralm("study", "laptop", "training.passages=7", "--out", tmp_path / "out", code=2).err
    assert not (tmp_path / "out").exists()
    study = load_study("laptop", ["benchmarks.mmlu=[2024] quiz #2.csv", "benchmarks.mag=null"])
    assert (study.benchmarks["mmlu"].path, study.benchmarks["mmlu"].limit) == ("[2024] quiz #2.csv", 400)
    assert "mag" not in study.benchmarks


def test_the_luq_study(ralm, chat_model, encoder, nli, tmp_path):
    topics, random = [paper["title"] for paper in PAPERS[:6]], Random(0)
    (tmp_path / "topics.txt").write_text("\n".join(topics))

    def text():
        return " ".join(random.choice(PAPERS[:3])["text"] for _ in range(2))

    saved = [
        {"id": topic, "answer": text(), "samples": [text(), text()], "quality": random.random()} for topic in topics
    ]
    generators = [
        {"name": "=tiny", "model": chat_model},
        {"records": str(write_jsonl(tmp_path / "saved.jsonl", saved))},
    ]
    keys = {"kind": "long-text", "generators": generators, "methods": "luq,lexsim", "samples": 2, "max_new_tokens": 12}
    keys |= {"entities": str(tmp_path / "topics.txt"), "corpus": str(write_jsonl(tmp_path / "corpus.jsonl", PAPERS))}
    (tmp_path / "luq.yaml").write_text(yaml.safe_dump(keys | {"encoder": encoder, "nli": nli}))
    command = ("study", tmp_path / "luq.yaml", "--out", tmp_path / "study", "--json")
    correlation, ensemble, _ = ralm(*command).json.values()
    finished = snapshot(tmp_path / "study")
    ralm(*command)
    assert snapshot(tmp_path / "study") == finished

    records = read_jsonl(tmp_path / "study/runs/saved/records.jsonl")
    expected = pearsonr([own["scores"]["lexsim"] for own in records], [own["quality"] for own in saved]).statistic
    assert next(iter(correlation["tables"].values()))[1]["saved: Pearson"] == pytest.approx(expected)
    assert len(read_jsonl(tmp_path / "study/runs/ensemble/records.jsonl")) == 6 and "best single" in ensemble["verdict"]
    [file] = (tmp_path / "study/report-tables").glob("02-*.csv")
    _, tiny_row, saved_row = csv.reader(file.read_text(encoding="utf-8-sig").splitlines())
    assert tiny_row[0] == "'=tiny"
    assert float(saved_row[1]) == json.loads((tmp_path / "study/runs/saved/metrics.json").read_text())["accuracy"]
