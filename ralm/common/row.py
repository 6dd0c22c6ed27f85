"""One row of a user's file: forgiving about how columns are spelled, exact about where it came from."""

import json
import math
import re
import unicodedata
from ast import literal_eval
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ralm.common import limits
from ralm.common.errors import UserError

_QUOTED = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
# Endings of the columns whose numbers are names and not amounts.
_NAMES = ("id", "document", "query", "label", "class")
_WHOLE_NUMBER_WITH_POINT = re.compile(r"\s*([0-9]+)\.0\s*")


@lru_cache(maxsize=4096)
def fold_name(name: str) -> str:
    """`Doc ID`, `doc-id` and ` doc_id ` are one column."""
    return re.sub(r"[\s-]+", "_", unicodedata.normalize("NFKC", name).strip().removesuffix(".").casefold())


def as_text(value: Any) -> str:
    """Scalars as a person would write them: the id 7 is "7", also where a spreadsheet made it 7.0."""
    if value is None or value != value:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, dict | list):
        raise TypeError(f"expected text, found a {'list' if isinstance(value, list) else 'nested object'}")
    if len(text := str(value)) > limits.TEXT_CHARACTERS:
        raise TypeError(limits.beyond("characters in a text", limits.TEXT_CHARACTERS))
    return text.strip()


@dataclass
class Row:
    data: dict[str, Any]
    where: str
    from_table: bool = False

    def __post_init__(self) -> None:
        folded = {fold_name(str(key)): value for key, value in reversed(self.data.items())}
        if self.from_table:  # A spreadsheet or pandas writes the id 7 as 7.0.
            numeric = (
                (k, _WHOLE_NUMBER_WITH_POINT.fullmatch(cell)) for k, cell in folded.items() if k.endswith(_NAMES)
            )
            folded |= {key: match[1] for key, match in numeric if match}
        self._folded = folded

    def __contains__(self, name: str) -> bool:
        return fold_name(name) in self._folded

    def get(self, *names: str) -> Any:
        """The first of these columns that holds something."""
        for name in names:
            if (value := self._folded.get(fold_name(name))) is not None and value != "":
                return value
        return None

    def text(self, *names: str) -> str:
        try:
            return as_text(self.get(*names))
        except TypeError as error:
            raise self.error(f"{self._found(names)!r}: {error}") from None

    def items(self, *names: str) -> list[Any]:
        """A list. One value stands for a list of one, and a table cell may spell a list as JSON or Python does."""
        value = self.get(*names)
        if self.from_table and isinstance(value, str) and re.match(r"""\s*\[\s*(["'{\d\]]|None\b|null\b)""", value):
            try:
                value = limits.check_nesting(self._parse_list(value), value)
            except (RecursionError, MemoryError):  # Python's own parser raises either.
                raise self.error(limits.beyond("levels of nesting", limits.NESTING)) from None
        return [] if value is None else value if isinstance(value, list) else [value]

    def texts(self, *names: str) -> list[str]:
        try:
            return [text for value in self.items(*names) if (text := as_text(value))]
        except TypeError as error:
            raise self.error(f"{self._found(names)!r}: {error}") from None

    def number(self, *names: str) -> float:
        """A finite number; true and false count as 1 and 0."""
        text = self.require(*names)
        with suppress(ValueError):
            if math.isfinite(value := float({"true": "1", "false": "0"}.get(text.lower(), text))):
                return value
        raise self.error(f"{self._found(names)!r} is {text!r}, not a number written like 0.5")

    def require(self, *names: str) -> str:
        if text := self.text(*names):
            return text
        raise self.missing(*names)

    def missing(self, *names: str) -> UserError:
        if any(name in self for name in names):
            return self.error(f"{self._found(names)!r} is empty")
        return self.error(f"no {' or '.join(map(repr, names))} among its columns ({', '.join(map(str, self.data))})")

    def nested(self, value: Any) -> "Row":
        if not isinstance(value, dict):
            raise self.error(f"expected an object with named fields, found {str(value)[:60]!r}")
        return Row(value, self.where)

    def error(self, problem: str) -> UserError:
        return UserError(f"{self.where}: {problem}.")

    def _found(self, names: tuple[str, ...]) -> str:
        return next(name for name in names if name in self)

    def _parse_list(self, cell: str) -> Any:
        """As JSON, Python or NumPy print a list. The last puts no commas between the items."""
        with suppress(ValueError):
            return json.loads(cell)
        with suppress(ValueError, SyntaxError):
            if re.fullmatch(rf"\[\s*(?:{_QUOTED}[\s,]*)*\]", cell.strip()):
                return [literal_eval(item) for item in re.findall(_QUOTED, cell)]
            return literal_eval(cell.strip())
        if re.match(r"""\s*\[\s*["'{]""", cell):
            raise self.error(f"the cell {cell[:40]!r} starts like a list, but is not a whole one")
        return cell
