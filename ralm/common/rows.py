"""Streams rows from JSON lines, JSON, CSV, TSV, Parquet and hub data sets. Every reader of user files goes here."""

import csv
import gzip
import json
import re
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import IO, Any

from ralm.common import limits
from ralm.common.errors import UserError, first_line
from ralm.common.row import Row, fold_name
from ralm.common.sources import Source

OnBroken = Callable[[UserError], None]
Cells = tuple[str, list[str]]

_LINES_BEFORE_HEADER = 50
_NOT_UTF8 = re.compile("[\udc80-\udcff\x00]")
_NOT_UTF8_MESSAGE = "not UTF-8 text. Save the file as UTF-8"
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_BETWEEN_VALUES = re.compile(r"[\s,]*")
_LONG_ROW = limits.beyond("characters in a row", limits.ROW_CHARACTERS)
_READ_AT_ONCE = 1 << 20

csv.field_size_limit(max(csv.field_size_limit(), limits.ROW_CHARACTERS))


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
            yield from _table_rows(source.path, columns, on_broken)
        else:
            yield from _json_rows(source.path, on_broken)


def read_cells(source: Source, is_first_row: Callable[[list[str]], bool], expected: str) -> Iterator[Cells]:
    """Where each row of a table stands and its cells, from the first row that `is_first_row` accepts."""
    assert source.path
    with _reporting(source, stop):
        yield from _cells(source.path, is_first_row, expected, stop)


def read_text(path: Path) -> str:
    with _reporting(Source(path.name, path), stop), _open_text(path) as file:
        text = file.read(limits.ROW_CHARACTERS + 1)
    if len(text) > limits.ROW_CHARACTERS:
        raise UserError(f"{path}: {limits.beyond('characters in a text file', limits.ROW_CHARACTERS)}.")
    if _NOT_UTF8.search(text):
        raise UserError(f"{path}: {_NOT_UTF8_MESSAGE}.")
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


class UnreadableFile(Exception):
    pass


def _open_text(path: Path) -> IO[str]:
    # Bad bytes survive decoding, so that they spoil one row and not the rest of the file.
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding="utf-8-sig", errors="surrogateescape")


def _lines(file: IO[str], path: Path, on_broken: OnBroken, number: int = 0, begun: str = "") -> Iterator[str]:
    """The lines after line `number`, of which the first starts with `begun`. One that is too long comes as a blank."""
    while line := begun if begun.endswith("\n") else begun + file.readline(limits.ROW_CHARACTERS + 1):
        number, begun = number + 1, ""
        if len(line) > limits.ROW_CHARACTERS:
            on_broken(UserError(f"{path}, line {number}: {_LONG_ROW}."))
            while line and not line.endswith("\n"):
                line = file.readline(_READ_AT_ONCE)
            line = "\n"
        yield line


def _is_utf8(text: str) -> bool:
    return "\x00" not in text if text.isascii() else not _NOT_UTF8.search(text)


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


def _json_rows(path: Path, on_broken: OnBroken) -> Iterator[Row]:
    with _open_text(path) as file:
        blank = 0
        while (first := file.readline(_READ_AT_ONCE)).isspace():
            blank += first.endswith("\n")
        if "\x00" in first:
            raise UnreadableFile(_NOT_UTF8_MESSAGE)
        if first.lstrip().startswith("[") or (first.endswith("\n") and first.rstrip().endswith(("{", "[", ","))):
            texts = _json_values(file, first.lstrip(), blank + 1)
        else:
            lines = enumerate(_lines(file, path, on_broken, blank, first), blank + 1)
            texts = ((number, line) for number, line in lines if not line.isspace())
        for number, text in texts:
            where = f"{path}, line {number}"
            try:
                value = _parse_object(text)
            except (ValueError, RecursionError) as error:
                on_broken(UserError(f"{where}: {_json_problem(error)}."))
            else:
                yield Row(value, where)


