"""Cuts documents into passages, at sentence ends where it can, and drops no text."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import chain, groupby

from indexing.documents import Document
from ralm.common.batching import regroup
from ralm.common.sentences import sentence_spans
from ralm.passages import Passage

# Says of each passage whether the encoder sees all of it. It takes many at once, which tokenizers do in parallel.
Fit = Callable[[list[Passage]], list[bool]]
# A passage without its text, and the pieces of that text.
_Draft = tuple[Passage, list[str]]


def chunk_documents(documents: Sequence[Document], max_words: int, fit: Fit | None = None) -> list[list[Passage]]:
    """Passages without ids, each within one section. With `max_words` 0, the document whole, fitting or not."""
    if max_words == 0:
        return [[_whole(document)] for document in documents]
    drafts = [list(_drafts(document, max_words)) for document in documents]
    fitted = _fitted(list(chain.from_iterable(drafts)), fit)
    return [list(chain.from_iterable(own)) for own in regroup(fitted, map(len, drafts))]


def _blank(document: Document, section: str) -> Passage:
    title = _one_line(document.title)
    return Passage("", document.id, title, "", section, document.fields, document.year, document.venue)


def _whole(document: Document) -> Passage:
    paragraphs = [paragraph for paragraph in document.paragraphs if paragraph.text.strip()]
    section = paragraphs[0].section if len({paragraph.section for paragraph in paragraphs}) == 1 else ""
    return replace(_blank(document, section), text="\n\n".join(paragraph.text for paragraph in paragraphs))


def _drafts(document: Document, max_words: int) -> Iterator[_Draft]:
    paragraphs = (paragraph for paragraph in document.paragraphs if paragraph.text.strip())
    for section, members in groupby(paragraphs, key=lambda paragraph: paragraph.section):
        sentences = [sentence for paragraph in members for sentence in _sentences(paragraph.text)]
        blank = _blank(document, _one_line(section))
        yield from ((blank, group) for group in _pack(sentences, max_words))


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


def _fitted(drafts: list[_Draft], fit: Fit | None) -> list[list[Passage]]:
    """Halves each draft until the encoder sees all of it."""
    passages = [replace(blank, text="".join(pieces).strip()) for blank, pieces in drafts]
    verdicts = fit(passages) if fit else [True] * len(passages)
    return [
        [passage] if fits or len(passage.text) == 1 else list(chain.from_iterable(_fitted(_halves(*draft), fit)))
        for draft, passage, fits in zip(drafts, passages, verdicts, strict=True)
    ]


def _halves(blank: Passage, pieces: list[str]) -> list[_Draft]:
    """Between sentences, else between words, else within one."""
    if len(pieces) == 1:
        text = pieces[0].strip()
        pieces = _words(text) if " " in text else list(text)
    middle = len(pieces) // 2
    return [(blank, pieces[:middle]), (blank, pieces[middle:])]
