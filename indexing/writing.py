"""Adds shards to an index folder, each committed by one atomic write of the manifest."""

import hashlib
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from indexing.index import INDEX_TYPES
from indexing.shards import Shard
from ralm.common.batching import regroup
from ralm.common.errors import UserError, unknown
from ralm.common.files import atomic
from ralm.common.folders import OutputFolder
from ralm.passages import Passage

if TYPE_CHECKING:
    from ralm.encoder import TextEncoder

SMALLEST_SHARD, LARGEST_SHARD = 2048, 131072
# A product quantiser needs many vectors to learn from.
_SMALLEST_IVFPQ_SHARD = 32768


def shard_size(held: int, kind: str) -> int:
    """Shards grow with the index: a kill costs a small build little, and a huge one is not millions of tiny files."""
    return min(LARGEST_SHARD, max(_SMALLEST_IVFPQ_SHARD if kind == "ivfpq" else SMALLEST_SHARD, held // 2))


def type_setting(kind: str) -> dict[str, str]:
    """The index type, as one of the settings that a repeated command must share."""
    if kind not in INDEX_TYPES:
        raise unknown("index type", kind, INDEX_TYPES)
    return {} if kind == "flat" else {"type": kind}


def begin_index(
    folder: OutputFolder, encoder: "TextEncoder | None", dimension: int, chunk_words: int, kind: str
) -> None:
    described = {"name": encoder and encoder.name, "fingerprint": encoder and encoder.fingerprint}
    state = {"shards": [], "documents": 0, "contents": "", "jobs": []}
    folder.begin(type=kind, encoder=described, dimension=dimension, chunk_words=chunk_words, **state)
    if encoder and folder.ranks.is_main and not (folder.path / "encoder").exists():
        copy_encoder(encoder, folder.path)


def copy_encoder(encoder: "TextEncoder", index: Path) -> None:
    """An encoder from a folder is copied in, so that the index outlives that folder. One from the hub goes by name."""
    source = Path(encoder.name)
    if source.is_dir():
        with atomic(index / "encoder") as copy:
            for side in list(source.glob("*_encoder")) if (source / "passage_encoder").is_dir() else [source]:
                shutil.copytree(side, copy / side.relative_to(source), ignore=shutil.ignore_patterns(".*", index.name))


def commit_shard(folder: OutputFolder, passages: Sequence[Passage], vectors: np.ndarray, **state: Any) -> None:
    if not np.isfinite(vectors).all():
        broken = passages[int(np.isfinite(vectors).all(1).argmin())]
        raise UserError(f"The vector of passage {broken.id} is not finite. Check the encoder, or try --dtype fp32.")
    shards = folder.manifest["shards"]
    contents = folder.manifest["contents"]
    for passage in passages:  # A chain over passages, so that it does not depend on where shards end.
        contents = hashlib.sha256(f"{contents}\0{passage.id}\0{passage.heading}\0{passage.text}".encode()).hexdigest()
    # An import may bring millions of passages at once.
    pieces = np.array_split(vectors, max(1, round(len(vectors) / LARGEST_SHARD)))

    def write() -> list[dict[str, Any]]:
        parts = enumerate(zip(regroup(passages, map(len, pieces)), pieces, strict=True), len(shards))
        return [Shard.write(folder.path, number, folder.manifest["type"], *part) for number, part in parts]

    folder.commit(shards=shards + folder.ranks.on_main(write), contents=contents, **state)
