"""Pairs that are longer than the model's window: read in parts, never cut."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ralm.common.sentences import sentence_spans
from ralm.tasks.grading import words
from uq.nli import ENTAIL, NEUTRAL, Pair, support

CountTokens = Callable[[str], int]

# So that a window which shares no word with the hypothesis can still decide, if it alone takes a side.
_BEARING_WITHOUT_OVERLAP = 0.25


@dataclass
class Windows:
    """Every part of the hypothesis against every window of the premise."""

    premises: list[str]
    hypotheses: list[str]

    @classmethod
    def of(cls, pair: Pair, room: int, count: CountTokens) -> "Windows":
        premise, hypothesis = pair
        if (premise_tokens := count(premise)) + count(hypothesis) <= room:
            return cls([premise], [hypothesis])
        hypotheses = _cut(hypothesis, max(room // 2, room - premise_tokens), count, overlap=False)
        return cls(_cut(premise, room - max(map(count, hypotheses)), count, overlap=True), hypotheses)

    @property
    def pairs(self) -> list[Pair]:
        return [(premise, hypothesis) for hypothesis in self.hypotheses for premise in self.premises]

    def combine(self, logprobs: np.ndarray) -> np.ndarray:
        """Each part is judged by the window that bears most on it, and the whole by its least entailed part."""
        if len(logprobs) == 1:
            return logprobs[0]
        by_part = logprobs.reshape(len(self.hypotheses), len(self.premises), 3)
        verdicts = [own[self._bearing(part, own).argmax()] for part, own in zip(self.hypotheses, by_part, strict=True)]
        return min(verdicts, key=lambda verdict: verdict[ENTAIL])

    def _bearing(self, hypothesis: str, logprobs: np.ndarray) -> np.ndarray:
        """How firmly a window takes either side, times how much of the hypothesis it talks about.

        Firmness alone is not enough: NLI models often call unrelated text a contradiction.
        """
        has_neutral = np.isfinite(logprobs[:, NEUTRAL]).all()
        firmness = 1 - np.exp(logprobs[:, NEUTRAL]) if has_neutral else np.abs(2 * support(logprobs) - 1)
        wanted = set(words(hypothesis))
        overlap = np.array(
            [len(wanted.intersection(words(premise))) / max(1, len(wanted)) for premise in self.premises]
        )
        return firmness * (overlap + _BEARING_WITHOUT_OVERLAP)


def _cut(text: str, room: int, count: CountTokens, overlap: bool) -> list[str]:
    """Runs of whole sentences that fit `room`. With `overlap`, each starts with the last sentence of the one before."""
    if count(text) <= room:
        return [text]
    pieces = [piece for span in sentence_spans(text) for piece in _halve(span.of(text), room, count)]
    runs = [pieces[:1]]
    for piece in pieces[1:]:
        if count(" ".join([*runs[-1], piece])) <= room:
            runs[-1].append(piece)
        else:
            with_context = [runs[-1][-1], piece]
            runs.append(with_context if overlap and count(" ".join(with_context)) <= room else [piece])
    return [" ".join(run) for run in runs]


def _halve(text: str, room: int, count: CountTokens) -> list[str]:
    if len(text) < 2 or count(text) <= room:
        return [text]
    space = text.rfind(" ", 1, len(text) // 2 + 1)
    middle = space if space > 0 else len(text) // 2
    return _halve(text[:middle], room, count) + _halve(text[middle:].lstrip(), room, count)
