"""What every task's reader does with its rows."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any

from ralm.common.row import Row, fold_name
from ralm.common.rows import read_rows
from ralm.common.sources import Source
from ralm.passages import Passage

_READ_HERE = ("id", "_id", "group", "domain", "passages", "ctxs")


def task_rows(sources: Iterable[Source], columns: Collection[str]) -> Iterator[Row]:
    return (row for source in sources for row in read_rows(source, columns) if not _is_header(row))


def _is_header(row: Row) -> bool:
    """A header that was converted along with its table: every value is its column's name."""
    filled = {fold_name(name): value for name, value in row.data.items() if value}
    return len(filled) > 1 and all(
        isinstance(value, str) and fold_name(value) == name for name, value in filled.items()
    )


def shared_fields(row: Row, read: Collection[str]) -> dict[str, Any]:
    """The id, group and given passages of an example, and as extras the columns that its task has not `read`."""
    given = (Passage.given(row, value, position) for position, value in enumerate(row.items("passages", "ctxs")))
    return {
        "id": row.text("id", "_id"),
        "group": row.text("group", "domain"),
        "passages": tuple(passage for passage in given if passage.text),
        "extras": {name: value for name, value in row.data.items() if fold_name(name) not in (*read, *_READ_HERE)},
    }
