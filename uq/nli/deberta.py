"""A lean forward pass over a stock DeBERTa-v2 or v3 classifier.

The stock one pads, projects all relative positions again for every batch, and multiplies each token with all of them.
Here sequences are packed, positions are projected once, and a sequence meets only the distances that it can hold.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ralm.common.packing import Packing


def is_supported(config: Any) -> bool:
    """The layout of the DeBERTa-v3 family."""
    return (
        config.model_type == "deberta-v2"
        and config.relative_attention
        and getattr(config, "share_att_key", False)
        and set(config.pos_att_type or ()) == {"c2p", "p2c"}
        and getattr(config, "position_buckets", 0) > 0
        and not (config.position_biased_input or config.type_vocab_size or getattr(config, "conv_kernel_size", 0))
        and getattr(config, "embedding_size", config.hidden_size) == config.hidden_size
    )


class PackedDeberta:
    @torch.no_grad()
    def __init__(self, model: Any, window: int) -> None:
        from transformers.models.deberta_v2.modeling_deberta_v2 import make_log_bucket_position

        self.model, self.window, self.heads = model, window, model.config.num_attention_heads
        encoder = model.deberta.encoder
        self.layers, buckets = encoder.layer, encoder.position_buckets
        distances = torch.arange(1 - window, window)
        rows = make_log_bucket_position(distances, buckets, encoder.max_relative_positions).long() + buckets
        rows = rows.clamp(0, 2 * buckets - 1).to(model.device)
        table = encoder.get_rel_embedding()
        self.scale = (3 * self.layers[0].attention.self.attention_head_size) ** -0.5
        # [heads, size, distances]: as keys from the largest distance down, as queries from the smallest up.
        self.positions = [
            (
                self._by_head(layer.attention.self.key_proj(table))[rows.flip(0)].permute(1, 2, 0).contiguous(),
                self._by_head(layer.attention.self.query_proj(table))[rows].permute(1, 2, 0).contiguous() * self.scale,
            )
            for layer in self.layers
        ]

    def __call__(self, sequences: Sequence[Sequence[int]]) -> Tensor:
        packing = Packing(list(map(len, sequences)), self.model.device)
        embeddings = self.model.deberta.embeddings
        states = embeddings.LayerNorm(embeddings.word_embeddings(packing.pack(sequences)))
        for layer, positions in zip(self.layers, self.positions, strict=True):
            own = layer.attention.self
            q, k, v = (self._by_head(project(states)) for project in (own.query_proj, own.key_proj, own.value_proj))
            mixed = packing.attend(q * self.scale, k, v, partial(self._position_bias, *positions))
            if layer is self.layers[-1]:  # The classifier reads only the first token.
                mixed, states = (torch.stack([one[0] for one in packing.unpack(part)]) for part in (mixed, states))
            states = layer.attention.output(mixed, states)
            states = layer.output(layer.intermediate(states), states)
        return self.model.classifier(self.model.pooler(states[:, None]))

    def _by_head(self, states: Tensor) -> Tensor:
        return states.unflatten(-1, (self.heads, -1))

    def _position_bias(self, as_keys: Tensor, as_queries: Tensor, q: Tensor, k: Tensor) -> Tensor:
        width = q.shape[-2]
        reach = slice(self.window - width, self.window + width - 1)
        return _by_distance(q @ as_keys[..., reach]) + _by_distance(k @ as_queries[..., reach]).mT


def _by_distance(scores: Tensor) -> Tensor:
    """[..., width, 2 * width - 1] -> [..., width, width], entry (i, j) being column width - 1 - i + j of row i."""
    scores = scores.contiguous()
    width = scores.shape[-2]
    return scores.as_strided((*scores.shape[:-1], width), (*scores.stride()[:-2], 2 * width - 2, 1), width - 1)
