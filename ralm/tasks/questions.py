"""Readers for open questions, claims and multiple choice."""

import re
from collections.abc import Iterable, Iterator
from itertools import takewhile
from pathlib import Path
from string import ascii_uppercase

from ralm.common.errors import UserError
from ralm.common.row import Row, fold_name
from ralm.common.rows import read_cells
from ralm.common.sources import Source
from ralm.tasks.example import Example, Option
from ralm.tasks.task_rows import shared_fields, task_rows
from ralm.tasks.vocabularies import FEVER_VERDICTS, MMLU_CATEGORIES

_QUESTION = ("question", "query", "prompt")
_ANSWERS = ("answers", "answer", "gold", "target")
_CHOICE_ANSWER = ("answer", "answerkey", "label")
_SPLIT_SUFFIX = re.compile(r"_(dev|val|valid|validation|test|train)$")


def read_qa(sources: list[Source]) -> Iterator[Example]:
    for row in task_rows(sources, _QUESTION):
        nested = row.get(*_ANSWERS)  # SQuAD keeps its answers under `text`.
        gold = row.nested(nested).texts("text") if isinstance(nested, dict) else row.texts(*_ANSWERS)
        if row.get("answers") is None and re.fullmatch(r"\[[-\d.,\s]+\]", str(nested)) and isinstance(nested, str):
            gold = [nested]  # One answer that is an interval or a vector.
        question = row.require(*_QUESTION)
        if not gold:
            raise row.missing(*_ANSWERS)
        gold = list(dict.fromkeys(gold))
        yield Example(question, gold=tuple(gold), **shared_fields(row, _QUESTION + _ANSWERS))


def read_fever(sources: list[Source]) -> Iterator[Example]:
    verdict_of = {fold_name(name): verdict for verdict, names in FEVER_VERDICTS.items() for name in (verdict, *names)}
    rows = list(task_rows(sources, ["claim"]))
    spelling: dict[str, str] = {}
    for row in rows:
        label = row.require("label")
        if fold_name(label) not in verdict_of:
            raise row.error(f"the label {label!r} is none of {', '.join(FEVER_VERDICTS)}")
        spelling.setdefault(verdict_of[fold_name(label)], label)
    options = tuple(Option(spelling.get(verdict, verdict), names[0]) for verdict, names in FEVER_VERDICTS.items())
    for row in rows:
        gold = (spelling[verdict_of[fold_name(row.text("label"))]],)
        yield Example(
            row.require("claim"), "fever", options=options, gold=gold, **shared_fields(row, ("claim", "label"))
        )


def read_multiple_choice(sources: list[Source]) -> Iterator[Example]:
    for source in sources:
        yield from _choice_examples(task_rows([source], _QUESTION), "")


def read_mmlu(sources: list[Source]) -> Iterator[Example]:
    if len(splits := {match[1] for source in sources if (match := _SPLIT_SUFFIX.search(_stem(source)))}) > 1:
        raise UserError(f"The MMLU files mix the splits {', '.join(sorted(splits))}. Name the folder of one of them.")
    for source in sources:
        if source.path is None:
            repository, config, split = [*source.name.split(":"), "", ""][:3]
            source = Source(f"{repository}:{config or 'all'}:{split or 'test'}")
        rows = _original_mmlu_rows(source) if source.suffix in (".csv", ".tsv") else task_rows([source], _QUESTION)
        yield from _choice_examples(rows, _stem(source))


def _stem(source: Source) -> str:
    return Path(source.name.removesuffix(".gz")).stem if source.path else ""


