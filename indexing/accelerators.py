"""A shard's vectors in a GPU's memory: through faiss-gpu where that is installed, else through torch."""

from functools import cache
from typing import Any

import numpy as np
import torch

from indexing.faiss_library import faiss
from ralm.common.progress import notice

# The rest of the memory is for the models and their activations.
_SHARE_OF_MEMORY_LEFT_FREE = 0.4
_DEEPEST_IN_FAISS = 2048
_say_once = cache(notice)


def accelerate_vectors(vectors: Any, kind: str, device: torch.device) -> "TorchVectors | FaissVectors | None":
    """None if they stay with the CPU: sq8 and ivfpq do, and whatever the GPU has no room for."""
    if device.type != "cuda" or kind not in ("flat", "fp16"):
        return None
    free, total = torch.cuda.mem_get_info(device)
    free += torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    if free - vectors.ntotal * vectors.code_size < total * _SHARE_OF_MEMORY_LEFT_FREE:
        _say_once("The index does not fit in the GPU's memory. The CPU searches the rest of it.")
        return None
    torch.cuda.empty_cache()  # faiss-gpu cannot use what torch has set aside.
    has_faiss_gpu = hasattr(faiss, "StandardGpuResources")
    return FaissVectors(vectors, device) if has_faiss_gpu and kind == "flat" else TorchVectors(vectors, kind, device)


class TorchVectors:
    def __init__(self, vectors: Any, kind: str, device: torch.device) -> None:
        held = torch.from_numpy(vectors.reconstruct_n())
        self.vectors = held.to(device, torch.float16 if kind == "fp16" else torch.float32)

    def search(self, queries: np.ndarray, k: int, allowed: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        device = self.vectors.device
        # In fp32 even inside a training step: half precision would reorder close scores.
        with torch.autocast(device.type, enabled=False):
            scores = torch.from_numpy(queries).to(device) @ self.vectors.float().T
        if allowed is not None:
            scores.masked_fill_(torch.from_numpy(~allowed).to(device), -torch.inf)
        best = scores.topk(k)
        return best.values.cpu().numpy(), best.indices.cpu().numpy()


class FaissVectors:
    def __init__(self, flat: Any, device: torch.device) -> None:
        self.index = faiss.index_cpu_to_gpu(_resources(), device.index or 0, flat)

    def search(self, queries: np.ndarray, k: int, allowed: np.ndarray | None) -> tuple[np.ndarray, np.ndarray] | None:
        """None for what faiss-gpu cannot do."""
        return self.index.search(queries, k) if allowed is None and k <= _DEEPEST_IN_FAISS else None


@cache
def _resources() -> Any:
    return faiss.StandardGpuResources()
