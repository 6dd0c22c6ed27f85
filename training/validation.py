"""How a checkpoint does on held-out examples."""

from collections import Counter

import torch

from ralm.atlas import Atlas, attention_prior
from ralm.common.batching import chunks
from ralm.reader.memory import Memory
from ralm.reader.t5 import pad_targets
from ralm.settings import Decoding
from ralm.tasks.grading import grade
from training.data import Lesson

_LESSONS_AT_ONCE = 16


@torch.no_grad()
def validation_sums(atlas: Atlas, lessons: list[Lesson]) -> Counter[str]:
    """Sums, so that ranks can add theirs. Answers are decoded greedily."""
    sums: Counter[str] = Counter()
    for batch in chunks(lessons, _LESSONS_AT_ONCE):
        examples = [lesson.example for lesson in batch]
        hits = atlas.retrieve(examples)
        inputs = [
            atlas.prompter.inputs(e, [hit.passage for hit in own])[0] for e, own in zip(examples, hits, strict=True)
        ]
        memory = Memory.fuse(atlas.encode(inputs), [attention_prior(own, atlas.prior) for own in hits])
        targets = pad_targets([[lesson.target] for lesson in batch], atlas.placement.device)
        sums.update(loss=-atlas.network.target_logprobs(targets, memory).sum().item(), tokens=int((targets >= 0).sum()))
        gradable = [place for place, example in enumerate(examples) if example.gold]
        for reading in atlas.read([examples[p] for p in gradable], [hits[p] for p in gradable], Decoding(beams=1)):
            sums.update(
                right=int(grade(reading.texts[0], reading.example.gold, bool(reading.example.options))), graded=1
            )
    return sums


def validation_metrics(sums_by_rank: list[Counter[str]]) -> dict[str, float]:
    loss, tokens, right, graded = (
        sum(own[key] for own in sums_by_rank) for key in ("loss", "tokens", "right", "graded")
    )
    return {"eval_loss": loss / tokens} | ({"eval_accuracy": right / graded} if graded else {})


def merit(metrics: dict[str, float]) -> list[float]:
    """What makes a checkpoint the best: accuracy where there is one, then loss."""
    return [metrics.get("eval_accuracy", 0.0), -metrics["eval_loss"]]
