"""One question at a time, 5 beams, with what uncertainty needs: against `generate` with its logits."""

from collections.abc import Iterator
from functools import partial
from statistics import median
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import T5ForConditionalGeneration
from transformers.modeling_outputs import BaseModelOutput

from benchmarks.inputs import Inputs
from benchmarks.measuring import Comparison, agree, flops_per_second, in_turn, matrix_weights
from ralm import Atlas, Decoding, Example
from ralm.common.pretrained import quiet_transformers
from uq import LogitHook

DECODING = Decoding(beams=5)


def load_stock(inputs: Inputs, dtype: torch.dtype) -> Any:
    with quiet_transformers():
        return T5ForConditionalGeneration.from_pretrained(inputs.reader, dtype=dtype).to(inputs.placement.device)


def stock_states(model: Any, atlas: Atlas, example: Example, width: int | None = None) -> tuple[Any, Tensor]:
    """Padded to the longest passage, with the padding taken out before the decoder; or to `width`, with it left in."""
    rows = atlas.prompter.inputs(example, example.passages)[0]
    longest = max(width or 0, *map(len, rows))
    tokens = torch.tensor([[*row, *[-1] * (longest - len(row))] for row in rows], device=model.device)
    states, mask = model.encoder(tokens.clamp(min=0), attention_mask=(tokens >= 0).long())[0], tokens >= 0
    states, mask = (states.flatten(0, 1), mask.flatten()) if width else (states[mask], mask[mask])
    return BaseModelOutput(states[None]), mask[None].long()


def encoder_seconds(atlas: Atlas, examples: list[Example], inputs: Inputs) -> float:
    """What the encoder's matrix products take at this machine's best rate."""
    tokens = median(sum(map(len, atlas.prompter.inputs(own, own.passages)[0])) for own in examples)
    return 2 * tokens * matrix_weights(atlas.network.encoder) / flops_per_second(inputs.placement)


def _ours(atlas: Atlas, example: Example, per_passage: bool = False) -> list[float]:
    [reading] = atlas.read([example], atlas.retrieve([example]), DECODING, LogitHook, per_passage)
    return [sum(reading.observer.trace(0, output, str)["logprobs"]) for output in reading.outputs]


@torch.inference_mode()
def _stock(model: Any, atlas: Atlas, example: Example) -> list[float]:
    output = model.generate(
        encoder_outputs=stock_states(model, atlas, example)[0],
        num_beams=DECODING.width,
        num_return_sequences=DECODING.kept,
        length_penalty=0.0,
        max_new_tokens=DECODING.max_new_tokens,
        output_scores=True,
        output_logits=True,
        return_dict_in_generate=True,
    )
    return output.sequences_scores.tolist()


def run(inputs: Inputs) -> Iterator[Comparison]:
    atlas = Atlas.load(inputs.reader, passages=20, prior="off", device=inputs.device, dtype=inputs.dtype)
    peers = {dtype: load_stock(inputs, dtype) for dtype in dict.fromkeys([inputs.placement.dtype, torch.float32])}
    for passages in (5, 20):
        examples = inputs.examples(inputs.sized(5), passages)
        sides = [partial(_ours, atlas), partial(_ours, atlas, per_passage=True)]
        sides += [partial(_stock, peer, atlas) for peer in peers.values()]
        ours, with_signals, *stock = in_turn(sides, examples, warm_up=inputs.examples(1, 1)[0])
        note = agree("beam scores", np.abs(np.subtract(ours.results, stock[0].results)).max(), inputs.placement)
        floor = encoder_seconds(atlas, examples, inputs)
        for dtype, theirs in zip(peers, stock, strict=True):
            yield Comparison(f"Answer, {passages} passages", ours, f"transformers, {dtype}", theirs, floor, note)
        added = f"adds {with_signals.seconds / ours.seconds - 1:.0%}"
        yield Comparison("The same with each passage's likelihood", with_signals, note=added)
