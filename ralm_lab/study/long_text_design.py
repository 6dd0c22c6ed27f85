"""The second paper: for each generator, samples, their factuality and their uncertainty; then the ensemble of all."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from ralm.common.errors import UserError
from ralm.common.files import Journal, atomic
from ralm.common.ranks import current_ranks
from ralm.settings import Decoding
from ralm_lab.ensemble import ensemble_runs
from ralm_lab.entity_prompts import entity_prompts
from ralm_lab.factscore import factscore_file
from ralm_lab.record_files import read_records
from ralm_lab.report.page import Finding
from ralm_lab.runs import Run
from ralm_lab.sample_file import sample_to_file
from ralm_lab.saved_samples import score_file
from ralm_lab.study.config import GeneratorInput, LongTextStudy
from ralm_lab.study.long_text_findings import long_text_findings
from ralm_lab.study.needs import Needs, model_needs
from ralm_lab.study.stages import Design, Stage, existing
from uq.defaults import check_methods
from uq.models import Models
from uq.sampling import generator_for

_ENSEMBLE = "ensemble"


class LongTextDesign(Design):
    study: LongTextStudy

    def __init__(self, study: LongTextStudy, out: Path, models: Models) -> None:
        given = study.helper
        helper = generator_for(given.model, given.base_url, models.device, models.dtype) if given else None
        super().__init__(study, out, replace(models, encoder=study.encoder, generator=helper))
        check_methods(study.methods)
        self._scoring = model_needs([study.nli, study.encoder], None)
        if not study.generators:
            self.missing.append("generators=[MODEL,MODEL]")
        if not study.generators or any(generator.model for generator in study.generators):
            self._entities = self.find("entities", study.entities)
            self._index = self.add_index("corpus", self.find("corpus", study.corpus), study.encoder)
        for generator in study.generators:
            self._add_generator(generator)
        self._members = list(self.runs)
        if len(self._members) > 1:
            paths, ensemble = list(self.runs.values()), self.place("runs", _ENSEMBLE)
            self.runs[_ENSEMBLE] = ensemble
            self.stages.append(Stage(_ENSEMBLE, ensemble, partial(ensemble_runs, paths, ensemble, self._lead), Needs()))
        self.ingredients["NLI model"] = study.nli

    @property
    def _lead(self) -> str:
        return self.study.methods[0]

    def check(self) -> None:
        for file in filter(None, (generator.records for generator in self.study.generators)):
            if not any("quality" in record or "gold" in record for record in read_records(file)):
                raise UserError(f"{file}: no record has a quality to compare with. Grade it with ralm factscore.")
        if any(generator.model for generator in self.study.generators):
            self._prompts = list(entity_prompts(self.study.prompt, self._entities))

    def findings(self, runs: dict[str, Run]) -> list[Finding]:
        members = {name: runs[name] for name in self._members}
        return long_text_findings(members, runs.get(_ENSEMBLE) if len(members) > 1 else None, self.study.methods)

    def _add_generator(self, generator: GeneratorInput) -> None:
        name, study = generator.label, self.study
        self.ingredients[name] = generator.records or f"{generator.model}, graded by FActScore with NLI"
        graded = existing(generator.records) if generator.records else self._add_sampling(generator)
        out = self.runs[name] = self.place("runs", name)

        def score(overwrite: bool) -> None:
            samples, limit = study.samples, study.limit
            score_file(
                graded, out, study.methods, samples=samples, limit=limit, models=self.models, overwrite=overwrite
            )

        self.stages.append(Stage(f"score {name}", out, score, self._scoring))

    def _add_sampling(self, generator: GeneratorInput) -> Path:
        name, study, models = generator.label, self.study, self.models
        samples, graded = self.place("samples", f"{name}.jsonl"), self.place("graded", name)
        decoding = Decoding(None, study.samples + 1, study.temperature, None, study.max_new_tokens, study.seed)

        def sample(overwrite: bool) -> None:
            prompts = self.out / "prompts.jsonl"
            if list(Journal(prompts)) != self._prompts:
                with atomic(prompts) as scratch:
                    Journal(scratch).append(self._prompts)
            source = generator_for(generator.model, generator.base_url, models.device, models.dtype)
            sample_to_file(source, prompts, samples, decoding, limit=study.limit, overwrite=overwrite)

        def grade(overwrite: bool) -> None:
            factscore_file(samples, self._index, graded, models=models, overwrite=overwrite)

        needs = model_needs([] if generator.base_url else [str(generator.model)], None)
        self.stages += [
            Stage(f"sample {name}", samples, lambda again: current_ranks().on_main(partial(sample, again)), needs),
            Stage(f"grade {name}", graded, grade, self._scoring),
        ]
        return graded / "records.jsonl"
