"""`ralm study`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from ralm_lab.commands import options as o
from ralm_lab.commands.printing import print_json, print_table, say

app = Typer()


@app.command()
def study(
    config: Annotated[str, Argument(help="laptop, paper, luq, or a YAML file.")],
    out: Annotated[Path, Option(help="The study's folder. Repeat the command, and it goes on.")],
    overrides: Annotated[list[str] | None, Argument(help="key=value, such as data=DIR.")] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Only list the stages, downloads, disk and memory.")] = False,
    device: o.Device = "auto",
    dtype: o.Dtype = "auto",
    overwrite: Annotated[bool, Option("--overwrite", help="Redo the stages whose inputs have changed.")] = False,
    json: o.Json = False,
) -> None:
    """Run a paper's experiments, from the index to the report."""
    from ralm_lab.study.running import plan_study, run_study

    if dry_run:
        (print_json if json else _print_plan)(plan_study(config, out, overrides or []))
        return
    findings = run_study(config, out, overrides or [], device=device, dtype=dtype, overwrite=overwrite)
    if json:
        print_json(findings)
        return
    for title, finding in findings.items():
        if finding["verdict"]:
            say(title)
            say(finding["verdict"], indent=2)
    say(f"Report: {out / 'report.html'}")


def _print_plan(plan: dict[str, Any]) -> None:
    rows = [[own["name"], own["state"], _size(own["disk"]), _size(own["memory"])] for own in plan["stages"]]
    print_table([["Stage", "State", "Disk", "Memory"], *rows, ["All", "", _size(plan["disk"]), _size(plan["memory"])]])
    say()
    say("Sizes are rough. Memory is for each rank, before activations; an index is mapped, and need not fit in it.")
    say("Whether a written stage's inputs have changed is found when the study runs.")
    for title, lines in (
        ("Inputs", [f"{name}: {value}" for name, value in plan["inputs"].items()]),
        ("Downloads", plan["downloads"] or ["none"]),
        ("Still to be given", plan["missing"]),
    ):
        if lines:
            say()
            say(f"{title}:")
        for line in lines:
            say(line, indent=2)


def _size(count: float | None) -> str:
    if count is None:
        return "?"
    unit, name = (1e12, "TB") if count >= 1e12 else (1e9, "GB") if count >= 1e9 else (1e6, "MB")
    return f"{count / unit:.1f} {name}"
