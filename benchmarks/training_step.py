"""Forward, backward and AdamW for one example with 10 passages, dropout 0.1: against a stock T5 used for fusion."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from benchmarks.answering import encoder_seconds, load_stock, stock_states
from benchmarks.inputs import Inputs
from benchmarks.measuring import Comparison, agree, in_turn
from ralm import Example
from ralm.common.devices import Placement
from training.data import Lesson
from training.learner import Learner, load_atlas
from training.recipe import Recipe

_PASSAGES, _ATLAS_WIDTH = 10, 512


def run(inputs: Inputs) -> Iterator[Comparison]:
    placement = inputs.placement
    recipe = Recipe(data=["unused"], reader=inputs.reader, passages=_PASSAGES, dropout=0.1)
    atlas = load_atlas(recipe, None, None, Placement(placement.device, torch.float32))
    learner, stock = Learner(atlas, recipe), load_stock(inputs, torch.float32)

    def our_loss(example: Example) -> Any:
        target = atlas.prompter.gold_target(example)
        return learner([Lesson(example, target)])[0] / len(target)

    def stock_loss(width: int | None, example: Example) -> Any:
        states, mask = stock_states(stock, atlas, example, width)
        labels = torch.tensor([atlas.prompter.gold_target(example)], device=placement.device)
        return stock(encoder_outputs=states, attention_mask=mask, labels=labels).loss

    def stepper(model: Any) -> Any:
        # With no learning rate the work is the same, and the two models stay equal.
        optimizer = torch.optim.AdamW(model.parameters(), lr=0.0, fused=True)

        def step(loss_of: Any, example: Example) -> None:
            with torch.autocast(placement.device.type, torch.bfloat16, placement.dtype == torch.bfloat16):
                loss = loss_of(example)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()

        return step

    our_step, stock_step = stepper(learner), stepper(stock.train())
    sides = [partial(our_step, our_loss), *(partial(stock_step, partial(stock_loss, w)) for w in (None, _ATLAS_WIDTH))]
    examples, [small] = inputs.examples(inputs.sized(2), _PASSAGES), inputs.examples(1, 1)
    ours, longest, padded = in_turn(sides, examples, warm_up=small)
    with torch.no_grad():
        Learner(atlas, recipe.model_copy(update={"dropout": 0.0}))
        stock.eval()
        [checked] = inputs.examples(1, 2)
        difference = abs(float(our_loss(checked) - stock_loss(None, checked)))
    note, floor = agree("losses without dropout", difference, placement), 3 * encoder_seconds(atlas, examples, inputs)
    work = f"Training step, {_PASSAGES} passages"
    yield Comparison(work, ours, "stock T5, padded to the longest", longest, floor, note)
    yield Comparison(work, ours, f"stock T5, padded to {_ATLAS_WIDTH}", padded, floor, note)
