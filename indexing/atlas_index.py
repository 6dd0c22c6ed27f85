"""Converts an index that ATLAS saved: pairs of `embeddings.N.pt` and `passages.N.pt`."""

from pathlib import Path

import numpy as np
import torch

from indexing.index import INDEX_FORMAT, PROBE_FILE, Index
from indexing.writing import begin_index, commit_shard, type_setting
from ralm.common.digests import digest, file_digest
from ralm.common.errors import UserError
from ralm.common.files import StrPath, atomic
from ralm.common.folders import OutputFolder
from ralm.common.pretrained import model_identity
from ralm.common.progress import progress
from ralm.common.row import Row
from ralm.common.unpickling import load_plain_pickle, load_torch_file
from ralm.encoder import PROBED_PASSAGES, TextEncoder, reproduces
from ralm.passages import Passage


def import_index(
    path: StrPath, out: StrPath, model: str | None = None, overwrite: bool = False, index_type: str = "flat"
) -> Index:
    """Nothing in these files names their encoder, so a model is accepted if it reproduces some of their vectors.

    That happens here if `model` is given, and otherwise each time that the index is used.
    """
    pairs = _shard_files(Path(path))
    sources = digest([file_digest(file) for pair in pairs for file in pair])
    settings = {"sources": sources, "encoder": model and model_identity(model)} | type_setting(index_type)
    with OutputFolder(out, INDEX_FORMAT, settings, overwrite) as folder:
        done = folder.manifest.get("imported", 0)
        encoder = TextEncoder.load(model) if model and not folder.complete else None
        with progress("Shards", len(pairs), done) as advance:
            for number, pair in enumerate(pairs[done:], done + 1):
                passages, vectors = _read_shard(*pair)
                if passages:
                    if encoder and not reproduces(encoder, passages, vectors):
                        raise UserError(
                            f"{model} did not make the vectors in {pair[0]}. Each ATLAS model has its own index."
                        )
                    begin_index(folder, encoder, vectors.shape[1], 100, index_type)
                    if vectors.shape[1] != folder.manifest["dimension"]:
                        raise UserError(f"{pair[0]} has vectors of another size than the shards before it.")
                    if not (encoder or index_type == "flat" or folder.manifest["shards"]):
                        with atomic(folder.path / PROBE_FILE) as partial, partial.open("wb") as file:
                            np.save(file, vectors[:PROBED_PASSAGES])
                    documents = folder.manifest["documents"] + len(passages)
                    commit_shard(folder, passages, vectors, documents=documents, imported=number)
                advance(1)
        if not folder.manifest:
            raise UserError(f"{path} holds no passages.")
        if not folder.complete:
            folder.commit(complete=True)
    return Index.open(out)


def _shard_files(folder: Path) -> list[tuple[Path, Path]]:
    stems = [file.name.split(".")[1] for kind in ("embeddings", "passages") for file in folder.glob(f"{kind}.*.pt")]
    numbers = [int(stem) for stem in stems if stem.isdecimal()]
    if not numbers:
        raise UserError(f"{folder} is not a saved ATLAS index: it has no embeddings.0.pt and passages.0.pt.")
    pairs = [(folder / f"embeddings.{n}.pt", folder / f"passages.{n}.pt") for n in range(max(numbers) + 1)]
    if missing := [file for pair in pairs for file in pair if not file.exists()]:
        raise UserError(f"{missing[0]} is missing.")
    return pairs


def _read_shard(vector_file: Path, passage_file: Path) -> tuple[list[Passage], np.ndarray]:
    columns, saved = load_torch_file(vector_file), load_plain_pickle(passage_file)
    if not (isinstance(columns, torch.Tensor) and isinstance(saved, list) and columns.shape[1:] == (len(saved),)):
        raise UserError(f"{vector_file} does not hold one column for each passage of {passage_file}.")
    passages = [
        Passage.given(Row({}, f"{passage_file}, passage {number}"), value, number) for number, value in enumerate(saved)
    ]
    return passages, columns.T.float().contiguous().numpy()
