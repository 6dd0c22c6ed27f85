"""FActScore: the share of an answer's facts that a corpus supports."""

import math
from collections.abc import Sequence
from functools import cached_property
from itertools import islice
from statistics import fmean
from typing import Any

import numpy as np

from indexing.index import Index, searching_together
from ralm.common.digests import digest
from ralm.common.errors import UserError, unknown
from ralm.common.files import StrPath
from ralm.passages import Passage
from ralm.retriever import Retriever
from ralm_lab.record_files import Columns, read_records
from ralm_lab.runs import Run, Work, check_limit, refuse_input_in_output, write_run
from uq.estimators.alignment import best_support, grounded, strongest
from uq.estimators.long_text import sentence_texts
from uq.estimators.registry import Asking
from uq.facts import response_facts
from uq.models import Models
from uq.records import Item, Record, Response
from uq.refusals import is_refusal
from uq.scoring import run_together

VERDICTS = ("nli", "llm")
_PASSAGES_PER_FACT = 5
# Answers with fewer facts than this are penalised.
_GAMMA = 10
_SUPPORTED_FROM = 0.5


def length_penalty(facts: int) -> float:
    return 1.0 if facts > _GAMMA else math.exp(1 - _GAMMA / facts)


def factscore_file(
    file: StrPath | Sequence[StrPath],
    index: StrPath,
    out: StrPath,
    *,
    verdict: str = "nli",
    limit: int | None = None,
    columns: Columns | None = None,
    models: Models | None = None,
    overwrite: bool = False,
) -> Run:
    """Facts come from the record, else from `models.generator`, else they are the answer's sentences."""
    shared = models or Models()
    check_limit("limit", limit)
    if verdict not in VERDICTS:
        raise unknown("verdict", verdict, VERDICTS)
    if verdict == "llm" and shared.generator is None:
        raise UserError("A verdict by an LLM needs --model.")
    refuse_input_in_output(file, out)
    records, opened = list(islice(read_records(file, columns), limit)), Index.open(index)
    checker = _Checker(opened, shared, verdict)

    work = Work(records, len(records), lambda batch: run_together(list(map(checker.check, batch)), shared), lambda: 8)

    def means(run: Run) -> dict[str, Any]:
        graded = [record for record in run.records() if not record.get("refused")]
        return {
            key: fmean(own[key] for own in graded) if graded else None for key in ("factscore", "factscore_penalized")
        }

    settings = {"command": "factscore", "data": digest(records), "index": opened.identity, "verdict": verdict}
    shown = {"data": file, "index": index, "limit": limit}
    with searching_together(opened):
        return write_run(out, settings | shared.describe(), shown, work, overwrite, means)


class _Checker:
    def __init__(self, index: Index, models: Models, verdict: str) -> None:
        self.index, self.models, self.verdict = index, models, verdict

    @cached_property
    def retriever(self) -> Retriever:
        return Retriever.load(self.index.encoder_name, self.index, self.models.placement)

    def check(self, given: Record) -> Asking[Record]:
        """A record that comes with its own quality keeps it, and our result is then measured against it."""
        record = {
            key: value for key, value in given.items() if key not in ("scores", "reasons", "uncertainty", "refused")
        }
        item = Item(record, self.models)
        has_own_quality = item.quality is not None and "factscore" not in record
        is_atomic = bool(item.answer.facts or self.models.generator)
        facts = (
            []
            if is_refusal(item.answer)
            else response_facts(item, [item.answer])[0]
            if is_atomic
            else sentence_texts(item.answer)
        )
        checks = (yield from self._judge(item, facts)) if facts else []
        share = fmean(check["supported"] for check in checks) if checks else 0.0
        doubt = 1 - fmean(check["support"] for check in checks) if checks else 1.0
        record |= {
            "checks": checks,
            "factscore": share,
            # The penalty counts atomic facts; it would punish an answer of nine full sentences as too short.
            "factscore_penalized": share * length_penalty(len(facts)) if facts and is_atomic else share,
            "quality": item.quality if has_own_quality else share,
            "scores": {"unsupported": doubt, "unsupported-share": 1 - share},
            "default_method": "unsupported",
            "uncertainty": doubt,
        }
        if not checks:
            return record | {"refused": True, "sentences": record.get("sentences", [])}
        if not is_atomic:
            old = record.get("sentences") or [{}] * len(facts)
            record["sentences"] = [
                (own if isinstance(own, dict) else {})
                | {
                    "text": check["text"],
                    "uncertainty": 1 - check["support"],
                    "scores": {"unsupported": 1 - check["support"]},
                }
                for own, check in zip(old, checks, strict=True)
            ]
        return {"sentences": []} | record

    def _judge(self, item: Item, facts: list[str]) -> Asking[list[dict[str, Any]]]:
        evidence = self._retrieve(item, facts)
        if self.verdict == "llm":
            assert self.models.generator
            questions = [_question(fact, own) for fact, own in zip(facts, evidence, strict=True)]
            supports = [found or 0.0 for found in self.models.generator.probabilities_of_true(questions)]
            details: list[dict[str, Any]] = [{} for _ in facts]
        else:
            passages = list(dict.fromkeys(passage for own in evidence for passage in own))
            matches = yield from grounded(self.models, facts, {n: Response(p.text) for n, p in enumerate(passages)})
            supports = list(map(best_support, matches))
            details = [strongest(own, "passage") for own in matches]
            for side in (side for own in details for side in own.values()):
                side["passage"] = passages[side["passage"]].id
        return [
            {"text": fact, "support": support, "supported": support >= _SUPPORTED_FROM, "passages": [p.id for p in own]}
            | detail
            for fact, support, own, detail in zip(facts, supports, evidence, details, strict=True)
        ]

    def _retrieve(self, item: Item, facts: list[str]) -> list[list[Passage]]:
        topic = str(item.record.get("topic") or "")
        rows = topic and (self.index.rows_where("title", [topic]) or self.index.rows_where("document", [topic]))
        if not rows:
            # Facts say "he" and "it"; the answer's first sentence says who.
            subject = item.answer.sentences[0].text
            found = self.retriever.search([f"{subject} {fact}" for fact in facts], _PASSAGES_PER_FACT)
            return [[hit.passage for hit in own] for own in found]
        passages = self.index.passages(rows)
        if len(rows) <= _PASSAGES_PER_FACT:
            return [passages] * len(facts)
        scores = self.retriever.query_encoder.embed(facts, "query") @ self.index.vectors(rows).T
        return [[passages[place] for place in np.argsort(-own)[:_PASSAGES_PER_FACT]] for own in scores]


def _question(fact: str, passages: list[Passage]) -> str:
    context = "\n\n".join(f"{passage.heading}\n{passage.text}".strip() for passage in passages)
    return f"{context}\n\nStatement: {fact}\nIs the statement true according to the text above?"
