"""The record that runs through everything, checked and given a typed view for estimators."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ralm.common import limits
from ralm.common.errors import UserError
from ralm.common.row import Row
from ralm.common.sentences import Span, sentence_spans
from ralm.passages import Passage

if TYPE_CHECKING:
    from uq.models import Models

Record = dict[str, Any]

DECODINGS = ("sample", "beam", "options")


class Unavailable(Exception):
    """An estimator lacks what it needs in this record. The message becomes the record's reason."""


@dataclass(frozen=True)
class Sentence:
    text: str
    span: Span | None


@dataclass(frozen=True)
class Response:
    text: str
    logprobs: tuple[float, ...] = ()
    entropies: tuple[float, ...] = ()
    given_sentences: tuple[str, ...] = ()
    facts: tuple[str, ...] | None = None
    refused: bool = False

    @classmethod
    def parse(cls, row: Row, value: Any, outer: Row | None = None) -> "Response":
        """`outer` is the record, when this is its answer: ready-made sentences and facts may stand there."""
        own = row.nested(value if isinstance(value, dict) else {"text": value})
        if "text" not in own:
            raise own.missing("text")
        text = raw if isinstance(raw := own.get("text"), str) else own.text("text")
        if len(text) > limits.RESPONSE_CHARACTERS:
            raise row.error(limits.beyond("characters in a response", limits.RESPONSE_CHARACTERS))
        logprobs = _numbers(own, "logprobs")
        if any(logprob > 1e-3 for logprob in logprobs):
            raise row.error("'logprobs' holds a positive number; they must be natural logs of probabilities")
        sentences, facts = (_texts(outer if outer and name in outer else own, name) for name in ("sentences", "facts"))
        response = cls(text, logprobs, _numbers(own, "entropies"), sentences or (), facts, own.get("refused") is True)
        # A short text cannot hold too many, and is split only if a method needs that.
        split = response.sentences if len(text) > limits.RESPONSE_SENTENCES else ()
        if max(len(own or ()) for own in (split, sentences, facts)) > limits.RESPONSE_SENTENCES:
            raise row.error(limits.beyond("sentences or facts in a response", limits.RESPONSE_SENTENCES))
        return response

    @property
    def logprob(self) -> float:
        if not self.logprobs:
            raise Unavailable("needs token log-probabilities")
        return math.fsum(self.logprobs)

    @property
    def mean_logprob(self) -> float:
        return self.logprob / len(self.logprobs)

    @cached_property
    def sentences(self) -> list[Sentence]:
        if not self.given_sentences:
            spans = sentence_spans(self.text)
            return [Sentence(span.of(self.text), span) for span in spans if any(map(str.isalnum, span.of(self.text)))]
        sentences, position = [], 0
        for text in self.given_sentences:
            start = self.text.find(text, position)
            sentences.append(Sentence(text, Span(start, start + len(text)) if start >= 0 else None))
            position = max(position, start + len(text)) if start >= 0 else position
        return sentences


def _numbers(row: Row, name: str) -> tuple[float, ...]:
    values = row.items(name)
    if not all(isinstance(value, int | float) and math.isfinite(value) for value in values):
        raise row.error(f"{name!r} must be a list of finite numbers, one for each token")
    return tuple(values)


def _texts(row: Row, name: str) -> tuple[str, ...] | None:
    if row.get(name) is None:
        return None
    return tuple(
        row.nested(part if isinstance(part, dict) else {"text": part}).require("text") for part in row.items(name)
    )


class Item:
    """One record as estimators see it, with the models that they share."""

    def __init__(self, record: Record, models: "Models | None" = None, where: str = "") -> None:
        row = Row(record, where or f"Record {record.get('id', '')}".strip())
        if "answer" not in record:
            raise row.missing("answer")
        self.record, self._models = record, models
        self.prompt = row.text("prompt")
        self.decoding = row.text("decoding").lower() or "sample"
        if self.decoding not in DECODINGS:
            raise row.error(f"'decoding' is {self.decoding!r}, and must be one of {', '.join(DECODINGS)}")
        if len(samples := row.items("samples")) > limits.SAMPLES:
            raise row.error(limits.beyond("samples", limits.SAMPLES))
        self.answer = Response.parse(row, record["answer"], outer=row)
        self.samples = [Response.parse(row, sample) for sample in samples]
        if self.decoding != "sample":  # Beams are distinct sequences: a copy of the answer is not a second one.
            distinct = {(r.text, r.logprobs): r for r in reversed([self.answer, *self.samples])}
            self.samples = [r for r in self.samples if distinct[r.text, r.logprobs] is r]
        self.passages = [Passage.given(row, value, position) for position, value in enumerate(row.items("passages"))]
        self.gold = row.texts("gold")
        self.quality = None if row.get("quality") is None else row.number("quality")
        if self.quality is not None and not 0 <= self.quality <= 1:
            raise row.error(f"'quality' is {self.quality:g}, and must lie between 0 and 1")

    @property
    def models(self) -> "Models":
        if self._models is None:
            raise UserError("This record was read without models.")
        return self._models

    @property
    def is_closed(self) -> bool:
        """Whether answers are names from a fixed set, so that two of them mean the same only if they are equal."""
        return self.decoding == "options" or bool(self.record.get("options"))

    @property
    def pool(self) -> list[Response]:
        """The answer, then its samples."""
        if not self.samples:
            raise Unavailable("needs samples")
        return [self.answer, *self.samples]

    @property
    def weights(self) -> np.ndarray:
        """Each pooled response's weight in an expectation: equal for true samples, by probability for beams."""
        pool = self.pool
        if self.decoding == "sample":
            return np.full(len(pool), 1 / len(pool))
        return softmax(np.array([response.logprob for response in pool]))

    def passage_values(self, key: str, needs: str) -> np.ndarray:
        values = [
            passage.get(key) if isinstance(passage, dict) else None for passage in self.record.get("passages") or []
        ]
        if not values or not all(isinstance(value, int | float) for value in values):
            raise Unavailable(f"needs {needs}")
        return np.array(values, dtype=float)


def check_pairs(count: int) -> None:
    if count > limits.NLI_PAIRS:
        raise Unavailable(f"would take {limits.beyond('NLI pairs for one record', limits.NLI_PAIRS)}")


def softmax(values: np.ndarray) -> np.ndarray:
    return np.exp(values - np.logaddexp.reduce(values))


def text_of(response: Any) -> str:
    value = response.get("text") if isinstance(response, dict) else response
    return "" if value is None else str(value)
