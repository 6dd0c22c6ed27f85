"""What an index already holds, so that nothing goes in twice and every passage gets its own id."""

import hashlib
import sqlite3
from collections.abc import Iterable
from dataclasses import replace

from ralm.passages import Passage


class Ledger:
    """Kept in a temporary database, which spills to disk: memory stays flat however large the corpus."""

    def __init__(self, held: Iterable[tuple[str, str]]) -> None:
        """`held` gives the document and the text of each passage in the index."""
        self._database = sqlite3.connect("")
        self._database.execute("CREATE TABLE passages (document TEXT, text BLOB)")
        self._record(held)
        self._database.execute("CREATE INDEX by_document ON passages (document)")

    def has(self, document: str) -> bool:
        return bool(self._held(document))

    def admit(self, passages: list[Passage]) -> list[Passage]:
        """Those of one document's passages that are new. The first is named as the document, the next `name#1`."""
        document = passages[0].document
        held = self._held(document)
        known = set(held)
        new = [passage for passage in passages if _hash(passage.text) not in known]
        self._record((document, passage.text) for passage in new)
        numbered = enumerate(new, len(held))
        return [replace(passage, id=f"{document}#{number}" if number else document) for number, passage in numbered]

    def _held(self, document: str) -> list[bytes]:
        return [text for (text,) in self._database.execute("SELECT text FROM passages WHERE document = ?", (document,))]

    def _record(self, passages: Iterable[tuple[str, str]]) -> None:
        self._database.executemany(
            "INSERT INTO passages VALUES (?, ?)", ((name, _hash(text)) for name, text in passages)
        )


def _hash(text: str) -> bytes:
    return hashlib.blake2b(text.encode(), digest_size=12).digest()
