"""Rows from JSON lines, a JSON array, or objects that run over several lines."""

import json
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from ralm.common import limits
from ralm.common.errors import UserError
from ralm.common.reading.lines import (
    LONG_ROW,
    NOT_UTF8,
    READ_AT_ONCE,
    OnBroken,
    UnreadableFile,
    bounded_lines,
    is_utf8,
    open_text,
)
from ralm.common.row import Row

_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_BETWEEN_VALUES = re.compile(r"[\s,]*")


def json_rows(path: Path, on_broken: OnBroken) -> Iterator[Row]:
    with open_text(path) as file:
        blank = 0
        while (first := file.readline(READ_AT_ONCE)).isspace():
            blank += first.endswith("\n")
        if "\x00" in first:
            raise UnreadableFile(NOT_UTF8)
        second = file.readline(READ_AT_ONCE) if first.endswith("\n") else ""
        if _spans_lines(first, second):
            texts = _json_values(file, first.lstrip() + second, blank + 1)
        else:
            lines = enumerate(bounded_lines(file, path, on_broken, blank, first + second), blank + 1)
            texts = ((number, line) for number, line in lines if not line.isspace())
        for number, text in texts:
            where = f"{path}, line {number}"
            try:
                value = _parse_object(text)
            except (ValueError, RecursionError) as error:
                on_broken(UserError(f"{where}: {_json_problem(error)}."))
            else:
                yield Row(value, where)


def _spans_lines(first: str, second: str) -> bool:
    """A first line that is cut off, or is a log's, looks like the start of a longer value; the second line tells."""
    if re.match(r"\s*\[\s*(\{|\]|$)", first):
        return True
    is_open = first.lstrip().startswith("[") or (bool(second) and first.rstrip().endswith(("{", "[", ",")))
    return is_open and not (second.startswith("{") and second.rstrip().endswith("}"))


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
                raise UnreadableFile(f"from line {line} on, not valid JSON or {LONG_ROW}") from None
            if isinstance(error, ValueError) and (more := file.read(max(READ_AT_ONCE, len(text) // 2))):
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
    if not is_utf8(text):
        raise ValueError(NOT_UTF8)
    value = limits.check_nesting(json.loads(text), text)
    if not isinstance(value, dict):
        raise ValueError("expected a JSON object with named fields")
    if _ESCAPED_SURROGATE.search(text):  # Half of a pair is valid JSON, but no tokenizer or file takes it.
        return json.loads(json.dumps(value, ensure_ascii=False).encode(errors="replace"))
    return value
