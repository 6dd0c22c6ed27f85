"""Reads saved answers: our records, SelfCheckGPT's WikiBio, FActScore's files, or any table with named columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from ralm.common.errors import UserError
from ralm.common.files import StrPath
from ralm.common.row import Row, as_text, fold_name
from ralm.common.rows import read_rows
from ralm.common.sources import find_sources
from uq.records import Item, Record

_WIKIBIO_QUALITY = {"accurate": 1.0, "minor_inaccurate": 0.5, "major_inaccurate": 0.0}
_SCALARS = ("id", "prompt", "answer", "quality", "group", "decoding", "topic")
_LISTS = ("samples", "gold", "passages", "sentences", "facts")


@dataclass(frozen=True)
class Columns:
    """Where a file keeps what a record calls by these names. `samples` may name several columns, with commas."""

    answer: str | None = None
    samples: str | None = None
    prompt: str | None = None
    id: str | None = None
    gold: str | None = None
    quality: str | None = None
    group: str | None = None


def read_records(files: StrPath | Sequence[StrPath], columns: Columns | None = None) -> Iterator[Record]:
    """Checked records, each with an id."""
    return (Item(record, where=where).record for record, where in unchecked_records(files, columns))


def unchecked_records(files: StrPath | Sequence[StrPath], columns: Columns | None) -> Iterator[tuple[Record, str]]:
    """Each with its file and line."""
    columns = columns or Columns()
    sources = find_sources(files)
    rows = (row for source in sources for row in read_rows(source, [columns.answer or "answer", "gpt3_text", "output"]))
    number = -1
    for number, row in enumerate(rows):
        record = _convert(row, columns)
        yield {"id": as_text(record.pop("id", None)) or str(number)} | record, row.where
    if number < 0:
        raise UserError(f"{sources[0]}: no records.")


def _convert(row: Row, columns: Columns) -> Record:
    if not columns.answer and "answer" not in row:
        if "gpt3_text" in row:
            return _wikibio(row)
        if "output" in row and "topic" in row:
            return _factscore(row)
        raise row.error(f"no 'answer' among its columns ({', '.join(row.data)}). Name it with --answer-column")
    names = {key: (getattr(columns, key, None) or key).split(",") for key in _SCALARS + _LISTS}
    for key, own in names.items():
        if own != [key] and (absent := [name for name in own if name not in row]):
            raise row.missing(absent[0])
    taken = {fold_name(name) for key, own in names.items() for name in (key, *own)}
    record = {name: value for name, value in row.data.items() if fold_name(name) not in taken}
    for key, own in names.items():
        if any(row.get(name) is not None for name in own):
            record[key] = row.get(*own) if key in _SCALARS else [value for name in own for value in row.items(name)]
    if len(names["samples"]) == 1 and isinstance(given := row.get(*names["samples"]), str):
        record["samples"] = _spelled_list(row, given)
    if isinstance(record.get("id"), dict | list):
        raise row.error("'id' must be text or a number")
    return {"answer": ""} | record


def _spelled_list(row: Row, text: str) -> list[Any]:
    """Text in brackets where the samples belong is their list, also inside JSON."""
    items = Row({"samples": text}, row.where, from_table=True).items("samples")
    if items == [text] and text.startswith("[") and text.endswith("]") and "," in text:
        raise row.error('the samples look like a list without quotes. Write them as ["one", "two"]')
    return items


def _wikibio(row: Row) -> Record:
    sentences: list[dict[str, Any]] = [{"text": text} for text in row.texts("gpt3_sentences")]
    record: Record = {
        "id": row.text("wiki_bio_test_idx"),
        "topic": row.text("topic", "wiki_bio_test_idx"),
        "answer": row.text("gpt3_text"),
        "samples": row.items("gpt3_text_samples"),
        "reference": row.text("wiki_bio_text"),
    }
    if labels := [fold_name(label) for label in row.texts("annotation")]:
        if len(labels) != len(sentences) or not _WIKIBIO_QUALITY.keys() >= set(labels):
            raise row.error(f"'annotation' must give each sentence one of {', '.join(_WIKIBIO_QUALITY)}")
        for sentence, label in zip(sentences, labels, strict=True):
            sentence |= {"label": label, "quality": _WIKIBIO_QUALITY[label]}
        record["quality"] = fmean(sentence["quality"] for sentence in sentences)
    return record | ({"sentences": sentences} if sentences else {})


def _factscore(row: Row) -> Record:
    """In the labelled files quality is the share of facts that people found supported; `cat` is the frequency band."""
    topic = row.text("topic")
    record: Record = {"id": topic, "topic": topic, "prompt": row.text("input"), "answer": row.text("output")}
    if bands := row.texts("cat"):
        record["group"] = bands[0]
    sentences = map(row.nested, row.items("annotations"))
    if facts := [row.nested(fact) for sentence in sentences for fact in sentence.items("human-atomic-facts")]:
        record["facts"] = [fact.require("text") for fact in facts]
        record["quality"] = fmean(fact.text("label") == "S" for fact in facts)
    return record
