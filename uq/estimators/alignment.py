"""Checks each sentence against the few sentences of another text that are most like it.

NLI models were trained on short premises: a short, well-chosen one is judged better than a whole text, and faster.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import TYPE_CHECKING, Any

import numpy as np

from ralm.tasks.grading import words
from uq.estimators.long_text import answer_sentences, sentence_texts
from uq.estimators.registry import UNIT, Asking, BySentence, register
from uq.nli import CONTRADICT, ENTAIL, support
from uq.records import Item, Response, Sentence, Unavailable
from uq.refusals import is_refusal

if TYPE_CHECKING:
    from uq.models import Models

_PREMISE_SENTENCES = 2
_FIRST_ROUND = 5
_SETTLED_SPREAD = 0.2
# Samples word things differently, so even a true sentence is seldom supported by all. This stretches the low end.
_SUPPORT_EXPONENT = 0.7


@dataclass
class Match:
    """The sentences of one source that were set against a claim.

    For unrelated text NLI's verdict is arbitrary, so it counts only as far as `likeness`, from 0 to 1, allows.
    """

    source: int
    sentences: list[Sentence]
    likeness: float
    logprobs: np.ndarray | None = None

    @property
    def premise(self) -> str:
        return " ".join(sentence.text for sentence in self.sentences)

    @property
    def verdict(self) -> float:
        assert self.logprobs is not None
        return float(support(self.logprobs))

    def describe(self, source_key: str, label: int) -> dict[str, Any]:
        assert self.logprobs is not None
        spans = [list(sentence.span) for sentence in self.sentences if sentence.span]
        return {
            source_key: self.source,
            "text": self.premise,
            "spans": spans,
            "nli": round(np.exp(self.logprobs[label]), 4),
        }


def align(models: "Models", claims: Sequence[str], sources: dict[int, Response]) -> list[list[Match]]:
    """For each claim, a match in every source that has a sentence."""
    sources = {number: source for number, source in sources.items() if source.sentences}
    texts = sorted({*claims, *(text for source in sources.values() for text in sentence_texts(source))})
    vectors = models.aligner.embed(texts, "query")
    vector_of = dict(zip(texts, vectors / np.linalg.norm(vectors, axis=1, keepdims=True), strict=True))
    claim_vectors = np.array([vector_of[claim] for claim in claims])
    details = list(map(_names_and_numbers, claims))
    matches: list[list[Match]] = [[] for _ in claims]
    for number, source in sources.items():
        cosines = claim_vectors @ np.array([vector_of[text] for text in sentence_texts(source)]).T
        mentioned = set(words(source.text))
        for own, row, wanted in zip(matches, cosines, details, strict=True):
            chosen = sorted(np.argsort(-row, kind="stable")[:_PREMISE_SENTENCES])
            cosine = float(row.max().clip(0, 1))
            # The cosine counts as one more detail, so that a claim without names or numbers falls back on it.
            coverage = (len(wanted & mentioned) + cosine) / (len(wanted) + 1)
            own.append(Match(number, [source.sentences[place] for place in chosen], (cosine + coverage) / 2))
    return matches


def _names_and_numbers(claim: str) -> set[str]:
    """What an invented sentence most often gets wrong, and what neither a cosine nor NLI weighs much."""
    marked = (word for word in re.findall(r"\w+", claim)[1:] if word[0].isupper() or any(map(str.isdigit, word)))
    return set(words(" ".join(marked)))


def judge(claims: Sequence[str], matches: Sequence[Sequence[Match]]) -> Asking[None]:
    """Fills in the matches that have no verdict yet. A claim that stands in its premise word for word needs no NLI."""
    waiting = []
    for claim, own in zip(claims, matches, strict=True):
        for match in own:
            if any(sentence.text == claim for sentence in match.sentences):
                match.logprobs = np.array([0.0, -np.inf, -np.inf])
            elif match.logprobs is None:
                waiting.append((claim, match))
    found = yield [(match.premise, claim) for claim, match in waiting]
    for (_, match), logprobs in zip(waiting, found, strict=True):
        match.logprobs = logprobs


def strongest(matches: Sequence[Match], source_key: str) -> dict[str, Any]:
    """The source that most clearly supports the claim and the one that most clearly contradicts it, if any does."""
    evidence = {}
    for name, label in (("supported_by", ENTAIL), ("contradicted_by", CONTRADICT)):
        taking_side = [
            (m.likeness * np.exp(m.logprobs[label]), m)
            for m in matches
            if m.logprobs is not None and m.logprobs.argmax() == label
        ]
        if taking_side:
            evidence[name] = max(taking_side, key=lambda scored: scored[0])[1].describe(source_key, label)
    return evidence


def _spread_over_likeness(matches: list[Match]) -> list[Match]:
    """A few matches from the most alike to the least, whatever order the samples came in."""
    ranked = sorted(matches, key=lambda match: (-round(match.likeness, 5), match.premise))
    return (
        [ranked[place] for place in sorted(set(np.linspace(0, len(ranked) - 1, _FIRST_ROUND).round().astype(int)))]
        if ranked
        else []
    )


def _is_settled(judged: list[Match]) -> bool:
    """Where the most and the least similar samples and those between agree, the others cannot change much."""
    return not judged or np.ptp([m.verdict for m in judged]) * max(m.likeness for m in judged) < _SETTLED_SPREAD


@register("luq-align", range=UNIT, needs="samples", cost="NLI: up to n m short pairs", source="ralm")
def luq_align(item: Item) -> Asking[BySentence]:
    """One minus the support of each sentence of the answer by the most similar sentences of each sample."""
    claims = answer_sentences(item)
    answering = {number: sample for number, sample in enumerate(item.pool[1:]) if not is_refusal(sample)}
    matches = align(item.models, claims, answering)
    first = list(map(_spread_over_likeness, matches))
    yield from judge(claims, first)
    yield from judge(claims, [[] if _is_settled(judged) else own for own, judged in zip(matches, first, strict=True)])
    supports = np.zeros((len(claims), len(item.samples)))
    for row, own, judged in zip(supports, matches, first, strict=True):
        for match in own:
            verdict = fmean(other.verdict for other in judged) if match.logprobs is None else match.verdict
            row[match.source] = match.likeness * verdict
    uncertainties = 1 - supports.mean(1) ** _SUPPORT_EXPONENT
    evidence = [
        {"support": row.round(4).tolist()} | strongest(own, "sample")
        for row, own in zip(supports, matches, strict=True)
    ]
    return BySentence(float(uncertainties.mean()), uncertainties.tolist(), evidence)


def grounded(models: "Models", claims: Sequence[str], sources: dict[int, Response]) -> Asking[list[list[Match]]]:
    """Each claim judged against the sources that come closest to it. One that supports it is enough."""
    matches = [sorted(own, key=lambda match: -match.likeness)[:3] for own in align(models, claims, sources)]
    yield from judge(claims, matches)
    return matches


def best_support(matches: Sequence[Match]) -> float:
    return max((match.likeness * match.verdict for match in matches), default=0.0)


@register("grounding", range=UNIT, needs="passages", cost="NLI: 3 m short pairs", source="ralm")
def grounding(item: Item) -> Asking[BySentence]:
    """One minus the best support of each sentence of the answer by any retrieved passage."""
    if not item.passages:
        raise Unavailable("needs passages")
    claims = answer_sentences(item)
    if len(claims) == 1 and len(claims[0].split()) < 6:  # "Oxygen" states nothing without its question.
        claims = [f"{item.prompt} {claims[0]}".strip()]
    matches = yield from grounded(item.models, claims, {n: Response(p.text) for n, p in enumerate(item.passages)})
    uncertainties = [1 - best_support(own) for own in matches]
    return BySentence(float(np.mean(uncertainties)), uncertainties, [strongest(own, "passage") for own in matches])
