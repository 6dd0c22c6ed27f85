"""Time and peak memory of two ways to do one thing, taken in turn."""

import ctypes
import gc
import os
import re
import subprocess
import sys
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import torch

from ralm.common.devices import Placement

_STATUS = Path("/proc/self/status")


@dataclass
class Measured:
    """`memory` is the peak, in bytes, above what was held before. For a command it is the whole process's."""

    seconds: float
    memory: float | None = None
    results: list[Any] = field(default_factory=list)


@dataclass
class Comparison:
    """`floor` is the time that the arithmetic or the memory traffic alone would take on this machine."""

    work: str
    ours: Measured
    peer: str = ""
    theirs: Measured | None = None
    floor: float | None = None
    note: str = ""

    def to_json(self) -> dict[str, Any]:
        theirs = self.theirs
        return {
            "work": self.work,
            "seconds": self.ours.seconds,
            "memory": self.ours.memory,
            "floor": self.floor,
            "peer": self.peer,
            "peer_seconds": theirs and theirs.seconds,
            "peer_memory": theirs and theirs.memory,
            "ratio": theirs and theirs.seconds / self.ours.seconds,
            "note": self.note,
        }


def in_turn(sides: Sequence[Callable[[Any], Any]], inputs: Iterable[Any], warm_up: Any = None) -> list[Measured]:
    """Each side on each input. Times are medians; memory is the largest of any input."""
    for side in sides if warm_up is not None else ():
        side(warm_up)
    turns = [[once(side, given) for side in sides] for given in inputs]
    return [
        Measured(
            median(turn.seconds for turn in own),
            max(turn.memory or 0 for turn in own) or None,
            [turn.results[0] for turn in own],
        )
        for own in zip(*turns, strict=True)
    ]


def once(work: Callable[..., Any], *arguments: Any) -> Measured:
    gc.collect()
    if on_gpu := torch.cuda.is_initialized():
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
    elif _STATUS.exists():
        ctypes.CDLL(None).malloc_trim(0)
        _STATUS.with_name("clear_refs").write_text("5")  # Resets the high-water mark.
        before = status_bytes("VmRSS")
    start = perf_counter()
    result = work(*arguments)
    if on_gpu:
        torch.cuda.synchronize()
    seconds = perf_counter() - start
    peak = torch.cuda.max_memory_allocated() if on_gpu else status_bytes("VmHWM") if _STATUS.exists() else None
    return Measured(seconds, peak and peak - before, [result])


def status_bytes(key: str) -> int:
    return 1024 * int(re.search(rf"{key}:\s*(\d+)", _STATUS.read_text())[1])


def command(*arguments: Any, program: Sequence[str] = ("-m", "ralm_lab")) -> Measured:
    """A whole process, from its start."""
    # A child's peak starts from its parent's, so a bare interpreter stands in between.
    launcher = (
        "import resource, subprocess, sys, time; start = time.perf_counter(); subprocess.run(sys.argv[1:], check=True);"
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    words = [sys.executable, "-c", launcher, sys.executable, *program, *map(str, arguments)]
    done = subprocess.run(words, capture_output=True, text=True, env=os.environ)
    if done.returncode:
        raise SystemExit(done.stderr)
    *printed, last = done.stdout.splitlines()
    seconds, peak = map(float, last.split())
    return Measured(seconds, peak * (1 if sys.platform == "darwin" else 1024), ["\n".join(printed)])


def agree(what: str, difference: float, placement: Placement, tolerance: float = 1e-3) -> str:
    """In bf16 two orders of summing differ by more than any useful bound, so the difference is only shown."""
    if placement.dtype == torch.float32 and not difference <= tolerance:
        raise SystemExit(f"{what} differ from the peer's by {difference}.")
    return f"{what} agree within {difference:.0e}"


@cache
def flops_per_second(placement: Placement) -> float:
    side = 8192 if placement.device.type == "cuda" else 1536
    square = torch.randn(side, side, device=placement.device, dtype=placement.dtype)
    return 2 * side**3 / min(once(torch.matmul, square, square).seconds for _ in range(5))


@cache
def bytes_per_second() -> float:
    block = torch.ones(1 << 27)
    return block.nbytes / min(once(torch.sum, block).seconds for _ in range(5))


def matrix_weights(module: torch.nn.Module) -> int:
    """Each costs two operations for every token that passes."""
    linear = [own for name, own in module.named_modules() if isinstance(own, torch.nn.Linear) and "pooler" not in name]
    return sum(own.weight.numel() for own in linear)
