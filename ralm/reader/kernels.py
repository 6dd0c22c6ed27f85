"""Faster forms of two operations for inference on a CPU in fp32. Everywhere else they are the usual ones."""

import math

import torch
from torch import Tensor, nn
from torch.nn.functional import gelu, linear

_FEW_ROWS = 32
_HAS_ONEDNN = torch.backends.mkldnn.is_available()
_GELU_SLOPE = 2 * math.sqrt(2 / math.pi)


def _is_cpu_inference(states: Tensor) -> bool:
    is_plain = not (torch.is_grad_enabled() or torch.is_autocast_enabled("cpu"))
    return is_plain and states.is_cpu and states.dtype == torch.float32


class Projection(nn.Linear):
    """A decoder step has a few rows and streams all the weights; oneDNN does that faster than BLAS."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, bias=False)

    def forward(self, states: Tensor) -> Tensor:
        if _HAS_ONEDNN and 0 < states.numel() <= _FEW_ROWS * self.in_features and _is_cpu_inference(states):
            return linear(states.to_mkldnn(), self.weight).to_dense()
        return linear(states, self.weight)


def tanh_gelu(states: Tensor) -> Tensor:
    if not _is_cpu_inference(states):
        return gelu(states, approximate="tanh")
    # (1 + tanh u) / 2 is sigmoid(2u), and torch's sigmoid is several times as fast as its tanh here.
    inner = torch.addcmul(states.new_tensor(_GELU_SLOPE), states, states, value=0.044715 * _GELU_SLOPE)
    return inner.mul_(states).sigmoid_().mul_(states)
