"""Sequences of different lengths laid end to end, so that an encoder's matrix products see no padding."""

from collections.abc import Callable, Sequence
from itertools import groupby

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from ralm.common.dropout import drop

PositionBias = Callable[[Tensor, Tensor], Tensor]


class Packing:
    """Sequences of one width lie side by side and attend in one call.

    On a CPU each length is its own width. An accelerator prefers fewer, larger calls, so widths are rounded up there.
    """

    def __init__(self, lengths: Sequence[int], device: torch.device, round_to: int | None = None) -> None:
        step = round_to or (1 if device.type == "cpu" else 32)
        self.lengths, self.device = list(lengths), device
        self._widths = [-(-length // step) * step for length in lengths]
        self._order = sorted(range(len(lengths)), key=self._widths.__getitem__)
        self.longest = max(self._widths)
        self._groups: list[tuple[int, int, Tensor | None]] = []
        for width, members in groupby(self._order, key=self._widths.__getitem__):
            real = [lengths[member] for member in members]
            is_padding = torch.arange(width) >= torch.tensor(real)[:, None, None, None] if min(real) < width else None
            self._groups.append((len(real), width, None if is_padding is None else is_padding.to(device)))

    def pack(self, sequences: Sequence[Sequence[int]]) -> Tensor:
        flat: list[int] = []
        for member in self._order:
            flat += [*sequences[member], *[0] * (self._widths[member] - self.lengths[member])]
        return torch.tensor(flat, device=self.device)

    def unpack(self, states: Tensor) -> list[Tensor]:
        pieces = dict(zip(self._order, states.split([self._widths[member] for member in self._order]), strict=True))
        return [pieces[member][:length] for member, length in enumerate(self.lengths)]

    def attend(self, q: Tensor, k: Tensor, v: Tensor, bias: PositionBias, dropout: float = 0.0) -> Tensor:
        """Unscaled attention within each sequence: [tokens, heads, size] three times -> [tokens, heads * size]."""
        sizes = [count * width for count, width, _ in self._groups]
        outputs = []
        for (count, width, is_padding), *parts in zip(
            self._groups, q.split(sizes), k.split(sizes), v.split(sizes), strict=True
        ):
            queries, keys, values = (part.unflatten(0, (count, width)).transpose(1, 2) for part in parts)
            mask = bias(queries, keys).to(queries.dtype)  # [count or 1, heads, width, width]
            if is_padding is not None:
                mask = torch.where(is_padding, -torch.inf, mask)
            if dropout and queries.is_cpu:  # No fused kernel takes dropout there.
                mixed = drop((queries @ keys.mT + mask).softmax(-1), dropout) @ values
            else:
                mixed = scaled_dot_product_attention(queries, keys, values, mask, dropout_p=dropout, scale=1.0)
            outputs.append(mixed.transpose(1, 2).reshape(count * width, -1))
        return torch.cat(outputs)
