"""How well an index finds the documents that people judged relevant."""

import math
from collections import defaultdict
from itertools import chain
from statistics import fmean
from typing import TYPE_CHECKING

import numpy as np

from indexing.index import Index, searching_together
from ralm.common.batching import chunks
from ralm.common.errors import UserError
from ralm.common.files import StrPath
from ralm.common.ranks import current_ranks
from ralm.common.row import Row
from ralm.common.rows import read_rows
from ralm.common.sources import find_sources
from ralm.passages import Hit, search_until

if TYPE_CHECKING:
    from ralm.retriever import Retriever

_QUERIES_AT_ONCE = 256
_QUERY_ID = ("query-id", "qid", "query")
_DOCUMENT_ID = ("corpus-id", "doc-id", "docid", "document", "pid")


def evaluate_index(
    index: Index, queries: StrPath, qrels: StrPath, retriever: "Retriever | None" = None
) -> dict[str, float]:
    """nDCG@10 with linear gains, and recall@100, as trec_eval and BEIR define them. Files are in BEIR's layout."""
    texts = {
        row.require("_id", "id", *_QUERY_ID[:2]): row.require("text", "query", "question")
        for row in _rows(queries, ("text", "query", "question"))
    }
    judged: dict[str, dict[str, float]] = defaultdict(dict)
    for row in _rows(qrels, _QUERY_ID):
        if (query := row.require(*_QUERY_ID)) not in texts:
            raise row.error(f"the query {query} is not in {queries}")
        if (gain := row.number("score", "relevance", "rel")) > 0:
            judged[query][row.require(*_DOCUMENT_ID)] = gain
    if not judged:
        raise UserError(f"{qrels}: no document is judged relevant.")
    if not index.rows_where("document", relevant := [name for gains in judged.values() for name in gains]):
        raise UserError(f"{qrels}: none of its documents, such as {relevant[0]!r}, is in {index.path}.")
    encoder = (retriever or index.retriever).query_encoder

    def rank(batch: list[str]) -> list[list[str]]:
        return rank_documents(index, encoder.embed([texts[query] for query in batch], "query"), 100)

    with searching_together(index):
        rankings = chain.from_iterable(current_ranks().map(rank, chunks(judged, _QUERIES_AT_ONCE)))
        pairs = list(zip(rankings, judged.values(), strict=True))
    return {
        "ndcg@10": fmean(
            _dcg([gains.get(name, 0) for name in ranking]) / _dcg(sorted(gains.values(), reverse=True))
            for ranking, gains in pairs
        ),
        "recall@100": fmean(len(gains.keys() & ranking) / len(gains) for ranking, gains in pairs),
        "queries": len(judged),
    }


def rank_documents(index: Index, vectors: np.ndarray, count: int) -> list[list[str]]:
    """The best `count` documents for each query, each ranked by its best passage."""

    def documents(query: int, hits: list[Hit]) -> list[str]:
        return list(dict.fromkeys(hit.passage.document for hit in hits))

    return search_until(index, vectors, count, documents)


def _rows(name: StrPath, columns: tuple[str, ...]) -> list[Row]:
    return [row for source in find_sources(name) for row in read_rows(source, columns)]


def _dcg(gains: list[float]) -> float:
    return sum(gain / math.log2(rank + 2) for rank, gain in enumerate(gains[:10]))
