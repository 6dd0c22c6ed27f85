"""The Dash app, on loopback only."""

import logging
import socket
from pathlib import Path
from typing import Any

from dash import Dash, Input, Output, dcc, html
from werkzeug.serving import make_server

from ralm.common.errors import UserError
from ralm_lab.dashboard import ask_view, check_view, explore_view
from ralm_lab.dashboard.workbench import Workbench

_VIEWS = {"Ask": ask_view, "Check a long answer": check_view, "Explore runs": explore_view}
# A page on another site can point its own name at 127.0.0.1; it cannot send one of these as the host.
_LOOPBACK_NAMES = ["localhost", "127.0.0.1"]


def create_app(bench: Workbench) -> Any:
    app = Dash(__name__, title="ralm", update_title=None, assets_folder=str(Path(__file__).with_name("assets")))
    app.server.config["TRUSTED_HOSTS"] = _LOOPBACK_NAMES
    app.index_string = app.index_string.replace("<html>", '<html lang="en">')
    first = "Explore runs" if bench.runs and bench.index is None else "Ask"
    header = [html.H1("ralm"), html.Nav(dcc.RadioItems(list(_VIEWS), first, id="view", inline=True))]
    views = [
        html.Section(view.layout(bench), id=f"view-{n}", hidden=name != first)
        for n, (name, view) in enumerate(_VIEWS.items())
    ]
    app.layout = html.Div([html.Header(header), html.Main(views)])

    @app.callback([Output(view.id, "hidden") for view in views], Input("view", "value"))
    def show(chosen: str) -> list[bool]:
        return [name != chosen for name in _VIEWS]

    for view in _VIEWS.values():
        view.connect(app, bench)
    return app


def serve(bench: Workbench, port: int) -> None:
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    try:
        listening = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise UserError(f"Cannot listen on port {port}: {error.strerror}. Choose another with --port.") from None
    with listening:
        server = make_server("127.0.0.1", port, create_app(bench).server, threaded=True, fd=listening.fileno())
        print(f"The dashboard is at http://127.0.0.1:{listening.getsockname()[1]} (Ctrl-C stops it).", flush=True)
        server.serve_forever()
