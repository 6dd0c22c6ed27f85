"""Dropout that is cheap on a CPU, where torch draws its masks one number at a time."""

import numpy as np
import torch
from torch import Tensor, nn

_LEVELS = 1 << 16


def drop(states: Tensor, rate: float) -> Tensor:
    if not (states.is_cpu and 0 < (dropped := round(rate * _LEVELS)) < _LEVELS):
        return nn.functional.dropout(states, rate)
    # Seeded by torch, whose state gradient checkpointing restores. Each draw gives four 16-bit numbers.
    draws = np.random.SFC64(int(torch.randint(1 << 62, ()))).random_raw(states.numel() // 4 + 1)
    is_kept = draws.view(np.uint16)[: states.numel()] >= dropped
    factors = torch.from_numpy(is_kept.view(np.uint8)).view(states.shape).to(states.dtype)
    return states * factors.mul_(_LEVELS / (_LEVELS - dropped))


class Dropout(nn.Dropout):
    def forward(self, states: Tensor) -> Tensor:
        return drop(states, self.p) if self.training else states
