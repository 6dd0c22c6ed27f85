"""The first paper: two variants of a RALM, each indexed, trained and evaluated on the same benchmarks."""

import json
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from ralm.common.digests import digest
from ralm.common.errors import UserError, unknown
from ralm.common.ranks import current_ranks
from ralm.settings import Decoding
from ralm.tasks.example import Example
from ralm.tasks.loading import READERS, load_examples
from ralm_lab.evaluation import evaluate
from ralm_lab.report.page import Finding
from ralm_lab.runs import Run
from ralm_lab.study.config import TaskInput, Variant, VariantStudy
from ralm_lab.study.needs import model_needs, weight_bytes
from ralm_lab.study.stages import Design, Stage
from ralm_lab.study.variant_findings import variant_findings
from training.recipe import Recipe, load_recipe, refreshed_index
from uq.models import Models

# Weights, gradients and Adam's two moments in memory; the model and two checkpoints with their moments on disk.
_COPIES_IN_MEMORY, _COPIES_ON_DISK = 4, 7
_SET_BY_THE_STUDY = {"task": "tuning", "data": "tuning", "index": "corpus", "passages": "passages=N"}
_BYTES_PER_RECORD, _BYTES_PER_REPORT = 15_000, 5_000_000


class VariantDesign(Design):
    study: VariantStudy

    def __init__(self, study: VariantStudy, out: Path, models: Models) -> None:
        super().__init__(study, out, models)
        for name, own in [*study.tuning.items(), *study.benchmarks.items()]:
            if (own.task or name) not in READERS:
                raise unknown("task", own.task or name, READERS)
        self._corpus = self.find("corpus", study.corpus)
        self._tuning = {name: self.find(f"tuning.{name}", own) for name, own in study.tuning.items()}
        self._benchmarks = {name: self.find(f"benchmarks.{name}", own) for name, own in study.benchmarks.items()}
        self._indexes: dict[str, Path] = {}
        for name, variant in study.variants.items():
            self._add_variant(name, variant)

    def check(self) -> None:
        for kind, loaded in (("tuning", self._tuning_examples), ("benchmarks", self._benchmark_examples)):
            for name, examples in loaded.items():
                self.ingredients[f"{kind}.{name}"] += f" ({len(examples):,} examples)"

    def findings(self, runs: dict[str, Run]) -> list[Finding]:
        variants = list(self.study.variants)
        pairs = {name: [runs[f"{variant}-{name}"] for variant in variants] for name in self._benchmarks}
        return variant_findings(variants, pairs)

    @cached_property
    def _benchmark_examples(self) -> dict[str, list[Example]]:
        given = self.study.benchmarks
        return {name: self._drawn(name, own, self._benchmarks[name], set()) for name, own in given.items()}

    @cached_property
    def _tuning_examples(self) -> dict[str, list[Example]]:
        """Never a question that a benchmark asks."""
        asked = {example.query for examples in self._benchmark_examples.values() for example in examples}
        return {name: self._drawn(name, own, self._tuning[name], asked) for name, own in self.study.tuning.items()}

    def _drawn(self, name: str, given: TaskInput, source: str, asked: set[str]) -> list[Example]:
        """A seeded sample, since files are often sorted by subject."""
        examples = [own for own in load_examples(given.task or name, source) if own.query not in asked]
        if not examples:
            raise UserError(f"Every example in {source} is also in a benchmark. Give that one a share, such as 0.5.")
        count = min(given.limit or len(examples), max(1, round(given.share * len(examples))))
        order = sorted(range(len(examples)), key=lambda place: digest(self.study.seed, examples[place].query))
        return [examples[place] for place in sorted(order[:count])]

    def _add_variant(self, name: str, variant: Variant) -> None:
        study = self.study
        encoder, keys = variant.encoder, study.training | variant.training
        if taken := sorted(keys.keys() & _SET_BY_THE_STUDY):
            raise UserError(f"A study sets training.{taken[0]} itself. Give {_SET_BY_THE_STUDY[taken[0]]} instead.")
        if variant.checkpoint:
            checkpoint = self.find(f"variants.{name}.checkpoint", variant.checkpoint)
            keys["reader"] = encoder = str(self._add_import(name, checkpoint).absolute())
        if encoder not in self._indexes:
            self._indexes[encoder] = self.add_index(Path(encoder).name, self._corpus, encoder)
        index = self._indexes[encoder]
        tasks = [own.task or task for task, own in study.tuning.items()]
        keys |= {"task": tasks, "data": list(study.tuning), "index": str(index), "passages": study.passages}
        recipes = load_recipe(
            variant.recipe, [f"{k}={json.dumps(v)}" for k, v in ({"seed": study.seed} | keys).items()]
        )
        reader, steps = recipes[0].reader, " + ".join(f"{recipe.steps:,}" for recipe in recipes)
        self.ingredients[name] = f"{variant.about}. Reader {reader}, retriever {encoder}, {steps} steps.".lstrip(". ")
        training, weights = self.place("models", name), weight_bytes(reader) + weight_bytes(encoder)
        copies = [encoder, reader] * _COPIES_IN_MEMORY + [encoder]
        needs = model_needs(copies, weights * _COPIES_ON_DISK * len(recipes), tuple(self._tuning.values()))
        self.stages.append(Stage(f"train {name}", training, partial(self._train, recipes, training), needs))
        index = refreshed_index(recipes, training) or index
        for benchmark, given in study.benchmarks.items():
            out = self.runs[f"{name}-{benchmark}"] = self.place("runs", f"{name}-{benchmark}")
            disk = given.limit and given.limit * _BYTES_PER_RECORD + _BYTES_PER_REPORT
            needs = model_needs([encoder, encoder, reader], disk, (self._benchmarks[benchmark],))
            run = partial(self._evaluate, benchmark, out, index, training / "model")
            self.stages.append(Stage(f"evaluate {name} on {benchmark}", out, run, needs))

    def _add_import(self, name: str, checkpoint: str) -> Path:
        out = self.place("imported", name)

        def run(overwrite: bool) -> None:
            from training.atlas_checkpoint import import_checkpoint

            current_ranks().on_main(lambda: import_checkpoint(checkpoint, out, overwrite=overwrite))

        absolute = str(out.absolute())
        self.stages.append(Stage(f"import {name}", out, run, model_needs([absolute] * 4, 2 * weight_bytes(absolute))))
        return out

    def _train(self, recipes: list[Recipe], out: Path, overwrite: bool) -> None:
        from training.run import train

        placement: dict[str, Any] = {"device": self.models.device, "dtype": self.models.dtype}
        train(recipes, out, examples=self._tuning_examples, overwrite=overwrite, **placement)

    def _evaluate(self, name: str, out: Path, index: Path, model: Path, overwrite: bool) -> None:
        # The paper's equations are about beams, so labels are searched for and not each scored.
        evaluate(
            self.study.benchmarks[name].task or name,
            self._benchmark_examples[name],
            out,
            index,
            model,
            passages=self.study.passages,
            decoding=Decoding(self.study.beams, search_options=True),
            models=self.models,
            overwrite=overwrite,
        )
