"""A built index, open for search."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from indexing.compression import RECALL_DEPTH
from indexing.shard_set import ShardSet
from indexing.shards import Shard
from ralm.common.batching import regroup
from ralm.common.digests import digest
from ralm.common.errors import UserError, unknown
from ralm.common.files import StrPath
from ralm.common.folders import Format
from ralm.common.ranks import current_ranks
from ralm.common.row import fold_name
from ralm.passages import Hit, Passage, score_scale

if TYPE_CHECKING:
    import torch

    from ralm.encoder import TextEncoder
    from ralm.retriever import Retriever

INDEX_FORMAT = Format("index", 2, ("shards", "encoder"))
_BYTES_ALWAYS_VERIFIED = 500_000_000
# The first few vectors as they were, where the shards hold them only roughly and no fingerprint is known.
PROBE_FILE = "shards/probe.npy"
INDEX_TYPES = ("flat", "fp16", "sq8", "ivfpq")


class Index:
    """The shards that were committed when it was opened; a build or an `add` that goes on does not disturb it."""

    def __init__(self, path: Path, manifest: dict[str, Any]) -> None:
        self.path, self.manifest = path, manifest
        self.shards = [Shard(path, entry) for entry in manifest["shards"]]
        self.shard_set = ShardSet(self.shards, manifest["type"])
        self._starts = self.shard_set.starts
        self._mean_norm = sum(entry["norms"] for entry in manifest["shards"]) / max(1, len(self))
        self._fields: tuple[str, ...] = ()

    @classmethod
    def open(cls, path: StrPath, verify: bool = False) -> "Index":
        """Every file's size is checked. So are its contents, if the index is small or `verify` is set."""
        manifest = INDEX_FORMAT.read(Path(path))
        if not manifest.get("shards"):
            raise UserError(f"The index {path} holds no passages yet. Repeat the command that builds it.")
        index = cls(Path(path), manifest)
        for shard in index.shards if verify or index.info()["bytes"] <= _BYTES_ALWAYS_VERIFIED else ():
            shard.verify()
        return index

    def __len__(self) -> int:
        return int(self._starts[-1])

    def info(self) -> dict[str, Any]:
        manifest = self.manifest
        return {
            "passages": len(self),
            "documents": manifest["documents"],
            "dimension": manifest["dimension"],
            "encoder": manifest["encoder"]["name"],
            "type": manifest["type"],
            "fingerprint": manifest["encoder"]["fingerprint"],
            "chunk_words": manifest["chunk_words"],
            "shards": len(self.shards),
            "complete": manifest["complete"],
            "bytes": sum(sum(entry["bytes"]) for entry in manifest["shards"]),
            f"recall@{RECALL_DEPTH}": sum(e.get("recall", 1.0) * e["passages"] for e in manifest["shards"]) / len(self),
        }

    @property
    def is_exact(self) -> bool:
        return self.manifest["type"] == "flat"

    def within(self, fields: Sequence[str]) -> "Index":
        """A view whose searches find only passages from one of these fields of study, in any letter case."""
        if not fields:
            return self
        held = sorted({name for shard in self.shards for name in shard.fields})
        if not held:
            raise UserError(f"No passage in {self.path} has a field of study.")
        wanted = {fold_name(name): name for name in ([fields] if isinstance(fields, str) else fields)}
        if absent := sorted(wanted.keys() - map(fold_name, held)):
            raise unknown("field of study", wanted[absent[0]], held)
        view = copy(self)
        view.__dict__.pop("retriever", None)
        view._fields = tuple(name for name in held if fold_name(name) in wanted)
        return view

    def use_device(self, device: "torch.device") -> None:
        self.shard_set.use_device(device)

    @property
    def identity(self) -> str:
        """Changes with what a search finds, and not with the folder's place or the machine that built it."""
        narrowing = [] if self.is_exact and not self._fields else [self.manifest["type"], self._fields]
        return digest(self.manifest["encoder"]["fingerprint"], self.manifest["contents"], *narrowing)

    @property
    def encoder_name(self) -> str:
        if (self.path / "encoder").is_dir():
            return str(self.path / "encoder")
        if name := self.manifest["encoder"]["name"]:
            return name
        raise UserError(f"{self.path} was imported without its encoder. Use it with --model, an imported checkpoint.")

    def check_encoder(self, encoder: "TextEncoder") -> None:
        expected = self.manifest["encoder"]
        if not (expected["fingerprint"] == encoder.fingerprint if expected["fingerprint"] else self.made_by(encoder)):
            raise UserError(
                f"The passage encoder of {encoder.name} is not the one that built {self.path} "
                f"({expected['name'] or 'imported'}). Build an index with --encoder {encoder.name}."
            )

    def made_by(self, encoder: "TextEncoder") -> bool:
        """For an index without a fingerprint: whether the encoder reproduces some of its vectors."""
        from ralm.encoder import PROBED_PASSAGES, reproduces

        rows = list(range(min(len(self), PROBED_PASSAGES)))
        probe = self.path / PROBE_FILE
        vectors = np.load(probe) if probe.exists() else self.vectors(rows)
        return reproduces(encoder, self.passages(rows[: len(vectors)]), vectors)

    @cached_property
    def retriever(self) -> "Retriever":
        from ralm.retriever import Retriever

        return Retriever.load(self.encoder_name, self)

    def search(self, query: str, k: int = 10) -> list[Hit]:
        return self.retriever.search([query], k)[0]

    def search_vectors(self, queries: np.ndarray, k: int) -> list[list[Hit]]:
        scores, rows = self.nearest(queries, k)
        passages = regroup(self.passages(rows.ravel().tolist()), [rows.shape[1]] * len(rows))
        found = []
        for query, own, own_scores, own_rows in zip(queries, passages, scores.tolist(), rows.tolist(), strict=True):
            scale = score_scale(query, self._mean_norm)
            found.append(
                [Hit(p, score, score / scale, row) for p, score, row in zip(own, own_scores, own_rows, strict=True)]
            )
        return found

    def nearest(self, queries: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """Scores and rows of the `k` largest inner products, best first: [queries, k] each, or all there are."""
        if k < 1:
            raise UserError(f"The number of passages to find must be at least 1, not {k}.")
        if not np.isfinite(queries).all():
            raise UserError("A query's vector is not finite. The query encoder's weights may be damaged.")
        if queries.ndim != 2 or queries.shape[1] != self.manifest["dimension"]:
            raise UserError(f"Queries must be rows of {self.manifest['dimension']} numbers, not {queries.shape}.")
        scores, rows = self.shard_set.search(
            (np.ascontiguousarray(queries, np.float32), min(k, len(self)), self._fields)
        )
        count = int(np.isfinite(scores).all(0).sum())
        return scores[:, :count], rows[:, :count]

    def passages(self, rows: Sequence[int]) -> list[Passage]:
        found: dict[int, Passage] = {}
        for shard, places, local in self._by_shard(rows):
            found.update(zip(places, shard.passages(local), strict=True))
        return [found[place] for place in range(len(rows))]

    def vectors(self, rows: Sequence[int]) -> np.ndarray:
        found = np.empty((len(rows), self.manifest["dimension"]), np.float32)
        for shard, places, local in self._by_shard(rows):
            found[places] = shard.stored_vectors(local)
        return found

    def surrounding(self, row: int, reach: int = 2) -> list[Passage]:
        """The passage in `row`, with those of its document just before and after it."""
        rows = range(max(0, row - reach), min(len(self), row + reach + 1))
        near = self.passages(rows)
        return [passage for passage in near if passage.document == near[rows.index(row)].document]

    def rows_where(self, column: str, values: Sequence[str]) -> list[int]:
        """Rows whose `document` or `title` is one of `values`, in order."""
        import pyarrow as pa
        import pyarrow.compute as pc

        matches = (pc.is_in(shard.table[column], pa.array(values, pa.string())) for shard in self.shards)
        return [
            int(row + start) for own, start in zip(matches, self._starts, strict=False) for row in np.flatnonzero(own)
        ]

    def _by_shard(self, rows: Sequence[int]) -> Iterator[tuple[Shard, list[int], list[int]]]:
        wanted = np.asarray(rows, dtype=np.int64)
        owners = np.searchsorted(self._starts, wanted, side="right") - 1
        for owner in np.unique(owners):
            places = np.flatnonzero(owners == owner)
            yield self.shards[owner], places.tolist(), (wanted[places] - self._starts[owner]).tolist()


def searching_together(index: Index | None) -> AbstractContextManager[None]:
    """In here each rank searches only its own shards, for all ranks' queries. Every rank must enter and leave."""
    ranks = current_ranks()
    return nullcontext() if index is None or ranks.count == 1 else index.shard_set.split_among(ranks)
