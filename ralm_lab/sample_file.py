"""Samples a file of prompts into a file of records. Each response is saved as it arrives, and never drawn twice."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from ralm.common.batching import chunks
from ralm.common.digests import digest
from ralm.common.errors import SettingsDiffer, UserError
from ralm.common.files import Journal, StrPath, atomic, remove
from ralm.common.progress import progress
from ralm.common.rows import read_text
from ralm.common.sources import ROW_SUFFIXES, find_sources
from ralm.settings import Decoding
from ralm.tasks.example import Example
from ralm.tasks.task_rows import shared_fields, task_rows
from ralm_lab.runs import check_limit
from uq.generators.base import Generator, Request
from uq.records import Record
from uq.sampling import build_record

_PROMPT = ("prompt", "question", "input", "text")
_GOLD = ("gold", "answers")
_PROMPTS_AT_ONCE = 64


def read_prompts(file: StrPath | Sequence[StrPath]) -> list[Example]:
    """Rows with a `prompt`, or a text file with one prompt a line."""
    examples = []
    for source in find_sources(file, (*ROW_SUFFIXES, ".txt")):
        if source.path and source.suffix == ".txt":
            examples += [Example(line.strip()) for line in read_text(source.path).split("\n") if line.strip()]
            continue
        for row in task_rows([source], _PROMPT):
            gold = tuple(row.texts(*_GOLD))
            examples.append(Example(row.require(*_PROMPT), gold=gold, **shared_fields(row, _PROMPT + _GOLD)))
    if not examples:
        raise UserError(f"{file}: no prompts.")
    examples = [example if example.id else replace(example, id=str(number)) for number, example in enumerate(examples)]
    if repeated := [name for name, count in Counter(example.id for example in examples).items() if count > 1]:
        raise UserError(f"{file}: the id {repeated[0]!r} stands on more than one prompt. Give each its own.")
    return examples


def sample_to_file(
    generator: Generator,
    prompts: StrPath | Sequence[StrPath],
    out: StrPath,
    decoding: Decoding,
    *,
    limit: int | None = None,
    overwrite: bool = False,
) -> int:
    """Returns how many responses were drawn. A repeat with more prompts or more samples draws only the new ones."""
    check_limit("limit", limit)
    path, examples = Path(out), read_prompts(prompts)[:limit]
    settings = generator.describe() | decoding.describe()
    if decoding.is_sampling:
        del settings["outputs"]
    with _locked(path):
        arriving = Journal(path.with_name(path.name + ".unfinished"))
        saved = _Saved(path, arriving, settings, overwrite)
        saved.refuse_to_lose(examples, decoding)
        requests = [Request(example, len(saved.responses.get(example.id, ()))) for example in examples]
        if decoding.is_sampling:
            requests = [request for request in requests if request.held < decoding.kept]
        else:
            requests = [request for request in requests if not request.held]
        drawn = 0
        with progress("Responses", sum(decoding.kept - request.held for request in requests)) as advance:
            for batch in chunks(requests, _PROMPTS_AT_ONCE):
                for draw in generator.draw(batch, decoding):
                    saved.add(batch[draw.number].example, draw.responses, draw.fields)
                    drawn += len(draw.responses)
                    advance(len(draw.responses))
        if arriving.path.exists():
            with atomic(path) as partial:
                Journal(partial).append(map(saved.record, examples))
            remove(arriving.path)
    return drawn


@contextmanager
def _locked(path: Path) -> Iterator[None]:
    if path.is_dir():
        raise UserError(f"{path} is a folder. --out names the file of records to write.")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(path.with_name(f".{path.name}.lock"), timeout=0):
            yield
    except Timeout:
        raise UserError(f"Another ralm command is writing to {path}. Wait for it to end.") from None


class _Saved:
    """What the finished file and the journal of a stopped run hold, by prompt id."""

    def __init__(self, path: Path, arriving: Journal, settings: dict[str, Any], overwrite: bool) -> None:
        self.path, self.arriving, self.settings = path, arriving, settings
        self.responses: dict[str, list[dict[str, Any]]] = {}
        self.fields: dict[str, dict[str, Any]] = {}
        self.prompts: dict[str, str] = {}
        finished = self._finished_records()
        first = next(iter(arriving), {})
        # A stopped --overwrite goes on from its journal; the old file stays until the new one is whole.
        self.replaces = overwrite or first.get("replaces", False)
        if overwrite and not (first.get("replaces") and first["generator"] == settings):
            remove(arriving.path)
        for record in [] if self.replaces else finished:
            responses = [record["answer"], *record["samples"]]
            self._take({**record, "responses": responses, "held": 0, "fields": record})
        for entry in arriving:
            self._take(entry)

    def add(self, example: Example, responses: list[dict[str, Any]], fields: dict[str, Any]) -> None:
        entry = {"id": example.id, "prompt": example.question, "generator": self.settings, "replaces": self.replaces}
        entry |= {"held": len(self.responses.get(example.id, ())), "responses": responses, "fields": fields}
        self.arriving.append([entry])
        self._take(entry)

    def record(self, example: Example) -> Record:
        fields = {key: value for key, value in self.fields[example.id].items() if key not in ("answer", "samples")}
        return build_record(example, self.responses[example.id], fields) | {"generator": self.settings}

    def refuse_to_lose(self, examples: list[Example], decoding: Decoding) -> None:
        wanted = {example.id: example.question for example in examples}
        for name, prompt in self.prompts.items():
            if wanted.get(name) != prompt or len(self.responses[name]) > decoding.kept:
                raise SettingsDiffer(
                    f"{self.path} holds samples that this command would drop (prompt {name}). "
                    "Choose another file, or pass --overwrite to replace it."
                )

    def _take(self, entry: dict[str, Any]) -> None:
        if digest(entry["generator"]) != digest(self.settings):
            raise SettingsDiffer.at(self.path, entry["generator"], self.settings)
        # By position: a kill between writing the file and removing the journal leaves each response in both.
        own = self.responses.setdefault(entry["id"], [])
        own[entry["held"] : entry["held"] + len(entry["responses"])] = entry["responses"]
        self.fields.setdefault(entry["id"], entry["fields"])
        self.prompts[entry["id"]] = entry["prompt"]

    def _finished_records(self) -> list[Record]:
        if not self.path.exists() or not self.path.stat().st_size:
            return []
        try:
            records = list(Journal(self.path))
            if records and all(
                record.keys() >= {"id", "prompt", "answer", "samples", "generator"} for record in records
            ):
                return records
        except (UserError, AttributeError):
            pass
        raise UserError(f"{self.path} exists and was not written by ralm sample. Choose another file.")
