"""Streams rows from JSON lines, JSON, CSV, TSV, Parquet and hub data sets. Every reader of user files goes here."""

import gzip
import zlib
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from ralm.common import limits
from ralm.common.errors import UserError, first_line
from ralm.common.reading.json_files import json_rows
from ralm.common.reading.lines import NOT_UTF8, OnBroken, UnreadableFile, is_utf8, open_text
from ralm.common.reading.tables import Cells, table_cells, table_rows
from ralm.common.row import Row
from ralm.common.sources import Source

# Without a header, a line with more cells than this is a broken row and not a title.
_WIDEST_TITLE = 3


def stop(error: UserError) -> None:
    raise error


def read_rows(source: Source, columns: Collection[str], on_broken: OnBroken = stop) -> Iterator[Row]:
    """`columns` are names of which a table's header has at least one: they tell it from a title above it."""
    with _reporting(source, on_broken):
        if source.path is None:
            yield from hub_rows(source.name)
        elif source.suffix == ".parquet":
            yield from _parquet_rows(source.path)
        elif source.suffix in (".csv", ".tsv"):
            yield from table_rows(source.path, columns, on_broken)
        else:
            yield from json_rows(source.path, on_broken)


def read_cells(source: Source, is_first_row: Callable[[list[str]], bool], expected: str) -> Iterator[Cells]:
    """Where each row of a table stands and its cells, from the first row that `is_first_row` accepts."""
    assert source.path
    with _reporting(source, stop):
        yield from table_cells(source.path, is_first_row, expected, stop, _WIDEST_TITLE)


def read_text(path: Path) -> str:
    with _reporting(Source(path.name, path), stop), open_text(path) as file:
        text = file.read(limits.ROW_CHARACTERS + 1)
    if len(text) > limits.ROW_CHARACTERS:
        raise UserError(f"{path}: {limits.beyond('characters in a text file', limits.ROW_CHARACTERS)}.")
    if not is_utf8(text):
        raise UserError(f"{path}: {NOT_UTF8}.")
    return text


def read_bytes(path: Path) -> bytes:
    with _reporting(Source(path.name, path), stop), _open_bytes(path) as file:
        return file.read()


def _open_bytes(path: Path) -> Any:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")


def hub_rows(name: str, split: str = "train", **options: Any) -> Iterator[Row]:
    import datasets

    repository, config, chosen_split = [*name.split(":"), "", ""][:3]
    try:
        rows = datasets.load_dataset(repository, config or None, split=chosen_split or split, streaming=True, **options)
        for number, row in enumerate(rows, 1):
            yield Row(row, f"{name}, row {number}")
    except Exception as error:  # The hub's client, the network and the data's own format each raise their own kinds.
        raise UserError(
            f"{name} is no local file, and could not be read as a hub data set ({first_line(error)}). "
            "Check the name (owner/name:config:split) and the connection, or download its files."
        ) from error


@contextmanager
def _reporting(source: Source, on_broken: OnBroken) -> Iterator[None]:
    try:
        yield
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        on_broken(UserError(f"{source}: the gzip file is cut off or damaged ({error}). Download it again."))
    except UnreadableFile as error:
        on_broken(UserError(f"{source}: {error}."))


def _parquet_rows(path: Path) -> Iterator[Row]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with _open_bytes(path) as file:
            batches = pq.ParquetFile(file).iter_batches(1024)
            for number, row in enumerate(chain.from_iterable(batch.to_pylist() for batch in batches), 1):
                yield Row(row, f"{path}, row {number}")
    except pa.ArrowInvalid as error:
        raise UnreadableFile(f"not a whole Parquet file ({first_line(error)})") from error
