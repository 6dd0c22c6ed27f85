"""A report's tables as CSV files, in a folder beside it."""

import csv
import io
import re
from collections.abc import Iterable
from pathlib import Path

from ralm.common.files import remove, write_text
from ralm.common.folders import Format, OutputFolder
from ralm_lab.report.tables import Table

# Its manifest lists the files that we wrote, so that one saved beside them is never removed.
TABLES_FORMAT = Format("tables", 1, ())
# A spreadsheet runs a cell that starts like this as a formula. An apostrophe in front makes it text.
_FORMULA = re.compile(r"\s*[=+\-@＝＋－＠]|[\t\r]")


def write_tables(tables: Iterable[tuple[str, Table]], report: Path) -> None:
    """`tables` pairs each with the name of its section."""
    named = {}
    for number, (section, table) in enumerate(tables, 1):
        name = re.sub(r"[^a-z0-9]+", "-", f"{section[:40]} {table.title[:60]}".lower()).strip("-")
        named[f"{number:02d}-{name}.csv"] = table
    with OutputFolder(report.with_name(f"{report.stem}-tables"), TABLES_FORMAT, {}) as folder:
        folder.begin(files=[])
        for name in folder.manifest["files"]:
            remove(folder.path / Path(name).name)
        folder.commit(files=list(named), complete=False)
        for name, table in named.items():
            write_text(folder.path / name, to_csv(table))
        folder.commit(complete=True)


def to_csv(table: Table) -> str:
    """With a byte order mark, without which Excel misreads UTF-8."""
    text = io.StringIO()
    csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC).writerows(
        [f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell for cell in row]
        for row in table.plain()
    )
    return "\ufeff" + text.getvalue()
