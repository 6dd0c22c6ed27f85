"""One shard: a FAISS index, an Arrow file with the same passages in the same order, and perhaps a scan. All mapped."""

import zlib
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np
import pyarrow as pa

from indexing.compression import build_vectors
from indexing.faiss_library import faiss
from indexing.scan import Scan
from ralm.common.errors import UserError, first_line
from ralm.common.files import atomic
from ralm.passages import Passage

# FAISS alone is as fast on a smaller shard.
FEWEST_FOR_A_SCAN = 4096
_SUFFIXES = (".faiss", ".arrow", ".scan.faiss", ".scan.npz")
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
        self.size: int = entry["passages"]
        self._files = _files(folder, entry["name"])[: len(entry["bytes"])]
        self._checksums: list[int] = entry.get("crc32", [])
        for file, size in zip(self._files, entry["bytes"], strict=True):
            if not file.exists() or file.stat().st_size != size:
                raise _damaged(file, "it has the wrong size" if file.exists() else "it is missing")

    @staticmethod
    def write(folder: Path, number: int, kind: str, passages: Sequence[Passage], vectors: np.ndarray) -> dict[str, Any]:
        """Returns the shard's entry for the manifest."""
        name = f"{number:05d}"
        vector_file, passage_file, code_file, scale_file = _files(folder, name)
        index, recall = build_vectors(kind, vectors)
        _write_faiss(index, vector_file)
        del index
        table = pa.table(
            {column: [getattr(passage, column) for passage in passages] for column in _SCHEMA.names}, _SCHEMA
        )
        with atomic(passage_file) as partial, pa.ipc.new_file(str(partial), _SCHEMA) as writer:
            writer.write_table(table)
        written = [vector_file, passage_file]
        if kind == "flat" and len(vectors) >= FEWEST_FOR_A_SCAN:
            scan = Scan.of(vectors)
            _write_faiss(scan.codes, code_file)
            with atomic(scale_file) as partial, partial.open("wb") as file:
                np.savez(file, centre=scan.centre, steps=scan.steps, lengths=scan.lengths)
            written += [code_file, scale_file]
        norms = float(np.sqrt(np.vecdot(vectors, vectors)).sum(dtype=np.float64))
        stored = {"bytes": [file.stat().st_size for file in written], "crc32": list(map(_checksum, written))}
        return {"name": name, "passages": len(passages), "norms": norms, "recall": recall} | stored

    def verify(self) -> None:
        for file, checksum in zip(self._files, self._checksums, strict=False):
            if _checksum(file) != checksum:
                raise _damaged(file, "its contents have changed since it was written")

    @cached_property
    def vectors(self) -> Any:
        return _read_faiss(self._files[0])

    @cached_property
    def scan(self) -> Scan | None:
        if len(self._files) < len(_SUFFIXES):
            return None
        code_file, scale_file = self._files[2:]
        try:
            with np.load(scale_file) as scales:
                return Scan(_read_faiss(code_file), **scales)
        except (BadZipFile, ValueError, TypeError) as error:
            raise _damaged(scale_file, first_line(error)) from None

    @cached_property
    def table(self) -> pa.Table:
        try:
            # The mapping outlives the file's handle, of which thousands of shards would run out.
            with pa.memory_map(str(self._files[1])) as file:
                return pa.ipc.open_file(file.read_buffer()).read_all()
        except (pa.ArrowInvalid, OSError) as error:
            raise _damaged(self._files[1], first_line(error)) from None

    def passages(self, rows: Sequence[int]) -> list[Passage]:
        found = self.table.take(pa.array(rows, pa.int64())).to_pylist()
        return [Passage(**row | {"fields": tuple(row["fields"])}) for row in found]

    def stored_vectors(self, rows: Sequence[int]) -> np.ndarray:
        if isinstance(self.vectors, faiss.IndexIVF):
            self.vectors.make_direct_map()
        return self.vectors.reconstruct_batch(rows)

    @cached_property
    def fields(self) -> list[str]:
        return self.table["fields"].combine_chunks().flatten().unique().to_pylist()

    def has_field(self, fields: Collection[str]) -> np.ndarray:
        """For each row, whether it has one of these fields of study."""
        import pyarrow.compute as pc

        column, has = self.table["fields"].combine_chunks(), np.zeros(self.size, bool)
        is_wanted = pc.is_in(column.flatten(), pa.array(fields, pa.string()))
        has[column.value_parent_indices().filter(is_wanted).to_numpy()] = True
        return has


def _checksum(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum


def _write_faiss(index: Any, path: Path) -> None:
    # Through Python, a full disk is an OSError and any path works on Windows.
    with atomic(path) as partial, partial.open("wb") as file:
        file.write(faiss.serialize_index(index).data)


def _read_faiss(path: Path) -> Any:
    try:
        return faiss.read_index(str(path), faiss.IO_FLAG_MMAP_IFC)
    except RuntimeError as error:
        raise _damaged(path, first_line(error)[-100:]) from None


def _files(folder: Path, name: str) -> list[Path]:
    return [folder / "shards" / f"{name}{suffix}" for suffix in _SUFFIXES]


def _damaged(file: Path, cause: str) -> UserError:
    return UserError(
        f"The shard {file} cannot be read: {cause}. Restore it, or build the index again with --overwrite."
    )
