"""The front door: the `ralm` command, and the runs and reports behind it."""

from typing import TYPE_CHECKING

from ralm.common.lazy import lazy_exports

if TYPE_CHECKING:
    from ralm_lab.calibration import calibrate_run
    from ralm_lab.ensemble import ensemble_runs
    from ralm_lab.evaluation import ask, evaluate
    from ralm_lab.factscore import factscore_file
    from ralm_lab.runs import Run
    from ralm_lab.sample_file import sample_to_file
    from ralm_lab.saved_samples import score_file
    from ralm_lab.study.running import plan_study, run_study

_MODULES = {
    "Run": "runs",
    "ask": "evaluation",
    "calibrate_run": "calibration",
    "ensemble_runs": "ensemble",
    "evaluate": "evaluation",
    "factscore_file": "factscore",
    "plan_study": "study.running",
    "run_study": "study.running",
    "sample_to_file": "sample_file",
    "score_file": "saved_samples",
}
__all__ = [
    "Run",
    "ask",
    "calibrate_run",
    "ensemble_runs",
    "evaluate",
    "factscore_file",
    "plan_study",
    "run_study",
    "sample_to_file",
    "score_file",
]
__getattr__ = lazy_exports(__name__, _MODULES)
