"""T5, T5 v1.1 and Flan-T5 as a Fusion-in-Decoder network, for training and inference alike.

Parameters have the stock names, so weights pass to and from transformers unchanged.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from torch.nn.functional import gelu, relu, rms_norm, silu
from torch.utils.checkpoint import checkpoint

from ralm.common.dropout import Dropout
from ralm.common.errors import UserError
from ralm.common.packing import Packing
from ralm.common.pretrained import loading
from ralm.reader.attention import CrossAttention, DecoderAttention, EncoderAttention, PositionBias
from ralm.reader.kernels import Projection, tanh_gelu
from ralm.reader.memory import Memory, Past

_ACTIVATIONS: dict[str, Any] = {
    "relu": relu,
    "gelu": gelu,
    "gelu_new": tanh_gelu,
    "silu": silu,
}


class Norm(nn.Module):
    def __init__(self, config: Any) -> None:
        super().__init__()
        self.weight, self.epsilon = nn.Parameter(torch.ones(config.d_model)), config.layer_norm_epsilon

    def forward(self, states: Tensor) -> Tensor:
        return rms_norm(states, self.weight.shape, self.weight.to(states.dtype), self.epsilon).to(self.weight.dtype)


class FeedForward(nn.Module):
    def __init__(self, config: Any) -> None:
        super().__init__()
        self.activation, self.is_gated = _ACTIVATIONS[config.dense_act_fn], config.is_gated_act
        if self.is_gated:
            self.wi_0 = Projection(config.d_model, config.d_ff)
            self.wi_1 = Projection(config.d_model, config.d_ff)
        else:
            self.wi = Projection(config.d_model, config.d_ff)
        self.wo = Projection(config.d_ff, config.d_model)
        self.dropout = Dropout(config.dropout_rate)

    def forward(self, states: Tensor) -> Tensor:
        inner = self.activation(self.wi_0(states) if self.is_gated else self.wi(states))
        if self.is_gated:
            gate = self.wi_1(states)
            inner = inner * gate if torch.is_grad_enabled() else inner.mul_(gate)
        return self.wo(self.dropout(inner))


class Residual(nn.Module):
    def __init__(self, config: Any, name: str, inner: nn.Module) -> None:
        super().__init__()
        self.inner_name = name
        self.add_module(name, inner)
        self.layer_norm = Norm(config)
        self.dropout = Dropout(config.dropout_rate)

    def forward(self, states: Tensor, *context: Any) -> Tensor:
        return states + self.dropout(getattr(self, self.inner_name)(self.layer_norm(states), *context))


class Block(nn.Module):
    """The first block of a stack owns the position bias, and hands it on to the others."""

    def __init__(self, config: Any, layer: int, is_decoder: bool) -> None:
        super().__init__()
        attention = DecoderAttention(config, layer) if is_decoder else EncoderAttention(config, layer)
        if layer == 0:
            attention.relative_attention_bias = PositionBias(config, causal=is_decoder)
        self.layer = nn.ModuleList([Residual(config, "SelfAttention", attention)])
        if is_decoder:
            self.layer.append(Residual(config, "EncDecAttention", CrossAttention(config, layer)))
        self.layer.append(Residual(config, "DenseReluDense", FeedForward(config)))

    def forward(
        self, states: Tensor, bias: Tensor | None, positions: Tensor, layout: Any, memory: Memory | None
    ) -> tuple[Tensor, Tensor]:
        if bias is None:
            bias = self.get_submodule("layer.0.SelfAttention.relative_attention_bias")(positions)
        states = self.layer[0](states, bias, layout)
        if memory is not None:
            states = self.layer[1](states, memory, layout)
        return self.layer[-1](states), bias


class Stack(nn.Module):
    def __init__(self, config: Any, is_decoder: bool) -> None:
        super().__init__()
        depth = config.num_decoder_layers if is_decoder else config.num_layers
        self.block = nn.ModuleList(Block(config, layer, is_decoder) for layer in range(depth))
        self.final_layer_norm = Norm(config)
        self.dropout = Dropout(config.dropout_rate)
        self.recompute = False

    def forward(self, states: Tensor, positions: Tensor, layout: Any, memory: Memory | None = None) -> Tensor:
        # The residual stream stays in fp32: T5's grows to tens of thousands, where bf16 has steps of hundreds.
        states, bias = self.dropout(states.float()), None
        for block in self.block:
            arguments = (states, bias, positions, layout, memory)
            recompute = self.recompute and torch.is_grad_enabled()
            states, bias = checkpoint(block, *arguments, use_reentrant=False) if recompute else block(*arguments)
        return self.dropout(self.final_layer_norm(states))


class FusionT5(nn.Module):
    def __init__(self, config: Any, weights: dict[str, Tensor]) -> None:
        super().__init__()
        self.config = config
        with torch.device("meta"):
            self.shared = nn.Embedding(config.vocab_size, config.d_model)
            self.encoder = Stack(config, is_decoder=False)
            self.decoder = Stack(config, is_decoder=True)
            self.lm_head = Projection(config.d_model, config.vocab_size)
        self.load_state_dict({name: weights[name] for name in self.state_dict()}, assign=True)
        if torch.equal(self.shared.weight, self.lm_head.weight):
            self.lm_head.weight = self.shared.weight
        self.eval()

    @classmethod
    def load(cls, name: str, dtype: torch.dtype = torch.float32) -> "FusionT5":
        with loading("reader", name):
            from transformers import AutoConfig, T5ForConditionalGeneration

            config = AutoConfig.from_pretrained(name, trust_remote_code=False)
            if config.model_type != "t5":
                raise UserError(f"The reader must be a T5, but {name} is a {config.model_type} model.")
            stock, report = T5ForConditionalGeneration.from_pretrained(name, dtype=dtype, output_loading_info=True)
        if missing := sorted(report["missing_keys"]):
            raise UserError(f"The reader {name} lacks {len(missing)} of its weights, such as {missing[0]}.")
        return cls(stock.config, stock.state_dict())

    def save(self, folder: Path, weights: dict[str, Tensor] | None = None) -> None:
        weights = dict(weights or self.state_dict())
        if torch.equal(weights["lm_head.weight"], weights["shared.weight"]):
            del weights["lm_head.weight"]
        folder.mkdir(parents=True, exist_ok=True)
        contiguous = {name: weight.contiguous() for name, weight in weights.items()}
        save_file(contiguous, folder / "model.safetensors", metadata={"format": "pt"})
        # Every version of transformers reads from this flag whether to scale the decoder's output.
        config = self.config.to_diff_dict() | {"tie_word_embeddings": self.config.scale_decoder_outputs}
        (folder / "config.json").write_text(json.dumps(config, indent=2))

    @property
    def device(self) -> torch.device:
        return self.shared.weight.device

    def encode(self, sequences: Sequence[Sequence[int]]) -> list[Tensor]:
        """Each sequence on its own: [length, width] each."""
        packing = Packing(list(map(len, sequences)), self.device)
        embedded = self.shared(packing.pack(sequences))
        return packing.unpack(self.encoder(embedded, torch.arange(packing.longest), packing))

    def decode(self, tokens: Tensor, memory: Memory, past: Past | None = None) -> Tensor:
        """Decoder inputs [questions, rows, steps] -> states that `logits` reads."""
        start = past.steps if past else 0
        states = self.decoder(self.shared(tokens), torch.arange(start, start + tokens.shape[-1]), past, memory)
        if past:
            past.steps += tokens.shape[-1]
        return states

    def decode_targets(self, targets: Tensor, memory: Memory) -> Tensor:
        """Teacher forcing: the states that predict `targets`, whose padding is negative."""
        start = torch.full_like(targets[..., :1], self.config.decoder_start_token_id)
        return self.decode(torch.cat([start, targets[..., :-1].clamp(min=0)], -1), memory)

    def logits(self, states: Tensor) -> Tensor:
        if self.config.scale_decoder_outputs:
            states = states * self.config.d_model**-0.5
        return self.lm_head(states).float()

    def target_logprobs(self, targets: Tensor, memory: Memory, temperature: float = 1.0) -> Tensor:
        """The log-probability of each target token, and 0 at padding: [questions, rows, steps]."""
        is_real = targets >= 0
        logits = self.logits(self.decode_targets(targets, memory)[is_real])
        losses = nn.functional.cross_entropy(logits / temperature, targets[is_real], reduction="none")
        return losses.new_zeros(targets.shape).masked_scatter(is_real, -losses)


def pad_targets(targets: Sequence[Sequence[Sequence[int]]], device: torch.device) -> Tensor:
    """Token lists by question and row -> [questions, rows, steps], padded with -1."""
    rows = max(map(len, targets))
    steps = max(len(tokens) for own in targets for tokens in own)
    filled = [[*own, *[[]] * (rows - len(own))] for own in targets]
    return torch.tensor([[[*tokens, *[-1] * (steps - len(tokens))] for tokens in own] for own in filled], device=device)


class T5Steps:
    """The reader as a model that decoding can step through."""

    def __init__(self, network: FusionT5, memory: Memory) -> None:
        self.network, self.memory, self.past = network, memory, Past()

    def start(self) -> Tensor:
        start = self.network.config.decoder_start_token_id
        return self._step(torch.full((len(self.memory.states), 1), start, device=self.network.device))

    def advance(self, questions: Tensor, parents: Tensor, tokens: Tensor) -> Tensor:
        if len(questions) < len(self.memory.states):
            self.memory = self.memory.select(questions)
        self.past.select(questions, parents)
        return self._step(tokens)

    def _step(self, tokens: Tensor) -> Tensor:
        return self.network.logits(self.network.decode(tokens[..., None], self.memory, self.past)[:, :, 0])
