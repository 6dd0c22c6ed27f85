"""Beam search and sampling over any model that can be stepped, with an observer that sees every step."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor

from ralm.settings import Decoding

Options = Sequence[Sequence[Sequence[int]]]


class StepModel(Protocol):
    def start(self) -> Tensor:
        """Logits of the first token: [questions, 1, vocabulary]."""

    def advance(self, questions: Tensor, parents: Tensor, tokens: Tensor) -> Tensor:
        """Keeps `questions` of the last step; their row r continues row `parents[q, r]` with `tokens[q, r]`."""


class Observer(Protocol):
    def __call__(self, questions: Sequence[int], logprobs: Tensor, parents: Tensor, tokens: Tensor) -> None:
        """One step: raw `logprobs` [questions, rows, vocabulary], and the candidates drawn from them.

        Candidate c of `questions[q]` is `tokens[q, c]`, chosen from the distribution in row `parents[q, c]`.
        """


@dataclass(frozen=True)
class Hypothesis:
    """`path[t]` is the candidate of step t that gave `tokens[t]`; `logprob` is the raw total, EOS included."""

    tokens: tuple[int, ...] = ()
    path: tuple[int, ...] = ()
    logprob: float = 0.0

    def extended(self, token: int, candidate: int, logprob: float) -> "Hypothesis":
        return Hypothesis((*self.tokens, token), (*self.path, candidate), logprob)


def generate(
    model: StepModel,
    decoding: Decoding,
    seeds: Sequence[int],
    ends: Collection[int],
    observer: Observer | None = None,
    options: Options | None = None,
) -> list[list[Hypothesis]]:
    """For each question, beams from the likeliest down, or samples in the order drawn. `options` limit the output."""
    limit = max(len(option) for own in options for option in own) if options else decoding.max_new_tokens
    kind = _Sampler if decoding.is_sampling else _Beams
    strategy = kind(decoding, seeds, ends, limit)
    active = list(range(len(seeds)))
    live = [[Hypothesis()] for _ in active]
    logits = model.start()
    for step in range(limit):
        logprobs = allowed = logits.log_softmax(-1)
        if options:
            allowed = _limited(logprobs, live, [options[question] for question in active])
        parents, tokens = strategy.candidates(step, active, live, allowed)
        if observer:
            observer(active, logprobs, parents, tokens)
        gains = allowed[torch.arange(len(active))[:, None], parents, tokens].tolist()
        kept, next_parents, next_live = [], [], []
        for position, (own_parents, own_tokens) in enumerate(zip(parents.tolist(), tokens.tolist(), strict=True)):
            rows = [live[position][parent] for parent in own_parents]
            grown = [
                row.extended(token, candidate, row.logprob + gain)
                for candidate, (row, token, gain) in enumerate(zip(rows, own_tokens, gains[position], strict=True))
            ]
            if going_on := strategy.settle(active[position], grown):
                kept.append(position)
                next_parents.append([own_parents[hypothesis.path[-1]] for hypothesis in going_on])
                next_live.append(going_on)
        if not kept:
            break
        active, live = [active[position] for position in kept], next_live
        chosen = (kept, next_parents, [[hypothesis.tokens[-1] for hypothesis in own] for own in live])
        logits = model.advance(*(torch.tensor(part, device=logits.device) for part in chosen))
    return [strategy.results(question) for question in range(len(seeds))]


def _limited(logprobs: Tensor, live: list[list[Hypothesis]], options: Options) -> Tensor:
    allowed = torch.zeros(logprobs.shape, dtype=torch.bool)
    for position, (rows, own) in enumerate(zip(live, options, strict=True)):
        for row, hypothesis in enumerate(rows):
            step = len(hypothesis.tokens)
            following = [
                option[step] for option in own if len(option) > step and (*option[:step],) == hypothesis.tokens
            ]
            allowed[position, row, following] = True
    return logprobs.masked_fill(~allowed.to(logprobs.device), -torch.inf)


class _Beams:
    """Ranks by total log-probability, as transformers does with `length_penalty=0`."""

    def __init__(self, decoding: Decoding, seeds: Sequence[int], ends: Collection[int], limit: int) -> None:
        self.width, self.kept, self.ends, self.limit = decoding.width, decoding.kept, ends, limit
        self.finished: list[list[Hypothesis]] = [[] for _ in seeds]

    def candidates(
        self, step: int, active: list[int], live: list[list[Hypothesis]], logprobs: Tensor
    ) -> tuple[Tensor, Tensor]:
        so_far = torch.tensor([[row.logprob for row in rows] for rows in live], device=logprobs.device)
        totals = (logprobs + so_far[..., None]).flatten(1)
        # Enough candidates to fill the beam even if every row offers every way of ending.
        best = totals.topk(min((1 + len(self.ends)) * self.width, totals.shape[1])).indices
        return best // logprobs.shape[-1], best % logprobs.shape[-1]

    def settle(self, question: int, grown: list[Hypothesis]) -> list[Hypothesis]:
        finished, going_on = self.finished[question], []
        for rank, hypothesis in enumerate(grown):
            if hypothesis.tokens[-1] not in self.ends and len(hypothesis.tokens) < self.limit:
                going_on.append(hypothesis)
            elif rank < self.width and hypothesis.logprob > -torch.inf:
                finished.append(hypothesis)
        finished.sort(key=lambda hypothesis: -hypothesis.logprob)
        to_beat = finished[self.kept - 1].logprob if len(finished) >= self.kept else -torch.inf
        if not going_on or going_on[0].logprob <= to_beat:
            return []
        filler = Hypothesis(going_on[0].tokens, going_on[0].path, -torch.inf)
        return (going_on + [filler] * self.width)[: self.width]

    def results(self, question: int) -> list[Hypothesis]:
        return self.finished[question][: self.kept]


class _Sampler:
    """Each question has its own stream of random numbers, so what else is in the batch changes no draw."""

    def __init__(self, decoding: Decoding, seeds: Sequence[int], ends: Collection[int], limit: int) -> None:
        self.temperature, self.top_p = decoding.temperature or 1.0, decoding.top_p or 1.0
        self.width, self.ends, self.limit = decoding.width, ends, limit
        self.generators = [torch.Generator().manual_seed(seed) for seed in seeds]
        self.finished: list[dict[int, Hypothesis]] = [{} for _ in seeds]

    def candidates(
        self, step: int, active: list[int], live: list[list[Hypothesis]], logprobs: Tensor
    ) -> tuple[Tensor, Tensor]:
        device = logprobs.device
        parents = torch.arange(self.width, device=device).expand(len(active), -1) * (step > 0)
        chances = (logprobs / self.temperature).softmax(-1).nan_to_num()
        if self.top_p < 1:
            ranked, order = chances.sort(-1, descending=True)
            chances = chances.scatter(-1, order, ranked * (ranked.cumsum(-1) - ranked < self.top_p))
        cumulative = chances.cumsum(-1).expand(-1, self.width, -1).contiguous()
        draws = torch.stack([1 - torch.rand(self.width, generator=self.generators[question]) for question in active])
        return parents, torch.searchsorted(cumulative, draws.to(device)[..., None] * cumulative[..., -1:])[..., 0]

    def settle(self, question: int, grown: list[Hypothesis]) -> list[Hypothesis]:
        finished = self.finished[question]
        for row, hypothesis in enumerate(grown):
            if hypothesis.tokens[-1] in self.ends or len(hypothesis.tokens) == self.limit:
                finished.setdefault(row, hypothesis)
        return grown if len(finished) < self.width else []

    def results(self, question: int) -> list[Hypothesis]:
        return [hypothesis for _, hypothesis in sorted(self.finished[question].items())]
