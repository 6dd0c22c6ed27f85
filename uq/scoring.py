"""Runs estimators over records, with all their NLI pairs in shared batches."""

import math
from collections.abc import Generator, Iterable, Sequence
from typing import Any

import numpy as np

from ralm.common.batching import chunks, regroup
from ralm.tasks.grading import grade, mentions
from uq.calibration.calibrator import DECISIONS
from uq.defaults import Holdings, Plan
from uq.estimators import methods as known_methods
from uq.estimators.registry import Asking, BySentence
from uq.models import Models
from uq.records import Item, Record, Unavailable, text_of
from uq.refusals import is_refusal

_RECORDS_AT_ONCE = 64
_DERIVED = ("scores", "reasons", "uncertainty", "default_method", "clusters", "refused")


def score(
    records: Iterable[Record], methods: Sequence[str] | None = None, models: Models | None = None
) -> list[Record]:
    """Copies of `records` with `scores`, `uncertainty` and, for long text, `sentences`. Higher is less certain.

    Pass the same `models` to several calls to load them only once.
    """
    records, models = list(records), models or Models()
    plan = Plan.choose(Holdings.of(map(Item, records)), methods)
    return [scored for part in chunks(records, _RECORDS_AT_ONCE) for scored in score_by_plan(part, plan, models)]


def score_by_plan(records: Sequence[Record], plan: Plan, models: Models) -> list[Record]:
    items = [Item(_unscored(record), models) for record in records]
    if models.generator and any(known_methods()[name].needs_logprobs for name in plan.methods):
        items = [Item(_with_logprobs(item), models) for item in items]
    for item in items:
        if plan.is_long and is_refusal(item.answer):
            item.record["refused"] = True
    results = run_together([_estimate(name, item) for item in items for name in plan.methods], models)
    for item, own in zip(items, regroup(results, [len(plan.methods)] * len(items)), strict=True):
        _write(item, dict(zip(plan.methods, own, strict=True)), plan)
    return [plan.calibrator.apply(item.record) if plan.calibrator else item.record for item in items]


def _unscored(record: Record) -> Record:
    """A copy without what an earlier scoring left. In a record that we never scored, those keys are the user's own."""
    stale = _DERIVED + DECISIONS * ("abstain" in record) if "default_method" in record else ()
    return {key: value for key, value in record.items() if key not in stale}


def _with_logprobs(item: Item) -> Record:
    """Texts that came without log-probabilities get those of the generator, if it can give them."""
    generator = item.models.generator
    assert generator is not None

    def filled(given: Any) -> Any:
        own = given if isinstance(given, dict) else {"text": text_of(given)}
        return given if own.get("logprobs") else own | generator.logprobs(item.prompt, text_of(given))

    samples = {"samples": list(map(filled, item.record["samples"]))} if item.samples else {}
    return item.record | {"answer": filled(item.record["answer"])} | samples


def run_together(tasks: Sequence[Asking[Any]], models: Models) -> list[Any]:
    """Drives generators that ask for NLI, in rounds: all that wait are answered from one call."""
    results: dict[int, Any] = {}
    known: dict[tuple[str, str], np.ndarray] = {}
    replies: dict[int, Any] = dict.fromkeys(range(len(tasks)))
    while replies:
        asked = {}
        for number, reply in replies.items():
            try:
                asked[number] = tasks[number].send(reply)
            except StopIteration as finished:
                results[number] = finished.value
        if new := list(dict.fromkeys(pair for pairs in asked.values() for pair in pairs if pair not in known)):
            known.update(zip(new, models.judge(new), strict=True))
        replies = {number: np.array([known[pair] for pair in pairs]).reshape(-1, 3) for number, pairs in asked.items()}
    return [results[number] for number in range(len(tasks))]


def _estimate(name: str, item: Item) -> Asking[float | BySentence | Unavailable]:
    estimator = known_methods()[name]
    if item.record.get("refused"):  # LUQ's rule: a refusal is as uncertain as can be.
        return estimator.range[1] if math.isfinite(estimator.range[1]) else Unavailable("the answer is a refusal")
    try:
        result = estimator.function(item)
        return (yield from result) if isinstance(result, Generator) else result
    except Unavailable as reason:
        return reason


def _write(item: Item, results: dict[str, Any], plan: Plan) -> None:
    record = item.record
    scores: dict[str, float | None] = dict.fromkeys(results)
    reasons = {}
    for name, result in results.items():
        value = result.value if isinstance(result, BySentence) else result
        if isinstance(value, Unavailable) or value is None or not math.isfinite(value):
            reasons[name] = str(value) if isinstance(value, Unavailable) else "gave no finite number"
        else:
            scores[name] = _tidied(float(value), *known_methods()[name].range)
    record |= {"scores": scores, "default_method": plan.default, "uncertainty": scores[plan.default]}
    if reasons:
        record["reasons"] = reasons
    if item.quality is not None:
        record["quality"] = item.quality
    elif item.gold and plan.is_long:
        record["quality"] = mentions(item.answer.text, item.gold)
    elif item.gold:
        record["quality"] = grade(item.answer.text.strip(), item.gold, item.is_closed)
    by_sentence = {name: result for name, result in results.items() if isinstance(result, BySentence)}
    if plan.is_long or by_sentence:
        record["sentences"] = _sentences(item, by_sentence)


def _tidied(value: float, low: float, high: float) -> float:
    """Rounding errors may step over a bound, and must not tell two equal scores apart."""
    inside = min(max(value, low), high)
    return round(inside if abs(inside - value) <= 1e-6 else value, 12) + 0.0  # The sum turns -0.0 into 0.0.


def _sentences(item: Item, results: dict[str, BySentence]) -> list[dict[str, Any]]:
    """`uncertainty` is that of the first method that scores sentences."""
    given = item.record.get("sentences") if item.answer.given_sentences else None
    sentences = []
    for place, sentence in enumerate(item.answer.sentences):
        old = given[place] if isinstance(given, list) and isinstance(given[place], dict) else {}
        start, end = sentence.span or (None, None)
        scores = {name: result.uncertainties[place] for name, result in results.items()}
        evidence = {name: result.evidence[place] for name, result in results.items() if result.evidence}
        uncertainty = 1.0 if item.record.get("refused") else next(iter(scores.values()), None)
        found = {"uncertainty": uncertainty, "scores": scores, "evidence": evidence}
        old = {key: value for key, value in old.items() if key != "keep"}
        sentences.append(old | {"text": sentence.text, "start": start, "end": end} | found)
    return sentences
