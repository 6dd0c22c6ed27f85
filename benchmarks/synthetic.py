"""Indexes of made-up vectors, for sizes that no encoder here could fill."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from indexing.index import INDEX_FORMAT, Index
from indexing.writing import begin_index, commit_shard, shard_size
from ralm import Passage
from ralm.common.folders import OutputFolder

FIELDS = ("Biology", "Chemistry", "Physics", "Medicine")
_TOPICS = 1000


def shard_sizes(total: int, kind: str = "flat") -> list[int]:
    """As a build would cut them."""
    sizes: list[int] = []
    while (held := sum(sizes)) < total:
        sizes.append(min(total - held, shard_size(held, kind)))
    return sizes


def clustered_vectors(sizes: Iterable[int], dimension: int, seed: int = 0) -> Iterator[np.ndarray]:
    """Unit vectors that share a mean and gather in topics, as embeddings do. The topics are the same for any seed."""
    topics = np.random.default_rng(0).standard_normal((_TOPICS + 1, dimension), np.float32)
    centres, random = topics[0] + 0.7 * topics[1:], np.random.default_rng(seed + 1)
    for size in sizes:
        vectors = random.standard_normal((size, dimension), np.float32)
        vectors += centres[random.integers(_TOPICS, size=size)]
        vectors /= np.sqrt(np.vecdot(vectors, vectors))[:, None]
        yield vectors


def write_index(out: Path, shards: Iterable[np.ndarray], kind: str = "flat") -> Index:
    """Row r has the field `FIELDS[r % 4]`."""
    with OutputFolder(out, INDEX_FORMAT, {}) as folder:
        held = 0
        for vectors in shards:
            rows = range(held, held := held + len(vectors))
            passages = [Passage(str(row), str(row), "", f"Row {row}.", "", (FIELDS[row % 4],)) for row in rows]
            begin_index(folder, None, vectors.shape[1], 0, kind)
            commit_shard(folder, passages, vectors, documents=held)
        folder.commit(complete=True)
    return Index.open(out)
