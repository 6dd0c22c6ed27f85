"""One question at a time, 5 beams, with what uncertainty needs: against `generate` with its logits."""

import json
from random import Random
from time import perf_counter
from typing import Any

import torch
from torch.nn.utils.rnn import pad_sequence
from transformers import T5ForConditionalGeneration
from transformers.modeling_outputs import BaseModelOutput

from ralm import Atlas, Decoding, Example, Passage, load_examples
from ralm.common.pretrained import quiet_transformers
from ralm_lab.demo import CORPUS, QUESTIONS
from uq import LogitHook

DECODING = Decoding(beams=5)


def examples(count: int, passages: int) -> list[Example]:
    """The demo's questions, each with passages of 60 to 100 words as an index has them."""
    texts = [json.loads(line)["text"] for line in CORPUS.read_text().splitlines()]
    random = Random(0)

    def passage() -> Passage:
        return Passage("", "", "", " ".join(" ".join(random.sample(texts, 4)).split()[: random.randint(60, 100)]))

    questions = random.sample(load_examples("qa", QUESTIONS), count)
    return [Example(own.question, passages=tuple(passage() for _ in range(passages))) for own in questions]


def ours(atlas: Atlas, example: Example) -> list[float]:
    [reading] = atlas.read([example], atlas.retrieve([example]), DECODING, LogitHook)
    return [sum(reading.observer.trace(0, output, str)["logprobs"]) for output in reading.outputs]


@torch.inference_mode()
def stock(model: Any, atlas: Atlas, example: Example) -> list[float]:
    """Padded only to the longest passage, and with the padding taken out before the decoder."""
    inputs = [torch.tensor(own, device=model.device) for own in atlas.prompter.inputs(example, example.passages)[0]]
    mask = pad_sequence([torch.ones_like(own) for own in inputs], batch_first=True)
    states = model.encoder(pad_sequence(inputs, batch_first=True), attention_mask=mask)[0][mask.bool()]
    output = model.generate(
        encoder_outputs=BaseModelOutput(states[None]),
        num_beams=DECODING.width,
        num_return_sequences=DECODING.kept,
        length_penalty=0.0,
        max_new_tokens=DECODING.max_new_tokens,
        output_scores=True,
        output_logits=True,
        return_dict_in_generate=True,
    )
    return output.sequences_scores.tolist()


def run(model: str, passages: int, questions: int, dtype: str) -> dict[str, Any]:
    atlas = Atlas.load(model, passages=passages, prior="off", dtype=dtype)
    with quiet_transformers():
        peer = T5ForConditionalGeneration.from_pretrained(model, dtype=atlas.placement.dtype).to(atlas.placement.device)
    our_seconds = peer_seconds = difference = 0.0
    for number, example in enumerate(examples(questions + 1, passages)):
        start = perf_counter()
        found = ours(atlas, example)
        middle = perf_counter()
        expected = stock(peer, atlas, example)
        if number:  # The first warms both up.
            our_seconds, peer_seconds = our_seconds + middle - start, peer_seconds + perf_counter() - middle
        difference = max(difference, *(abs(a - b) for a, b in zip(found, expected, strict=True)))
    if atlas.placement.dtype == torch.float32 and difference > 1e-3:
        raise SystemExit(f"The beams' log-probabilities differ from transformers' by {difference}.")
    return {
        "precision": f"{atlas.placement.dtype} on {atlas.placement.device}",
        "ralm, seconds per answer": our_seconds / questions,
        "transformers, seconds per answer": peer_seconds / questions,
        "ratio": peer_seconds / our_seconds,
        "largest difference in a beam's score": difference,
    }
