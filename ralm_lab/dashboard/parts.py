"""Pieces that several views draw. Dash sends strings as text, so nothing from a paper or a model becomes markup."""

import math
from typing import Any

from dash import dcc, html

from indexing.index import Index
from ralm.common.errors import UserError
from ralm_lab.report.tables import Table
from ralm_lab.wording import confidence_in_words, meanings, uncertainty_in_words, uncertainty_level
from uq.records import Item, Record, Unavailable

_SHADES = 5


def shade(uncertainty: float) -> str:
    """Five classes from blue (sure) to orange (unsure). A number always stands beside the colour."""
    return f"shade-{min(_SHADES - 1, max(0, int(uncertainty * _SHADES)))}"


def field(label: str, control: Any, **options: Any) -> Any:
    return html.Div([html.Label(label, htmlFor=control.id), control], className="field", **options)


def number(name: str, value: float) -> Any:
    return dcc.Input(value, id=name, type="number", step="any")


def choice(name: str, options: Any, value: Any, **more: Any) -> Any:
    return dcc.Dropdown(options, value, id=name, **{"clearable": False} | more)


def card(title: str, *content: Any) -> Any:
    return html.Div([html.H2(title), *content], className="card")


def problem(error: UserError | str) -> Any:
    return html.P(str(error), className="problem", role="alert")


def working(name: str, text: str) -> Any:
    return html.P([html.Progress(), " ", text], id=name, hidden=True, role="status", className="working")


def table(own: Table) -> Any:
    head = html.Thead(html.Tr([html.Th(name, scope="col") for name in own.header]))
    return html.Div(
        html.Table([head, html.Tbody([html.Tr(list(map(html.Td, row))) for row in own.rows])]), className="scroll"
    )


def record_cards(record: Record, index: Index | None, method: str | None = None) -> Any:
    """A short answer with all that is known about it."""
    item, method = Item(record), method or record["default_method"]
    gold = [html.P(f"Expected: {' / '.join(item.gold)}", className="muted")] if item.gold else []
    options = record["options"].items() if isinstance(record.get("options"), dict) else ()
    asked = [
        html.P(item.prompt, className="muted"),
        *(html.Div(f"({letter}) {text}", className="muted") for letter, text in options),
    ]
    answer = html.P(item.answer.text or "(empty)", className="answer")
    left = [card("Answer", *asked, answer, *gold, _gauge(record, method))]
    if item.samples:
        left.append(card("Generations, by meaning", *map(_meaning, meanings(record))))
    responses = [
        own for own in [record["answer"], *record.get("samples", [])] if isinstance(own, dict) and own.get("tokens")
    ]
    if responses:
        hint = html.P(
            "Under each token is its probability. Point at one, or tab to it, for its alternatives.", className="muted"
        )
        others = html.Details(
            [html.Summary("The other generations"), *map(_tokens, responses[1:])], hidden=len(responses) < 2
        )
        left.append(card("Tokens", _tokens(responses[0]), hint, others))
    given = record.get("passages") or []
    evidence = [_passage(own if isinstance(own, dict) else {"text": own}, index) for own in given]
    right = card("Evidence", *(evidence or [html.P("Closed book: no passages were read.", className="muted")]))
    return html.Div([html.Div(left), right], className="columns")


def _gauge(record: Record, method: str) -> Any:
    value = record["scores"].get(method)
    score = (
        f"{method}: {value:.3f} (higher is less certain)"
        if value is not None
        else f"{method} {record.get('reasons', {}).get(method, '')}"
    )
    if record.get("confidence") is not None and "abstain" in record:
        share, words = record["confidence"], confidence_in_words(record)
    else:
        try:
            share, words = uncertainty_level(record)[1], f"Uncertainty is {uncertainty_in_words(record)}."
        except Unavailable:
            return html.P(score)
    return html.Div([_bar(share, shade(1 - share)), html.P(words), html.P(score, className="muted")], className="gauge")


def _bar(share: float, colour: str = "") -> Any:
    return html.Div(
        html.Div(className=colour, style={"width": f"{share:.1%}"}), className="bar", **{"aria-hidden": "true"}
    )


