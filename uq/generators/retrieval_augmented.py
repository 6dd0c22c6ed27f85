"""The RALM as a generator of records."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from ralm.atlas import Atlas, Reading
from ralm.common.batching import regroup
from ralm.common.digests import derive_seed
from ralm.passages import Hit
from ralm.settings import Decoding
from ralm.tasks.example import Example
from uq.estimators.likelihood import entropy
from uq.estimators.retrieval import passage_evidence
from uq.generators.base import Draw, Generator, Request
from uq.hook import DECIMALS, LogitHook, token_speller
from uq.records import softmax


class AtlasGenerator(Generator):
    """With `debias`, multiple choice is read in every rotation of its options, and their probabilities are averaged."""

    def __init__(self, atlas: Atlas, debias: bool = False) -> None:
        self.atlas, self.debias = atlas, debias
        self._spell = token_speller(atlas.prompter.tokenizer)

    def describe(self) -> dict[str, Any]:
        return self.atlas.describe()

    def draw(self, requests: Sequence[Request], decoding: Decoding) -> Iterator[Draw]:
        for held in sorted({request.held for request in requests}):
            numbers = [number for number, request in enumerate(requests) if request.held == held]
            examples = [requests[number].example for number in numbers]
            rest = (
                replace(decoding, outputs=decoding.kept - held, seed=derive_seed(decoding.seed, held))
                if held
                else decoding
            )
            for number, (responses, fields) in zip(numbers, self._read(examples, rest), strict=True):
                yield Draw(number, responses, fields)

    def _read(
        self, examples: list[Example], decoding: Decoding
    ) -> Iterator[tuple[list[dict[str, Any]], dict[str, Any]]]:
        hits = self.atlas.retrieve(examples)
        if not self.debias:
            for reading in self.atlas.read(examples, hits, decoding, LogitHook, per_passage=True):
                yield self._responses(reading), _fields(reading, reading.passage_logprobs)
            return
        rotations = [[e.reordered(_rotation(len(e.options), by)) for by in range(len(e.options))] for e in examples]
        repeated = [own for own, rotated in zip(hits, rotations, strict=True) for _ in rotated]
        readings = self.atlas.read([example for rotated in rotations for example in rotated], repeated, decoding)
        for own in regroup(readings, map(len, rotations)):
            yield _averaged(own), _fields(own[0], [])

    def _responses(self, reading: Reading) -> list[dict[str, Any]]:
        return [
            # The alternatives to each of 23 labels would only repeat those to the first.
            {"text": text}
            | reading.observer.trace(reading.position, output, self._spell, not rank or reading.decoding != "options")
            for rank, (text, output) in enumerate(zip(reading.texts, reading.outputs, strict=True))
        ]


def _rotation(size: int, by: int) -> list[int]:
    return [(place + by) % size for place in range(size)]


def _averaged(rotations: list[Reading]) -> list[dict[str, Any]]:
    """Each option as one token, with the mean of its probabilities in all places."""
    letters = [option.name for option in rotations[0].example.options]
    shares = np.zeros(len(letters))
    for by, reading in enumerate(rotations):
        shown = [_rotation(len(letters), by)[letters.index(letter)] for letter in reading.texts]
        shares[shown] += softmax(np.array([output.logprob for output in reading.outputs])) / len(rotations)
    logprobs = np.log(shares.clip(1e-300, 1)).round(DECIMALS).tolist()
    return [
        {"text": letters[n], "tokens": [letters[n]], "logprobs": [logprobs[n]], "entropies": [entropy(shares)]}
        for n in np.argsort(-shares, kind="stable")
    ]


def _fields(reading: Reading, passage_logprobs: list[float]) -> dict[str, Any]:
    example = reading.example
    fields: dict[str, Any] = {"decoding": reading.decoding, "passages": _passages(reading.hits, passage_logprobs)}
    if example.task == "multiple-choice":
        fields["options"] = {option.name: option.text for option in example.options}
    elif example.options:
        fields["options"] = [option.name for option in example.options]
    if example.task == "fos":
        # Several labels may be right: the set is the top one with those at least half as likely.
        ranked = zip(reading.texts, reading.outputs, strict=True)
        likely = (text for text, output in ranked if output.logprob >= reading.outputs[0].logprob - np.log(2))
        fields["predicted_labels"] = list(dict.fromkeys(likely))
    if reading.shortened:
        fields["shortened"] = True
    return fields


def _passages(hits: list[Hit], logprobs: list[float]) -> list[dict[str, Any]]:
    passages = [hit.to_json() for hit in hits]
    if logprobs:
        relevances = None if hits[0].relevance is None else np.array([hit.relevance for hit in hits])
        shares = softmax(passage_evidence(np.array(logprobs), relevances))
        for passage, logprob, share in zip(passages, logprobs, shares.tolist(), strict=True):
            passage |= {"logprob": round(logprob, DECIMALS), "share": round(share, DECIMALS)}
    return passages
