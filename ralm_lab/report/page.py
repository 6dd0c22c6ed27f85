"""One self-contained HTML file for one run or several."""

from collections.abc import Sequence
from dataclasses import dataclass
from heapq import nsmallest
from importlib.metadata import distribution
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml
from jinja2 import Environment, PackageLoader

from ralm.common.files import write_text
from ralm_lab.report import figures, tables
from ralm_lab.report.spreadsheets import to_csv, write_tables
from ralm_lab.wording import comparison_verdict, verdict
from uq.records import Item

if TYPE_CHECKING:
    from ralm_lab.runs import Run

REPORT_MARK = '<meta name="generator" content="ralm report">'
_MISTAKES_SHOWN = 10
_CURVES_SHOWN = 4


@dataclass(frozen=True)
class Finding:
    """A question that several runs answer together."""

    title: str
    verdict: str
    tables: list[tables.Table]

    def to_json(self) -> dict[str, Any]:
        plain = {table.title: table.plain() for table in self.tables}
        rows = {
            title: [dict(zip(header, row, strict=True)) for row in rest] for title, (header, *rest) in plain.items()
        }
        return {"verdict": self.verdict, "tables": rows}


def write_report(named: dict[str, "Run"], out: Path, findings: Sequence[Finding] = ()) -> None:
    """Also writes every table as CSV, in a folder beside `out`."""
    curve = None
    if len(named) > 1:
        metrics = {name: run.metrics for name, run in named.items()}
        findings = [*findings, Finding("Side by side", comparison_verdict(metrics), [tables.comparison_table(metrics)])]
        curve = figures.risk_coverage_curves(
            {n: (run.outcomes, run.metrics["default_method"]) for n, run in named.items()}
        )
    sections = [_section(name, run) for name, run in named.items()]
    listed = [(own.title, own.tables) for own in findings] + [(own["name"], own["tables"]) for own in sections]
    write_tables([(name, table) for name, own in listed for table in own], out)
    environment = Environment(loader=PackageLoader("ralm_lab", "report"), autoescape=True)
    environment.filters["csv"] = to_csv
    # Read as a file: importing plotly would take longer than all the rest.
    script = Path(str(distribution("plotly").locate_file("plotly/package_data/plotly.min.js"))).read_text("utf-8")
    page = environment.get_template("page.html")
    write_text(out, page.render(mark=REPORT_MARK, findings=findings, curve=curve, sections=sections, plotly=script))


def _section(name: str, run: "Run") -> dict[str, Any]:
    metrics, method = run.metrics, run.metrics["default_method"]
    charts = []
    if "selective" in metrics:
        first = figures.quality_scatter if "response_rate" in metrics else figures.right_against_wrong
        shown = list(metrics["methods"])[:_CURVES_SHOWN]
        charts = [
            first(run.outcomes, method),
            figures.risk_coverage_curves({own: (run.outcomes, own) for own in shown}),
        ]
    if "calibration" in metrics:
        charts.append(figures.reliability_diagram(metrics["calibration"]))
    listed = [
        tables.member_table(metrics),
        tables.method_table(metrics),
        tables.group_table(metrics, "categories", "By category"),
        tables.group_table(metrics, "groups", "By group"),
        tables.selective_table(metrics),
    ]
    mistakes = (
        r
        for r in run.records()
        if r.get("quality") is not None and r["quality"] < 0.5 and r["uncertainty"] is not None and not r.get("refused")
    )
    return {
        "name": name,
        "verdict": verdict(metrics),
        "headline": tables.headline_figures(metrics),
        "figures": charts,
        "tables": [table for table in listed if table.rows],
        "mistakes": list(map(Item, nsmallest(_MISTAKES_SHOWN, mistakes, key=lambda record: record["uncertainty"]))),
        "config": yaml.safe_dump(run.config, allow_unicode=True, sort_keys=False),
    }
