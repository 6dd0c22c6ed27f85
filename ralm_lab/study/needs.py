"""Rough downloads, disk and memory of a stage, worked out without loading or fetching anything."""

import json
from dataclasses import dataclass
from pathlib import Path

from indexing.corpus import corpus_sources
from indexing.writing import LARGEST_SHARD
from ralm.common.sources import is_hub_name

# The fp32 weights of the bundled studies' models, for when they have not been downloaded yet.
_PUBLISHED_MEGABYTES = {
    "sentence-transformers/all-MiniLM-L6-v2": 91,
    "facebook/contriever": 438,
    "google/flan-t5-small": 308,
    "google/flan-t5-base": 990,
    "google/t5-base-lm-adapt": 990,
    "cross-encoder/nli-deberta-v3-base": 738,
}
# Any other model, and an ATLAS checkpoint that is yet to be imported, is taken to be of base size.
_BASE_BYTES, _BASE_DIMENSION = 990_000_000, 768
_BYTES_PER_DIMENSION = {"flat": 5.0, "fp16": 2.0, "sq8": 1.0, "ivfpq": 0.3}
_BYTES_PER_PASSAGE, _GZIP_RATIO = 700, 3.5
_LIBRARY_BYTES = 700_000_000


@dataclass(frozen=True)
class Needs:
    """`memory` is for each rank, without activations and without the page cache that mapped shards use."""

    downloads: tuple[str, ...] = ()
    disk: float | None = 0
    memory: float = _LIBRARY_BYTES


def model_needs(models: list[str], disk: float | None, data: tuple[str, ...] = ()) -> Needs:
    """`models` names a model once for each copy of its weights in memory."""
    absent = [name for name in dict.fromkeys(models) if not Path(name).is_absolute() and _folder(name) is None]
    sizes = {name: f" ({_PUBLISHED_MEGABYTES[name]:,} MB)" for name in absent if name in _PUBLISHED_MEGABYTES}
    streamed = [f"{name} (streamed)" for name in data if name and is_hub_name(name)]
    memory = _LIBRARY_BYTES + sum(map(weight_bytes, models))
    return Needs((*(name + sizes.get(name, "") for name in absent), *streamed), disk, memory)


def index_needs(corpus: str, passages: int | None, encoder: str, kind: str) -> Needs:
    folder = _folder(encoder)
    config = json.loads((folder / "config.json").read_bytes()) if folder and (folder / "config.json").exists() else {}
    dimension = config.get("hidden_size", _BASE_DIMENSION)
    needs = model_needs([encoder], None, (corpus,))
    disk = passages and passages * (dimension * _BYTES_PER_DIMENSION[kind] + _BYTES_PER_PASSAGE)
    # While a shard is written, its vectors are held three times.
    shard = min(passages or LARGEST_SHARD, LARGEST_SHARD) * (12 * dimension + 2 * _BYTES_PER_PASSAGE)
    return Needs(needs.downloads, disk, needs.memory + shard)


def corpus_passages(corpus: str) -> int:
    """As if the files held nothing but text, so too many rather than too few."""
    files = [source.path for source in corpus_sources(corpus) if source.path]
    text = sum(file.stat().st_size * (_GZIP_RATIO if file.suffix == ".gz" else 1) for file in files)
    return 1 + int(text / _BYTES_PER_PASSAGE)


def weight_bytes(name: str) -> float:
    if name in _PUBLISHED_MEGABYTES:
        return _PUBLISHED_MEGABYTES[name] * 1e6
    folder = _folder(name)
    files = folder and (list(folder.glob("*.safetensors")) or list(folder.glob("*.bin")))
    return sum(file.stat().st_size for file in files) if files else _BASE_BYTES


def _folder(name: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    if Path(name).is_dir():
        return Path(name)
    config = try_to_load_from_cache(name, "config.json") if is_hub_name(name) and ":" not in name else None
    return Path(config).parent if isinstance(config, str) else None
