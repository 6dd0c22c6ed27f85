"""From questions to passages."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from ralm.common.batching import regroup
from ralm.common.devices import Placement
from ralm.encoder import TextEncoder, encoder_location
from ralm.passages import Hit, Passage, SearchIndex, score_scale, search_until

IsExcluded = Callable[[Passage], bool]


class Retriever:
    def __init__(self, query_encoder: TextEncoder, passage_encoder: TextEncoder, index: SearchIndex | None) -> None:
        self.query_encoder, self.passage_encoder = query_encoder, passage_encoder
        # When set, so many passages are taken from an index that may be stale, encoded afresh, and ranked again.
        self.rerank = 0
        if index is not None:
            index.check_encoder(passage_encoder)
        self.use_index(index)

    def use_index(self, index: SearchIndex | None) -> None:
        """Takes it unchecked, and has it search on the device that the queries come from."""
        self.index = index
        if index is not None:
            index.use_device(self.query_encoder.placement.device)

    @classmethod
    def load(cls, name: str, index: SearchIndex | None = None, placement: Placement | None = None) -> "Retriever":
        passage_encoder = TextEncoder.load(name, "passage", placement)
        tied = encoder_location(name, "query") == encoder_location(name, "passage")
        return cls(passage_encoder if tied else TextEncoder.load(name, "query", placement), passage_encoder, index)

    def search(self, queries: Sequence[str], k: int, excluded: Sequence[IsExcluded] | None = None) -> list[list[Hit]]:
        """The best `k` passages that each query does not exclude, however many it does."""
        assert self.index is not None

        def allowed(query: int, hits: list[Hit]) -> list[Hit]:
            return [hit for hit in hits if not (excluded and excluded[query](hit.passage))]

        vectors = self.query_encoder.embed(queries, "query")
        found = search_until(self.index, vectors, max(k, self.rerank), allowed)
        if not self.rerank:
            return found
        return [sorted(own, key=lambda hit: -(hit.score or 0))[:k] for own in self._rescore(vectors, found)]

    def score(self, queries: Sequence[str], given: Sequence[Sequence[Hit]]) -> list[list[Hit]]:
        """Scores for passages that came with their questions, in their own order."""
        return self._rescore(self.query_encoder.embed(queries, "query"), given)

    def _rescore(self, queries: np.ndarray, hits: Sequence[Sequence[Hit]]) -> list[list[Hit]]:
        vectors = self.passage_encoder.embed_passages([hit.passage for own in hits for hit in own])
        rescored = []
        for query, own, own_vectors in zip(queries, hits, regroup(vectors, map(len, hits)), strict=True):
            scale = score_scale(query, fmean([float(np.linalg.norm(vector)) for vector in own_vectors] or [1]))
            scores = [float(vector @ query) for vector in own_vectors]
            rescored.append([replace(hit, score=s, relevance=s / scale) for hit, s in zip(own, scores, strict=True)])
        return rescored
