"""Which methods a run gets when none are named: chosen once, from what most of its records hold."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from statistics import median
from typing import Any

from ralm.common.digests import digest
from ralm.common.errors import unknown
from uq.calibration.calibrator import Calibrator
from uq.estimators import methods
from uq.records import Item

_BESIDE_SEMANTIC_ENTROPY = (
    "msp", "token-entropy", "pe", "npe", "text-entropy", "discrete-semantic-entropy", "cluster-probability",
    "paper-pe", "paper-npe", "paper-se", "paper-code-npe",
)  # fmt: skip
_WITH_PASSAGE_LIKELIHOODS = ("passage-likelihood", "passage-disagreement", "retrieval-score", "retrieval-margin")


@dataclass(frozen=True)
class Holdings:
    """What a run's records hold."""

    is_long: bool = False
    samples: bool = False
    logprobs: bool = False
    passages: bool = False
    passage_likelihoods: bool = False
    is_closed: bool = False

    @classmethod
    def of(cls, items: Iterable[Item]) -> "Holdings":
        rows = [
            (
                len(item.answer.sentences) * (not item.is_closed),
                bool(item.samples),
                all(response.logprobs for response in [item.answer, *item.samples]),
                bool(item.passages),
                any(isinstance(own, dict) and "logprob" in own for own in item.record.get("passages") or []),
                item.is_closed,
            )
            for item in items
        ]
        if not rows:
            return cls()
        sentences, *held = map(median, zip(*rows, strict=True))
        return cls(sentences >= 2, *(share >= 0.5 for share in held))

    def suitable(self) -> list[str]:
        """The default method, then those that cost little beside it."""
        own_likelihood = ["msp", "token-entropy"] * self.logprobs
        retrieval = list(_WITH_PASSAGE_LIKELIHOODS) * self.passage_likelihoods
        if self.is_long and self.samples:
            return ["luq-align", *own_likelihood]
        if self.is_long and self.passages:
            return ["grounding", *own_likelihood]
        if self.samples and self.logprobs:
            if not self.passage_likelihoods:
                return ["semantic-entropy", *_BESIDE_SEMANTIC_ENTROPY]
            # Over a closed set the entropy is exact, and probability that the reader spends elsewhere is only noise.
            if self.is_closed:
                return ["semantic-entropy", "combined", *_BESIDE_SEMANTIC_ENTROPY, *retrieval]
            leading = ["combined-context", "combined", "semantic-entropy"]
            return [*leading, *_BESIDE_SEMANTIC_ENTROPY, *retrieval, "answer-context", "rival-context"]
        if self.samples:
            return ["agreement", "lexsim"]
        return own_likelihood + retrieval or ["grounding" if self.passages else "agreement"]


@dataclass(frozen=True)
class Plan:
    """`methods[0]` is the default method."""

    methods: tuple[str, ...]
    is_long: bool
    calibrator: Calibrator | None = None

    def describe(self) -> dict[str, Any]:
        return {"methods": self.methods, "calibrator": self.calibrator and digest(asdict(self.calibrator))}

    @classmethod
    def choose(
        cls, holdings: Holdings, named: Sequence[str] | None = None, calibrator: Calibrator | None = None
    ) -> "Plan":
        """Of named methods the default is the one that would have been chosen anyway, or else the first."""
        suitable = holdings.suitable()
        chosen = list(dict.fromkeys(check_methods(named) or suitable))
        # The printed equations can run backwards, so they lead only if nothing else was asked for.
        chosen.sort(key=lambda name: (name != suitable[0], name.startswith("paper-")))
        chosen += [name for name in (calibrator.signals if calibrator else ()) if name not in chosen]
        return cls(tuple(chosen), holdings.is_long, calibrator)

    @property
    def default(self) -> str:
        return self.methods[0]


def check_methods(named: Sequence[str] | None) -> list[str]:
    names = [name.strip() for name in (named.split(",") if isinstance(named, str) else named or ()) if name.strip()]
    for name in names:
        if name not in methods():
            raise unknown("method", name, methods())
    return names
