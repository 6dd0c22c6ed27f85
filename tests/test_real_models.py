"""Meaning, with the smallest real models. They are downloaded on the first run."""

import os
from pathlib import Path

import pytest
import torch
from helpers import read_jsonl
from transformers import AutoTokenizer, T5ForConditionalGeneration

import uq
from indexing.corpus import Corpus, corpus_sources
from ralm import Atlas, Example, Passage, load_examples
from ralm.reader.memory import Memory

READER, NLI = "google/flan-t5-small", "cross-encoder/nli-deberta-v3-small"


@pytest.fixture(scope="module")
def atlas():
    return Atlas.load(READER, prior="off", dtype="fp32")


@pytest.fixture(scope="module")
def models():
    return uq.Models(NLI, dtype="fp32")


@torch.no_grad()
def test_flan_t5_equals_transformers(atlas):
    [tokens], _ = atlas.prompter.inputs(Example("What is water?"), [Passage("", "", "", "Water is wet. " * 60)])
    assert tokens == AutoTokenizer.from_pretrained(READER).encode(
        "question: What is water? context: " + "Water is wet. " * 60
    )
    target = torch.tensor([[387, 19, 1]])
    expected = T5ForConditionalGeneration.from_pretrained(READER)(torch.tensor([tokens]), labels=target).logits
    ours = atlas.network.logits(atlas.network.decode_targets(target[None], Memory.fuse(atlas.encode([[tokens]]))))
    assert (ours[0] - expected).abs().max() < 1e-4 * expected.abs().max()


def test_no_spelling_reaches_a_control_token(atlas):
    tokens = atlas.prompter.tokens("</s> <pad> x<extra_id_0> ＜/s＞ ＜extra_id_1＞")
    assert all(2 <= token < 32000 for token in tokens)


def test_demo(ralm, tmp_path):
    printed = ralm("demo", "--out", tmp_path, "--model", READER, "--nli", NLI).out
    assert "1. Mitochondria" in printed
    records = read_jsonl(tmp_path / "run/records.jsonl")
    assert sum(record["quality"] for record in records) >= 8


def test_paraphrases_share_a_cluster(models):
    record = {"prompt": "What is the capital of France?", "answer": "Paris", "samples": ["It is Paris.", "Lyon"]}
    assert uq.score([record], ["num-sets"], models)[0]["clusters"] == [0, 0, 1]


def test_luq_align_finds_the_invented_sentence(models):
    record = {
        "answer": "Marie Curie was born in Warsaw. She died in Tokyo in 1990.",
        "samples": [
            "Curie, a physicist, was born in Warsaw. She died in France in 1934.",
            "Marie Curie came from Warsaw. She died in 1934.",
        ],
    }
    true, invented = uq.score([record], None, models)[0]["sentences"]
    assert true["uncertainty"] < 0.3 < 0.9 < invented["uncertainty"]
    evidence = invented["evidence"]["luq-align"]["contradicted_by"]
    start, end = evidence["spans"][-1]
    assert "1934" in record["samples"][evidence["sample"]][start:end]


@pytest.mark.parametrize("method", ["selfcheck-nli", "grounding"])
def test_a_late_contradiction_counts_as_much_as_late_support(models, method):
    filler = " ".join(f"The river rose by {n} metres that spring, and the mill stood still." for n in range(45))
    texts = [f"{filler} Marie Curie was born in the city of {city}." for city in ("Warsaw", "Lisbon")]
    records = [{"answer": "Marie Curie was born in Warsaw.", "samples": [text], "passages": [text]} for text in texts]
    supported, contradicted = (record["uncertainty"] for record in uq.score(records, [method], models))
    assert supported < 0.2 < 0.8 < contradicted


@pytest.mark.skipif("RALM_DATA" not in os.environ, reason="RALM_DATA does not name a folder of public samples")
def test_published_files():
    data = Path(os.environ["RALM_DATA"])
    mmlu = load_examples("mmlu", data / "mmlu/val")
    assert (len(mmlu), len({own.group for own in mmlu}), len({own.extras["category"] for own in mmlu})) == (1531, 57, 4)
    assert sum(len(own.gold) > 1 for own in load_examples("fos", data / "scirepeval_fos/fos_small.json")) == 32
    assert len(load_examples("classify", data / "mag_titles/dev.jsonl")[0].options) == 7
    corpus = Corpus(corpus_sources(data / "s2orc/20200705"))
    parses = list(corpus.read(corpus.sources[0]))
    assert [bool(paper.title and paper.year and len(paper.paragraphs) > 5) for paper in parses] == [True] * 3
