"""Any causal or sequence-to-sequence model of transformers, decoded by the same search and hook as the reader."""

import inspect
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ralm.common.batching import chunks, map_by_length
from ralm.common.devices import Placement
from ralm.common.digests import derive_seed
from ralm.common.errors import UserError
from ralm.common.pretrained import loading, model_identity, text_only_tokenizer
from ralm.reader.decoding import Hypothesis, generate
from ralm.settings import Decoding
from uq.generators.base import Draw, Generator, Request
from uq.generators.thinking import without_thinking
from uq.hook import LogitHook, token_speller

_PLACEHOLDER = "\ue000"
_DECODER_TO_ENCODER_BUDGET = 8


class LocalGenerator(Generator):
    def __init__(self, name: str, device: str = "auto", dtype: str = "auto") -> None:
        self.name, self.placement = name, Placement.choose(device, dtype)

    def describe(self) -> dict[str, Any]:
        return {"model": model_identity(self.name)}

    @cached_property
    def tokenizer(self) -> Any:
        with loading("generator", self.name):
            from transformers import AutoTokenizer

            return AutoTokenizer.from_pretrained(self.name, trust_remote_code=False)

    @cached_property
    def model(self) -> Any:
        with loading("generator", self.name):
            from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM

            is_seq2seq = AutoConfig.from_pretrained(self.name, trust_remote_code=False).is_encoder_decoder
            kind = AutoModelForSeq2SeqLM if is_seq2seq else AutoModelForCausalLM
            model = kind.from_pretrained(self.name, dtype=self.placement.dtype, trust_remote_code=False)
        return model.to(self.placement.device)

    def draw(self, requests: Sequence[Request], decoding: Decoding) -> Iterator[Draw]:
        budget = _DECODER_TO_ENCODER_BUDGET * self.placement.token_budget
        for held in sorted({request.held for request in requests}):
            rest = replace(decoding, outputs=decoding.kept - held) if held else decoding
            numbers = [number for number, request in enumerate(requests) if request.held == held]
            for part in chunks(numbers, max(1, budget // (rest.width * rest.max_new_tokens))):
                prompts = [
                    self._prompt_tokens(requests[number].example.question, rest.max_new_tokens) for number in part
                ]
                sizes = [rest.width * (len(tokens) + rest.max_new_tokens) for tokens in prompts]
                seeds = [
                    derive_seed(rest.seed, held, requests[number].example.id, tokens)
                    for number, tokens in zip(part, prompts, strict=True)
                ]
                found = map_by_length(
                    partial(self._generate, rest), list(zip(prompts, seeds, strict=True)), sizes, budget
                )
                fields = {"decoding": "sample" if rest.is_sampling else "beam"}
                yield from (Draw(number, responses, fields) for number, responses in zip(part, found, strict=True))

    @torch.no_grad()
    def logprobs(self, prompt: str, text: str) -> dict[str, Any]:
        """The end token counts, as it does in a sampled response."""
        follows_a_word = not (
            self.tokenizer.chat_template or self.model.config.is_encoder_decoder or prompt[-1:].isspace()
        )
        targets = [
            *self._text_only.encode(" " * follows_a_word + text.strip(), add_special_tokens=False).ids,
            self._ends[0],
        ]
        inputs, device = self._prompt_tokens(prompt, len(targets)), self.placement.device
        if self.model.config.is_encoder_decoder:
            logits = self.model(
                torch.tensor([inputs], device=device), labels=torch.tensor([targets], device=device)
            ).logits
        else:
            logits = self.model(torch.tensor([inputs + targets[:-1]], device=device)).logits[:, len(inputs) - 1 :]
        hook, first_row = LogitHook(), torch.zeros((1, 1), dtype=torch.long, device=device)
        for step, token in enumerate(targets):
            hook([0], logits[:, step, None].float().log_softmax(-1), first_row, first_row + token)
        return {"text": text} | hook.trace(0, Hypothesis(tuple(targets), (0,) * len(targets)), self._spell)

    @torch.no_grad()
    def _generate(self, decoding: Decoding, batch: list[tuple[list[int], int]]) -> list[list[dict[str, Any]]]:
        hook = LogitHook()
        steps = _Steps(self.model, [tokens for tokens, _ in batch])
        found = generate(steps, decoding, [seed for _, seed in batch], self._ends, hook)
        return [
            [self._response(hook, n, output, rank == 0) for rank, output in enumerate(own)]
            for n, own in enumerate(found)
        ]

    def _response(self, hook: LogitHook, question: int, output: Hypothesis, is_first: bool) -> dict[str, Any]:
        has_ended = output.tokens[-1] in self._ends
        text = self.tokenizer.decode(output.tokens[:-1] if has_ended else output.tokens, skip_special_tokens=True)
        response = without_thinking({"text": text} | hook.trace(question, output, self._spell, is_first))
        return response | {"finish": "stop" if has_ended else "length"}

    @cached_property
    def _ends(self) -> list[int]:
        declared = self.model.generation_config.eos_token_id
        ends = [self.tokenizer.eos_token_id, *(declared if isinstance(declared, list) else [declared])]
        return list(dict.fromkeys(end for end in ends if end is not None))

    @cached_property
    def _text_only(self) -> Any:
        return text_only_tokenizer(self.tokenizer)

    @cached_property
    def _spell(self) -> Any:
        return token_speller(self.tokenizer)

    def _prompt_tokens(self, prompt: str, new_tokens: int) -> list[int]:
        tokens = self._chat_tokens(prompt) if self.tokenizer.chat_template else self._text_only.encode(prompt).ids
        tokens = tokens or [self.tokenizer.bos_token_id or self._ends[0]]
        window = getattr(self.model.config, "max_position_embeddings", None)
        needed = max(len(tokens), new_tokens) if self.model.config.is_encoder_decoder else len(tokens) + new_tokens
        if window and needed > window:
            raise UserError(
                f"A prompt of {len(tokens)} tokens and {new_tokens} new ones do not fit the {window} of {self.name}: "
                f"{prompt[:50]!r}. Shorten it, or lower --max-new-tokens."
            )
        return tokens

    def _chat_tokens(self, prompt: str) -> list[int]:
        def rendered(content: str) -> str:
            turn = [{"role": "user", "content": content}]
            return self.tokenizer.apply_chat_template(turn, tokenize=False, add_generation_prompt=True)

        encode = partial(self.tokenizer.encode, add_special_tokens=False)
        as_text = self._text_only.encode(prompt, add_special_tokens=False).ids
        if as_text == encode(prompt):
            return encode(rendered(prompt))
        # The prompt spells a control token, so it is tokenised apart from the template.
        before, _, after = rendered(_PLACEHOLDER).partition(_PLACEHOLDER)
        return encode(before) + as_text + encode(after)


class _Steps:
    """A transformers model with its cache. The prompt is read once, and its rows are then copied for each sample."""

    def __init__(self, model: Any, prompts: list[list[int]]) -> None:
        self.model, self.is_seq2seq = model, model.config.is_encoder_decoder
        side = "right" if self.is_seq2seq else "left"
        rows = [torch.tensor(tokens, device=model.device) for tokens in prompts]
        self.prompts = pad_sequence(rows, batch_first=True, padding_side=side)
        self.mask = pad_sequence(list(map(torch.ones_like, rows)), batch_first=True, padding_side=side)
        self.encoded: Any = model.get_encoder()(self.prompts, attention_mask=self.mask)[0] if self.is_seq2seq else None
        self.accepted = inspect.signature(model.forward).parameters
        self.cache: Any = None
        self.cache_name = "cache" if "cache" in self.accepted else "past_key_values"  # Renamed during version 5.
        self.rows = 1

    def start(self) -> Tensor:
        if not self.is_seq2seq:
            return self._forward(self.prompts)
        return self._forward(torch.full_like(self.prompts[:, :1], self.model.generation_config.decoder_start_token_id))

    def advance(self, questions: Tensor, parents: Tensor, tokens: Tensor) -> Tensor:
        chosen = (questions[:, None] * self.rows + parents).flatten()
        if not torch.equal(chosen, torch.arange(len(self.mask), device=chosen.device)):
            self.cache.reorder_cache(chosen)
            self.mask = self.mask[chosen]
            self.encoded = self.encoded[chosen] if self.is_seq2seq else None
        self.rows = tokens.shape[1]
        if not self.is_seq2seq:
            self.mask = torch.nn.functional.pad(self.mask, (0, 1), value=1)
        return self._forward(tokens.reshape(-1, 1))

    def _forward(self, tokens: Tensor) -> Tensor:
        inputs: dict[str, Any] = {"decoder_input_ids": tokens, "encoder_outputs": (self.encoded,)}
        if not self.is_seq2seq:
            optional = {
                "position_ids": (self.mask.cumsum(1) - 1).clamp(min=0)[:, -tokens.shape[1] :],
                "logits_to_keep": 1,
            }
            inputs = {"input_ids": tokens} | {name: value for name, value in optional.items() if name in self.accepted}
        output = self.model(**inputs, attention_mask=self.mask, use_cache=True, **{self.cache_name: self.cache})
        self.cache = getattr(output, self.cache_name, None)
        if self.cache is None:
            raise UserError(f"{self.model.name_or_path} keeps no attention cache. Serve it, and use --base-url.")
        return output.logits[:, -1].float().unflatten(0, (-1, self.rows))
