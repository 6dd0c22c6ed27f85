"""The report's charts, as Plotly figure dictionaries. Colours are Okabe and Ito's, and never the only signal."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

import numpy as np

from uq.metrics import risk_coverage
from uq.summary import Outcome, graded

Figure = dict[str, Any]

_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9")
_DASHES = ("solid", "dash", "dot", "dashdot", "longdash", "longdashdot")
_POINTS_DRAWN = 2000


def _figure(traces: list[dict[str, Any]], title: str, x: str, y: str, **layout: Any) -> Figure:
    axis = {"gridcolor": "#e8eaed", "zeroline": False, "automargin": True}
    return {
        "data": traces,
        "layout": {
            "title": {"text": title, "x": 0, "xref": "paper", "font": {"size": 15}},
            "xaxis": axis | {"title": {"text": escape(x), "standoff": 6}},
            "yaxis": axis | {"title": {"text": y}, "rangemode": "tozero"},
            "legend": {"orientation": "h", "y": -0.25},
            "margin": {"l": 55, "r": 15, "t": 40, "b": 50},
            "font": {"family": "system-ui, sans-serif", "color": "#202124"},
            "height": 360,
        }
        | layout,
    }


def right_against_wrong(outcomes: Sequence[Outcome], method: str) -> Figure:
    uncertainty, quality = graded(outcomes, method)
    edges = np.histogram_bin_edges(uncertainty, 20)
    traces = [
        {
            "type": "bar",
            "name": f"{name} ({chosen.sum():,})",
            "x": ((edges[:-1] + edges[1:]) / 2).tolist(),
            "y": (np.histogram(uncertainty[chosen], edges)[0] / max(1, chosen.sum())).tolist(),
            "marker": {"color": colour, "pattern": {"shape": pattern, "fillmode": "overlay", "fgcolor": "white"}},
        }
        for name, chosen, colour, pattern in (
            ("right", quality >= 0.5, _COLOURS[0], ""),
            ("wrong", quality < 0.5, _COLOURS[1], "/"),
        )
    ]
    return _figure(traces, "Uncertainty of right and wrong answers", method, "share of answers", barmode="group")


def risk_coverage_curves(curves: Mapping[str, tuple[Sequence[Outcome], str]]) -> Figure:
    """`curves` maps each line's name to the outcomes and the method that it shows."""
    traces = []
    for number, (name, (outcomes, method)) in enumerate(curves.items()):
        uncertainty, quality = graded(outcomes, method)
        if len(quality):
            coverage, risk = (_thinned(values) for values in risk_coverage(uncertainty, quality))
            line = {
                "color": _COLOURS[number % len(_COLOURS)],
                "dash": _DASHES[(number + number // len(_COLOURS)) % len(_DASHES)],
            }
            mode = "lines" if len(coverage) > 10 else "lines+markers"
            traces.append(
                {"type": "scatter", "mode": mode, "name": escape(name), "x": coverage, "y": risk, "line": line}
            )
    return _figure(
        traces, "Error if only the surest are answered", "share answered", "error among them", showlegend=True
    )


def quality_scatter(outcomes: Sequence[Outcome], method: str) -> Figure:
    uncertainty, quality = map(_thinned, graded(outcomes, method))
    trace = {
        "type": "scatter",
        "mode": "markers",
        "x": quality,
        "y": uncertainty,
        "marker": {"color": _COLOURS[0], "opacity": 0.6},
    }
    return _figure([trace], "Uncertainty against factuality", "factuality", escape(method))


def reliability_diagram(calibration: dict[str, Any]) -> Figure:
    x, y = ([own[key] for own in calibration["reliability"]] for key in ("confidence", "accuracy"))
    ideal = {"name": "perfect", "x": [0, 1], "y": [0, 1], "mode": "lines", "line": {"color": "#9aa0a6", "dash": "dot"}}
    measured = {"name": "measured", "x": x, "y": y, "mode": "lines+markers", "line": {"color": _COLOURS[0]}}
    return _figure([ideal, measured], "Is the confidence a probability?", "confidence", "share right")


def _thinned(values: np.ndarray) -> list[float]:
    return values[np.linspace(0, len(values) - 1, min(len(values), _POINTS_DRAWN)).astype(int)].round(5).tolist()
