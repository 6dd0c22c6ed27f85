"""The logit hook: what the decoder believed at each token that it emitted."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ralm.reader.decoding import Hypothesis

DECIMALS = 6


@dataclass
class _Step:
    places: dict[int, int]  # Each question's place in this step's batch.
    # [questions, candidates], and for the alternatives [questions, candidates, top]:
    logprobs: Tensor
    entropies: Tensor
    alternatives: Tensor
    alternative_logprobs: Tensor


class LogitHook:
    """Observes one batch being decoded.

    It keeps a few numbers for every candidate of every step, before temperature or any limit on the output. A finished
    sequence names the candidate it took at each step, so reordered beams and padding cannot get into its trace.
    """

    def __init__(self, alternatives: int = 10) -> None:
        self.alternatives = alternatives
        self._steps: list[_Step] = []

    def __call__(self, questions: Sequence[int], logprobs: Tensor, parents: Tensor, tokens: Tensor) -> None:
        rows = (torch.arange(len(questions), device=parents.device)[:, None], parents)
        top = logprobs.topk(min(self.alternatives, logprobs.shape[-1]))
        entropies = -torch.linalg.vecdot(logprobs.exp(), logprobs.clamp(min=-1e4))
        kept = (logprobs[(*rows, tokens)], entropies[rows], top.indices[rows], top.values[rows])
        places = {question: place for place, question in enumerate(questions)}
        self._steps.append(_Step(places, *(part.cpu() for part in kept)))

    def trace(
        self, question: int, hypothesis: Hypothesis, spell: Callable[[int], str], with_alternatives: bool = True
    ) -> dict[str, Any]:
        """`tokens`, `logprobs`, `entropies` and `alternatives` of one sequence, as a record holds them."""
        taken = [
            (step, (step.places[question], chosen)) for step, chosen in zip(self._steps, hypothesis.path, strict=False)
        ]
        trace: dict[str, Any] = {
            "tokens": list(map(spell, hypothesis.tokens)),
            "logprobs": [round(step.logprobs[at].item(), DECIMALS) for step, at in taken],
            "entropies": [round(step.entropies[at].item(), DECIMALS) for step, at in taken],
        }
        if with_alternatives:
            tops = ((step.alternatives[at].tolist(), step.alternative_logprobs[at].tolist()) for step, at in taken)
            trace["alternatives"] = [
                [[spell(token), round(logprob, 4)] for token, logprob in zip(*top, strict=True)] for top in tops
            ]
        return trace


def token_speller(tokenizer: Any) -> Callable[[int], str]:
    """A token as it reads within a text, with its leading space."""
    spellings: dict[int, str] = {}

    def spell(token: int) -> str:
        if token not in spellings:
            piece = tokenizer.convert_ids_to_tokens(token) or ""  # Output layers are often wider than the vocabulary.
            spellings[token] = piece.replace("▁", " ") if "▁" in piece else tokenizer.decode([token]) if piece else ""
        return spellings[token]

    return spell
