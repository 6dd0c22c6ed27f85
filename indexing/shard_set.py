"""Where an index's shards are searched: on which device, and by which rank. All views of an index share this."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from indexing.search import Found, Part, search_parts
from indexing.shards import Shard
from ralm.common.ranks import Ranks

if TYPE_CHECKING:
    import torch

# Queries, how many rows to find, and the fields of study to find them in.
Request = tuple[np.ndarray, int, tuple[str, ...]]


class ShardSet:
    def __init__(self, shards: list[Shard], kind: str) -> None:
        self.shards, self.kind = shards, kind
        self.starts = np.cumsum([0, *(shard.size for shard in shards)])
        self.accelerated: dict[int, Any] = {}
        self._device: torch.device | None = None
        self._ranks: Ranks | None = None
        self._allowed: dict[tuple[int, tuple[str, ...]], np.ndarray] = {}

    def use_device(self, device: "torch.device") -> None:
        if device != self._device:
            self._device, self.accelerated = device, {}

    def search(self, request: Request) -> Found:
        return Found.best(self._ranks.ask(request), request[1]) if self._ranks else self._search_own(request)

    @contextmanager
    def split_among(self, ranks: Ranks) -> Iterator[None]:
        self._ranks = ranks
        try:
            with ranks.answering(self._search_own):
                yield
                ranks.wait()
        finally:
            self._ranks = None

    def _search_own(self, request: Request) -> Found:
        """Among this rank's shards, which are the only ones whose vectors it loads."""
        ranks, (queries, k, fields) = self._ranks or Ranks(), request
        own = range(ranks.number, len(self.shards), ranks.count)
        return search_parts([self._part(number, fields) for number in own], queries, k)

    def _part(self, number: int, fields: tuple[str, ...]) -> Part:
        shard = self.shards[number]
        if number not in self.accelerated and self._device is not None and self._device.type != "cpu":
            from indexing.accelerators import accelerate_vectors

            self.accelerated[number] = accelerate_vectors(shard.vectors, self.kind, self._device)
        if fields and (number, fields) not in self._allowed:
            self._allowed[number, fields] = shard.has_field(fields)
        return Part(shard, int(self.starts[number]), self._allowed.get((number, fields)), self.accelerated.get(number))
