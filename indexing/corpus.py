"""Streams the documents of many sources, joining S2ORC's catalog files to its text files on disk."""

import json
import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from pathlib import Path

from indexing.documents import Document, Paragraph
from indexing.layouts import ABSTRACT, TEXT_COLUMNS, parse_document
from indexing.own_files import FILE_SUFFIXES, read_file
from ralm.common.errors import UserError
from ralm.common.files import StrPath
from ralm.common.progress import notice, progress
from ralm.common.rows import read_rows
from ralm.common.sources import ROW_SUFFIXES, Source, find_sources

_ROWS_TO_TELL_A_LAYOUT = 20


def corpus_sources(names: StrPath | Sequence[StrPath]) -> list[Source]:
    ignored: list[Path] = []
    sources = find_sources(names, ROW_SUFFIXES + FILE_SUFFIXES, ignored)
    # A BEIR folder keeps its test queries beside its corpus; indexed, each would find itself.
    beir = {source.path.parent for source in sources if source.path and source.path.name.startswith("corpus.jsonl")}
    for path in filter(None, (source.path for source in sources)):
        is_queries = path.name.startswith("queries.jsonl") and path.parent in beir
        if is_queries or (path.parent.name == "qrels" and path.parent.parent in beir):
            ignored.append(path)
    if ignored:
        notice(f"Left out {len(ignored):,} files that are not papers or are of an unknown kind, such as {ignored[0]}.")
    left_out = set(ignored)
    return [source for source in sources if source.path not in left_out]


class Corpus:
    """`sources` are in reading order: catalogs last, so that they add only the papers that had no text file."""

    def __init__(self, sources: list[Source], text_column: str | None = None) -> None:
        self._text_column = text_column
        roles = {source: self._role(source) for source in sources}
        self.sources = sorted(sources, key=lambda source: roles[source] == "catalog")
        self._catalogs = [source for source in sources if roles[source] == "catalog"]
        self._joined: sqlite3.Connection | None = None

    def read(self, source: Source) -> Iterator[Document | UserError]:
        """Documents, and in their places the rows that are broken. Always the same sequence for the same files."""
        for item in self._parse(source):
            if (
                isinstance(item, UserError)
                or item.role != "body"
                or not self._catalogs
                or (entry := self._catalog_entry(item.id)) is None
            ):
                yield item
            elif item.has_text:  # Otherwise the catalog's own row stands for the paper.
                # The publisher's abstract is cleaner than the one parsed from the PDF.
                body = tuple(part for part in item.paragraphs if not (entry.paragraphs and part.section == ABSTRACT))
                yield replace(entry, title=entry.title or item.title, paragraphs=entry.paragraphs + body)

    def _parse(self, source: Source) -> Iterator[Document | UserError]:
        if source.suffix in FILE_SUFFIXES:
            try:
                yield read_file(source)
            except UserError as error:
                yield error
            return
        broken: list[UserError] = []
        columns = (self._text_column,) if self._text_column else (*TEXT_COLUMNS, "abstract")
        for number, row in enumerate(read_rows(source, columns, broken.append), 1):
            yield from broken
            broken.clear()
            try:
                yield parse_document(row, f"{source.name}:{number}", self._text_column)
            except UserError as error:
                yield error
        yield from broken

    def _role(self, source: Source) -> str:
        if source.suffix in FILE_SUFFIXES:
            return "whole"
        head = islice(self._parse(source), _ROWS_TO_TELL_A_LAYOUT)
        return next((item.role for item in head if isinstance(item, Document)), "whole")

    def _catalog_entry(self, name: str) -> Document | None:
        if self._joined is None:
            self._joined = self._load_catalogs()
        found = self._joined.execute("SELECT entry FROM catalog WHERE id = ?", (name,)).fetchone()
        if found is None:
            return None
        title, paragraphs, fields, year, venue = json.loads(found[0])
        return Document(name, title, tuple(Paragraph(*part) for part in paragraphs), tuple(fields), year, venue)

    def _load_catalogs(self) -> sqlite3.Connection:
        database = sqlite3.connect("")  # Temporary: it spills to disk, and is gone with the process.
        database.execute("CREATE TABLE catalog (id TEXT PRIMARY KEY, entry TEXT)")
        with progress("Reading catalog files", len(self._catalogs)) as advance:
            for source in self._catalogs:
                papers = (item for item in self._parse(source) if isinstance(item, Document))
                entries = ((p.id, json.dumps([p.title, p.paragraphs, p.fields, p.year, p.venue])) for p in papers)
                database.executemany("INSERT OR IGNORE INTO catalog VALUES (?, ?)", entries)
                advance(1)
        return database
