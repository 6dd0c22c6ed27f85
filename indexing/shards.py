"""One shard: a FAISS flat index, and an Arrow file with the same passages in the same order. Both are mapped."""

import os
import sys
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ralm.common.errors import UserError, first_line
from ralm.common.files import atomic
from ralm.passages import Passage

_SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "document": pa.string(),
        "title": pa.large_string(),
        "text": pa.large_string(),
        "section": pa.string(),
        "fields": pa.list_(pa.string()),
        "year": pa.int16(),
        "venue": pa.string(),
    }
)


class Shard:
    def __init__(self, folder: Path, entry: dict[str, Any]) -> None:
        self.vector_file, self.passage_file = _files(folder, entry["name"])
        self.size: int = entry["passages"]
        for file, size in zip((self.vector_file, self.passage_file), entry["bytes"], strict=True):
            if not file.exists() or file.stat().st_size != size:
                raise _damaged(file, "it has the wrong size" if file.exists() else "it is missing")

    @staticmethod
    def write(folder: Path, number: int, passages: Sequence[Passage], vectors: np.ndarray) -> dict[str, Any]:
        """Returns the shard's entry for the manifest."""
        faiss = _import_faiss()
        name = f"{number:05d}"
        files = vector_file, passage_file = _files(folder, name)
        flat = faiss.IndexFlatIP(vectors.shape[1])
        flat.add(vectors)
        with atomic(vector_file) as partial, partial.open("wb") as file:
            # Through Python, a full disk is an OSError and any path works on Windows.
            file.write(faiss.serialize_index(flat).data)
        table = pa.table(
            {column: [getattr(passage, column) for passage in passages] for column in _SCHEMA.names}, _SCHEMA
        )
        with atomic(passage_file) as partial, pa.ipc.new_file(str(partial), _SCHEMA) as writer:
            writer.write_table(table)
        norms = float(np.linalg.norm(vectors, axis=1).sum(dtype=np.float64))
        return {"name": name, "passages": len(passages), "norms": norms, "bytes": [f.stat().st_size for f in files]}

    @cached_property
    def flat(self) -> Any:
        faiss = _import_faiss()
        try:
            return faiss.read_index(str(self.vector_file), faiss.IO_FLAG_MMAP_IFC)
        except RuntimeError as error:
            raise _damaged(self.vector_file, first_line(error)[-100:]) from None

    @cached_property
    def table(self) -> pa.Table:
        try:
            return pa.ipc.open_file(pa.memory_map(str(self.passage_file))).read_all()
        except (pa.ArrowInvalid, OSError) as error:
            raise _damaged(self.passage_file, first_line(error)) from None

    def passages(self, rows: Sequence[int]) -> list[Passage]:
        found = self.table.take(pa.array(rows, pa.int64())).to_pylist()
        return [Passage(**row | {"fields": tuple(row["fields"])}) for row in found]


def _import_faiss() -> Any:
    # On macOS the wheels of torch and FAISS each bring an OpenMP, and abort together unless FAISS keeps to one thread.
    if sys.platform == "darwin":
        os.environ.setdefault("KMP_DUPLICATE_LIB_OK", "TRUE")
    import faiss

    if sys.platform == "darwin":
        faiss.omp_set_num_threads(1)
    return faiss


def _files(folder: Path, name: str) -> tuple[Path, Path]:
    return folder / "shards" / f"{name}.faiss", folder / "shards" / f"{name}.arrow"


def _damaged(file: Path, cause: str) -> UserError:
    return UserError(
        f"The shard {file} cannot be read: {cause}. Restore it, or build the index again with --overwrite."
    )
