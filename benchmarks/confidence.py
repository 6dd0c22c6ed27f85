"""python -m benchmarks.confidence FIT_RUN TEST_RUN, or RUN alone to fit on its even rows and test on its odd ones."""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np

from ralm_lab import Run, calibrate_run, score_file
from ralm_lab.wording import figure
from uq.metrics import difference, ranking_measures, with_intervals
from uq.summary import graded

RISK = 0.25

fit, *rest = (list(Run.open(path).records()) for path in sys.argv[1:])
fit, test = (fit, rest[0]) if rest else (fit[::2], fit[1::2])
with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    for part, records in (("fit", fit), ("test", test)):
        (folder / f"{part}.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    calibrator = calibrate_run(score_file(folder / "fit.jsonl", folder / "fit").path, folder / "calibrator.json", RISK)
    run = score_file(folder / "test.jsonl", folder / "test", calibrator=calibrator)
    metrics, outcomes = run.metrics, run.outcomes

default = metrics["default_method"]
print(f"fitted on {len(fit)}, tested on {len(test)}; accuracy {figure(metrics, 'accuracy')}; default {default}")
for method, measures in metrics["methods"].items():
    print(f"{method:<28}{figure(measures, 'auroc')}")
gain = difference(*(ranking_measures(*graded(outcomes, method)) for method in (default, "msp")))
print(f"{'default minus msp':<28}{figure(with_intervals(gain, len(test)), 'auroc')}")
calibrated = ranking_measures(-np.array([own.confidence for own in outcomes]), graded(outcomes, default)[1])
print(f"{'calibrated':<28}{figure(with_intervals(calibrated, len(test)), 'auroc')}")
print({key: value for key, value in metrics["calibration"].items() if key != "reliability"})
