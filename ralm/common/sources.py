"""From what a user names (files, folders, globs, hub data sets) to a list of things to read."""

import glob
import os
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from ralm.common.digests import file_digest
from ralm.common.errors import UserError
from ralm.common.files import StrPath
from ralm.common.folders import is_output_folder

ROW_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".parquet")
_HUB_NAME = re.compile(r"[\w-][\w.-]*/[\w.-]+(:[\w.-]*){0,2}")


@dataclass(frozen=True)
class Source:
    """A file, or a hub data set written `owner/name[:config[:split]]`. `name` is unique among those read together."""

    name: str
    path: Path | None = None

    def __str__(self) -> str:
        return str(self.path or self.name)

    @property
    def suffix(self) -> str:
        return content_suffix(self.path) if self.path else ""

    def identity(self) -> str:
        return f"{self.name} {file_digest(self.path)}" if self.path else self.name


def content_suffix(path: Path) -> str:
    name = path.name.lower()
    # Semantic Scholar's downloads are gzipped JSON lines named `<id>.gz`.
    return Path(name.removesuffix(".gz")).suffix or (".jsonl" if name.endswith(".gz") else "")


def is_hub_name(name: StrPath) -> bool:
    """A missing file in a folder that exists is a slip, unless the name goes on to a hub's config."""
    path = Path(name)
    is_local = path.exists() if ":" in path.name else path.parent.exists()
    return bool(_HUB_NAME.fullmatch(str(name))) and not is_local and content_suffix(path) not in ROW_SUFFIXES


def find_sources(
    names: StrPath | Iterable[StrPath], suffixes: Collection[str] = ROW_SUFFIXES, ignored: list[Path] | None = None
) -> list[Source]:
    """Sources in a fixed order, each once. Files of other kinds found in a folder or by a glob go to `ignored`."""
    files: dict[Path, Path] = {}
    hub = []
    for name in [names] if isinstance(names, str | os.PathLike) else names:
        if is_hub_name(name):
            hub.append(Source(str(name)))
            continue
        found = _files(Path(name).expanduser())
        usable = [file for file in found if content_suffix(file) in suffixes]
        if not usable:
            raise UserError(f"{name}: no file of a kind that can be read here ({', '.join(suffixes)}; also gzipped).")
        if ignored is not None:
            ignored.extend(file for file in found if content_suffix(file) not in suffixes)
        for file in usable:
            files.setdefault(file.parent.resolve() / file.name, file)
    root = Path(os.path.commonpath([file.parent for file in files])) if files else Path()
    return [Source(full.relative_to(root).as_posix(), given) for full, given in files.items()] + hub


def _files(path: Path) -> list[Path]:
    matches = [path] if path.exists() else sorted(map(Path, glob.glob(str(path), recursive=True)))  # noqa: PTH207
    if not matches:
        raise UserError(f"{path}: no such file or folder.")
    return [file for match in matches for file in (_walk(match) if match.is_dir() else [match])]


def _walk(folder: Path) -> list[Path]:
    # An index or a run inside a corpus folder is output, not more input.
    if is_output_folder(folder):
        return []
    entries = sorted(entry for entry in folder.iterdir() if not entry.name.startswith("."))
    return [file for entry in entries for file in (_walk(entry) if entry.is_dir() else [entry])]
