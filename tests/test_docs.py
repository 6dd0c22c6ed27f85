"""Runs the manual's commands and Python examples, among tiny models and data that have the names it uses."""

import os
import re
import shutil
import subprocess
from pathlib import Path
from random import Random

import pytest
import tiny
from helpers import PAPERS, QUESTIONS, write_jsonl

from indexing import build_index
from ralm.settings import DEFAULT_ENCODER, DEFAULT_NLI, DEFAULT_READER
from uq.estimators import registry

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
# These pages' commands need the real data sets, and these words a server, a GPU or ATLAS's files. Their options are
# checked, and other tests run their like.
MEASUREMENTS = ("results.md", "performance.md", "replication.md")
NEEDS_MORE = {"dashboard", "import", "atlas-s2orc", "corpus=s2orc/"}
SHORTER = {
    "train": ["steps=2"],
    "sample": ["--max-new-tokens", "6"],
    "study laptop": ["training.steps=1", "variants.scientific.training.pretrain.steps=1"],
    "study luq": ["max_new_tokens=6", "samples=2"],
}
# bash expands loops, quotes and line breaks, and prints each command instead of running it.
RECORDERS = """
ralm() { printf '%s\\0' "$@"; echo; }
launcher() { while [ "$1" != ralm_lab ]; do shift; done; shift; ralm "$@"; }
for name in torchrun accelerate srun; do eval "$name() { launcher \\"\\$@\\"; }"; done
for name in make pip ssh python scontrol head; do eval "$name() { :; }"; done
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory, reader, encoder, nli, chat_model):
    home, random = tmp_path_factory.mktemp("home"), Random(0)
    models = {DEFAULT_READER: reader, "google/flan-t5-small": reader, DEFAULT_ENCODER: encoder, DEFAULT_NLI: nli}
    for name, folder in (models | {"HuggingFaceTB/SmolLM2-135M-Instruct": chat_model, "my-model": chat_model}).items():
        shutil.copytree(folder, home / name)
    papers = [paper | {"field": "Biology"} for paper in PAPERS]
    write_jsonl(home / "papers/papers.jsonl", papers)
    write_jsonl(home / "data/s2orc/papers.jsonl", papers)
    (home / "more").mkdir()
    tiny.pdf(home / "more/a.pdf", "Cells burn sugar.")
    write_jsonl(home / "queries.jsonl", [{"_id": "q", "text": "sun"}])
    (home / "qrels").mkdir()
    (home / "qrels/test.tsv").write_text("query-id\tcorpus-id\tscore\nq\tp1\t1\n")
    (home / "people.txt").write_text("Sun\nIron\n")
    for name in ("questions", "train", "valid"):
        write_jsonl(home / f"{name}.jsonl", QUESTIONS)
    write_jsonl(home / "samples.jsonl", [{"answer": paper["text"], "samples": [PAPERS[0]["text"]]} for paper in PAPERS])
    for name in ("allenai/scirepeval", "data/scirepeval_fos", "data/scirepeval_mag"):
        write_jsonl(
            home / name / "rows.jsonl", [{"title": p["text"] + name, "labels_text": ["Biology"]} for p in PAPERS[:4]]
        )
    for name in ("cais/mmlu", "data/val", "data/mmlu/dev", "data/mmlu/val"):
        (home / name).mkdir(parents=True)
        (home / name / "anatomy_val.csv").write_text(f"{random.choice(tiny.WORDS)} {name}?,sun,gas,iron,acid,B\n")
    for name in ("papers.index", "wikipedia.index"):
        build_index(home / "papers", home / name, home / DEFAULT_ENCODER)
    return home


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def commands(page):
    script = RECORDERS + "".join(blocks(page, "sh"))
    lines = subprocess.check_output([shutil.which("bash"), "-ec", script], text=True, env={"PATH": os.devnull})
    return [line.split("\0")[:-1] for line in lines.splitlines()]


def write_labelled_questions(ralm):
    """A random reader is right only if it is graded by its own answers."""
    rows = [{"question": f"what is {first} {second}?"} for first in tiny.WORDS[5:10] for second in tiny.WORDS[5:9]]
    for number, row in enumerate(rows):
        said = ralm("ask", row["question"], "--index", "papers.index", "--methods", "msp", "--json").json
        row["answers"] = [said["answer"]["text"] or "the" if number % 2 else "something else"]
    write_jsonl(Path("labelled.jsonl"), rows)


@pytest.mark.skipif(not shutil.which("bash"), reason="needs bash")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, home, ralm, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(home, tmp_path / "home"))
    monkeypatch.setattr(registry, "_ESTIMATORS", registry.methods())
    listed = commands(page)
    assert len(listed) >= sum(line.startswith("ralm ") for own in blocks(page, "sh") for line in own.splitlines())
    if any("labelled.jsonl" in words for words in listed):
        write_labelled_questions(ralm)
    for words in listed:
        if page.name in MEASUREMENTS or NEEDS_MORE & set(words):
            ralm(*words, "--help")
            continue
        if "--base-url" in words:
            ralm(*words, "--help")
            del words[(place := words.index("--base-url")) : place + 2]
        ralm(*words, *SHORTER.get(words[0], SHORTER.get(" ".join(words[:2]), [])))
    for example in blocks(page, "python"):
        exec(example, {"__name__": "example"})


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        linked = page.parent / target if target else page
        assert linked.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", linked.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", own).lower().replace(" ", "-") for own in headings]
