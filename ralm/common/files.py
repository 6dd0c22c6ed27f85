"""Writing files so that a kill or a full disk leaves the last whole state behind."""

import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from ralm.common.errors import UserError

PARTIAL = ".partial"

StrPath = str | os.PathLike[str]


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A scratch path to write a file or a new folder to; it becomes `path` only once it is whole and on disk."""
    partial = path.with_name(path.name + PARTIAL)
    remove(partial)
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield partial
        for written in partial.rglob("*") if partial.is_dir() else [partial]:
            if written.is_file():
                with written.open("ab") as file:
                    os.fsync(file.fileno())
        if path.is_dir():
            remove(path)
        partial.replace(path)
    except Exception as error:
        # safetensors and tokenizers report a full disk in exceptions of their own.
        if not isinstance(error, OSError) and (code := re.search(r"\(os error (\d+)\)", str(error))):
            raise OSError(int(code[1]), os.strerror(int(code[1])), str(path)) from error
        raise
    finally:
        remove(partial)


def write_text(path: Path, text: str) -> None:
    with atomic(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=2, ensure_ascii=False, allow_nan=False) + "\n")


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


class Journal:
    """A JSON lines file that only grows. A last line torn by a kill is never read, and is cut before more is added."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._mended = False

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for number, line in enumerate(self._whole_lines(), 1):
            try:
                yield from_json(line)
            except ValueError:
                raise UserError(f"{self.path}, line {number} is damaged: it is not the JSON that ralm wrote.") from None

    def __len__(self) -> int:
        return sum(1 for _ in self._whole_lines())

    def append(self, values: Iterable[dict[str, Any]]) -> None:
        text = "".join(json.dumps(value, ensure_ascii=False, default=str) + "\n" for value in values)
        with self.path.open("ab") as file:
            if not self._mended:
                file.truncate(sum(map(len, self._whole_lines())))
                self._mended = True
            # Some readers break lines at these three; escaped, they mean the same.
            for separator in "\x85\u2028\u2029":
                text = text.replace(separator, f"\\u{ord(separator):04x}")
            file.write(text.encode())
            file.flush()
            os.fsync(file.fileno())

    def _whole_lines(self) -> Iterator[bytes]:
        if self.path.exists():
            with self.path.open("rb") as file:
                yield from (line for line in file if line.endswith(b"\n"))
