"""Atomic facts: from the record, or written by a generator and then kept in the record."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from ralm.common.batching import regroup
from uq.records import Item, Response, Unavailable

if TYPE_CHECKING:
    from uq.generators.base import Generator

_PROMPT = """Break the sentence into short facts that can each be checked on their own. Write one fact per line.

Context: Radium is a chemical element.
Sentence: It was discovered in 1898 in ore from Bohemia.
Facts:
- Radium was discovered in 1898.
- Radium was discovered in ore.
- The ore came from Bohemia.

Context: none
Sentence: The Danube, Europe's second-longest river, flows into the Black Sea.
Facts:
- The Danube is Europe's second-longest river.
- The Danube flows into the Black Sea.

Context: {context}
Sentence: {sentence}
Facts:"""
_BULLET = re.compile(r"\s*([-*•]|\d+[.)])\s+")


def write_facts(generator: "Generator", responses: Sequence[Response]) -> list[list[str]]:
    """Sentence by sentence, with the response's first sentence to say who "he" or "it" is."""
    asked = [(sentence.text, response.sentences[0].text) for response in responses for sentence in response.sentences]
    prompts = [_PROMPT.format(sentence=text, context="none" if text == first else first) for text, first in asked]
    # A sentence that the generator could not split is still a claim, and stays as it is.
    facts = [_parse(reply) or [text] for reply, (text, _) in zip(generator.complete(prompts, 256), asked, strict=True)]
    grouped = regroup(facts, (len(response.sentences) for response in responses))
    return [list(dict.fromkeys(fact for own in by_sentence for fact in own)) for by_sentence in grouped]


def _parse(reply: str) -> list[str]:
    lines = [line for line in re.split(r"\n\s*(?:Context|Sentence):", reply)[0].splitlines() if line.strip()]
    listed = [line[match.end() :] for line in lines if (match := _BULLET.match(line))] or lines
    return [fact.strip() for fact in listed if len(fact.split()) > 1 and not fact.rstrip().endswith(":")]


def response_facts(item: Item, responses: Sequence[Response]) -> list[list[str]]:
    """The facts of the answer and, if they follow it in `responses`, of its samples."""
    lacking = [place for place, response in enumerate(responses) if response.facts is None]
    facts = [list(response.facts or ()) for response in responses]
    if not lacking:
        return facts
    if item.models.generator is None:
        raise Unavailable(
            f"needs 'facts' for {'every sample' if lacking[0] else 'the answer'}, or a generator (--model)"
        )
    for place, written in zip(
        lacking, write_facts(item.models.generator, [responses[p] for p in lacking]), strict=True
    ):
        facts[place] = written
        if place == 0:
            item.record["facts"] = written
        elif item.decoding == "sample":
            samples = item.record["samples"] = list(item.record["samples"])
            old = samples[place - 1]
            samples[place - 1] = (old if isinstance(old, dict) else {"text": old}) | {"facts": written}
    return facts
