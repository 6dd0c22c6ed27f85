"""T5's three kinds of attention, under the stock parameter names."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from ralm.common.dropout import Dropout
from ralm.common.packing import Packing
from ralm.reader.kernels import Projection
from ralm.reader.memory import Memory, Past


class Attention(nn.Module):
    def __init__(self, config: Any, layer: int) -> None:
        super().__init__()
        self.layer, self.heads, self.size = layer, config.num_heads, config.d_kv
        inner = self.heads * self.size
        self.q = Projection(config.d_model, inner)
        self.k = Projection(config.d_model, inner)
        self.v = Projection(config.d_model, inner)
        self.o = Projection(inner, config.d_model)
        self.dropout = Dropout(config.dropout_rate)

    @property
    def dropout_rate(self) -> float:
        return self.dropout.p if self.training else 0.0

    def by_head(self, states: Tensor) -> Tensor:
        return states.unflatten(-1, (self.heads, self.size))


class PositionBias(nn.Embedding):
    """A learned bias per head for each bucket of distances: one bucket per distance nearby, wider ones further off."""

    def __init__(self, config: Any, causal: bool) -> None:
        super().__init__(config.relative_attention_num_buckets, config.num_heads)
        self.causal, self.horizon = causal, config.relative_attention_max_distance

    def forward(self, positions: Tensor) -> Tensor:
        """For queries at `positions` and all keys up to the last of them: [1, heads, queries, keys]."""
        ahead = torch.arange(int(positions[-1]) + 1) - positions[:, None]
        buckets = self.num_embeddings if self.causal else self.num_embeddings // 2
        exact, distance = buckets // 2, ahead.abs()
        coarse = torch.log(distance.clamp(min=1) / exact) / math.log(self.horizon / exact) * (buckets - exact)
        bucket = torch.where(distance < exact, distance, (exact + coarse.long()).clamp(max=buckets - 1))
        if not self.causal:
            bucket = bucket + buckets * (ahead > 0)
        bias = super().forward(bucket.to(self.weight.device)).permute(2, 0, 1)[None].contiguous()
        return bias.masked_fill((ahead > 0).to(bias.device), -torch.inf) if self.causal else bias


class EncoderAttention(Attention):
    def forward(self, states: Tensor, bias: Tensor, packing: Packing) -> Tensor:
        def within_width(queries: Tensor, keys: Tensor) -> Tensor:
            return bias[..., : queries.shape[-2], : keys.shape[-2]]

        q, k, v = (self.by_head(project(states)) for project in (self.q, self.k, self.v))
        return self.o(packing.attend(q, k, v, within_width, self.dropout_rate))


class DecoderAttention(Attention):
    def forward(self, states: Tensor, bias: Tensor, past: Past | None) -> Tensor:
        q, k, v = (self.by_head(project(states)).transpose(2, 3) for project in (self.q, self.k, self.v))
        if past is not None:
            k, v = past.extend(self.layer, k, v)
        mixed = scaled_dot_product_attention(
            q.flatten(0, 1), k.flatten(0, 1), v.flatten(0, 1), bias.to(q.dtype), self.dropout_rate, scale=1.0
        )
        return self.o(mixed.transpose(1, 2).reshape(*states.shape[:-1], -1))


class CrossAttention(Attention):
    """Reads the encoder states as they are while there are few decoder tokens, and projects them once after that.

    q . (W_k m) = (W_k' q) . m and sum a (W_v m) = W_v (sum a m), so folding the key projection into the query and the
    value projection into the output needs no keys or values at all.
    """

    def forward(self, states: Tensor, memory: Memory, past: Past | None) -> Tensor:
        _, rows, steps, _ = states.shape
        q = self.by_head(self.q(states))  # [questions, rows, steps, heads, size]
        # Folding costs as much for `size` decoder tokens as projecting does once.
        is_long = rows * steps > self.size or (past is not None and rows * past.steps > 2 * self.size)
        project = is_long or self.layer in memory.projected or memory.attention_norms is not None
        mixed = self._projected(q, memory, keep=past is not None) if project else self._folded(q, memory)
        return self.o(mixed.flatten(-2))

    def _folded(self, q: Tensor, memory: Memory) -> Tensor:
        key_weight, value_weight = (part.weight.unflatten(0, (self.heads, self.size)) for part in (self.k, self.v))
        folded = torch.einsum("qrths,hsw->qrthw", q, key_weight)
        scores = folded.flatten(1, 3) @ memory.states.mT
        weights = self._weights(scores.unflatten(1, q.shape[1:4]), memory.bias[:, :, None, None])
        read = (weights.flatten(1, 3) @ memory.states).view(folded.shape)
        return torch.einsum("qrthw,hsw->qrths", read, value_weight)

    def _projected(self, q: Tensor, memory: Memory, keep: bool) -> Tensor:
        keys, values = memory.projected.get(self.layer) or (
            self.by_head(project(memory.states)).transpose(1, 2).contiguous() for project in (self.k, self.v)
        )
        if keep:
            memory.projected[self.layer] = keys, values
        scores = q.flatten(1, 2).transpose(1, 2) @ keys.mT  # [questions, heads, rows * steps, tokens]
        weights = self._weights(scores.unflatten(2, q.shape[1:3]), memory.bias[:, None, :, None])
        if memory.attention_norms is not None:
            memory.attention_norms.append((weights * values.float().norm(dim=-1)[:, :, None, None]).mean(1))
        return (weights.flatten(2, 3) @ values).transpose(1, 2).unflatten(1, q.shape[1:3])

    def _weights(self, scores: Tensor, bias: Tensor) -> Tensor:
        return self.dropout((scores + bias).softmax(-1).to(scores.dtype))
