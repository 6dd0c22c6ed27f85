"""Check a long answer: which of its sentences the samples bear out."""

import json
import re
from typing import Any

from dash import Input, Output, State, dcc, html, no_update

from ralm.common.errors import UserError
from ralm_lab.dashboard import parts
from ralm_lab.dashboard.workbench import Workbench
from uq.records import Item

_BETWEEN_SAMPLES = "\n---\n"
_RECORDS_OFFERED = 2000
# Written by a language model, with a wrong prize and a wrong place of death.
_EXAMPLE_ANSWER = (
    "Marie Curie was a physicist and chemist born in Warsaw in 1867. She discovered polonium and radium. "
    "She won the Nobel Prize in Literature in 1921. She died in Vienna."
)
_EXAMPLE_SAMPLES = (
    "Marie Curie, born in Warsaw in 1867, was a physicist and chemist. She discovered radium and polonium. "
    "She won the Nobel Prize in Physics in 1903. She died in France in 1934.",
    "Marie Curie was a chemist and physicist. She was born in Warsaw in 1867. Her discoveries include polonium and "
    "radium. Her Nobel Prizes were in Physics and Chemistry. She died in Passy, France.",
)


def layout(bench: Workbench) -> list[Any]:
    offered = [
        {"label": f"{name}: {outcome.answer[:90]}", "value": json.dumps([name, number])}
        for name, run in bench.runs.items()
        if "response_rate" in run.metrics
        for number, outcome in enumerate(run.outcomes[:_RECORDS_OFFERED])
    ]
    form = [
        parts.field("A record of a run", parts.choice("picked", offered, None, clearable=True), hidden=not offered),
        parts.field("Answer", dcc.Textarea(_EXAMPLE_ANSWER, id="long-answer", rows=6)),
        parts.field(
            "Other samples for the same prompt, with a line of --- between them",
            dcc.Textarea(_BETWEEN_SAMPLES.join(_EXAMPLE_SAMPLES), id="long-samples", rows=12),
        ),
        html.Button("Check", id="check"),
    ]
    result = [
        parts.working("checking", "Comparing each sentence with the samples."),
        html.Div(id="checked", **{"aria-live": "polite"}),
    ]
    return [html.Div([html.Div(form, className="card"), html.Div(result)], className="columns")]


def connect(app: Any, bench: Workbench) -> None:
    @app.callback(
        Output("checked", "children"),
        Input("check", "n_clicks"),
        State("long-answer", "value"),
        State("long-samples", "value"),
        running=[(Output("check", "disabled"), True, False), (Output("checking", "hidden"), False, True)],
        prevent_initial_call=True,
    )
    def check(_clicks: int, answer: str | None, pasted: str | None) -> Any:
        samples = [text.strip() for text in re.split(r"(?m)^\s*-{3,}\s*$", pasted or "") if text.strip()]
        if not (answer and answer.strip() and samples):
            return parts.problem("Paste an answer and at least one other sample.")
        try:
            return parts.sentence_cards(bench.check({"answer": answer, "samples": samples}, "luq-align"))
        except UserError as error:
            return parts.problem(error)

    @app.callback(
        Output("long-answer", "value"),
        Output("long-samples", "value"),
        Output("checked", "children", allow_duplicate=True),
        Input("picked", "value"),
        prevent_initial_call=True,
    )
    def pick(picked: str | None) -> Any:
        if not picked:
            return no_update
        name, number = json.loads(picked)
        record = json.loads(next(bench.run(name).records_at([number])))
        item = Item(record)
        return item.answer.text, _BETWEEN_SAMPLES.join(own.text for own in item.samples), parts.sentence_cards(record)
