import json
import shutil

import faiss
import numpy as np
import pytest
import tiny
import torch
from helpers import PAPERS, write_jsonl
from sentence_transformers import SentenceTransformer
from transformers import AutoModel, AutoTokenizer

from indexing import Index, add_to_index, build_index, evaluate_index, writing
from indexing.index import INDEX_FORMAT
from ralm import Example, TextEncoder, UserError
from ralm.common.devices import Placement
from ralm.common.folders import OutputFolder
from ralm.retriever import Retriever

FP32 = Placement.choose("cpu", "fp32")
MANY = [{"id": n, "text": " ".join(np.random.default_rng(n).choice(tiny.WORDS, 9))} for n in range(60)]


@pytest.fixture
def small_shards(monkeypatch):
    monkeypatch.setattr(writing, "SMALLEST_SHARD", 8)


def everything(index):
    return index.passages(range(len(index))), index.vectors(range(len(index))).tolist(), index.identity


def test_bare_bert_is_read_as_contriever(encoder):
    texts = ["the sun", "water is a gas of light"]
    model, tokenizer = AutoModel.from_pretrained(encoder), AutoTokenizer.from_pretrained(encoder)
    expected = [model(**tokenizer(text, return_tensors="pt"))[0][0].mean(0).detach().numpy() for text in texts]
    np.testing.assert_allclose(TextEncoder.load(encoder, placement=FP32).embed(texts, "query"), expected, atol=1e-5)


def test_sentence_transformer_keeps_its_pooling_prompts_and_similarity(encoder, tmp_path):
    model = SentenceTransformer(encoder, prompts={"query": "question: ", "document": "context: "})
    model[1].pooling_mode = "cls"
    model.save(str(tmp_path))
    ours = TextEncoder.load(str(tmp_path), placement=FP32)
    expected = model.similarity(model.encode_query(["sun"]), model.encode_document(["gas", "iron acid"]))
    np.testing.assert_allclose(
        ours.embed(["sun"], "query") @ ours.embed(["gas", "iron acid"], "passage").T, expected, atol=1e-5
    )


def test_fingerprint_follows_the_weights_not_the_folder(encoder, index, tmp_path):
    original = TextEncoder.load(encoder, placement=FP32)
    original.save(tmp_path / "copy")
    assert (
        TextEncoder.load(str(tmp_path / "copy"), placement=Placement.choose("cpu", "bf16")).fingerprint
        == original.fingerprint
    )
    with pytest.raises(UserError, match="not the one that built"):
        Retriever.load(tiny.bert(tmp_path / "other", seed=1), index)


def test_search_over_shards_equals_numpy(encoder, tmp_path, small_shards):
    index = build_index(write_jsonl(tmp_path / "a.jsonl", MANY), tmp_path / "index", encoder)
    flats = [faiss.read_index(str(file)) for file in sorted(index.path.glob("shards/*.faiss"))]
    vectors = np.concatenate([flat.reconstruct_n() for flat in flats])
    queries = np.random.default_rng(0).normal(size=(30, 24)).astype(np.float32)
    assert len(flats) > 3
    for k in (1, 11, 100):
        for hits, scores in zip(index.search_vectors(queries, k), queries @ vectors.T, strict=True):
            assert [int(hit.passage.id) for hit in hits] == np.argsort(-scores)[:k].tolist()
            assert [hit.score for hit in hits] == pytest.approx(np.sort(scores)[::-1][:k], abs=1e-4)


@pytest.mark.parametrize("surviving", [0, 1, 3])
def test_a_killed_build_resumes(encoder, tmp_path, small_shards, monkeypatch, surviving):
    papers = write_jsonl(tmp_path / "a.jsonl", [*MANY[:20], {"id": "x", "text": ""}, *MANY[20:], MANY[0]])
    whole = build_index(papers, tmp_path / "whole", encoder)
    commit = OutputFolder.commit

    def dies_before_committing(self, **state):
        if len(state.get("shards", [])) > surviving:
            raise KeyboardInterrupt
        commit(self, **state)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(OutputFolder, "commit", dies_before_committing)
        build_index(papers, tmp_path / "killed", encoder)
    assert not surviving or not Index.open(tmp_path / "killed").info()["complete"]
    resumed = build_index(papers, tmp_path / "killed", encoder)
    assert everything(resumed) == everything(whole)
    assert resumed.manifest == whole.manifest


def test_a_killed_overwrite_resumes_and_a_finished_one_starts_again(tmp_path):
    with OutputFolder(tmp_path, INDEX_FORMAT, {}, overwrite=True) as folder:
        folder.begin(step=3)
    with OutputFolder(tmp_path, INDEX_FORMAT, {}, overwrite=True) as folder:
        assert folder.manifest["step"] == 3
        folder.commit(complete=True)
    with OutputFolder(tmp_path, INDEX_FORMAT, {}, overwrite=True) as folder:
        assert not folder.manifest


