"""Cuts documents into passages, at sentence ends where it can, and drops no text."""

import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import groupby

from indexing.documents import Document
from ralm.common.sentences import sentence_spans
from ralm.passages import Passage

Fits = Callable[[Passage], bool]


def chunk_document(document: Document, max_words: int, fits: Fits) -> list[Passage]:
    """Passages without ids, each within one section. With `max_words` 0, the document whole, fitting or not."""
    blank = Passage("", document.id, _one_line(document.title), "", "", document.fields, document.year, document.venue)
    paragraphs = [paragraph for paragraph in document.paragraphs if paragraph.text.strip()]
    if max_words == 0:
        section = paragraphs[0].section if len({paragraph.section for paragraph in paragraphs}) == 1 else ""
        return [replace(blank, text="\n\n".join(paragraph.text for paragraph in paragraphs), section=section)]
    passages: list[Passage] = []
    for section, members in groupby(paragraphs, key=lambda paragraph: paragraph.section):
        sentences = [sentence for paragraph in members for sentence in _sentences(paragraph.text)]
        for group in _pack(sentences, max_words):
            passages += _fitted(replace(blank, section=_one_line(section)), group, fits)
    return passages


def _one_line(text: str) -> str:
    return " ".join(text.split())


def _sentences(text: str) -> Iterator[str]:
    """Each sentence with the space that follows it, so that joining them gives the text back."""
    for block in filter(None, map(_one_line, re.split(r"\n\s*\n", text))):
        starts = [span.start for span in sentence_spans(block)]
        pieces = [(block + " ")[start:end] for start, end in zip(starts, [*starts[1:], None], strict=True)]
        sentence = ""
        for piece in pieces:
            sentence += piece
            # A full stop inside a word ("p.Arg72", "end.Next") is no place to cut, except in scripts without spaces.
            if piece[-1] == " " or piece[-1] in "。！？":
                yield sentence
                sentence = ""


def _pack(sentences: list[str], max_words: int) -> Iterator[list[str]]:
    group: list[str] = []
    room = max_words
    for sentence in sentences:
        words = _words(sentence)
        parts = -(-len(words) // max_words)
        for part in range(parts):  # A sentence that is too long is cut into equal parts.
            piece = words[part * len(words) // parts : (part + 1) * len(words) // parts]
            if len(piece) > room:
                yield group
                group, room = [], max_words
            group.append("".join(piece))
            room -= len(piece)
    if group:
        yield group


def _words(text: str) -> list[str]:
    return re.findall(r"\S+\s*", text)


def _fitted(blank: Passage, pieces: list[str], fits: Fits) -> list[Passage]:
    """Halves a passage until the encoder sees all of it: between sentences, else between words, else within one."""
    passage = replace(blank, text="".join(pieces).strip())
    if len(passage.text) == 1 or fits(passage):
        return [passage]
    if len(pieces) == 1:
        pieces = _words(passage.text) if " " in passage.text else list(passage.text)
    middle = len(pieces) // 2
    return _fitted(blank, pieces[:middle], fits) + _fitted(blank, pieces[middle:], fits)
