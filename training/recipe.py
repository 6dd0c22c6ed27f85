"""A training recipe: defaults, then YAML, then key=value overrides, all checked before any weights load."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import (
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

from ralm.common.configs import Schema, checked, read_config
from ralm.common.errors import UserError, unknown
from ralm.common.files import StrPath
from ralm.settings import DEFAULT_PASSAGES, DEFAULT_READER, parse_prior
from ralm.tasks.loading import READERS

PRETRAINING_TASKS = ("mlm", "lm", "section")
# Each teacher's scores have their own scale.
_TEACHER_TEMPERATURES = {"pdist": 0.1, "loop": 0.1, "adist": 0.01, "emdr2": 1.0, "none": 1.0}
_REFRESH_RANGE = re.compile(r"(\d+)-(\d+):([1-9]\d*)")


class Recipe(Schema):
    """docs/training.md explains each key."""

    task: list[str] = ["qa"]
    data: list[str] = []
    eval_data: list[str] = []
    index: str | None = None
    shots: PositiveInt | None = None
    shuffle_options: bool = True

    reader: str = DEFAULT_READER
    retriever: str | None = None
    templates: Literal["instructed", "atlas"] | None = None
    passages: NonNegativeInt = DEFAULT_PASSAGES
    prior: float | None = None
    question_tokens: int = Field(512, ge=8)
    passage_tokens: int = Field(512, ge=8)

    retriever_loss: Literal["pdist", "emdr2", "loop", "adist", "none"] = "pdist"
    retriever_mode: Literal["query-side", "full"] = "query-side"
    score_scale: Literal["cosine", "atlas"] = "cosine"
    score_temperature: PositiveFloat = 0.05
    teacher_temperature: PositiveFloat | None = None
    refresh: str = "1000"
    rerank: NonNegativeInt = 0

    steps: PositiveInt = 1000
    batch_size: PositiveInt = 8
    micro_batch_size: PositiveInt | None = None
    reader_lr: NonNegativeFloat = 1e-4
    retriever_lr: NonNegativeFloat = 1e-5
    warmup: NonNegativeInt = 100
    schedule: Literal["linear", "cosine", "fixed"] = "cosine"
    weight_decay: NonNegativeFloat = 0.01
    clip_norm: PositiveFloat = 1.0
    dropout: float = Field(0.1, ge=0, lt=1)
    seed: int = 0

    gradient_checkpointing: bool = False
    fsdp: bool = False
    eval_every: PositiveInt = 500
    eval_limit: PositiveInt = 200
    save_every: PositiveInt = 500
    trackers: list[str] = []

    @field_validator("task", "data", "eval_data", "trackers", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        return [] if value is None else value if isinstance(value, list) else [value]

    @field_validator("prior", mode="before")
    @classmethod
    def _prior(cls, value: Any) -> float | None:
        return parse_prior(value)

    @field_validator("retriever_loss", mode="before")
    @classmethod
    def _loss(cls, value: Any) -> str:
        return str(value).lower()

    @field_validator("refresh")
    @classmethod
    def _refresh(cls, value: str) -> str:
        if not (value.isdecimal() or all(_REFRESH_RANGE.fullmatch(part) for part in value.split(","))):
            raise ValueError("give a number of steps (0 for never), or ranges such as 0-1000:500,1000-10000:2000")
        return value

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        for task in self.task:
            if task not in READERS and task not in PRETRAINING_TASKS:
                raise unknown("task", task, [*READERS, *PRETRAINING_TASKS])
        if not self.task or (not self.data and not (self.index and set(self.task) <= set(PRETRAINING_TASKS))):
            raise UserError("The recipe needs a task and its examples: add task=NAME data=FILE.")
        for name, listed in (("data", self.data), ("eval_data", self.eval_data)):
            if len(self.task) > 1 and len(listed) not in (0, len(self.task)):
                raise UserError(f"With {len(self.task)} tasks, {name} needs one entry for each, in the same order.")
        if self.retriever_loss == "loop" and self.trains_retriever and self.passages < 2:
            raise UserError("retriever_loss=loop leaves one passage out, so it needs passages=2 or more.")
        if self.retriever_mode == "full" and not self.trains_retriever:
            raise UserError("retriever_mode=full needs an index, passages, a retriever_loss and a retriever_lr.")
        if 0 < self.rerank < self.passages:
            raise UserError(f"rerank={self.rerank} must be 0, or at least passages={self.passages}.")
        if not (self.reader_lr or self.trains_retriever):
            raise UserError("Nothing would be trained: reader_lr is 0, and the retriever has no index, loss or rate.")
        return self

    @property
    def trains_retriever(self) -> bool:
        return bool(self.index and self.passages and self.retriever_lr and self.retriever_loss != "none")

    @property
    def gold_temperature(self) -> float:
        return self.teacher_temperature or _TEACHER_TEMPERATURES[self.retriever_loss]

    def files_by_task(self, files: list[str]) -> list[tuple[str, list[str]]]:
        if len(self.task) == 1 or not files:
            return [(task, files) for task in self.task]
        return [(task, [file]) for task, file in zip(self.task, files, strict=True)]

    def refreshes_at(self, step: int) -> bool:
        if self.retriever_mode != "full" or not 0 < step < self.steps:
            return False
        if self.refresh.isdecimal():
            return int(self.refresh) > 0 and step % int(self.refresh) == 0
        ranges = (map(int, found) for found in _REFRESH_RANGE.findall(self.refresh))
        return any(start <= step < end and (step - start) % every == 0 for start, end, every in ranges)


def load_recipe(name: StrPath, overrides: Sequence[str] = ()) -> list[Recipe]:
    """The stages, in order. Keys under `pretrain` make a first stage, which takes the other keys except the data."""
    keys = read_config("recipe", name, overrides)
    pretrain = keys.pop("pretrain", None)
    if not pretrain:
        return [checked(Recipe, keys, "recipe")]
    if not isinstance(pretrain, dict):
        raise UserError("pretrain takes keys of its own, such as pretrain.steps=100, or null to skip it.")
    last = checked(Recipe, keys, "recipe")
    first: dict[str, Any] = keys | {"task": "mlm", "data": [], "eval_data": [], "shots": None} | pretrain
    return [checked(Recipe, first, "recipe", "pretrain."), last]


def refreshed_index(stages: Sequence[Recipe], out: Path) -> Path | None:
    """Where the run in `out` leaves the index that fits its model, if any stage moves the passage encoder."""
    if stages[-1].retriever_mode == "full":
        return out / "index"
    return out / "pretrain" / "index" if stages[0].retriever_mode == "full" else None