def test_add_keeps_readers_working_and_adds_nothing_twice(index, tmp_path):
    path = shutil.copytree(index.path, tmp_path / "index")
    before = Index.open(path)
    more = write_jsonl(
        tmp_path / "more.jsonl", [PAPERS[0], {"id": "p1", "text": "Another text."}, {"id": "n", "text": "New."}]
    )
    for _ in range(2):
        after = add_to_index(path, more)
        assert [passage.id for passage in after.passages(range(8, len(after)))] == ["p1#1", "n"]
        assert after.info()["documents"] == 9
    assert len(before.search("sun", 20)) == 8


def test_nothing_is_cut_unless_rows_are_kept_whole(ralm, encoder, tmp_path):
    text = " ".join(f"Unusual{n}" for n in range(90))
    papers = write_jsonl(
        tmp_path / "a.jsonl", [{"title": "very long " * 99, "text": text}, {"text": None}, {"oops": 1}]
    )
    result = ralm("index", "build", papers, "--out", tmp_path / "cut", "--encoder", encoder)
    assert "1 papers had no text" in result.err
    assert "a.jsonl, line 3" in result.err
    passages, _, _ = everything(Index.open(tmp_path / "cut"))
    model, tokenizer = TextEncoder.load(encoder), AutoTokenizer.from_pretrained(encoder)
    assert " ".join(passage.text for passage in passages) == text
    assert max(len(tokenizer(model.passage_text(passage)).input_ids) for passage in passages) <= 128
    result = ralm(
        "index", "build", papers, "--out", tmp_path / "whole", "--encoder", encoder, "--chunk-words", 0, "--json"
    )
    assert "1 passages were longer than the encoder's window" in result.err
    assert result.json["passages"] == 1


def test_folders_are_protected(ralm, encoder, tmp_path):
    papers = write_jsonl(tmp_path / "a.jsonl", PAPERS)
    build = ("index", "build", papers, "--encoder", encoder, "--out")
    assert "not a ralm index" in ralm(*build, tmp_path, "--overwrite", code=2).err
    ralm(*build, tmp_path / "index")
    manifest = tmp_path / "index/manifest.json"
    written = manifest.stat().st_mtime_ns
    ralm(*build, tmp_path / "index")
    assert "chunk_words" in ralm(*build, tmp_path / "index", "--chunk-words", 5, code=2).err
    assert (
        "no such folder"
        in ralm("index", "build", papers, "--encoder", "/none", "--out", tmp_path / "index", "--overwrite", code=2).err
    )
    assert manifest.stat().st_mtime_ns == written
    with OutputFolder(tmp_path / "index", INDEX_FORMAT, None):
        assert "Another ralm command" in ralm("index", "add", tmp_path / "index", papers, code=2).err
    (tmp_path / "index/notes.txt").write_text("mine")
    assert ralm(*build, tmp_path / "index", "--chunk-words", 5, "--overwrite", "--json").json["passages"] > 8
    assert (tmp_path / "index/notes.txt").exists()
    (tmp_path / "index/shards/00000.faiss").write_bytes(b"x")
    assert "00000.faiss" in ralm("index", "search", tmp_path / "index", "sun", code=2).err
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format_version": 99}))
    assert "version 99" in ralm("index", "info", tmp_path / "index", code=2).err


@pytest.mark.parametrize(
    "own",
    [
        Example("x", origin=("p1",)),
        Example("x", title="SUN.", origin=()),
        Example("So: " + PAPERS[1]["text"], origin=()),
    ],
)
def test_an_example_never_retrieves_its_own_paper(index, own):
    [hits] = index.retriever.search(["Sun " + PAPERS[1]["text"]], 7, [own.is_own])
    assert {hit.passage.id for hit in hits} == {paper["id"] for paper in PAPERS} - {"p1"}


def test_ndcg_and_recall_by_hand(index, tmp_path):
    ranking = [hit.passage.document for hit in index.search("sun", 8)]
    write_jsonl(tmp_path / "queries.jsonl", [{"_id": 1, "text": "sun"}, {"_id": 2, "text": "unjudged"}])
    (tmp_path / "qrels.tsv").write_text(
        f"query-id\tcorpus-id\tscore\n1\t{ranking[2]}\t2\n1\tabsent\t1\n1\t{ranking[0]}\t0\n"
    )
    found = evaluate_index(index, tmp_path / "queries.jsonl", tmp_path / "qrels.tsv")
    assert found == pytest.approx({"ndcg@10": (2 / 2) / (2 + 1 / np.log2(3)), "recall@100": 0.5, "queries": 1})


def test_relevance_is_on_the_scale_of_a_cosine_for_raw_dot_products(index):
    query = torch.tensor(index.retriever.query_encoder.embed(["sun"], "query")[0])
    mean_norm = np.linalg.norm(index.vectors(range(8)), axis=1).mean()
    [hit] = index.search("sun", 1)
    assert hit.relevance == pytest.approx(hit.score / query.norm().item() / mean_norm, rel=1e-5)
