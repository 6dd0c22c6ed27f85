"""Ask: a live question, its answer, and why to trust it or not."""

from typing import Any

from dash import ALL, Input, Output, State, ctx, dcc, html, no_update
from dash.exceptions import PreventUpdate

from ralm.common.errors import UserError
from ralm.settings import Decoding
from ralm_lab.dashboard import parts
from ralm_lab.dashboard.workbench import Workbench
from uq.estimators import methods

# Each way of decoding, and the settings that it shows.
_WAYS = {
    "Beam search": (),
    "Temperature sampling": ("temperature", "seed"),
    "Nucleus sampling": ("top-p", "temperature", "seed"),
}
_OPTIONAL = ("temperature", "top-p", "seed")
_HISTORY_LENGTH = 20
_MOST_OUTPUTS, _MOST_TOKENS = 50, 512
_NEED_A_HELPER = ("p-true", "luq-atomic")
_DEFAULT = "default"


def layout(bench: Workbench) -> list[Any]:
    question = dcc.Input(
        bench.first_question, id="question", placeholder="Ask about the indexed papers", autoComplete="off"
    )
    settings = [
        parts.field("Decoding", parts.choice("way", list(_WAYS), "Beam search", searchable=False)),
        parts.field("Generations", parts.number("outputs", Decoding().width)),
        parts.field("Temperature", parts.number("temperature", 0.7), id="temperature-field"),
        parts.field("Top-p", parts.number("top-p", 0.9), id="top-p-field"),
        parts.field("Seed", parts.number("seed", 0), id="seed-field"),
        parts.field("Longest answer (tokens)", parts.number("tokens", Decoding.max_new_tokens)),
        parts.field(
            "Measure",
            parts.choice("measure", [_DEFAULT, *(name for name in methods() if name not in _NEED_A_HELPER)], _DEFAULT),
        ),
    ]
    corpus = f"{len(bench.index):,} passages" if bench.index is not None else "no index (closed book)"
    return [
        html.Div(
            [
                html.Div([parts.field("Question", question), html.Button("Ask", id="ask")], className="row lead"),
                html.Div(settings, className="row"),
                html.P(f"{bench.model}, {corpus}", className="muted"),
            ],
            className="card",
        ),
        parts.working("asking", "Reading the passages. The first question also loads the models."),
        html.Div(id="answer", **{"aria-live": "polite"}),
        html.Div(id="history-card"),
        dcc.Store(id="history", data=[]),
    ]


def connect(app: Any, bench: Workbench) -> None:
    @app.callback([Output(f"{name}-field", "hidden") for name in _OPTIONAL], Input("way", "value"))
    def show_settings(way: str) -> list[bool]:
        return [name not in _WAYS[way] for name in _OPTIONAL]

    @app.callback(
        Output("answer", "children"),
        Output("history", "data"),
        Input("ask", "n_clicks"),
        Input("question", "n_submit"),
        [State(name, "value") for name in ("question", "measure", "way", "outputs", "tokens", *_OPTIONAL)],
        State("history", "data"),
        running=[(Output("ask", "disabled"), True, False), (Output("asking", "hidden"), False, True)],
        prevent_initial_call=True,
    )
    def answer(_clicks: int, _submits: int, question: str | None, measure: str, *settings_and_history: Any) -> Any:
        *settings, history = settings_and_history
        method = None if measure == _DEFAULT else measure
        try:
            record, remark = bench.ask(question or "", _decoding(*settings), method)
        except UserError as error:
            return parts.problem(error), no_update
        entry = {"record": record, "method": method, "remark": remark, "way": settings[0]}
        return _show(entry, bench), [entry, *history][:_HISTORY_LENGTH]

    @app.callback(Output("history-card", "children"), Input("history", "data"))
    def list_history(history: list[dict[str, Any]]) -> Any:
        buttons = [
            html.Button(
                [
                    entry["record"]["prompt"],
                    " ",
                    html.B(entry["record"]["answer"]["text"]),
                    html.Small(f" {entry['way']}"),
                ],
                id={"earlier": place},
                className="listed",
            )
            for place, entry in enumerate(history)
        ]
        return (
            parts.card("History", *buttons, html.Button("Clear", id={"earlier": -1}, className="quiet"))
            if history
            else None
        )

    @app.callback(
        Output("answer", "children", allow_duplicate=True),
        Output("history", "data", allow_duplicate=True),
        Input({"earlier": ALL}, "n_clicks"),
        State("history", "data"),
        prevent_initial_call=True,
    )
    def reopen(clicks: list[int | None], history: list[dict[str, Any]]) -> Any:
        if not any(clicks):
            raise PreventUpdate
        place = ctx.triggered_id["earlier"]
        return (None, []) if place < 0 else (_show(history[place], bench), no_update)


def _show(entry: dict[str, Any], bench: Workbench) -> list[Any]:
    remark = html.P(entry["remark"], className="muted") if entry["remark"] else None
    return [parts.record_cards(entry["record"], bench.index, entry["method"]), remark]


def _decoding(way: str, outputs: Any, tokens: Any, temperature: Any, top_p: Any, seed: Any) -> Decoding:
    for name, value, most in (("Generations", outputs, _MOST_OUTPUTS), ("The longest answer", tokens, _MOST_TOKENS)):
        if value not in range(1, most + 1):
            raise UserError(f"{name} must be a whole number from 1 to {most}.")
    given = dict(zip(_OPTIONAL, (temperature, top_p, seed), strict=True))
    if empty := [name for name in _WAYS[way] if given[name] is None]:
        raise UserError(f"Give a number for {empty[0]}.")
    if not _WAYS[way]:
        return Decoding(beams=int(outputs), max_new_tokens=int(tokens))
    return Decoding(None, int(outputs), temperature, top_p if "top-p" in _WAYS[way] else None, int(tokens), int(seed))
