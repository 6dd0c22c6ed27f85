"""What every kind of study is made of."""

import glob
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from indexing.building import build_index
from ralm.common.errors import UserError
from ralm.common.sources import is_hub_name
from ralm_lab.report.page import Finding
from ralm_lab.runs import Run
from ralm_lab.study.config import Input, Study
from ralm_lab.study.needs import Needs, corpus_passages, index_needs
from uq.models import Models


def existing(name: str) -> str:
    if not (is_hub_name(name) or glob.glob(name, recursive=True) or Path(name).expanduser().exists()):  # noqa: PTH207
        raise UserError(f"{name}: no such file or folder.")
    return name


@dataclass(frozen=True)
class Stage:
    """`run` takes whether to overwrite. It resumes, and does nothing if `out` is finished and its inputs unchanged."""

    name: str
    out: Path
    run: Callable[[bool], Any]
    needs: Needs


@dataclass
class Design:
    """A study's stages in order, and how to read their results."""

    study: Study
    out: Path
    models: Models
    stages: list[Stage] = field(default_factory=list)
    # The runs that the report shows, by name, and what it says of their models and data.
    runs: dict[str, Path] = field(default_factory=dict)
    ingredients: dict[str, str] = field(default_factory=dict)
    # Keys that the user has yet to give. A dry run lists them; a real one stops.
    missing: list[str] = field(default_factory=list)

    def check(self) -> None:
        """Reads what is quick to read, so that bad data stops the study before its first long stage."""

    def findings(self, runs: dict[str, Run]) -> list[Finding]:
        raise NotImplementedError

    def find(self, key: str, given: Input) -> str:
        found = given.find(self.study.data)
        if found is None:
            self.missing.append(
                f"{key}=PATH" + (f" (or {given.local[0]} in the folder data=DIR)" if given.local else "")
            )
        else:
            self.ingredients[key] = existing(found)
        return found or ""

    def place(self, folder: str, name: str) -> Path:
        path = self.out / folder / re.sub(r"[^\w.-]|^\.", "_", name)
        if any(stage.out == path for stage in self.stages):
            raise UserError(f"Two parts of the study would both write {path}. Give each its own name.")
        return path

    def add_index(self, name: str, corpus: str, encoder: str) -> Path:
        out, study, models = self.place("indexes", name), self.study, self.models

        def run(overwrite: bool) -> None:
            placement: dict[str, Any] = {"device": models.device, "dtype": models.dtype}
            build_index(corpus, out, encoder, index_type=study.index_type, overwrite=overwrite, **placement)

        passages = corpus_passages(corpus) if corpus and not is_hub_name(corpus) else study.corpus.passages
        self.stages.append(Stage(f"index {name}", out, run, index_needs(corpus, passages, encoder, study.index_type)))
        return out
