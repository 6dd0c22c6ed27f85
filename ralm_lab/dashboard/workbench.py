"""The models and runs that all browser tabs share. Whatever belongs to one tab lives in that tab."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING

from indexing.index import Index
from ralm.common.digests import digest
from ralm.common.errors import UserError
from ralm.common.progress import notice
from ralm.model_folder import describe_unloaded
from ralm.settings import Decoding
from ralm_lab.evaluation import ask, open_index
from ralm_lab.runs import Run, name_runs
from uq.calibration.calibrator import Calibrator
from uq.models import Models
from uq.nli.cache import cache_folder
from uq.records import Record
from uq.scoring import score

if TYPE_CHECKING:
    from ralm.atlas import Atlas

_DECODING_KEYS = Decoding().describe().keys() | Decoding(temperature=1).describe().keys()


@dataclass
class Workbench:
    runs: dict[str, Run]
    index: Index | None
    model: str
    passages: int
    prior: str
    models: Models
    calibrator: Calibrator | None = None
    first_question: str = ""
    # One job at a time: models load once, and two jobs would only share the same cores.
    _busy: Lock = field(default_factory=Lock)

    @classmethod
    def open(
        cls,
        runs: Sequence[Path],
        index: Path | None,
        model: str,
        passages: int,
        prior: str,
        models: Models,
        calibrator: Calibrator | None,
    ) -> "Workbench":
        question = ""
        if not runs and index is None:
            from ralm_lab import demo

            notice("No run and no index were named: preparing the demo.")
            folder = (
                cache_folder()
                / "demo"
                / digest(model, models.describe(), demo.CORPUS.read_text(), demo.QUESTIONS.read_text())
            )
            index, question = demo.build_demo_index(folder, models, False).path, demo.QUESTION
            runs = [demo.evaluate_demo(folder, model, models, False).path]
        named, opened = name_runs(list(map(Run.open, runs))), open_index(index)
        for run in named.values():
            _ = run.outcomes  # Read now, so that a damaged run is named here and no tab waits for it.
        if calibrator:  # Decoding is chosen in the browser, and is checked with each question.
            calibrator.check(
                calibrator.binding
                | describe_unloaded(model, opened, passages, prior)
                | models.describe()
                | {"task": "qa"}
            )
        return cls(named, opened, model, passages, prior, models, calibrator, question)

    def run(self, name: str | None) -> Run:
        if name not in self.runs:
            raise UserError("Choose one of the runs that the dashboard was started with.")
        return self.runs[name]

    def ask(self, question: str, decoding: Decoding, method: str | None) -> tuple[Record, str]:
        """The scored record, and why it has no probability if the calibrator does not fit this decoding."""
        calibrator, remark = self.calibrator, ""
        if calibrator:
            try:
                fixed = {key: value for key, value in calibrator.binding.items() if key not in _DECODING_KEYS}
                calibrator.check(fixed | decoding.describe())
            except UserError as mismatch:
                calibrator, remark = None, str(mismatch)
        # Grouping by meaning is always shown, so its method always runs.
        methods = [method, "num-sets"] if method else None
        with self._busy:
            return ask(self._atlas, question, decoding, methods, self.models, calibrator), remark

    def check(self, record: Record, method: str) -> Record:
        with self._busy:
            return score([record], [method], self.models)[0]

    @cached_property
    def _atlas(self) -> "Atlas":
        from ralm.atlas import Atlas

        models = self.models
        return Atlas.load(
            self.model, self.index, passages=self.passages, prior=self.prior, device=models.device, dtype=models.dtype
        )
