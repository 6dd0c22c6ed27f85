"""Default models, and how answers are decoded."""

import math
from dataclasses import dataclass
from typing import Any

from ralm.common import limits
from ralm.common.errors import UserError

DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
DEFAULT_READER = "google/flan-t5-base"
DEFAULT_NLI = "cross-encoder/nli-deberta-v3-base"
DEFAULT_PASSAGES = 5
DEFAULT_PRIOR = 0.05
DEFAULT_OUTPUTS = 5


@dataclass(frozen=True)
class Decoding:
    """Beam search, greedy with one beam, or sampling once `temperature` or `top_p` is set.

    `outputs` counts the answer with its rivals. Options and labels are each scored exactly unless `search_options`.
    """

    beams: int | None = None
    outputs: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    max_new_tokens: int = 32
    seed: int = 0
    search_options: bool = False

    def __post_init__(self) -> None:
        for name in ("beams", "outputs", "max_new_tokens"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise UserError(f"{name.replace('_', '-')} must be at least 1, not {value}.")
        if max(self.beams or 0, self.outputs or 0) > limits.SAMPLES + 1:
            raise UserError(f"That asks for {limits.beyond('samples beside the answer', limits.SAMPLES)}.")
        if self.temperature is not None and not 0 < self.temperature < math.inf:
            raise UserError(f"temperature must be above 0, not {self.temperature}. For greedy decoding use one beam.")
        if self.top_p is not None and not 0 < self.top_p <= 1:
            raise UserError(f"top-p must be above 0 and at most 1, not {self.top_p}.")
        if self.is_sampling and (self.beams or 1) > 1:
            raise UserError("Choose beam search (beams) or sampling (temperature, top-p), not both.")
        if not self.is_sampling and self.kept > self.width:
            raise UserError(f"{self.width} beams cannot give {self.kept} outputs. Use at least as many beams.")

    @property
    def is_sampling(self) -> bool:
        return self.temperature is not None or self.top_p is not None

    @property
    def width(self) -> int:
        """Sequences decoded side by side for one question."""
        return (self.outputs if self.is_sampling else self.beams) or DEFAULT_OUTPUTS

    @property
    def kept(self) -> int:
        return self.outputs or self.width

    def describe(self) -> dict[str, Any]:
        """The same for any two spellings of one way of decoding."""
        sampling = {"temperature": self.temperature or 1.0, "top_p": self.top_p or 1.0, "seed": self.seed}
        shared = {"outputs": self.kept, "max_new_tokens": self.max_new_tokens, "search_options": self.search_options}
        return (sampling if self.is_sampling else {"beams": self.width}) | shared


def parse_prior(value: str | float | None) -> float | None:
    """The retrieval prior's temperature, or None for `off`."""
    if value is None or value is False or str(value).lower() == "off":
        return None
    try:
        temperature = float(value)
    except ValueError:
        temperature = math.nan
    if not 0 < temperature < math.inf:
        raise UserError(f"The prior is a temperature above 0, or 'off', not {value!r}.")
    return temperature
