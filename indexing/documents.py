"""A paper, whatever file it came from."""

from dataclasses import dataclass
from typing import NamedTuple


class Paragraph(NamedTuple):
    section: str
    text: str


@dataclass(frozen=True)
class Document:
    id: str
    title: str = ""
    paragraphs: tuple[Paragraph, ...] = ()
    fields: tuple[str, ...] = ()
    year: int | None = None
    venue: str = ""
    # S2ORC keeps what is known about a paper (`catalog`) apart from its text (`body`); the two are joined by id.
    role: str = "whole"

    @property
    def has_text(self) -> bool:
        return any(paragraph.text.strip() for paragraph in self.paragraphs)
