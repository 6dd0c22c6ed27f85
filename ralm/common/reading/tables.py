"""Rows from CSV and TSV files, as spreadsheets and scripts save them."""

import csv
from collections import deque
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import chain, islice
from pathlib import Path

from ralm.common import limits
from ralm.common.errors import UserError
from ralm.common.reading.lines import NOT_UTF8, OnBroken, UnreadableFile, bounded_lines, is_utf8, open_text
from ralm.common.row import Row, fold_name

Cells = tuple[str, list[str]]

_LINES_BEFORE_HEADER = 50

csv.field_size_limit(max(csv.field_size_limit(), limits.ROW_CHARACTERS))


def table_rows(path: Path, columns: Collection[str], on_broken: OnBroken) -> Iterator[Row]:
    wanted = {fold_name(name) for name in columns}

    def is_header(cells: list[str]) -> bool:
        return any(fold_name(cell) in wanted for cell in cells)

    table = table_cells(path, is_header, f"a header with one of the columns {', '.join(columns)}", on_broken)
    where, header = next(table, ("", []))
    names = [fold_name(name) for name in header]
    if repeated := [name for name in names if name and names.count(name) > 1]:
        raise UnreadableFile(f"the header has the column {repeated[0]!r} twice")
    width = max((number for number, name in enumerate(names, 1) if name), default=0)
    for where, cells in table:
        if any(cell.strip() for cell in cells[width:]) or len(cells) == 1 < width:
            problem = f"{len(cells)} cells under a header of {width}. Quote cells that hold the separator"
            on_broken(UserError(f"{where}: {problem}."))
        elif [fold_name(cell) for cell in cells] != names:
            named = zip(header, cells + [""] * len(header), strict=False)
            yield Row({name.strip(): cell for name, cell in named if name.strip()}, where, from_table=True)


def table_cells(
    path: Path,
    is_first_row: Callable[[list[str]], bool],
    expected: str,
    on_broken: OnBroken,
    widest_title: int | None = None,
) -> Iterator[Cells]:
    with open_text(path) as file:
        lines = bounded_lines(file, path, on_broken)
        head = list(islice(lines, _LINES_BEFORE_HEADER))
        if not any(line.strip() for line in head):
            return
        if any("\x00" in line for line in head[:2]):
            raise UnreadableFile(NOT_UTF8)
        skipped, delimiter = _find_first_row(head, is_first_row, expected, "\t" if ".tsv" in path.name else ",")
        if widest_title:
            widths = (sum(bool(cell.strip()) for cell in line.split(delimiter)) for line in head[:skipped])
            skipped = next((number for number, width in enumerate(widths) if width > widest_title), skipped)
        for number, cells in _split_lines(chain(head[skipped:], lines), delimiter):
            where = f"{path}, line {skipped + number}"
            if isinstance(cells, str):
                on_broken(UserError(f"{where}: {cells}."))
            elif not is_utf8("".join(cells)):
                on_broken(UserError(f"{where}: {NOT_UTF8}."))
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
    rest, number = iter(lines), 1
    taken: list[str] = []
    given_back: deque[str] = deque()

    def feed() -> Iterator[str]:
        while (line := given_back.popleft() if given_back else next(rest, None)) is not None:
            taken.append(line)
            yield line

    while True:
        taken.clear()
        try:
            cells = next(csv.reader(feed(), delimiter=delimiter, strict=True, skipinitialspace=delimiter != "\t"))
        except StopIteration:
            return
        except csv.Error:
            cells = None
        # Many tab-separated files use no quoting. A quote that swallows whole rows is then just text.
        tabs = {line.count("\t") for line in taken}
        if cells is not None and not (delimiter == "\t" and len(taken) > 1 and tabs == {len(cells) - 1} != {0}):
            yield number, cells
        else:
            plain = taken[0].rstrip("\n").split("\t")
            yield number, plain if delimiter == "\t" else "a quotation mark is not closed or not doubled"
            # Only this line is lost to the quote: those that it swallowed are read again.
            given_back.extendleft(reversed(taken[1:]))
            del taken[1:]
        number += len(taken)
