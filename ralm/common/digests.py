"""Stable hashes: identities of values and files, and seeds derived from them."""

import hashlib
import json
from pathlib import Path

_BLOCK = 1 << 20
_BLOCKS_READ = 256


def digest(*values: object) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()[:32]


def derive_seed(*values: object) -> int:
    """A seed that depends on nothing but `values`, so that batching, ranks and restarts change no draw."""
    return int(digest(*values)[:15], 16)


def file_digest(path: Path) -> str:
    """Covers the whole of a file up to 256 MiB; of a larger one, its size and 256 evenly spread blocks."""
    size = path.stat().st_size
    stride = max(_BLOCK, size // _BLOCKS_READ)
    content = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for offset in [*range(0, size, stride), max(0, size - _BLOCK)]:
            file.seek(offset)
            content.update(file.read(_BLOCK))
    return content.hexdigest()[:32]
