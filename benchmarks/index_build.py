"""From a file of passages to an index on disk, loading included: against sentence-transformers with FAISS."""

import json
from collections.abc import Iterator
from pathlib import Path

import faiss
import numpy as np
import torch
from sentence_transformers import SentenceTransformer

from benchmarks.inputs import Inputs
from benchmarks.measuring import Comparison, agree, flops_per_second, in_turn, matrix_weights
from indexing import build_index
from ralm import TextEncoder
from ralm.common.pretrained import quiet_transformers
from ralm.settings import DEFAULT_ENCODER


def write_corpus(path: Path, texts: list[str]) -> Path:
    path.write_text("".join(json.dumps({"id": n, "text": text}) + "\n" for n, text in enumerate(texts)))
    return path


def run(inputs: Inputs) -> Iterator[Comparison]:
    yield from _compare(inputs, inputs.encoder, inputs.sized(256))
    if inputs.encoder != DEFAULT_ENCODER and inputs.scale >= 1:
        yield from _compare(inputs, DEFAULT_ENCODER, inputs.sized(1500))


def _compare(inputs: Inputs, name: str, count: int) -> Iterator[Comparison]:
    texts, placement = inputs.texts(count), inputs.placement

    def ours(corpus: Path) -> np.ndarray:
        options = {"chunk_words": 0, "overwrite": True, "device": inputs.device, "dtype": inputs.dtype}
        index = build_index(corpus, inputs.folder / "built", name, **options)
        return index.vectors(range(len(index)))

    def stock(corpus: Path, dtype: torch.dtype) -> np.ndarray:
        with quiet_transformers():
            model = SentenceTransformer(name, device=str(placement.device), model_kwargs={"dtype": dtype})
        vectors = model.encode([json.loads(line)["text"] for line in corpus.read_text().splitlines()])
        flat = faiss.IndexFlatIP(vectors.shape[1])
        flat.add(vectors)
        faiss.write_index(flat, str(inputs.folder / "stock.faiss"))
        return vectors

    dtypes = list(dict.fromkeys([placement.dtype, torch.float32]))
    sides = [ours, *(lambda corpus, dtype=dtype: stock(corpus, dtype) for dtype in dtypes)]
    corpus, small = (write_corpus(inputs.folder / f"{n}.jsonl", own) for n, own in enumerate([texts, texts[:2]]))
    built, *peers = in_turn(sides, [corpus], warm_up=small)
    note = agree("vectors", np.abs(built.results[0] - peers[0].results[0]).max(), placement)
    encoder = TextEncoder.load(name, placement=placement)
    tokens = sum(min(own, encoder.window) for own in encoder.count_tokens(texts))
    floor = 2 * tokens * matrix_weights(encoder) / flops_per_second(placement)
    for dtype, theirs in zip(dtypes, peers, strict=True):
        work = f"Index build, {count:,} passages, {Path(name).name}"
        yield Comparison(work, built, f"sentence-transformers, {dtype}", theirs, floor, note)
