"""Readers for tasks that give a text a label: SciRepEval's FoS and MAG, and any classification file."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from ralm.common.errors import UserError
from ralm.common.progress import notice
from ralm.common.row import Row, fold_name
from ralm.common.rows import hub_rows, read_rows
from ralm.common.sources import Source
from ralm.tasks.example import Example, Option
from ralm.tasks.task_rows import shared_fields, task_rows
from ralm.tasks.vocabularies import FOS_LABELS, MAG_LABELS

_TEXT = ("text", "abstract", "sentence", "content", "input")
_LABELS = ("labels_text", "label_text", "labels", "label", "class_label", "category", "class", "mag_field_of_study")
_IDS = ("doc_id", "paper_id", "pid", "corpus_id", "corpusid")
_MAX_LABELS = 500
# What converters of text-and-label files leave where the header was.
_HEADER_WORDS_FOR_TEXT = {*_TEXT, "title", "tokens"}


@dataclass(frozen=True)
class Benchmark:
    labels: tuple[str, ...]
    text_config: str
    label_config: str


BENCHMARKS = {
    "fos": Benchmark(FOS_LABELS, "fos", "fos"),
    "mag": Benchmark(MAG_LABELS, "scidocs_mag_mesh", "scidocs_mag"),
}


def read_classify(sources: list[Source], labels: Sequence[str] = ()) -> Iterator[Example]:
    """The label set is `labels`, or else all that the files use. Where they use numbers, `labels` names 0, 1, ..."""
    rows = [row for row in task_rows(sources, (*_TEXT, "title")) if not _is_stray_header(row)]
    labelled = [(row, _required_labels(row)) for row in rows]
    spelling = {fold_name(name): name for name in labels} or _usual_spellings(labelled)
    used = {label for _, own in labelled for label in own}
    if labels and used.isdisjoint(labels) and all(map(str.isdecimal, used)):
        numbers = [str(number) for number in range(len(labels))]
        return _examples("classify", labelled, dict(zip(numbers, numbers, strict=True)), labels)
    if not 2 <= len(spelling) <= _MAX_LABELS and rows:
        raise UserError(f"{sources[0]}: {len(spelling)} different labels; a task needs 2 to {_MAX_LABELS} (--labels).")
    return _examples("classify", labelled, dict(sorted(spelling.items())))


def read_benchmark(task: str, sources: list[Source]) -> Iterator[Example]:
    benchmark = BENCHMARKS[task]
    labelled, unlabelled = [], 0
    for row, label_row in _joined(benchmark, sources):
        # S2ORC's metadata is a corpus first: papers without a field are no mistake there.
        if "mag_field_of_study" in label_row and not label_row.get("mag_field_of_study"):
            unlabelled += 1
        else:
            labelled.append((row, _benchmark_labels(label_row, benchmark.labels)))
    if unlabelled:
        notice(f"Left out {unlabelled:,} papers that have no field of study.")
    usual = _usual_spellings(labelled)
    return _examples(task, labelled, {fold_name(name): usual.get(fold_name(name), name) for name in benchmark.labels})


def _is_stray_header(row: Row) -> bool:
    labels = [fold_name(label) for label in row.texts(*_LABELS)]
    return fold_name(row.text(*_TEXT, "title")) in _HEADER_WORDS_FOR_TEXT and len(labels) == 1 and labels[0] in _LABELS


def _required_labels(row: Row) -> list[str]:
    # Beside a column that is called a label, a category or class is something else.
    if labels := row.texts(*([name for name in _LABELS if "label" in name and name in row] or _LABELS)):
        return labels
    raise row.missing("label", *(name for name in _LABELS if name in row))


def _usual_spellings(labelled: list[tuple[Row, list[str]]]) -> dict[str, str]:
    counts = Counter(label for _, labels in labelled for label in labels)
    return {fold_name(label): label for label, _ in reversed(counts.most_common())}


def _benchmark_labels(row: Row, names: tuple[str, ...]) -> list[str]:
    """Names, from names, numbers or a multi-hot vector. No name of these benchmarks holds a comma or a bracket."""
    labels = [part.strip() for label in _required_labels(row) for part in re.split(r"[,;|\[\]]", label) if part.strip()]
    if not all(re.fullmatch(r"[\d\s]+", label) for label in labels):
        return labels
    numbers = [int(number) for label in labels for number in label.split()]
    if len(numbers) == len(names) and set(numbers) <= {0, 1}:
        numbers = [position for position, is_set in enumerate(numbers) if is_set]
    if not numbers or max(numbers) >= len(names):
        raise row.error(f"expected label numbers from 0 to {len(names) - 1}, found {json.dumps(labels)}")
    return [names[number] for number in numbers]


def _joined(benchmark: Benchmark, sources: list[Source]) -> list[tuple[Row, Row]]:
    """Pairs of a paper's text and its labels: one row, or two from separate files that share an id."""
    if sources[0].path is None and sources[0].name.startswith("allenai/scirepeval"):
        return _from_hub(benchmark, sources[0].name)
    rows = [row for source in sources for row in _paper_rows(source) if not _is_stray_header(row)]
    label_rows = [row for row in rows if not _has_text(row)]
    if label_rows and len(label_rows) < len(rows):
        return _join((row for row in rows if _has_text(row)), label_rows)
    return [(row, row) for row in rows]


