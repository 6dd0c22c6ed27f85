"""What sampling, atomic facts and p-true need from any generator."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from math import exp
from typing import Any

from ralm.settings import Decoding
from ralm.tasks.example import Example

TRUE_OR_FALSE = "\nAnswer with True or False."


@dataclass(frozen=True)
class Request:
    """`held` responses exist already, so this asks for the rest, with other seeds."""

    example: Example
    held: int = 0


@dataclass
class Draw:
    """Responses to request `number`, and other fields for its record."""

    number: int
    responses: list[dict[str, Any]]
    fields: dict[str, Any] = field(default_factory=dict)


class Generator(ABC):
    @abstractmethod
    def describe(self) -> dict[str, Any]:
        """What decides its output. Never a secret."""

    @abstractmethod
    def draw(self, requests: Sequence[Request], decoding: Decoding) -> Iterator[Draw]:
        """Responses as they become ready, in any order, until each request has `decoding.kept` or can get no more."""

    def logprobs(self, prompt: str, text: str) -> dict[str, Any]:
        """`text` as a response to `prompt`, with its tokens' log-probabilities if this generator can give them."""
        return {"text": text}

    def greedy(self, prompts: Sequence[str], max_new_tokens: int) -> list[dict[str, Any]]:
        distinct = list(dict.fromkeys(prompts))
        requests = [Request(Example(prompt)) for prompt in distinct]
        found = {
            distinct[d.number]: d.responses[0]
            for d in self.draw(requests, Decoding(beams=1, max_new_tokens=max_new_tokens))
        }
        return [found[prompt] for prompt in prompts]

    def complete(self, prompts: Sequence[str], max_new_tokens: int) -> list[str]:
        return [response["text"] for response in self.greedy(prompts, max_new_tokens)]

    def probabilities_of_true(self, questions: Sequence[str]) -> list[float | None]:
        """P(true) / (P(true) + P(false)) over all spellings, at the first token that offers either."""
        return [_probability_of_true(reply) for reply in self.greedy([q + TRUE_OR_FALSE for q in questions], 8)]


def _verdict(text: str) -> bool | None:
    return {"true": True, "yes": True, "false": False, "no": False}.get(text.strip(" \n*\"'.,:!").lower())


def _probability_of_true(reply: dict[str, Any]) -> float | None:
    steps = reply.get("alternatives") or [[(word, 0.0)] for word in reply["text"].split()]
    # Best is the step where the model did say one of the two; failing that, the first where it considered one.
    for alternatives in sorted(steps, key=lambda own: not own or _verdict(own[0][0]) is None):
        masses = [
            (verdict, exp(logprob)) for token, logprob in alternatives if (verdict := _verdict(token)) is not None
        ]
        if total := sum(mass for _, mass in masses):
            return sum(mass for verdict, mass in masses if verdict) / total
    return None