def _original_mmlu_rows(source: Source) -> Iterator[Row]:
    """Six columns and no header, as published; or the same under a header that someone added."""

    def is_header(cells: list[str]) -> bool:
        return {"question", "answer"} <= set(map(fold_name, cells))

    def has_six_cells(cells: list[str]) -> bool:
        return len(cells) >= 6 and bool(cells[5].strip()) and not any(cell.strip() for cell in cells[6:])

    def is_first_row(cells: list[str]) -> bool:
        return is_header(cells) or has_six_cells(cells)

    expected = "a question, four options and the answer's letter"
    for number, (where, cells) in enumerate(read_cells(source, is_first_row, expected)):
        if is_header(cells):
            if number == 0 and not (
                has_six_cells(cells) and list(map(fold_name, cells[:6:5])) == ["question", "answer"]
            ):
                yield from task_rows([source], _QUESTION)
                return
        elif has_six_cells(cells):
            yield Row({"question": cells[0], "choices": cells[1:5], "answer": cells[5]}, where)
        else:
            raise UserError(f"{where}: expected {expected}, in six cells.")


def _choice_examples(rows: Iterable[Row], file_subject: str) -> Iterator[Example]:
    """An answer such as "A" or 2 may be a letter, a position or an option's text. The file's other rows tell which."""
    read = [(row, choices, _readings(row, choices)) for row in rows for choices in [_choices(row)]]
    usual = {"letter", "position", "text"}.intersection(*(readings for _, _, readings in read))
    for row, choices, readings in read:
        fitting = {way: place for way, place in readings.items() if way in usual} or readings
        is_number = not isinstance(row.get(*_CHOICE_ANSWER), str)
        if len(set(fitting.values())) > 1 and "letter" not in fitting and not is_number:
            answer = row.text(*_CHOICE_ANSWER)
            raise row.error(f"the answer {answer!r} could be an option's position or its text. Give the letter")
        yield _choice_example(row, choices, next(iter(fitting.values())), file_subject)


def _choice_example(row: Row, choices: dict[str, str], right: int, file_subject: str) -> Example:
    question = row.require(*_QUESTION)
    options = tuple(
        Option(letter, letter, text) for letter, text in zip(ascii_uppercase, choices.values(), strict=False)
    )
    read = (*_QUESTION, *_CHOICE_ANSWER, "options", "choices", "subject", "dataset", *map(fold_name, choices))
    fields = shared_fields(row, read)
    if subject := _SPLIT_SUFFIX.sub("", row.text("subject", "dataset") or file_subject):
        fields["group"] = fields["group"] or subject
        if category := MMLU_CATEGORIES.get(fold_name(subject)):
            fields["extras"]["category"] = category
    return Example(question, "multiple-choice", options=options, gold=(options[right].name,), **fields)


def _choices(row: Row) -> dict[str, str]:
    """Option texts under the file's own keys."""
    given = row.get("options", "choices")
    if isinstance(given, dict) and isinstance(given.get("text"), list):  # ARC and OpenBookQA
        given = dict(zip(given.get("label") or ascii_uppercase, given["text"], strict=False))
    elif given is None:
        letters = takewhile(row.__contains__, ascii_uppercase)  # A column N further on is no option.
        given = {letter: row.get(letter) for letter in letters if row.get(letter) is not None}
    elif not isinstance(given, dict):
        listed = row.items("options", "choices")
        given = dict(zip(ascii_uppercase, listed, strict=False)) if len(listed) <= len(ascii_uppercase) else {}
    if not 2 <= len(given) <= len(ascii_uppercase):
        raise row.error("expected 2 to 26 options, under 'options' or 'choices' or in columns A, B, ...")
    keys = sorted(given, key=lambda key: (len(key), key))
    return {key.strip().upper(): row.nested({"option": given[key]}).text("option") for key in keys}


def _readings(row: Row, choices: dict[str, str]) -> dict[str, int]:
    """The option that the answer names, in each way that it can be read, the likeliest way first."""
    answer, texts, found = row.require(*_CHOICE_ANSWER), list(choices.values()), {}
    if (key := answer.strip("(). ").upper()) in choices:
        found["letter"] = list(choices).index(key)
    if answer.isdecimal() and int(answer) < len(texts):
        found["position"] = int(answer)
    if texts.count(answer) == 1:
        found["text"] = texts.index(answer)
    if not found:
        listed = ", ".join(choices)
        raise row.error(f"the answer {answer!r} is none of {listed}, a position from 0, or one option's text")
    return found
