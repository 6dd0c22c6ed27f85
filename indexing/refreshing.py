"""A copy of an index with the vectors of another encoder. Ranks can each take some of the shards."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from indexing.index import INDEX_FORMAT, Index
from indexing.shards import Shard
from indexing.writing import copy_encoder
from ralm.common.progress import progress

if TYPE_CHECKING:
    from ralm.encoder import TextEncoder


def reencode_shards(index: Index, encoder: "TextEncoder", out: Path, numbers: Iterable[int]) -> list[dict[str, Any]]:
    shards = {number: index.shards[number] for number in numbers}
    entries = []
    with progress("Refreshing the index", sum(shard.size for shard in shards.values())) as advance:
        for number, shard in shards.items():
            passages = shard.passages(range(shard.size))
            entries.append(Shard.write(out, number, index.manifest["type"], passages, encoder.embed_passages(passages)))
            advance(shard.size)
    return entries


def write_reencoded_manifest(index: Index, encoder: "TextEncoder", out: Path, entries: list[dict[str, Any]]) -> None:
    copy_encoder(encoder, out)
    described = {"name": encoder.name, "fingerprint": encoder.fingerprint}
    shards = sorted(entries, key=lambda entry: int(entry["name"]))
    changed = {"encoder": described, "shards": shards, "settings": {"refreshed": True}}
    INDEX_FORMAT.write(out, index.manifest | changed)
