"""Runs a study's stages and writes its report, or only says what that would take."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ralm.common.digests import digest, file_digest
from ralm.common.errors import SettingsDiffer, UserError
from ralm.common.files import StrPath, write_json
from ralm.common.folders import MANIFEST_NAME, Format, OutputFolder, is_output_folder
from ralm.common.progress import notice
from ralm.common.ranks import current_ranks
from ralm_lab.report.page import Finding, write_report
from ralm_lab.report.tables import Table
from ralm_lab.runs import Run
from ralm_lab.study.config import VariantStudy, load_study
from ralm_lab.study.long_text_design import LongTextDesign
from ralm_lab.study.stages import Design, Stage
from ralm_lab.study.variant_design import VariantDesign
from uq.models import Models

# Each stage guards its own folder, so a study never clears one.
STUDY_FORMAT = Format("study", 1, ())
_OUTPUTS = ("report.html", "findings.json")


def plan_study(config: StrPath, out: StrPath, overrides: Sequence[str] = ()) -> dict[str, Any]:
    """Sizes are rough, in bytes, and None where they cannot be known beforehand. Nothing is fetched or written."""
    design = _design(config, out, overrides, "cpu", "fp32")
    STUDY_FORMAT.refuse_foreign(Path(out))
    stages = design.stages
    return {
        "stages": [
            {"name": own.name, "state": _state(own), "disk": own.needs.disk, "memory": own.needs.memory}
            for own in stages
        ],
        "downloads": list(dict.fromkeys(name for own in stages for name in own.needs.downloads)),
        "disk": sum(own.needs.disk or 0 for own in stages),
        "memory": max(own.needs.memory for own in stages),
        "inputs": design.ingredients,
        "missing": design.missing,
    }


def run_study(
    config: StrPath,
    out: StrPath,
    overrides: Sequence[str] = (),
    *,
    device: str = "auto",
    dtype: str = "auto",
    overwrite: bool = False,
) -> dict[str, Any]:
    """Returns the findings. `overwrite` replaces only those stages whose settings or inputs have changed."""
    design, ranks = _design(config, out, overrides, device, dtype), current_ranks()
    if design.missing:
        raise UserError(f"The study {config} needs {', and '.join(design.missing)}.")
    design.check()
    with OutputFolder(out, STUDY_FORMAT, {"kind": design.study.kind}, overwrite, ranks) as folder:
        folder.begin()
        for number, stage in enumerate(design.stages, 1):
            notice(f"Stage {number} of {len(design.stages)}: {stage.name}")
            try:
                stage.run(False)
            except SettingsDiffer:
                if not overwrite:
                    raise
                stage.run(True)
        records = {name: file_digest(path / "records.jsonl") for name, path in design.runs.items()}
        reported = digest(records, design.ingredients, design.study.model_dump())
        if folder.manifest.get("reported") != reported or not all((folder.path / name).exists() for name in _OUTPUTS):
            ranks.on_main(lambda: _report(design))
            folder.commit(reported=reported, complete=True)
        return ranks.on_main(lambda: json.loads((folder.path / "findings.json").read_bytes()))


def _design(config: StrPath, out: StrPath, overrides: Sequence[str], device: str, dtype: str) -> Design:
    study = load_study(config, overrides)
    models = Models(study.nli, device=device, dtype=dtype)
    if isinstance(study, VariantStudy):
        return VariantDesign(study, Path(out), models)
    return LongTextDesign(study, Path(out), models)


def _state(stage: Stage) -> str:
    if not is_output_folder(stage.out):
        return "written" if stage.out.is_file() else "to do"
    return "written" if json.loads((stage.out / MANIFEST_NAME).read_bytes()).get("complete") else "started"


def _report(design: Design) -> None:
    runs = {name: Run.open(path) for name, path in design.runs.items()}
    used = Table("Models and data", ["Part", "What was used"], list(map(list, design.ingredients.items())))
    findings = [*design.findings(runs), Finding("What was run", " ".join(design.study.notes), [used])]
    write_json(design.out / "findings.json", {finding.title: finding.to_json() for finding in findings})
    write_report(runs, design.out / "report.html", findings)
