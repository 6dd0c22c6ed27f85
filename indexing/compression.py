"""One shard's FAISS index of each type, with parameters that follow from the vectors, and its recall against flat."""

from typing import Any

import numpy as np

from indexing.faiss_library import faiss

RECALL_DEPTH = 10
_PROBES = 200
# k-means wants 39 points for each centre, and a product quantiser has 256 centres.
_POINTS_PER_CENTRE = 39
_FEWEST_FOR_PQ = 256 * _POINTS_PER_CENTRE
_DIMENSIONS_PER_BYTE = 4
# Lists are probed until they give this share of the recall that all of them give.
_RECALL_KEPT = 0.98


def build_vectors(kind: str, vectors: np.ndarray) -> tuple[Any, float]:
    size, dimension = vectors.shape
    if kind == "flat":
        index = faiss.IndexFlatIP(dimension)
    elif kind == "ivfpq" and size >= _FEWEST_FOR_PQ:
        index = _inverted_lists(size, dimension)
    else:
        precision = faiss.ScalarQuantizer.QT_fp16 if kind == "fp16" else faiss.ScalarQuantizer.QT_8bit
        index = faiss.IndexScalarQuantizer(dimension, precision, faiss.METRIC_INNER_PRODUCT)
    index.train(vectors)
    index.add(vectors)
    if kind == "flat":
        return index, 1.0
    recall = _Recall(vectors)
    if isinstance(index, faiss.IndexIVF):
        index.nprobe = index.nlist
        wanted, index.nprobe = _RECALL_KEPT * recall.of(index), 1
        while index.nprobe < index.nlist and recall.of(index) < wanted:
            index.nprobe = min(index.nlist, index.nprobe + 1 + index.nprobe // 2)
    return index, recall.of(index)


def _inverted_lists(size: int, dimension: int) -> Any:
    lists = min(round(size**0.5), size // _POINTS_PER_CENTRE)
    parts = next(n for n in range(max(1, dimension // _DIMENSIONS_PER_BYTE), 0, -1) if dimension % n == 0)
    # Lists are cut by distance: by inner product, vectors with a common mean would all fall into the longest centre's.
    index = faiss.IndexIVFPQ(faiss.IndexFlatL2(dimension), dimension, lists, parts, 8, faiss.METRIC_INNER_PRODUCT)
    index.cp.spherical = False
    index.pq.cp.max_points_per_centroid, index.pq.cp.niter = 64, 12
    return index


class _Recall:
    """The share of true neighbours that an index finds, with some of the shard's own vectors as queries."""

    def __init__(self, vectors: np.ndarray) -> None:
        self.rows = np.unique(np.linspace(0, len(vectors) - 1, _PROBES).astype(int))
        self.vectors, self.queries = vectors, vectors[self.rows]
        self.depth = min(RECALL_DEPTH + 1, len(vectors))
        self.floors = faiss.knn(self.queries, vectors, self.depth, faiss.METRIC_INNER_PRODUCT)[0][:, -1:]

    def of(self, index: Any) -> float:
        """By score, so that a duplicate is as good as its twin. Finding the query itself earns nothing."""
        found = index.search(self.queries, self.depth)[1]
        scores = np.einsum("qkd,qd->qk", self.vectors[found], self.queries)
        is_true = (found >= 0) & (scores >= self.floors - 1e-5 * np.abs(self.floors))
        others = found != self.rows[:, None]
        return float(is_true[others].mean()) if others.any() else 1.0
