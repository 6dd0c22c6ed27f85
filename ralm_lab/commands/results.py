"""`ralm methods` and `report`."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from ralm.common.errors import UserError
from ralm_lab.commands import options as o
from ralm_lab.commands.printing import print_json, say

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
    from ralm_lab.runs import Run

    opened = list(map(Run.open, runs))
    if out.exists() and (out.is_dir() or REPORT_MARK.encode() not in out.read_bytes()[:500]):
        raise UserError(f"{out} exists and is not a ralm report. Choose another file.")
    write_report(opened, out)
    say(f"Report: {out}")
