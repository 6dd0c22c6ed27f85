"""From questions to passages."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from ralm.common.batching import regroup
from ralm.common.devices import Placement
from ralm.encoder import TextEncoder, encoder_location
from ralm.passages import Hit, Passage, SearchIndex, score_scale, search_until

IsExcluded = Callable[[Passage], bool]


class Retriever:
    def __init__(self, query_encoder: TextEncoder, passage_encoder: TextEncoder, index: SearchIndex | None) -> None:
        self.query_encoder, self.passage_encoder, self.index = query_encoder, passage_encoder, index
        if index is not None:
            index.check_encoder(passage_encoder)

    @classmethod
    def load(cls, name: str, index: SearchIndex | None = None, placement: Placement | None = None) -> "Retriever":
        passage_encoder = TextEncoder.load(name, "passage", placement)
        tied = encoder_location(name, "query") == encoder_location(name, "passage")
        return cls(passage_encoder if tied else TextEncoder.load(name, "query", placement), passage_encoder, index)

    def search(self, queries: Sequence[str], k: int, excluded: Sequence[IsExcluded] | None = None) -> list[list[Hit]]:
        return self.search_vectors(self.query_encoder.embed(queries, "query"), k, excluded)

    def search_vectors(
        self, vectors: np.ndarray, k: int, excluded: Sequence[IsExcluded] | None = None
    ) -> list[list[Hit]]:
        """The best `k` passages that each query does not exclude, however many it does."""
        assert self.index is not None

        def allowed(query: int, hits: list[Hit]) -> list[Hit]:
            return [hit for hit in hits if not (excluded and excluded[query](hit.passage))]

        return search_until(self.index, vectors, k, allowed)

    def score(self, queries: Sequence[str], given: Sequence[Sequence[Passage]]) -> list[list[Hit]]:
        """Scores for passages that came with their questions, in their own order."""
        vectors = self.passage_encoder.embed_passages([passage for passages in given for passage in passages])
        return [
            rescore([Hit(passage) for passage in passages], query, np.array(own))
            for passages, query, own in zip(
                given, self.query_encoder.embed(queries, "query"), regroup(vectors, map(len, given)), strict=True
            )
        ]


def rescore(hits: Sequence[Hit], query: np.ndarray, vectors: np.ndarray) -> list[Hit]:
    if not hits:
        return []
    scale = score_scale(query, float(np.linalg.norm(vectors, axis=1).mean()))
    scores = (vectors @ query).tolist()
    return [replace(hit, score=score, relevance=score / scale) for hit, score in zip(hits, scores, strict=True)]
