"""One update of the weights: accumulation over micro-batches and ranks, clipping, and the learning-rate schedule."""

import math
from contextlib import nullcontext
from typing import Any

import torch

from ralm.common.batching import chunks, is_out_of_memory
from ralm.common.digests import derive_seed
from ralm.common.progress import notice
from training.data import Lesson
from training.learner import Learner
from training.recipe import Recipe


def rate_factor(recipe: Recipe, step: int) -> float:
    """ATLAS's schedules, which end at a tenth of the rate. A run shorter than its warm-up warms up for half."""
    warmup = recipe.warmup if recipe.warmup < recipe.steps else recipe.steps // 2
    if step < warmup:
        return 0.1 + 0.9 * step / warmup if recipe.schedule == "linear" else (step + 1) / warmup
    done = (step - warmup) / (recipe.steps - warmup)
    return {"linear": 1 - 0.9 * done, "cosine": 0.1 + 0.9 * math.cos(math.pi * done / 2), "fixed": 1.0}[recipe.schedule]


class Stepper:
    def __init__(self, learner: Learner, accelerator: Any) -> None:
        recipe = learner.recipe
        self.recipe, self.accelerator = recipe, accelerator
        self.micro_batch_size = min(recipe.micro_batch_size or recipe.batch_size, recipe.batch_size)
        groups = [
            {"params": [p for p in part.parameters() if p.requires_grad], "lr": rate, "peak": rate}
            for part, rate in ((learner.reader, recipe.reader_lr), (learner.encoders, recipe.retriever_lr))
        ]
        optimizer = torch.optim.AdamW(
            [group for group in groups if group["params"]], eps=1e-6, weight_decay=recipe.weight_decay, fused=True
        )
        self.model, self.optimizer = accelerator.prepare(learner, optimizer)

    def step(self, step: int, lessons: list[Lesson]) -> dict[str, float]:
        """`lessons` is the whole batch. The weights stay as they are if any of the figures returned is not finite."""
        recipe = self.recipe
        while (totals := self._gradients_if_they_fit(step, lessons)) is None:
            self.optimizer.zero_grad()
            self.micro_batch_size = -(-self.micro_batch_size // 2)
            notice(f"Out of memory. Going on with micro_batch_size={self.micro_batch_size}.")
        reader_loss, retriever_loss = self.accelerator.reduce(totals, "sum").tolist()
        norms = []
        for group in self.optimizer.param_groups:
            group["lr"] = group["peak"] * rate_factor(recipe, step)
            norm = torch.nn.utils.clip_grad_norm_(group["params"], recipe.clip_norm)
            norms.append(float(norm.full_tensor() if hasattr(norm, "full_tensor") else norm))
        figures = {"reader_loss": reader_loss, "retriever_loss": retriever_loss, "gradient_norm": math.hypot(*norms)}
        if all(map(math.isfinite, figures.values())):
            self.optimizer.step()
        self.optimizer.zero_grad()
        return figures | {"lr": self.optimizer.param_groups[0]["lr"]}

    def _gradients_if_they_fit(self, step: int, lessons: list[Lesson]) -> torch.Tensor | None:
        try:
            return self._gradients(step, lessons)
        except (MemoryError, RuntimeError) as error:
            # One of several ranks cannot start again: the others are waiting for its gradients.
            if not is_out_of_memory(error) or self.micro_batch_size == 1 or self.accelerator.num_processes > 1:
                raise
            return None

    def _gradients(self, step: int, lessons: list[Lesson]) -> torch.Tensor:
        """Accumulates them, and gives this rank's shares of the two losses."""
        recipe, accelerator = self.recipe, self.accelerator
        ranks, rank = accelerator.num_processes, accelerator.process_index
        torch.manual_seed(derive_seed(recipe.seed, "dropout", step, rank))
        tokens = sum(len(lesson.target) for lesson in lessons)
        # As in ATLAS, the distillation losses are means over examples and passages.
        counts = [tokens, tokens if recipe.retriever_loss == "emdr2" else len(lessons) * max(1, recipe.passages)]
        micro_batches = list(chunks(lessons[rank::ranks], self.micro_batch_size))
        totals = torch.zeros(2, device=accelerator.device)
        for number, micro_batch in enumerate(micro_batches, 1):
            # FSDP would hold whole gradients between micro-batches if it did not synchronise.
            holds_back = number < len(micro_batches) and not accelerator.is_fsdp2
            with accelerator.no_sync(self.model) if holds_back else nullcontext():
                losses = torch.stack(
                    [loss / count for loss, count in zip(self.model(micro_batch), counts, strict=True)]
                )
                accelerator.backward(losses.sum() * ranks)  # Ranks average their gradients; these are shares of a sum.
            totals += losses.detach()
        return totals
