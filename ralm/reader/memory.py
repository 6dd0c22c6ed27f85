"""What the decoder attends to: the encoded passages of each question, and its own earlier tokens."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence


@dataclass
class Memory:
    """One copy of the encoder states per question, shared by all layers, beams and options."""

    states: Tensor  # [questions, tokens, width]
    bias: Tensor  # [questions, rows or 1, tokens]: the retrieval prior, and minus infinity where a row may not look
    owner: Tensor  # [questions, tokens]: each token's passage; -1 for padding
    projected: dict[int, tuple[Tensor, Tensor]] = field(default_factory=dict)
    # When a list, each layer adds its attention times the value norms: [questions, rows, steps, tokens].
    attention_norms: list[Tensor] | None = None

    @classmethod
    def fuse(cls, passages: Sequence[Sequence[Tensor]], priors: Sequence[Sequence[float]] | None = None) -> "Memory":
        """`passages[q][p]` holds the states of passage p of question q, `priors[q][p]` its attention bias."""
        states = pad_sequence([torch.cat(list(own)) for own in passages], batch_first=True)
        owners = [torch.arange(len(own)).repeat_interleave(torch.tensor(list(map(len, own)))) for own in passages]
        biases = [
            torch.tensor(list(priors[question]), dtype=torch.float32)[owner] if priors else torch.zeros(len(owner))
            for question, owner in enumerate(owners)
        ]
        bias = pad_sequence(biases, batch_first=True, padding_value=-torch.inf)[:, None]
        owner = pad_sequence(owners, batch_first=True, padding_value=-1)
        return cls(states, bias.to(states.device), owner.to(states.device))

    def leaving_each_out(self, count: int) -> "Memory":
        """Row p of each question sees every passage but p."""
        hidden = self.owner[:, None] == torch.arange(count, device=self.owner.device)[:, None]
        return Memory(self.states, torch.where(hidden, -torch.inf, self.bias), self.owner)

    def select(self, questions: Tensor) -> "Memory":
        length = int((self.owner[questions] >= 0).sum(1).max())
        projected = {
            layer: (keys[questions, :, :length], values[questions, :, :length])
            for layer, (keys, values) in self.projected.items()
        }
        return Memory(
            self.states[questions, :length], self.bias[questions, :, :length], self.owner[questions, :length], projected
        )


@dataclass
class Past:
    """Self-attention keys and values of the tokens decoded so far: [questions, rows, heads, steps, size] by layer."""

    layers: dict[int, tuple[Tensor, Tensor]] = field(default_factory=dict)
    steps: int = 0

    def extend(self, layer: int, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        if layer in self.layers:
            old_keys, old_values = self.layers[layer]
            keys, values = torch.cat([old_keys, keys], -2), torch.cat([old_values, values], -2)
        self.layers[layer] = keys, values
        return keys, values

    def select(self, questions: Tensor, parents: Tensor) -> None:
        chosen = (questions[:, None], parents)
        self.layers = {layer: (keys[chosen], values[chosen]) for layer, (keys, values) in self.layers.items()}
