"""The exact top 20 of made-up vectors with 768 dimensions: against one faiss.IndexFlatIP in memory."""

from collections.abc import Iterator

import faiss
import numpy as np

from benchmarks.inputs import Inputs
from benchmarks.measuring import Comparison, agree, bytes_per_second, flops_per_second, in_turn
from benchmarks.synthetic import clustered_vectors, shard_sizes, write_index
from ralm.common.devices import Placement

_DIMENSION, _K = 768, 20


def run(inputs: Inputs) -> Iterator[Comparison]:
    exact = Placement.choose("cpu", "fp32")
    for size in (inputs.sized(20_000), inputs.sized(1_000_000)):
        flat = faiss.IndexFlatIP(_DIMENSION)
        shards = (flat.add(own) or own for own in clustered_vectors(shard_sizes(size), _DIMENSION))
        index = write_index(inputs.folder / f"search-{size}", shards)
        index.use_device(inputs.placement.device)
        for count in (1, 32, 256):
            first, *batches = clustered_vectors([count] * (4 if count > 1 else 10), _DIMENSION, seed=count)
            sides = [lambda queries, own=own: own(queries, _K) for own in (index.nearest, flat.search)]
            ours, theirs = in_turn(sides, batches, warm_up=first)
            (scores, rows), (their_scores, their_rows) = (
                map(np.vstack, zip(*own.results, strict=True)) for own in (ours, theirs)
            )
            note = agree("scores", np.abs(scores - their_scores).max(), exact, tolerance=1e-5)
            note += f"; {(rows == their_rows).mean():.2%} of rows in the same place, and any others tied"
            # One byte a dimension has to be read. AVX2 multiplies bytes at twice its rate for fp32.
            rate = 2 * flops_per_second(exact)
            floor = size * _DIMENSION * max(1 / bytes_per_second(), 2 * count / rate)
            yield Comparison(f"Top {_K} of {size:,}, {count} at once", ours, "FAISS flat", theirs, floor, note)