def _paper_rows(source: Source) -> Iterator[Row]:
    for row in task_rows([source], ("title", *_TEXT, *_IDS)):
        # SciDocs keeps all its papers in one object, keyed by their ids.
        if row.data and all(isinstance(value, dict) for value in row.data.values()):
            yield from (row.nested({"doc_id": name} | paper) for name, paper in row.data.items())
        else:
            yield row


def _has_text(row: Row) -> bool:
    return any(name in row for name in ("title", *_TEXT))


def _from_hub(benchmark: Benchmark, name: str) -> list[tuple[Row, Row]]:
    split = name.split(":")[2] if name.count(":") == 2 else "evaluation"
    texts = read_rows(Source(f"allenai/scirepeval:{benchmark.text_config}:{split}"), ())
    if split != "evaluation":
        return [(row, row) for row in texts]
    # The labels' repository is a script, which `datasets` no longer runs; the hub keeps a Parquet export of it.
    files = {"test": f"{benchmark.label_config}/test/*.parquet"}
    labels = hub_rows("allenai/scirepeval_test", "test", revision="refs/convert/parquet", data_files=files)
    return _join(texts, list(labels))


def _join(texts: Iterable[Row], label_rows: list[Row]) -> list[tuple[Row, Row]]:
    wanted = {row.require(*_IDS) for row in label_rows}
    papers = {name: row for row in texts if (name := row.text(*_IDS)) in wanted}
    for row in label_rows:
        if row.text(*_IDS) not in papers:
            raise row.error(f"none of the files has a text for the paper {row.text(*_IDS)}")
    return [(papers[row.text(*_IDS)], row) for row in label_rows]


def _examples(
    task: str, labelled: list[tuple[Row, list[str]]], spelling: dict[str, str], spoken: Sequence[str] = ()
) -> Iterator[Example]:
    options = tuple(map(Option, spelling.values(), spoken or spelling.values()))
    for row, labels in labelled:
        if unknown := [label for label in labels if fold_name(label) not in spelling]:
            raise row.error(f"the label {unknown[0]!r} is none of: {', '.join(spelling.values())}")
        title, text = row.text("title"), row.text(*_TEXT)
        if not (title or text):
            raise row.missing("text", "title", "abstract")
        gold = tuple(dict.fromkeys(spelling[fold_name(label)] for label in labels))
        origin = tuple(filter(None, (row.text(name) for name in _IDS)))
        fields = shared_fields(row, ("title", *_TEXT, *_LABELS))
        fields |= {"id": fields["id"] or row.text(*_IDS), "group": fields["group"] or gold[0]}
        if task != "classify":
            fields["extras"] = {}
        yield Example(text, task, title=title, options=options, gold=gold, origin=origin, **fields)
