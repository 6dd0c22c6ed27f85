"""The best rows over many shards. Each shard has to beat what those before it found."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from indexing.faiss_library import faiss
from indexing.scan import FEW_QUERIES
from indexing.shards import Shard

_QUERIES_AT_ONCE = 512
# Scoring scattered rows one by one beats a matrix product over all of them only while they are few.
_ROWS_PER_RIVAL = 40


class Found(NamedTuple):
    """[queries, results] each. Where there is no result, the score is minus infinity."""

    scores: np.ndarray
    rows: np.ndarray

    @classmethod
    def nothing(cls, queries: int, k: int) -> "Found":
        return cls(np.full((queries, k), -np.inf, np.float32), np.full((queries, k), -1, np.int64))

    @classmethod
    def best(cls, parts: Sequence["Found"], k: int) -> "Found":
        """Of equal scores, the earlier row comes first."""
        scores, rows = map(np.hstack, zip(*parts, strict=True))
        order = np.lexsort((rows, -scores))[:, :k]
        return cls(np.take_along_axis(scores, order, 1), np.take_along_axis(rows, order, 1))


class Part(NamedTuple):
    """A shard, its first row in the index, the rows that may be found, and its vectors on an accelerator."""

    shard: Shard
    start: int
    allowed: np.ndarray | None = None
    accelerated: Any = None


def search_parts(parts: Sequence[Part], queries: np.ndarray, k: int) -> Found:
    if len(queries) > _QUERIES_AT_ONCE:
        starts = range(0, len(queries), _QUERIES_AT_ONCE)
        batches = [search_parts(parts, queries[start : start + _QUERIES_AT_ONCE], k) for start in starts]
        return Found(*map(np.vstack, zip(*batches, strict=True)))
    found = Found.nothing(len(queries), k)

    def search(part: Part) -> Found:
        scores, rows = _search_shard(part, queries, min(k, part.shard.size), found.scores[:, -1])
        return Found(np.where(rows < 0, -np.inf, scores), rows + part.start)

    # FAISS gives each query one thread, so a few queries take several shards at once.
    is_on_cpu = all(part.accelerated is None for part in parts)
    threads = faiss.omp_get_max_threads() if len(queries) <= FEW_QUERIES and is_on_cpu else 1
    done = 0
    # The first turns are short, so that the others have a floor worth beating.
    while len(queries) and (turn := parts[done : done + min(threads, max(1, done))]):
        results = _workers(threads).map(search, turn) if len(turn) > 1 else map(search, turn)
        found, done = Found.best([found, *results], k), done + len(turn)
    return found


@cache
def _workers(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count, initializer=faiss.omp_set_num_threads, initargs=(1,))


@contextmanager
def _one_faiss_thread() -> Iterator[None]:
    before = faiss.omp_get_max_threads()
    faiss.omp_set_num_threads(1)
    try:
        yield
    finally:
        faiss.omp_set_num_threads(before)


def _search_shard(part: Part, queries: np.ndarray, k: int, floors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    shard, _, allowed, accelerated = part
    if accelerated is not None and (found := accelerated.search(queries, k, allowed)) is not None:
        return found
    if shard.scan and np.isfinite(floors).all():
        rivals = shard.scan.rivals(queries, floors, len(queries) * shard.size // _ROWS_PER_RIVAL)
        if rivals is not None:
            numbers, rows = rivals
            kept = slice(None) if allowed is None else allowed[rows]
            return _score_exactly(shard.vectors, queries, numbers[kept], rows[kept], floors)
    return _search_with_faiss(shard.vectors, queries, k, allowed)


def _score_exactly(
    flat: Any, queries: np.ndarray, numbers: np.ndarray, rows: np.ndarray, floors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    table = _by_query(len(queries), numbers, rows, -1)
    scores = np.empty(table.shape, np.float32)
    if table.size:
        pointers = map(faiss.swig_ptr, (scores, table))
        # On one thread: FAISS's others would spin afterwards, on the cores that torch's need for the next scan.
        with _one_faiss_thread():
            flat.compute_distance_subset(len(queries), faiss.swig_ptr(queries), table.shape[1], *pointers)
    numbers, places = np.nonzero((table >= 0) & (scores >= floors[:, None]))
    return (
        _by_query(len(queries), numbers, scores[numbers, places], -np.inf),
        _by_query(len(queries), numbers, table[numbers, places], -1),
    )


def _by_query(queries: int, numbers: np.ndarray, values: np.ndarray, filler: float) -> np.ndarray:
    """A table with each query's values in its row."""
    order, counts = np.argsort(numbers, kind="stable"), np.bincount(numbers, minlength=queries)
    table = np.full((queries, counts.max()), filler, values.dtype)
    table[np.arange(counts.max()) < counts[:, None]] = values[order]
    return table


def _search_with_faiss(
    vectors: Any, queries: np.ndarray, k: int, allowed: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    bits = None if allowed is None else np.packbits(allowed, bitorder="little")
    selection = {} if bits is None else {"sel": faiss.IDSelectorBitmap(bits)}
    if not isinstance(vectors, faiss.IndexIVF):
        return vectors.search(queries, k, params=faiss.SearchParameters(**selection))
    for lists in (vectors.nprobe, vectors.nlist):  # The usual lists may hold too few rows that are allowed.
        scores, rows = vectors.search(queries, k, params=faiss.SearchParametersIVF(nprobe=lists, **selection))
        if (rows >= 0).all():
            break
    return scores, rows
