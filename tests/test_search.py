"""The scan, the index types and the field filter, against FAISS and NumPy on the plain vectors."""

import shutil
import subprocess
import sys
from random import Random

import faiss
import numpy as np
import pytest
import torch
from helpers import PAPERS, read_jsonl, write_jsonl
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks.synthetic import FIELDS, clustered_vectors, write_index
from indexing import Index, add_to_index, search, shards
from indexing.accelerators import TorchVectors
from indexing.scan import Scan
from ralm import TextEncoder, UserError
from ralm.settings import DEFAULT_ENCODER
from ralm_lab.demo import CORPUS

SIZES = [300, 4100, 4500, 5001]


def vectors_of(kind, size=sum(SIZES), dimension=48):  # noqa: B008
    random = np.random.default_rng(0)
    plain = random.standard_normal((size, dimension))
    made = {
        "plain": lambda: plain,
        "common mean": lambda: plain + 30 * random.standard_normal(dimension),
        "duplicates": lambda: plain[random.integers(size // 6, size=size)],
        "near ties": lambda: plain[random.integers(size // 6, size=size)] + 1e-4 * plain,
        "outliers": lambda: (
            plain * np.where(random.random((size, 1)) < 0.001, 50, 1) * np.geomspace(0.01, 9, dimension)
        ),
        "constant dimensions": lambda: plain * (np.arange(dimension) % 2) + 1,
        "rising": lambda: plain * np.linspace(0.1, 3, size)[:, None],
    }
    return made[kind]().astype(np.float32)


def assert_same_as_flat(index, vectors, queries, k):
    """Rows may differ from FAISS's only between scores that fp32 cannot tell apart."""
    flat = faiss.IndexFlatIP(vectors.shape[1])
    flat.add(vectors)
    scores, rows = index.nearest(queries, k)
    expected = flat.search(queries, k)[1]
    exact = queries.astype(float) @ vectors.astype(float).T
    tolerance = 1e-6 * np.abs(exact).max()
    assert np.take_along_axis(exact, rows, 1) == pytest.approx(np.take_along_axis(exact, expected, 1), abs=tolerance)
    assert scores == pytest.approx(np.take_along_axis(exact, rows, 1), abs=tolerance)
    assert all(len(set(own)) == k for own in rows)


@pytest.fixture
def scanned(monkeypatch):
    """The sizes of the shards that were searched through their scan."""
    sizes, score = [], search._score_exactly
    monkeypatch.setattr(search, "_score_exactly", lambda flat, *rest: sizes.append(flat.ntotal) or score(flat, *rest))
    return sizes


@pytest.mark.parametrize(
    "kind", ["plain", "common mean", "duplicates", "near ties", "outliers", "constant dimensions", "rising"]
)
def test_exact_search_equals_faiss(kind, tmp_path, scanned):
    vectors = vectors_of(kind)
    index = write_index(tmp_path, np.split(vectors, np.cumsum(SIZES)[:-1]))
    for count, k in [(1, 5), (2, 1), (40, 5), (7, 400), (600, 2)]:
        scanned.clear()
        queries = vectors[:: len(vectors) // count][:count] + np.float32(0.01)
        assert_same_as_flat(index, vectors, queries, k)
        assert 5001 in scanned or k > 5 or kind in ("outliers", "rising")
    assert_same_as_flat(index, vectors, np.zeros((1, 48), np.float32), 3)


def test_exact_search_on_real_embeddings(tmp_path, scanned, monkeypatch):
    monkeypatch.setattr(shards, "FEWEST_FOR_A_SCAN", 1)
    words = " ".join(row["text"] for row in read_jsonl(CORPUS)).split()
    # Windows that overlap by all but a word are near-duplicates of each other.
    phrases = [" ".join(words[start : start + 5]) for start in Random(0).choices(range(len(words)), k=700)]
    vectors = TextEncoder.load(DEFAULT_ENCODER).embed(phrases, "passage")
    index = write_index(tmp_path, np.split(vectors[30:], [300]))
    for count in (1, 30):
        scanned.clear()
        assert_same_as_flat(index, vectors[30:], vectors[:count], 2)
        assert scanned


def test_a_scan_for_one_query_finds_thousands_of_rivals():
    vectors = np.random.default_rng(0).standard_normal((6000, 32), np.float32)
    scan, floor = Scan.of(vectors), np.zeros(1)
    assert set(scan.rivals(vectors[:1], floor, 6000)[1]) >= set(np.flatnonzero(vectors @ vectors[0] >= 0))
    assert scan.rivals(vectors[:1], floor, 2000) is None


@settings(max_examples=30)
@given(st.integers(0, 999), st.integers(1, 70), st.sampled_from([1, 9]), st.sampled_from([1e-6, 1, 1e6]), st.booleans())
def test_a_scan_never_rules_out_a_row_above_the_floor(seed, dimension, count, scale, at_extremes):
    random = np.random.default_rng(seed)
    drawn = random.standard_normal((77 + count, dimension))
    vectors, queries = np.split(((np.sign(drawn) if at_extremes else drawn + 5) * scale).astype(np.float32), [77])
    exact = queries.astype(float) @ vectors.astype(float).T
    floors = np.sort(exact)[:, -10]
    found = set(zip(*Scan.of(vectors).rivals(queries, floors, exact.size), strict=True))
    assert found >= set(zip(*np.nonzero(exact >= floors[:, None]), strict=True))


@pytest.mark.parametrize(("kind", "share", "least"), [("fp16", 0.51, 0.99), ("sq8", 0.26, 0.95), ("ivfpq", 0.2, 0.5)])
def test_smaller_types_report_their_recall(kind, share, least, tmp_path):
    drawn = next(clustered_vectors([10_800], 32))
    vectors, queries = drawn[:10_500], drawn[10_500:]
    index = write_index(tmp_path, [vectors[:10_000], vectors[10_000:]], kind)
    truth = np.argsort(-queries @ vectors.T)[:, :10]
    recall = (
        np.mean([len({*own} & {*true}) for own, true in zip(index.nearest(queries, 10)[1], truth, strict=True)]) / 10
    )
    assert recall >= least
    assert index.info()["recall@10"] == pytest.approx(recall, abs=0.05)
    assert (tmp_path / "shards/00000.faiss").stat().st_size < share * vectors[:10_000].nbytes
    assert np.abs(index.vectors([3, 10_400]) - vectors[[3, 10_400]]).max() < 0.2
    rows = index.within([FIELDS[1]]).nearest(queries[:3], 3000)[1]
    assert rows.shape[1] == 10_500 // len(FIELDS) and (rows % len(FIELDS) == 1).all()


@pytest.mark.parametrize("count", [1, 20])
def test_search_within_fields(tmp_path, count, scanned):
    vectors = vectors_of("plain")
    index = write_index(tmp_path, np.split(vectors, np.cumsum(SIZES)[:-1]))
    view = index.within([FIELDS[0].upper(), FIELDS[2]])
    allowed = np.isin(np.arange(len(vectors)) % len(FIELDS), [0, 2])
    expected = np.argsort(-np.where(allowed, vectors[:count] @ vectors.T, -np.inf))[:, :5]
    assert (view.nearest(vectors[:count], 5)[1] == expected).all() and scanned
    assert view.identity != index.identity
    assert index.nearest(vectors[1:2], 1)[1] == [[1]]
    with pytest.raises(UserError, match="Did you mean 'Biology'"):
        index.within(["Biologie"])


def test_types_and_fields_through_the_command(ralm, encoder, reader, questions, tmp_path):
    rows = [
        paper | {"field": "Optics; Physics" if paper["title"] in ("Sun", "Light") else "Chemistry"} for paper in PAPERS
    ]
    build = ("index", "build", write_jsonl(tmp_path / "a.jsonl", rows), "--encoder", encoder, "--out", tmp_path / "i")
    assert ralm(*build, "--type", "sq8", "--json").json["type"] == "sq8"
    assert "(type)" in ralm(*build, code=2).err
    assert "Choose from: flat" in ralm(*build, "--type", "hnsw", code=2).err
    added = add_to_index(tmp_path / "i", write_jsonl(tmp_path / "b.jsonl", [{"id": "n", "text": "New."}]))
    assert isinstance(added.shards[1].vectors, faiss.IndexScalarQuantizer)
    found = ralm("index", "search", tmp_path / "i", "gas", "--field", "physics", "--json").json
    assert {hit["title"] for hit in found} == {"Sun", "Light"}
    options = ("--index", tmp_path / "i", "--field", "Physics", "--model", reader, "--methods", "msp")
    assert {hit["title"] for hit in ralm("ask", "gas?", *options, "--json").json["passages"]} == {"Sun", "Light"}
    ralm("eval", "qa", questions, *options, "--out", tmp_path / "run")
    assert "Chemistry" not in (tmp_path / "run/records.jsonl").read_text()


@pytest.mark.parametrize("kind", ["flat", "fp16"])
def test_the_torch_search_that_a_gpu_uses(kind, tmp_path):
    vectors = vectors_of("plain", 900)
    index = write_index(tmp_path, [vectors[:400], vectors[400:]], kind)
    views = [index, index.within(FIELDS[:1])]
    by_faiss = [view.nearest(vectors[:6], 150) for view in views]
    for number, shard in enumerate(index.shards):
        index.shard_set.accelerated[number] = TorchVectors(shard.vectors, kind, torch.device("cpu"))
    for view, expected in zip(views, by_faiss, strict=True):
        with torch.autocast("cpu"):
            scores, rows = view.nearest(vectors[:6], 150)
        assert (rows == expected[1]).all() and scores == pytest.approx(expected[0], abs=1e-4)


def test_a_damaged_file_is_named(tmp_path):
    vectors = vectors_of("plain")
    write_index(tmp_path / "whole", [vectors[:300], vectors[300:]])
    for name in ("00001.scan.npz", "00001.scan.faiss", "00001.faiss", "00001.arrow"):
        file = shutil.copytree(tmp_path / "whole", tmp_path / name) / "shards" / name
        with file.open("r+b") as damaged:
            damaged.seek(file.stat().st_size // 2)
            damaged.write(b"rot")
        with pytest.raises(UserError, match=name):
            Index.open(tmp_path / name).nearest(vectors[:1], 3)


@pytest.mark.skipif(sys.platform == "win32", reason="needs setrlimit")
def test_more_shards_than_file_handles(tmp_path, monkeypatch):
    monkeypatch.setattr(shards, "FEWEST_FOR_A_SCAN", 1)
    write_index(tmp_path, np.split(vectors_of("plain", 200), 100))
    program = (
        "import resource, sys, numpy; from indexing import Index; resource.setrlimit(resource.RLIMIT_NOFILE, (50, 50));"
        "print(len(Index.open(sys.argv[1]).search_vectors(numpy.ones((1, 48), 'float32'), 200)[0]))"
    )
    assert subprocess.check_output([sys.executable, "-c", program, tmp_path], text=True) == "200\n"
