"""Sentences with their offsets."""

from typing import NamedTuple

import sentencex


class Span(NamedTuple):
    start: int
    end: int

    def of(self, text: str) -> str:
        return text[self.start : self.end]


def sentence_spans(text: str) -> list[Span]:
    """Spans without outer white space that together cover every other character of `text` once."""
    cuts = sorted({0, len(text), *(found["end_index"] for found in sentencex.get_sentence_boundaries("en", text))})
    spans = []
    for start, end in zip(cuts, cuts[1:], strict=False):
        piece = text[start:end]
        if stripped := piece.strip():
            first = start + len(piece) - len(piece.lstrip())
            spans.append(Span(first, first + len(stripped)))
    return spans
