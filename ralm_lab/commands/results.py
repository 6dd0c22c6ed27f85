"""`ralm methods`, `calibrate`, `report` and `dashboard`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from ralm.common.errors import UserError
from ralm.settings import DEFAULT_ENCODER, DEFAULT_NLI, DEFAULT_PASSAGES, DEFAULT_READER
from ralm_lab.commands import options as o
from ralm_lab.commands.printing import print_json, print_values, say

app = Typer()


@app.command()
def methods(json: o.Json = False) -> None:
    """List the estimators. For all of them, higher is less certain."""
    from uq.estimators import methods as known_methods

    if json:
        print_json([estimator.describe() for estimator in known_methods().values()])
        return
    for estimator in known_methods().values():
        low, high = estimator.range
        say(f"{estimator.name}: {estimator.describe()['description']}")
        say(f"range {low:.3g} to {high:.3g}; needs {estimator.needs}; cost {estimator.cost}; {estimator.source}", 4)
    say()
    say("n is the number of samples, m of sentences and f of facts in a response.")


@app.command()
def report(
    runs: list[Path],
    out: Annotated[Path, Option(help="The HTML file to write.")] = Path("report.html"),
) -> None:
    """Write one report with several runs side by side."""
    from ralm_lab.report.page import REPORT_MARK, write_report
    from ralm_lab.runs import Run, name_runs

    opened = list(map(Run.open, runs))
    if out.exists() and (out.is_dir() or REPORT_MARK.encode() not in out.read_bytes()[:500]):
        raise UserError(f"{out} exists and is not a ralm report. Choose another file.")
    write_report(name_runs(opened), out)
    say(f"Report: {out}")


@app.command()
def calibrate(
    run: Path,
    out: Annotated[Path, Option(help="The calibrator file to write.")],
    risk: Annotated[float, Option(help="The error rate among answered questions to stay under.")] = 0.1,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
) -> None:
    """Fit a probability of being right, and a threshold for abstaining, to a labelled run."""
    from ralm_lab.calibration import calibrate_run

    calibrator = calibrate_run(run, out, risk, overwrite)
    measured = {key: value for key, value in calibrator.measured.items() if key != "reliability"}
    print_values({"risk": risk, "threshold": calibrator.threshold} | measured, json)


@app.command()
def dashboard(
    runs: Annotated[list[Path] | None, Argument(help="Runs to explore. With no run and no index: the demo.")] = None,
    index: o.OptionalIndex = None,
    model: o.Reader = DEFAULT_READER,
    calibrator: o.CalibratorFile = None,
    passages: o.Passages = DEFAULT_PASSAGES,
    prior: o.Prior = "model",
    nli: o.Nli = DEFAULT_NLI,
    nli_labels: o.NliLabels = None,
    encoder: o.Aligner = DEFAULT_ENCODER,
    port: Annotated[int, Option(min=0, max=65535, help="On 127.0.0.1; 0 takes a free one.")] = 8050,
    device: o.Device = "auto",
    dtype: o.Dtype = "auto",
) -> None:
    """Ask, check long answers and explore runs in a browser."""
    from importlib.util import find_spec

    if not find_spec("dash"):
        raise UserError("The dashboard needs Dash: pip install dash")

    from ralm_lab.dashboard.server import serve
    from ralm_lab.dashboard.workbench import Workbench
    from uq.models import Models

    models = Models(nli, nli_labels, encoder=encoder, device=device, dtype=dtype)
    serve(Workbench.open(runs or [], index, model, passages, prior, models, o.load_calibrator(calibrator)), port)
