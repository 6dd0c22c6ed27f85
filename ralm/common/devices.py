"""Where models run, and at what precision."""

from dataclasses import dataclass

import torch

from ralm.common.errors import UserError, first_line, unknown

_DTYPES = {"fp32": torch.float32, "float32": torch.float32, "bf16": torch.bfloat16, "bfloat16": torch.bfloat16}


@dataclass(frozen=True)
class Placement:
    device: torch.device
    dtype: torch.dtype

    @classmethod
    def choose(cls, device: str = "auto", dtype: str = "auto") -> "Placement":
        """`auto` takes CUDA, else MPS, else the CPU, and bf16 only where the hardware computes in it."""
        if device == "auto":
            device = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
        try:
            chosen = torch.empty(0, device=device).device
        except (RuntimeError, AssertionError, ImportError) as error:
            raise UserError(f"Cannot use device {device!r}: {first_line(error)[:120]}. Try --device cpu.") from None
        if dtype == "auto":
            dtype = "bf16" if _has_native_bf16(chosen) else "fp32"
        if dtype not in _DTYPES:  # No fp16: T5's activations overflow it.
            raise unknown("dtype", dtype, ["auto", "fp32", "bf16"])
        return cls(chosen, _DTYPES[dtype])

    @property
    def token_budget(self) -> int:
        """Tokens per encoder pass: few enough for a CPU's cache, or enough to fill an accelerator."""
        return 1536 if self.device.type == "cpu" else 32768


def _has_native_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and (torch.cpu._is_avx512_bf16_supported() or torch.cpu._is_amx_tile_supported())