def _json_values(file: IO[str], text: str, line: int) -> Iterator[tuple[int, str]]:
    """The members of a JSON array, or objects that run over several lines, each with the line it starts on."""
    is_array = text.startswith("[")
    decoder, position, counted = json.JSONDecoder(), int(is_array), 0
    while True:
        start = _BETWEEN_VALUES.match(text, position).end()  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, start), start
        try:
            _, position = decoder.raw_decode(text, start)
        except (ValueError, RecursionError) as error:
            text, position, counted = text[start:], 0, 0
            if len(text) > limits.ROW_CHARACTERS:
                raise UnreadableFile(f"from line {line} on, not valid JSON or {_LONG_ROW}") from None
            if isinstance(error, ValueError) and (more := file.read(max(_READ_AT_ONCE, len(text) // 2))):
                text += more
            elif text.rstrip() == "]" * is_array:
                return
            elif not text:
                raise UnreadableFile("the JSON array is cut off: it has no closing bracket") from None
            else:
                raise UnreadableFile(f"from line {line} on, {_json_problem(error)}") from None
        else:
            yield line, text[start:position]


def _json_problem(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return limits.beyond("levels of nesting", limits.NESTING)
    return f"not valid JSON ({error.msg})" if isinstance(error, json.JSONDecodeError) else str(error)


def _parse_object(text: str) -> dict[str, Any]:
    if not _is_utf8(text):
        raise ValueError(_NOT_UTF8_MESSAGE)
    value = limits.check_nesting(json.loads(text))
    if not isinstance(value, dict):
        raise ValueError("expected a JSON object with named fields")
    if _ESCAPED_SURROGATE.search(text):  # Half of a pair is valid JSON, but no tokenizer or file takes it.
        return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
    return value


def _table_rows(path: Path, columns: Collection[str], on_broken: OnBroken) -> Iterator[Row]:
    wanted = {fold_name(name) for name in columns}

    def is_header(cells: list[str]) -> bool:
        return any(fold_name(cell) in wanted for cell in cells)

    table = _cells(path, is_header, f"a header with one of the columns {', '.join(columns)}", on_broken)
    where, header = next(table, ("", []))
    names = [fold_name(name) for name in header]
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise UnreadableFile(f"the header has the column {repeated[0]!r} twice")
    for where, cells in table:
        if any(cell.strip() for cell in cells[len(header) :]) or len(cells) == 1 < len(header):
            problem = f"{len(cells)} cells under a header of {len(header)}. Quote cells that hold the separator"
            on_broken(UserError(f"{where}: {problem}."))
        elif [fold_name(cell) for cell in cells] != names:
            named = zip(header, cells + [""] * len(header), strict=False)
            yield Row({name.strip(): cell for name, cell in named if name.strip()}, where, from_table=True)


def _cells(
    path: Path, is_first_row: Callable[[list[str]], bool], expected: str, on_broken: OnBroken
) -> Iterator[Cells]:
    with _open_text(path) as file:
        lines = _lines(file, path, on_broken)
        head = list(islice(lines, _LINES_BEFORE_HEADER))
        if not any(line.strip() for line in head):
            return
        if any("\x00" in line for line in head[:2]):
            raise UnreadableFile(_NOT_UTF8_MESSAGE)
        skipped, delimiter = _find_first_row(head, is_first_row, expected, "\t" if ".tsv" in path.name else ",")
        for number, cells in _split_lines(chain(head[skipped:], lines), delimiter):
            where = f"{path}, line {skipped + number}"
            if isinstance(cells, str):
                on_broken(UserError(f"{where}: {cells}."))
            elif not _is_utf8("".join(cells)):
                on_broken(UserError(f"{where}: {_NOT_UTF8_MESSAGE}."))
            elif any(cell.strip() for cell in cells):
                yield where, cells


def _find_first_row(
    head: list[str], is_first_row: Callable[[list[str]], bool], expected: str, usual: str
) -> tuple[int, str]:
    found = []
    for preference, delimiter in enumerate([usual, ",", ";", "\t", "|"]):
        for number, cells in _split_lines(head, delimiter):
            if isinstance(cells, list) and is_first_row(cells):
                # A lone word may be a title that happens to be a column's name, so wider rows come first.
                found.append((sum(bool(cell.strip()) for cell in cells) == 1, number - 1, preference, delimiter))
    if not found:
        raise UnreadableFile(f"expected {expected}; the file starts with {head[0].strip()[:80]!r}")
    _, skipped, _, delimiter = min(found)
    return skipped, delimiter


def _split_lines(lines: Iterable[str], delimiter: str) -> Iterator[tuple[int, list[str] | str]]:
    """Each row's first line number, with its cells or with what is wrong with it."""
    taken: list[str] = []

    def remember() -> Iterator[str]:
        for line in lines:
            taken.append(line)
            yield line

    reader = csv.reader(remember(), delimiter=delimiter, strict=True, skipinitialspace=delimiter != "\t")
    while True:
        taken.clear()
        number = reader.line_num + 1
        try:
            yield number, next(reader)
        except StopIteration:
            return
        except csv.Error:
            if delimiter == "\t":  # Many tab-separated files use no quoting, and a quote is then just text.
                yield from enumerate((line.rstrip("\n").split("\t") for line in taken), number)
            else:
                yield number, f"a quotation mark is not closed or not doubled (read up to line {reader.line_num})"
