"""A fitted calibrator: plain JSON, bound to the set-up that it was fitted on."""

import json
import math
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from statistics import median_low
from typing import Any

import numpy as np

from ralm.common.errors import UserError
from ralm.common.files import StrPath, write_json
from uq.estimators import methods
from uq.records import Item, Record, softmax

_FORMAT, _VERSION = "ralm-calibrator", 1
# So that a score of 0 has a logarithm.
_LOG_OFFSET = 0.01
_USERS_OF = {"aligner": ("luq-align", "grounding", "lexsim-bertscore"), "helper": ("p-true", "luq-atomic")}
DECISIONS = ("confidence", "abstain", "option_probabilities", "answer_set", "trusted_text")


def features(scores: dict[str, float | None], signals: list[str], logged: list[str]) -> list[float] | None:
    """None if a signal is missing. Entropies spread over orders of magnitude, so they also enter as logarithms."""
    known = {name: value for name in signals if (value := scores.get(name)) is not None}
    if len(known) < len(signals):
        return None
    return [*known.values(), *(math.log(max(0.0, known[name]) + _LOG_OFFSET) for name in logged)]


def option_logprobs(item: Item) -> dict[str, float]:
    return {response.text: response.logprob for response in item.pool} if item.decoding == "options" else {}


def binding_of(records: Iterable[Record]) -> dict[str, Any]:
    """What the records say of how they were made. Records from elsewhere say only how they were decoded."""
    origins: dict[str, dict[str, Any]] = {}
    counts = []
    for record in records:
        stated = record.get("generator")
        origin = (stated if isinstance(stated, dict) else {"model": stated}) | {"seed": None}
        origins.setdefault(json.dumps(origin, sort_keys=True), origin)
        counts.append(len(record.get("samples") or ()))
    first, *others = origins.values()
    binding = first if not others else {"model": sorted(origins)}
    return {"outputs": median_low(counts) + 1} | binding


@dataclass(frozen=True)
class Calibrator:
    binding: dict[str, Any]
    signals: list[str]
    logged: list[str]
    weights: list[float]
    intercept: float
    risk: float
    # Answer from this confidence up. None: no threshold keeps the promise, so nothing is answered.
    threshold: float | None
    # For options: the softmax temperature, and the probability from which an option is in the answer set.
    temperature: float | None
    set_floor: float | None
    # For long text: sentences less uncertain than this, by `sentence_method`, are kept.
    sentence_method: str | None
    sentence_ceiling: float | None
    # Measured on rows outside the fit.
    measured: dict[str, Any]

    @classmethod
    def load(cls, path: StrPath) -> "Calibrator":
        try:
            stored = json.loads(Path(path).read_bytes())
            if stored.pop("format") != _FORMAT:
                raise ValueError
            if (version := stored.pop("format_version")) > _VERSION:
                raise UserError(
                    f"{path} has calibrator format version {version}, "
                    f"and this ralm reads up to {_VERSION}. Upgrade ralm."
                )
            return cls(**stored)
        except (ValueError, KeyError, TypeError, AttributeError):
            raise UserError(f"{path} is not a ralm calibrator. Make one with ralm calibrate.") from None

    def save(self, path: StrPath) -> None:
        write_json(Path(path), {"format": _FORMAT, "format_version": _VERSION} | asdict(self))

    def check(self, binding: dict[str, Any]) -> None:
        """Another seed draws from the same distribution; anything else changes what a score means."""
        unused = {model for model, users in _USERS_OF.items() if set(users).isdisjoint(self.signals)}
        keys = sorted((self.binding.keys() | binding.keys()) - {"seed"} - unused)
        if differing := [key for key in keys if self.binding.get(key) != binding.get(key)]:
            details = "; ".join(f"{key} was {self.binding.get(key)}, is {binding.get(key)}" for key in differing)
            raise UserError(f"The calibrator was fitted on another set-up: {details}. Calibrate a run of this one.")
        if absent := [name for name in self.signals if name not in methods()]:
            raise UserError(f"The calibrator uses the method {absent[0]}, which is not registered.")

    def apply(self, record: Record) -> Record:
        """Adds `confidence` and `abstain`, and answer sets or kept sentences where they apply."""
        values = None if record.get("refused") else features(record["scores"], self.signals, self.logged)
        confidence = (
            None if values is None else 0.5 + 0.5 * math.tanh((np.dot(values, self.weights) + self.intercept) / 2)
        )
        answers = confidence is not None and self.threshold is not None and confidence >= self.threshold
        record = record | {"confidence": confidence, "abstain": not answers}
        if self.temperature and self.set_floor is not None and (logprobs := option_logprobs(Item(record))):
            shares = softmax(np.array(list(logprobs.values())) / self.temperature).tolist()
            record["option_probabilities"] = dict(zip(logprobs, shares, strict=True))
            record["answer_set"] = [name for name, p in record["option_probabilities"].items() if p >= self.set_floor]
        if self.sentence_method and self.sentence_ceiling is not None and "sentences" in record:
            record["sentences"] = [
                sentence | {"keep": sentence["scores"].get(self.sentence_method, math.inf) < self.sentence_ceiling}
                for sentence in record["sentences"]
            ]
            record["trusted_text"] = " ".join(sentence["text"] for sentence in record["sentences"] if sentence["keep"])
        return record
