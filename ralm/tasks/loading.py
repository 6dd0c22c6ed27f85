"""Any task's examples, by the task's name."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeGuard, cast

from ralm.common.errors import UserError, unknown
from ralm.common.files import StrPath
from ralm.common.progress import notice
from ralm.common.sources import Source, find_sources
from ralm.tasks import labels as label_tasks
from ralm.tasks import questions
from ralm.tasks.example import Example

READERS: dict[str, Callable[[list[Source]], Iterable[Example]]] = {
    "qa": questions.read_qa,
    "mmlu": questions.read_mmlu,
    "multiple-choice": questions.read_multiple_choice,
    "fos": partial(label_tasks.read_benchmark, "fos"),
    "mag": partial(label_tasks.read_benchmark, "mag"),
    "classify": label_tasks.read_classify,
    "fever": questions.read_fever,
}


Data = StrPath | Sequence[StrPath] | Sequence[Example]


def are_examples(data: Data) -> TypeGuard[Sequence[Example]]:
    return isinstance(data, Sequence) and bool(data) and isinstance(data[0], Example)


def load_examples(task: str, data: Data, labels: Sequence[str] = ()) -> list[Example]:
    """Reads and checks all of `data`, so that a broken row stops a run before it starts. Every example gets an id."""
    if task not in READERS:
        raise unknown("task", task, READERS)
    if labels and task != "classify":
        raise UserError(f"Only the task classify takes a list of labels; {task} has its own.")
    if are_examples(data):
        return _numbered(data)
    sources = find_sources(cast(Sequence[StrPath], data))
    examples = list(label_tasks.read_classify(sources, labels) if labels else READERS[task](sources))
    if not examples:
        raise UserError(f"{sources[0]}: no examples.")
    if repeated := [name for name, count in Counter(e.id for e in examples if e.id).items() if count > 1]:
        notice(f"{len(repeated):,} ids stand on more than one example, such as {repeated[0]!r}. All are kept.")
    return _numbered(examples)


def _numbered(examples: Sequence[Example]) -> list[Example]:
    return [example if example.id else replace(example, id=str(number)) for number, example in enumerate(examples)]