def _meaning(group: dict[str, Any]) -> Any:
    texts = html.Span(" · ".join(text or "(empty)" for text in group["texts"]))
    return html.Div([html.B(f"{group['weight']:.0%}"), _bar(group["weight"]), texts], className="meaning")


def _tokens(response: dict[str, Any]) -> Any:
    spans = []
    for place, (token, logprob) in enumerate(zip(response["tokens"], response.get("logprobs", ()), strict=False)):
        rivals = response["alternatives"][place] if place < len(response.get("alternatives") or ()) else []
        listed = [html.Li([html.Span(_visible(text)), html.Span(f"{math.exp(own):.1%}")]) for text, own in rivals]
        content = [
            _visible(token),
            html.Small(f"{math.exp(logprob):.0%}"),
            html.Ol(listed, role="tooltip") if listed else None,
        ]
        spans.append(html.Span(content, className=f"token {shade(1 - math.exp(logprob))}", tabIndex=0))
    return html.Div(spans, className="tokens")


def _visible(token: Any) -> str:
    return str(token).strip() or "␣"


def _passage(passage: dict[str, Any], index: Index | None) -> Any:
    about = [passage.get("year"), passage.get("venue"), ", ".join(passage.get("fields") or ()), passage.get("section")]
    about += [f"retrieval score {passage['score']:.2f}"] if isinstance(passage.get("score"), float) else []
    share = passage.get("share")
    weight = (
        [] if share is None else [html.Div([_bar(share), html.Span(f"{share:.0%} of the answer")], className="share")]
    )
    text = str(passage.get("text", ""))
    around = index.surrounding(passage["row"]) if index is not None and passage.get("row") in range(len(index)) else []
    context = [html.Mark(text)]
    if any(own.text == text for own in around):  # A run's passages may come from another index.
        context = [part for own in around for part in (html.Mark(text) if own.text == text else own.text, " ")]
    summary = [
        html.B(passage.get("title") or passage.get("id") or "Passage"),
        html.Div(" · ".join(str(part) for part in about if part), className="muted"),
        *weight,
        html.Div(text, className="snippet"),
    ]
    return html.Details([html.Summary(summary), html.P(context)], className="passage")


def sentence_cards(record: Record) -> Any:
    """A long answer, each sentence opening to its evidence."""
    value, sentences = record["uncertainty"], record.get("sentences") or []
    if record.get("refused") or value is None:
        reason = (
            "The answer is a refusal."
            if record.get("refused")
            else f"{record['default_method']} {record['reasons'][record['default_method']]}."
        )
        return card("Answer", html.P(Item(record).answer.text), problem(reason))
    headline = html.P(
        [html.B(f"{value:.2f}"), f" by {record['default_method']}. Choose a sentence to see what it rests on."]
    )
    return card("Uncertainty by sentence", headline, *map(_sentence, sentences))


def _sentence(sentence: dict[str, Any]) -> Any:
    value = sentence.get("uncertainty")
    evidence: dict[str, Any] = next(iter(sentence.get("evidence", {}).values()), {})
    sides = []
    for key, title, sign in (("supported_by", "Supported by", "✓"), ("contradicted_by", "Contradicted by", "✗")):
        if side := evidence.get(key):
            source = f"sample {side['sample'] + 1}" if "sample" in side else f"passage {side['passage']}"
            sides.append(html.Div([html.B(f"{sign} {title} {source}"), html.Blockquote(side["text"])], className=key))
    if by_sample := evidence.get("support"):
        chips = [html.Span(f"{n}: {own:.2f}", className=f"chip {shade(1 - own)}") for n, own in enumerate(by_sample, 1)]
        sides.append(html.Div(["Support from each sample, 0 to 1: ", *chips], className="muted"))
    label = [html.Small(f" labelled {sentence['label']}", className="muted")] if "label" in sentence else []
    summary = html.Summary(
        [html.B("–" if value is None else f"{value:.2f}"), html.Span([sentence["text"], *label])],
        className="" if value is None else shade(value),
    )
    return html.Details(
        [summary, html.Div(sides or "Nothing clearly supports or contradicts it.", className="sides")],
        className="sentence",
    )
