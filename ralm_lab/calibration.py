"""From a labelled run to a calibrator file."""

from pathlib import Path

from ralm.common.errors import UserError
from ralm.common.files import StrPath
from ralm.common.progress import notice
from ralm_lab.runs import RUN_FORMAT, Run
from uq.calibration.calibrator import Calibrator, binding_of
from uq.calibration.fitting import fit_calibrator
from uq.models import Models


def calibrate_run(run: StrPath, out: StrPath, risk: float = 0.1, overwrite: bool = False) -> Calibrator:
    opened = Run.open(run)
    settings, records = RUN_FORMAT.read(opened.path)["settings"], list(opened.records())
    if settings["command"] not in ("eval", "score"):
        raise UserError(f"{run} was made by ralm {settings['command']}. Calibrate a run of ralm eval or ralm score.")
    scorers = {key: settings[key] for key in (*Models().describe(), "helper") if key in settings}
    old = Calibrator.load(out) if Path(out).exists() else None
    calibrator = fit_calibrator(records, binding_of(records) | scorers, risk)
    if old != calibrator:
        if old and not overwrite:
            raise UserError(f"{out} holds another calibrator. Choose another file, or pass --overwrite to replace it.")
        calibrator.save(out)
    if calibrator.threshold is None:
        notice(
            f"On these {len(records):,} rows no threshold keeps errors under {risk:.0%} with 90% confidence, so this "
            "calibrator abstains on everything. Its probabilities still hold. Use more rows or a higher --risk."
        )
    return calibrator
