"""Adds shards to an index folder, each committed by one atomic write of the manifest."""

import hashlib
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from indexing.shards import Shard
from ralm.common.errors import UserError
from ralm.common.files import atomic
from ralm.common.folders import OutputFolder
from ralm.passages import Passage

if TYPE_CHECKING:
    from ralm.encoder import TextEncoder


def begin_index(folder: OutputFolder, encoder: "TextEncoder | None", dimension: int, chunk_words: int) -> None:
    described = {"name": encoder and encoder.name, "fingerprint": encoder and encoder.fingerprint}
    state = {"shards": [], "documents": 0, "contents": "", "jobs": []}
    folder.begin(type="flat", encoder=described, dimension=dimension, chunk_words=chunk_words, **state)
    if encoder and not (folder.path / "encoder").exists():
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
    folder.commit(
        shards=[*shards, Shard.write(folder.path, len(shards), passages, vectors)], contents=contents, **state
    )
