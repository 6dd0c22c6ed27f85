"""What a study's YAML may say. docs/studies.md explains each key."""

import glob
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt, field_validator, model_validator

from ralm.common.configs import Schema, checked, read_config
from ralm.common.errors import UserError, unknown
from ralm.common.files import StrPath
from ralm.settings import DEFAULT_ENCODER, DEFAULT_NLI


class Input(Schema):
    """`path` if given; else the first of `local` that the study's `data` folder holds; else `hub`."""

    path: str | None = None
    local: list[str] = []
    hub: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _just_a_path(cls, value: Any) -> Any:
        return {"path": value} if isinstance(value, str) else value

    def find(self, data: str | None) -> str | None:
        patterns = [str(Path(glob.escape(data)) / pattern) for pattern in self.local] if data else []
        found = (match for pattern in patterns for match in sorted(glob.glob(pattern)))  # noqa: PTH207
        return self.path or next(found, self.hub)


class CorpusInput(Input):
    # Only for the estimates of a dry run, when the files are not at hand.
    passages: PositiveInt | None = None


class TaskInput(Input):
    task: str | None = None
    share: float = Field(1.0, gt=0, le=1)
    limit: PositiveInt | None = None


class Variant(Schema):
    about: str = ""
    recipe: str
    checkpoint: Input | None = None
    encoder: str = DEFAULT_ENCODER
    training: dict[str, Any] = {}


class GeneratorInput(Schema):
    name: str | None = None
    model: str | None = None
    base_url: str | None = None
    records: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _just_a_model(cls, value: Any) -> Any:
        return {"model": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _one_source(self) -> "GeneratorInput":
        if bool(self.model) == bool(self.records):
            raise ValueError("a generator has either a model or records")
        return self

    @property
    def label(self) -> str:
        return self.name or (Path(self.records).stem if self.records else Path(str(self.model)).name)


class Study(Schema):
    kind: str
    data: str | None = None
    corpus: CorpusInput = CorpusInput()
    index_type: Literal["flat", "fp16", "sq8", "ivfpq"] = "flat"
    nli: str = DEFAULT_NLI
    seed: int = 0
    notes: list[str] = []

    @field_validator("data")
    @classmethod
    def _folder(cls, value: str | None) -> str | None:
        if value and not Path(value).expanduser().is_dir():
            raise ValueError("no such folder")
        return value and str(Path(value).expanduser())


class VariantStudy(Study):
    kind: Literal["variants"]
    variants: dict[str, Variant] = Field(min_length=2, max_length=2)
    training: dict[str, Any] = {}
    tuning: dict[str, TaskInput] = Field(min_length=1)
    benchmarks: dict[str, TaskInput] = Field(min_length=1)
    passages: PositiveInt
    beams: int = Field(5, ge=2)

    @field_validator("tuning", "benchmarks", mode="before")
    @classmethod
    def _without_those_set_to_null(cls, value: Any) -> Any:
        return {name: own for name, own in value.items() if own is not None} if isinstance(value, dict) else value


class LongTextStudy(Study):
    kind: Literal["long-text"]
    generators: list[GeneratorInput] = []
    prompt: Literal["bio", "disease"] = "bio"
    entities: Input = Input()
    encoder: str = DEFAULT_ENCODER
    helper: GeneratorInput | None = None
    methods: list[str] = Field(min_length=1)
    samples: PositiveInt = 10
    temperature: PositiveFloat = 0.7
    max_new_tokens: PositiveInt = 512
    limit: PositiveInt | None = None

    @field_validator("helper")
    @classmethod
    def _a_model(cls, value: GeneratorInput | None) -> GeneratorInput | None:
        if value and not value.model:
            raise ValueError("the helper is a model, not records")
        return value

    @field_validator("generators", "methods", mode="before")
    @classmethod
    def _with_commas(cls, value: Any) -> Any:
        return [part.strip() for part in value.split(",")] if isinstance(value, str) else value


def load_study(name: StrPath, overrides: Sequence[str] = ()) -> VariantStudy | LongTextStudy:
    # `benchmarks.mmlu=FILE` names the file, and keeps the benchmark's other keys.
    paths = [re.sub(r"^((?:benchmarks|tuning)\.[^.=]+)=(?!null$|\{)", r"\1.path=", own) for own in overrides]
    keys = read_config("study", name, paths)
    if keys.get("kind") == "variants":
        return checked(VariantStudy, keys, "study")
    if keys.get("kind") == "long-text":
        return checked(LongTextStudy, keys, "study")
    if "kind" not in keys:
        raise UserError(f"{name} is not a study: it has no `kind`, which is variants or long-text.")
    raise unknown("kind of study", str(keys["kind"]), ["variants", "long-text"])
