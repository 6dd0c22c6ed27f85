"""Explore runs: compare them, filter them, move a threshold, and open any record."""

import json
from typing import Any

from dash import ALL, Input, Output, State, ctx, dcc, html
from dash.exceptions import PreventUpdate

from ralm_lab.dashboard import parts
from ralm_lab.dashboard.workbench import Workbench
from ralm_lab.report import figures, tables
from ralm_lab.selection import Selection, at_coverage
from ralm_lab.wording import verdict

_PAGE = 10
_VERDICTS = {"All": None, "Right": True, "Wrong": False}
_FILTERS = (("run", "value"), ("method", "value"), ("domains", "value"), ("outcome", "value"))
_GRAPH = {"displayModeBar": False, "responsive": True}


def layout(bench: Workbench) -> list[Any]:
    if not bench.runs:
        return [parts.card("No runs", html.P("Name run folders when you start the dashboard: ralm dashboard RUN..."))]
    names = list(bench.runs)
    method_names = list(dict.fromkeys(name for run in bench.runs.values() for name in run.metrics["methods"]))
    filters = [
        parts.field("Run", parts.choice("run", names, names[0])),
        parts.field("Estimator", parts.choice("method", [], None)),
        parts.field("Domains", parts.choice("domains", [], [], multi=True, clearable=True, placeholder="All")),
        parts.field("Answers", parts.choice("outcome", list(_VERDICTS), "All", searchable=False)),
        parts.field("Compare with runs", parts.choice("other-runs", names, names[1:4], multi=True, clearable=True)),
        parts.field(
            "Compare with estimators", parts.choice("other-methods", method_names, [], multi=True, clearable=True)
        ),
    ]
    slider = dcc.Slider(1, 100, 1, value=80, id="coverage", marks={own: f"{own}%" for own in (1, 25, 50, 75, 100)})
    pager = [
        parts.field("Page", dcc.Input(1, id="page", type="number", min=1, step=1)),
        html.Button("Download the selection", id="download-button"),
    ]
    return [
        html.Div([html.Div(filters, className="row"), html.P(id="verdict", className="verdict")], className="card"),
        html.Div(
            [
                html.Div(dcc.Graph(id=name, config=_GRAPH, style={"height": 360}), className="card")
                for name in ("spread", "curves")
            ],
            className="columns",
        ),
        parts.card(
            "Threshold",
            parts.field("Share of questions to answer, the surest first", slider),
            html.P(id="at-threshold", role="status"),
        ),
        parts.card(
            "Records, the most certain first",
            html.P(id="count"),
            html.Div(id="records"),
            html.Div(pager, className="row"),
        ),
        html.Div(id="opened", **{"aria-live": "polite"}),
        html.Div(id="whole-run"),
        dcc.Download(id="download"),
    ]


def connect(app: Any, bench: Workbench) -> None:
    if not bench.runs:
        return
    filters = [Input(*own) for own in _FILTERS]

    def select(run: str, method: str | None, domains: list[str] | None, outcome: str) -> Selection:
        if method not in bench.run(run).metrics["methods"]:  # The estimator's list has yet to follow the run.
            raise PreventUpdate
        return Selection(bench.run(run), str(method), domains or (), _VERDICTS[outcome])

    @app.callback(
        [Output(name, part) for name in ("method", "domains") for part in ("options", "value")],
        Output("verdict", "children"),
        Output("whole-run", "children"),
        Input("run", "value"),
    )
    def open_run(name: str) -> Any:
        metrics = bench.run(name).metrics
        shown = [tables.method_table(metrics)]
        shown += [tables.comparison_table({name: run.metrics for name, run in bench.runs.items()})] * (
            len(bench.runs) > 1
        )
        cards = [parts.card(f"{table.title}, unfiltered", parts.table(table)) for table in shown]
        domains = [*metrics.get("categories", {}), *metrics["groups"]]
        return list(metrics["methods"]), metrics["default_method"], domains, [], verdict(metrics), cards

    @app.callback(
        Output("spread", "figure"),
        Output("curves", "figure"),
        *filters,
        Input("other-runs", "value"),
        Input("other-methods", "value"),
    )
    def draw(name: str, method: str, domains: list[str], outcome: str, runs: list[str], methods: list[str]) -> Any:
        selection = select(name, method, domains, outcome)
        curves = {}
        for own_name in dict.fromkeys([name, *(runs or ())]):
            run = bench.run(own_name)
            present = [own for own in dict.fromkeys([method, *(methods or ())]) if own in run.metrics["methods"]]
            for own in present or [run.metrics["default_method"]]:
                curves[f"{own_name}: {own}"] = (Selection(run, own, domains or ()).outcomes, own)
        spread = figures.quality_scatter if "response_rate" in selection.run.metrics else figures.right_against_wrong
        return spread(selection.outcomes, method), figures.risk_coverage_curves(curves)

    @app.callback(Output("at-threshold", "children"), *filters[:3], Input("coverage", "value"))
    def threshold(name: str, method: str, domains: list[str], percent: float | None) -> str:
        found = at_coverage(select(name, method, domains, "All"), (percent or 100) / 100)
        if found is None:
            return "These answers have no gold answer or quality to measure errors by."
        return (
            f"With {method} up to {found.threshold:.3f}, {found.coverage:.1%} of questions are answered, "
            f"and the error among them is {found.error:.1%}."
        )

    @app.callback(Output("count", "children"), Output("records", "children"), *filters, Input("page", "value"))
    def list_records(name: str, method: str, domains: list[str], outcome: str, page: int | None) -> Any:
        selection = select(name, method, domains, outcome)
        pages = max(1, -(-len(selection.numbers) // _PAGE))
        shown = min(pages, max(1, int(page or 1)))
        buttons = [
            _record_button(selection, number) for number in selection.numbers[(shown - 1) * _PAGE : shown * _PAGE]
        ]
        return f"{len(selection.numbers):,} records selected; page {shown:,} of {pages:,}.", buttons

    @app.callback(
        Output("opened", "children"),
        Input({"record": ALL}, "n_clicks"),
        State("run", "value"),
        State("method", "value"),
    )
    def open_record(clicks: list[int | None], name: str, method: str) -> Any:
        if not any(clicks):
            return None
        record = json.loads(next(bench.run(name).records_at([ctx.triggered_id["record"]])))
        is_long = record.get("sentences") and "response_rate" in bench.run(name).metrics
        return parts.sentence_cards(record) if is_long else parts.record_cards(record, bench.index, method)

    @app.callback(
        Output("download", "data"),
        Input("download-button", "n_clicks"),
        [State(*own) for own in _FILTERS],
        prevent_initial_call=True,
    )
    def download(_clicks: int, *chosen: Any) -> Any:
        selection = select(*chosen)
        return dcc.send_bytes(b"".join(selection.run.records_at(selection.numbers)), "selection.jsonl")


def _record_button(selection: Selection, number: int) -> Any:
    outcome = selection.run.outcomes[number]
    value, quality = outcome.scores.get(selection.method), outcome.quality
    mark = "" if quality is None else {0: "✗ wrong", 1: "✓ right"}.get(quality, f"quality {quality:.2f}")  # type: ignore[call-overload]
    cells = [
        html.Span("–" if value is None else f"{value:.3f}"),
        html.Span(mark),
        html.Span(outcome.question),
        html.B(outcome.answer),
    ]
    return html.Button(cells, id={"record": number}, className="listed record")
