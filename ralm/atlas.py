"""The whole model: retrieve, encode each passage with the question, fuse, decode."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import torch
from torch import Tensor

from ralm.common.batching import map_by_length, regroup
from ralm.common.devices import Placement
from ralm.common.digests import derive_seed
from ralm.common.errors import UserError
from ralm.common.files import StrPath
from ralm.common.pretrained import model_identity
from ralm.model_folder import ModelSettings, describe_model, has_retriever
from ralm.passages import Hit, SearchIndex
from ralm.reader.decoding import Hypothesis, Observer, generate
from ralm.reader.memory import Memory
from ralm.reader.prompts import Prompter
from ralm.reader.t5 import FusionT5, T5Steps, pad_targets
from ralm.retriever import Retriever
from ralm.settings import DEFAULT_ENCODER, DEFAULT_PASSAGES, DEFAULT_READER, Decoding
from ralm.tasks.example import Example

# The decoder streams all its weights for each step, so it wants many more questions at once than the encoder does.
_DECODER_TO_ENCODER_BUDGET = 12


@dataclass
class Reading:
    """What the reader made of one example. The first of `outputs` is the answer."""

    example: Example
    hits: list[Hit]
    inputs: list[list[int]]
    shortened: bool
    decoding: str = "beam"
    outputs: list[Hypothesis] = field(default_factory=list)
    texts: list[str] = field(default_factory=list)
    # The observer that watched this example being decoded, and the example's number in that observer's batch.
    observer: Any = None
    position: int = 0
    # The answer's log-probability under each passage alone.
    passage_logprobs: list[float] = field(default_factory=list)


class Atlas:
    def __init__(
        self,
        network: FusionT5,
        prompter: Prompter,
        retriever: Retriever | None,
        placement: Placement,
        passages: int = DEFAULT_PASSAGES,
        prior: float | None = None,
        name: str = "",
    ) -> None:
        self.network, self.prompter, self.retriever = network, prompter, retriever
        self.placement, self.passages, self.prior, self.name = placement, passages, prior, name

    @classmethod
    def load(
        cls,
        model: StrPath = DEFAULT_READER,
        index: SearchIndex | None = None,
        *,
        passages: int = DEFAULT_PASSAGES,
        prior: float | str | None = "model",
        device: str = "auto",
        dtype: str = "auto",
    ) -> "Atlas":
        """`model` is any T5, or a trained or imported model's folder. Without an index it answers closed book.

        `prior` is the retrieval prior's temperature, "off", or "model" for the model's own setting.
        """
        name = str(model)
        if passages < 0:
            raise UserError(f"The number of passages cannot be negative ({passages}).")
        settings, placement = ModelSettings.of(name), Placement.choose(device, dtype)
        temperature = settings.prior_given(prior)
        retriever = None
        if index is not None:
            retriever = Retriever.load(name if has_retriever(name) else index.encoder_name, index, placement)
        network = FusionT5.load(name, placement.dtype).to(placement.device)
        return cls(network, Prompter.load(name, settings.templates), retriever, placement, passages, temperature, name)

    def describe(self) -> dict[str, Any]:
        return describe_model(
            self._identity, self.retriever.index if self.retriever else None, self.passages, self.prior
        )

    @cached_property
    def _identity(self) -> str:
        return model_identity(self.name)

    def answer(self, questions: Sequence[str | Example], decoding: Decoding | None = None) -> list[str]:
        """Only the answers. `uq.sample` also gives what uncertainty is computed from."""
        examples = [Example.of(question) for question in questions]
        return [reading.texts[0] for reading in self.read(examples, self.retrieve(examples), decoding or Decoding())]

    def retrieve(self, examples: Sequence[Example]) -> list[list[Hit]]:
        """Each example's own passages if it has some, else the best of the index, never from its own paper."""
        hits = [list(map(Hit, example.passages[: self.passages])) for example in examples]
        # Given passages need scores too, or the prior could not tell the strong from the weak.
        if self.prior and (to_score := [number for number, own in enumerate(hits) if len(own) > 1]):
            encoder = self.name if has_retriever(self.name) else DEFAULT_ENCODER
            self.retriever = self.retriever or Retriever.load(encoder, None, self.placement)
            scored = self.retriever.score([examples[n].query for n in to_score], [hits[n] for n in to_score])
            for number, own in zip(to_score, scored, strict=True):
                hits[number] = own
        if self.retriever and self.retriever.index is not None and self.passages:
            lacking = [example for example in examples if not example.passages]
            queries, excluded = [example.query for example in lacking], [example.is_own for example in lacking]
            found = iter(self.retriever.search(queries, self.passages, excluded))
            hits = [own or next(found) for own in hits]
        return hits

    @torch.no_grad()
    def read(
        self,
        examples: Sequence[Example],
        hits: Sequence[list[Hit]],
        decoding: Decoding,
        new_observer: Callable[[], Observer] | None = None,
        per_passage: bool = False,
    ) -> list[Reading]:
        """Answers from `hits`. Each batch gets a new observer; `per_passage` also scores the answer under each hit."""
        readings = self.prepare(examples, hits)

        def read_batch(batch: list[Reading]) -> list[Reading]:
            states = self.encode([reading.inputs for reading in batch])
            self.decode(batch, self.fuse(states, batch), decoding, new_observer() if new_observer else None)
            if per_passage and any(reading.hits for reading in batch):
                self._score_under_each_passage(batch, states)
            return batch

        for has_options in (False, True):
            alike = [reading for reading in readings if bool(reading.example.options) == has_options]
            # A decoder row, with its logits, takes as much memory as a few dozen encoded tokens.
            sizes = [sum(map(len, r.inputs)) + 32 * max(decoding.width, len(r.example.options)) for r in alike]
            map_by_length(read_batch, alike, sizes, _DECODER_TO_ENCODER_BUDGET * self.placement.token_budget)
        return readings

    def prepare(self, examples: Sequence[Example], hits: Sequence[list[Hit]]) -> list[Reading]:
        return [
            Reading(example, own, *self.prompter.inputs(example, [hit.passage for hit in own]))
            for example, own in zip(examples, hits, strict=True)
        ]

    def fuse(self, states: Sequence[Sequence[Tensor]], readings: Sequence[Reading]) -> Memory:
        return Memory.fuse(states, [attention_prior(reading.hits, self.prior) for reading in readings])

    def encode(self, inputs: Sequence[Sequence[list[int]]]) -> list[list[Tensor]]:
        flat = [tokens for own in inputs for tokens in own]
        states = map_by_length(self.network.encode, flat, list(map(len, flat)), self.placement.token_budget)
        return regroup(states, map(len, inputs))

    def decode(self, batch: list[Reading], memory: Memory, decoding: Decoding, observer: Observer | None) -> None:
        """Fills in the outputs of readings that all have options, or all have none."""
        options = [self.prompter.option_targets(reading.example) for reading in batch if reading.example.options]
        if options and not (decoding.search_options or decoding.is_sampling):
            kind, outputs = "options", self.score_targets(options, memory, observer)
        else:
            kind = "sample" if decoding.is_sampling else "beam"
            seeds = [derive_seed(decoding.seed, reading.example.query) for reading in batch]
            outputs = generate(T5Steps(self.network, memory), decoding, seeds, {self.prompter.end}, observer, options)
        for position, (reading, own) in enumerate(zip(batch, outputs, strict=True)):
            reading.decoding, reading.observer, reading.position = kind, observer, position
            reading.outputs = sorted(own, key=lambda hypothesis: -hypothesis.logprob)
            if options:
                chosen = (options[position].index(list(output.tokens)) for output in reading.outputs)
                reading.texts = [reading.example.options[number].name for number in chosen]
            else:
                reading.texts = [self.prompter.text(output.tokens) for output in reading.outputs]

    def score_targets(
        self, targets: Sequence[Sequence[list[int]]], memory: Memory, observer: Observer | None = None
    ) -> list[list[Hypothesis]]:
        """The exact log-probability of each question's targets, shown to the observer as if they had been decoded."""
        padded = pad_targets(targets, self.placement.device)
        states = self.network.decode_targets(padded, memory)
        questions, rows, _ = padded.shape
        parents = torch.arange(rows, device=padded.device).expand(questions, -1)
        totals = torch.zeros(questions, rows, device=padded.device)
        for step, tokens in enumerate(padded.unbind(-1)):
            logprobs = self.network.logits(states[:, :, step]).log_softmax(-1)
            totals += logprobs.gather(-1, tokens.clamp(min=0)[..., None])[..., 0] * (tokens >= 0)
            if observer:
                observer(range(questions), logprobs, parents, tokens.clamp(min=0))
        return [
            [Hypothesis(tuple(tokens), (row,) * len(tokens), own_totals[row]) for row, tokens in enumerate(own)]
            for own, own_totals in zip(targets, totals.tolist(), strict=True)
        ]

    def _score_under_each_passage(self, batch: list[Reading], states: list[list[Tensor]]) -> None:
        def score(pairs: list[tuple[Tensor, tuple[int, ...]]]) -> list[float]:
            targets = pad_targets([[answer] for _, answer in pairs], self.placement.device)
            memory = Memory.fuse([[passage] for passage, _ in pairs])
            return self.network.target_logprobs(targets, memory).sum((1, 2)).tolist()

        pairs = [
            (passage, reading.outputs[0].tokens)
            for reading, own in zip(batch, states, strict=True)
            for passage in own[: len(reading.hits)]
        ]
        totals = map_by_length(score, pairs, [len(answer) for _, answer in pairs], self.placement.token_budget // 8)
        for reading, own_totals in zip(batch, regroup(totals, (len(r.hits) for r in batch)), strict=True):
            reading.passage_logprobs = own_totals


def attention_prior(hits: Sequence[Hit], temperature: float | None) -> list[float]:
    """What is added to the cross-attention logits of each passage's tokens: 0 for the best, less for the others."""
    relevances = [hit.relevance or 0.0 for hit in hits] or [0.0]
    return [(relevance - max(relevances)) / temperature if temperature else 0.0 for relevance in relevances]
