"""Answers a task's questions, scores each answer's uncertainty, and writes a run."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

from indexing.index import Index, searching_together
from ralm.common.digests import digest
from ralm.common.errors import UserError
from ralm.common.files import StrPath
from ralm.common.progress import notice
from ralm.model_folder import ModelSettings, describe_unloaded
from ralm.reader.templates import Templates
from ralm.settings import DEFAULT_PASSAGES, DEFAULT_READER, Decoding
from ralm.tasks.example import Example
from ralm.tasks.loading import Data, are_examples, load_examples
from ralm_lab.runs import Run, Work, check_limit, write_run
from uq.calibration.calibrator import Calibrator
from uq.defaults import Holdings, Plan
from uq.models import Models
from uq.records import Item, Record
from uq.sampling import as_generator, generate_records
from uq.scoring import score_by_plan

if TYPE_CHECKING:
    from ralm.atlas import Atlas
    from uq.generators.retrieval_augmented import AtlasGenerator

_BUDGET_PER_QUESTION = 32
# Few enough that a benchmark of some thousand questions has a batch for every GPU.
_MOST_QUESTIONS_AT_ONCE = 256


def open_index(index: StrPath | Index | None, fields: Sequence[str] = ()) -> Index | None:
    opened = index if index is None or isinstance(index, Index) else Index.open(index)
    if opened is not None and not opened.manifest["complete"]:
        notice(f"{opened.path} is still being built; using the {len(opened):,} passages that it has so far.")
    if fields and opened is None:
        raise UserError("Fields of study limit the search of an index. Give --index too.")
    return opened and opened.within(fields)


def ask(
    atlas: "Atlas",
    question: str | Example,
    decoding: Decoding | None = None,
    methods: Sequence[str] | None = None,
    models: Models | None = None,
    calibrator: Calibrator | None = None,
) -> Record:
    """One scored record."""
    example, chosen, shared = Example.of(question), decoding or Decoding(), models or Models()
    origin = _origin(atlas.describe(), atlas.prompter.templates, chosen, example.task, False, shared, calibrator)
    [record] = generate_records(as_generator(atlas), [example], chosen)
    # As in an evaluation, the answer is scored as a whole even if it runs to a second sentence.
    plan = Plan.choose(replace(Holdings.of([Item(record)]), is_long=False), methods, calibrator)
    return score_by_plan([record | {"generator": origin}], plan, shared)[0]


def _origin(
    model: dict[str, Any],
    templates: Templates,
    decoding: Decoding,
    task: str,
    debias: bool,
    models: Models,
    calibrator: Calibrator | None,
) -> dict[str, Any]:
    """How a record was made. It goes into the record, and a calibrator must have been fitted on the same."""
    origin = model | decoding.describe() | {"task": task, "debias": debias}
    if task == "fever" and templates.verdicts:
        origin["verdicts"] = templates.verdicts
    if calibrator:
        calibrator.check(origin | models.describe())
    return origin


def evaluate(
    task: str,
    data: Data,
    out: StrPath,
    index: StrPath | Index | None = None,
    model: StrPath = DEFAULT_READER,
    *,
    limit: int | None = None,
    passages: int = DEFAULT_PASSAGES,
    prior: float | str | None = "model",
    decoding: Decoding | None = None,
    methods: Sequence[str] | None = None,
    labels: Sequence[str] = (),
    fields: Sequence[str] = (),
    debias: bool = False,
    allow_own_paper: bool = False,
    models: Models | None = None,
    calibrator: Calibrator | None = None,
    overwrite: bool = False,
) -> Run:
    """Without an index, and without passages in the rows, the reader answers closed book."""
    check_limit("limit", limit)
    check_limit("passages", passages, least=0)
    chosen, shared = decoding or Decoding(), models or Models()
    examples = _examples(task, data, labels, limit, allow_own_paper)
    scores_each_option = bool(examples[0].options) and not (chosen.search_options or chosen.is_sampling)
    if debias and not (examples[0].task == "multiple-choice" and scores_each_option):
        raise UserError("De-biasing is for multiple choice with each option scored exactly.")
    opened = open_index(index, fields)
    has_passages = passages > 0 and (opened is not None or any(example.passages for example in examples))
    holdings = Holdings(
        samples=scores_each_option or chosen.kept > 1,
        logprobs=True,
        passages=has_passages,
        passage_likelihoods=has_passages and not debias,
        is_closed=bool(examples[0].options),
    )
    plan = Plan.choose(holdings, methods, calibrator)
    described, templates = (
        describe_unloaded(str(model), opened, passages, prior),
        ModelSettings.of(str(model)).templates,
    )
    origin = _origin(described, templates, chosen, task, debias, shared, calibrator)

    @cache
    def generator() -> "AtlasGenerator":
        from ralm.atlas import Atlas
        from uq.generators.retrieval_augmented import AtlasGenerator

        atlas = Atlas.load(model, opened, passages=passages, prior=prior, device=shared.device, dtype=shared.dtype)
        return AtlasGenerator(atlas, debias)

    def answer(batch: list[Example]) -> list[Record]:
        records = [record | {"generator": origin} for record in generate_records(generator(), batch, chosen)]
        return score_by_plan(records, plan, shared)

    def at_once() -> int:
        return min(_MOST_QUESTIONS_AT_ONCE, generator().atlas.placement.token_budget // _BUDGET_PER_QUESTION)

    content = digest(list(map(repr, examples)))
    settings = {"command": "eval", "data": content} | origin | plan.describe() | shared.describe()
    shown = {
        "data": f"{len(examples):,} examples" if are_examples(data) else data,
        "model": model,
        "index": opened and opened.path,
        "limit": limit,
        "dtype": shared.dtype,
        "allow_own_paper": allow_own_paper,
    } | ({"fields": fields} if fields else {})
    with searching_together(opened):
        return write_run(out, settings, shown, Work(examples, len(examples), answer, at_once), overwrite)


def _examples(task: str, data: Data, labels: Sequence[str], limit: int | None, allow_own_paper: bool) -> list[Example]:
    examples = load_examples(task, data, labels)[:limit]
    return [replace(example, origin=None) for example in examples] if allow_own_paper else examples
