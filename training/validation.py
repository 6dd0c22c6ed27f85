"""How a checkpoint does on held-out examples."""

from itertools import groupby

import torch

from ralm.atlas import Atlas
from ralm.common.batching import chunks
from ralm.reader.t5 import pad_targets
from ralm.settings import Decoding
from ralm.tasks.grading import grade
from training.data import Lesson

_LESSONS_AT_ONCE = 16
_SUMS = ("loss", "tokens", "right", "graded")


@torch.no_grad()
def validation_sums(atlas: Atlas, lessons: list[Lesson]) -> dict[str, float]:
    """Sums, so that ranks can add theirs. Answers are decoded greedily."""
    sums = dict.fromkeys(_SUMS, 0.0)
    kinds = groupby(sorted(lessons, key=_kind), _kind)
    for batch in (own for _, alike in kinds for own in chunks(alike, _LESSONS_AT_ONCE)):
        examples = [lesson.example for lesson in batch]
        readings = atlas.prepare(examples, atlas.retrieve(examples))
        memory = atlas.fuse(atlas.encode([reading.inputs for reading in readings]), readings)
        targets = pad_targets([[lesson.target] for lesson in batch], atlas.placement.device)
        sums["loss"] -= atlas.network.target_logprobs(targets, memory).sum().item()
        sums["tokens"] += sum(len(lesson.target) for lesson in batch)
        if examples[0].gold:
            atlas.decode(readings, memory, Decoding(beams=1), None)
            sums["right"] += sum(grade(own.texts[0], own.example.gold, bool(own.example.options)) for own in readings)
            sums["graded"] += len(readings)
    return sums


def _kind(lesson: Lesson) -> tuple[bool, bool]:
    return bool(lesson.example.gold), bool(lesson.example.options)


def validation_metrics(sums_by_rank: list[dict[str, float]]) -> dict[str, float]:
    loss, tokens, right, graded = (sum(own[key] for own in sums_by_rank) for key in _SUMS)
    return {"eval_loss": loss / tokens} | ({"eval_accuracy": right / graded} if graded else {})


def merit(metrics: dict[str, float]) -> list[float]:
    """What makes a checkpoint the best: accuracy where there is one, then loss."""
    return [metrics.get("eval_accuracy", 0.0), -metrics["eval_loss"]]
