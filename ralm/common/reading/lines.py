"""Lines of text from a file, gzipped or not."""

import gzip
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from ralm.common import limits
from ralm.common.errors import UserError

OnBroken = Callable[[UserError], None]

NOT_UTF8 = "not UTF-8 text. Save the file as UTF-8"
LONG_ROW = limits.beyond("characters in a row", limits.ROW_CHARACTERS)
READ_AT_ONCE = 1 << 20
_BAD_BYTE = re.compile("[\udc80-\udcff\x00]")


class UnreadableFile(Exception):
    """A fault after which no further row can be trusted."""


def open_text(path: Path) -> IO[str]:
    # Bad bytes survive decoding, so that they spoil one row and not the rest of the file.
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding="utf-8-sig", errors="surrogateescape")


def bounded_lines(file: IO[str], path: Path, on_broken: OnBroken, number: int = 0, begun: str = "") -> Iterator[str]:
    """The lines after line `number`, of which `begun` has been read already. One that is too long comes as a blank."""
    while True:
        line, end, begun = begun.partition("\n")
        if not (line := line + (end or file.readline(limits.ROW_CHARACTERS + 1))):
            return
        number += 1
        if len(line) > limits.ROW_CHARACTERS:
            on_broken(UserError(f"{path}, line {number}: {LONG_ROW}."))
            while line and not line.endswith("\n"):
                line = file.readline(READ_AT_ONCE)
            line = "\n"
        yield line.removeprefix("\ufeff")  # Files that were joined each bring their mark.


def is_utf8(text: str) -> bool:
    return "\x00" not in text if text.isascii() else not _BAD_BYTE.search(text)
