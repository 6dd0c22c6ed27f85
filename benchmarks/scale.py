"""Memory and time at ten times the size, an index larger than the memory allowed, and the smaller index types."""

import json
from collections.abc import Iterator

import numpy as np

from benchmarks.index_build import write_corpus
from benchmarks.inputs import Inputs
from benchmarks.measuring import Comparison, Measured, command, in_turn, once
from benchmarks.synthetic import clustered_vectors, shard_sizes, write_index
from indexing.index import INDEX_TYPES
from tests import tiny

_DIMENSION, _ALLOWED = 768, 500_000_000
# The limit is on the process's own memory. Mapped shards are page cache, which the system drops when it needs room.
_SEARCH_UNDER_A_LIMIT = """
import re, resource, sys, time, numpy
from indexing import Index
held = 1024 * int(re.search(r"VmData:\\s*(\\d+)", open("/proc/self/status").read())[1])
resource.setrlimit(resource.RLIMIT_DATA, (held + int(sys.argv[2]),) * 2)
start = time.perf_counter()
index = Index.open(sys.argv[1])
opened = time.perf_counter()
assert index.search_vectors(index.vectors([len(index) - 1]), 20)[0][0].row == len(index) - 1
print(opened - start, time.perf_counter() - opened)
"""


def growth(inputs: Inputs) -> Iterator[Comparison]:
    """With tiny random models, so that what grows is not hidden behind what the models cost."""
    folder = inputs.folder
    encoder, reader = tiny.bert(folder / "encoder"), tiny.t5(folder / "reader")
    for times in (1, 10):
        count, index = inputs.sized(20_000) * times, folder / f"grown-{times}"
        corpus = write_corpus(folder / "grown.jsonl", [text[:60] for text in inputs.texts(count)])
        built = command("index", "build", corpus, "--encoder", encoder, "--out", index)
        yield Comparison(f"ralm index build, {count:,} passages, tiny model", built)
        questions = [{"question": text[:40], "answers": ["gas"]} for text in inputs.texts(inputs.sized(500) * times)]
        (folder / "asked.jsonl").write_text("".join(json.dumps(own) + "\n" for own in questions))
        options = ("--index", folder / "grown-1", "--model", reader, "--methods", "combined", "--max-new-tokens", 4)
        evaluated = command("eval", "qa", folder / "asked.jsonl", *options, "--out", folder / f"asked-{times}")
        yield Comparison(f"ralm eval, {len(questions):,} questions, tiny model", evaluated)


def beyond_memory(inputs: Inputs) -> Iterator[Comparison]:
    index = write_index(inputs.folder / "large", clustered_vectors(shard_sizes(inputs.sized(1_000_000)), _DIMENSION))
    opening, searching = map(
        float, command(index.path, _ALLOWED, program=("-c", _SEARCH_UNDER_A_LIMIT)).results[0].split()
    )
    work = f"an index of {index.info()['bytes'] / 1e9:.1f} GB with {_ALLOWED / 1e9} GB allowed"
    yield Comparison(f"Open {work}", Measured(opening))
    yield Comparison("Its first search", Measured(searching))


def types(inputs: Inputs) -> Iterator[Comparison]:
    """One full shard of each type; recall is for fresh queries."""
    [vectors] = clustered_vectors([inputs.sized(131_072)], _DIMENSION)
    [queries] = clustered_vectors([200], _DIMENSION, seed=1)
    truth = np.argsort(-queries @ vectors.T)[:, :10]
    for kind in INDEX_TYPES:
        written = once(write_index, inputs.folder / kind, [vectors], kind)
        [index], info = written.results, written.results[0].info()
        [searched] = in_turn([lambda one, own=index: own.nearest(one[None], 10)], queries[:9], warm_up=queries[0])
        recall = np.mean([np.isin(*pair).mean() for pair in zip(index.nearest(queries, 10)[1], truth, strict=True)])
        note = f"{info['bytes'] / len(index):,.0f} bytes a passage; written in {written.seconds:.1f} s"
        note += f"; recall@10 {recall:.3f}, and {info['recall@10']:.3f} by its own estimate"
        yield Comparison(f"One query in {len(index):,} x {_DIMENSION}, {kind}", searched, note=note)
