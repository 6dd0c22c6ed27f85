"""From a row in any of the known layouts to a document."""

import json
import re
from bisect import bisect_right
from dataclasses import replace
from typing import Any

from indexing.documents import Document, Paragraph
from ralm.common.row import Row

TEXT_COLUMNS = ("text", "contents", "content", "body", "passage", "full_text")
_IDS = ("id", "_id", "paper_id", "corpusid", "corpus_id", "doc_id", "docid", "pid", "wiki_bio_test_idx")
_FIELDS = (
    "mag_field_of_study",
    "s2fieldsofstudy",
    "fields_of_study",
    "field_of_study",
    "fieldsofstudy",
    "fields",
    "field",
    "labels_text",
)
ABSTRACT = "Abstract"


def parse_document(row: Row, fallback_id: str, text_column: str | None = None) -> Document:
    if text_column:
        return _plain(row, fallback_id, (text_column,), with_abstract=False)
    if "pdf_parse" in row or "latex_parse" in row or isinstance(row.data.get("body_text"), list):
        return _parsed_pdf(row, fallback_id)
    if "corpusid" in row and (isinstance(row.get("content", "body"), dict) or _lacks_annotated_text(row)):
        return _annotated(row)
    if "corpusid" in row and "openaccessinfo" in row:
        return replace(_described(row, fallback_id), paragraphs=_abstract(row), role="body")
    if ("mag_field_of_study" in row or "s2fieldsofstudy" in row) and not any(name in row for name in TEXT_COLUMNS):
        return replace(_described(row, fallback_id), paragraphs=_abstract(row), role="catalog")
    if "added" in row and re.match("s2orc|s2ag", str(row.get("source"))) and "title" not in row:  # peS2o
        title, _, text = row.text("text").partition("\n\n")
        year = _year(row.text("created"))
        return Document(row.require("id"), title if text else "", (Paragraph("", text or title),), year=year)
    return _plain(row, fallback_id, TEXT_COLUMNS, with_abstract=True)


def _lacks_annotated_text(row: Row) -> bool:
    return ("content" in row or "bibliography" in row) and row.get("content", "body") is None


def _plain(row: Row, fallback_id: str, columns: tuple[str, ...], with_abstract: bool) -> Document:
    if not any(name in row for name in columns) and not (with_abstract and "abstract" in row):
        raise row.error(f"no text column among {', '.join(map(str, row.data))}. Name it with --text-column")
    text = _joined_text(row, *columns)
    abstract = _joined_text(row, "abstract") if with_abstract else ""
    paragraphs = (Paragraph(ABSTRACT, abstract),) if text and abstract not in text else ()
    return replace(
        _described(row, fallback_id), paragraphs=(*paragraphs, Paragraph(row.text("section"), text or abstract))
    )


def _joined_text(row: Row, *names: str) -> str:
    return " ".join(row.texts(*names)) if isinstance(row.get(*names), list) else row.text(*names)


def _described(row: Row, fallback_id: str) -> Document:
    fields = (field.get("category") if isinstance(field, dict) else field for field in row.items(*_FIELDS))
    if isinstance(listed := row.get(*_FIELDS), str) and not listed.startswith("["):
        fields = (name.strip() for name in re.split("[,;|]", listed))
    venue = row.get("venue", "journal")
    return Document(
        row.text(*_IDS) or fallback_id,
        row.text("title"),
        fields=tuple(dict.fromkeys(field for field in fields if isinstance(field, str) and field)),
        year=_year(str(row.get("year"))),
        venue=(row.nested(venue).text("name") if isinstance(venue, dict) else row.text("venue", "journal")),
    )


def _year(text: str) -> int | None:
    return int(match[0]) if (match := re.match(r"[0-9]{4}", text)) else None


def _abstract(row: Row) -> tuple[Paragraph, ...]:
    return (Paragraph(ABSTRACT, text),) if (text := row.text("abstract")) else ()


def _parsed_pdf(row: Row, fallback_id: str) -> Document:
    """The 2020 release's parses, and doc2json's output in both its layouts."""
    wrapped = row.get("pdf_parse", "latex_parse")
    parse = row.nested(wrapped) if wrapped else row
    metadata = row.nested(row.get("metadata") or {})
    described = _described(
        row.nested(metadata.data | {key: value for key, value in row.data.items() if value}), fallback_id
    )

    def paragraphs(source: Row, name: str) -> list[Paragraph]:
        parts = (source.nested({"text": part} if isinstance(part, str) else part) for part in source.items(name))
        return [
            Paragraph(ABSTRACT if name == "abstract" else part.text("section"), part.text("text")) for part in parts
        ]

    abstract = paragraphs(parse, "abstract") or paragraphs(row, "abstract")
    body = paragraphs(parse, "body_text") + paragraphs(parse, "back_matter")
    return replace(described, paragraphs=(*abstract, *body), role="whole" if described.title else "body")


def _annotated(row: Row) -> Document:
    """The Datasets API's s2orc and s2orc_v2: one string, and character spans that say what its parts are."""
    body = row.nested(row.get("content", "body") or {})
    text = body.get("text") or ""
    if not isinstance(text, str):
        raise row.error("'text' is not a string")
    annotations = row.nested(body.get("annotations") or {})
    headers = _spans(annotations, "sectionheader", "section_header")
    abstracts, titles = _spans(annotations, "abstract"), _spans(annotations, "title")
    header_starts = [start for start, _ in headers]
    paragraphs, covered = [], 0
    for start, end in sorted({*abstracts, *_spans(annotations, "paragraph")}):
        before = bisect_right(header_starts, start)
        section = ABSTRACT if (start, end) in abstracts else text[slice(*headers[before - 1])] if before else ""
        if end > covered:  # Spans may repeat or overlap.
            paragraphs.append(Paragraph(" ".join(section.split()), text[max(start, covered) : end]))
            covered = end
    title = row.text("title") or (text[slice(*titles[0])].strip() if titles else "")
    return Document(row.require("corpusid"), title, tuple(paragraphs) or (Paragraph("", text),), role="body")


def _spans(annotations: Row, *names: str) -> list[tuple[int, int]]:
    value: Any = annotations.get(*names) or []
    try:
        spans = (json.loads(value) or []) if isinstance(value, str) else value
        return sorted({(int(span["start"]), int(span["end"])) for span in spans})
    except (ValueError, KeyError, TypeError, OverflowError):
        raise annotations.error(f"the {names[0]!r} annotation is not a list of start and end offsets") from None
