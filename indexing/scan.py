"""A one-byte copy of a shard's vectors, which rules out nearly all rows at a quarter of the memory traffic.

A vector is centre + steps * code + error, and a query times the steps is unit * weights + rest, with whole numbers for
codes and weights. So by Cauchy-Schwarz

    score <= query . centre + unit * (weights . code) + |rest| |code| + |query| |error|,

and a row whose bound stays under a score that is already in hand cannot be among the best.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from indexing.faiss_library import faiss

# Up to here one pass for each query is faster than a matrix product.
FEW_QUERIES = 2
# Without VNNI, a CPU adds pairs of byte products in 16 bits: 2 * 255 * 63 fits.
_LARGEST_WEIGHT = 63
_ZERO = 128  # The byte that stands for the code 0.
_ROWS_AT_ONCE, _BLOCK, _FIRST_DEPTH = 8192, 32, 512
_FLOAT_STEP = float(np.finfo(np.float32).eps)


@dataclass(frozen=True)
class Scan:
    codes: Any
    centre: np.ndarray
    steps: np.ndarray
    # The greatest length of a row's error, of its code, and of its vector.
    lengths: np.ndarray

    @classmethod
    def of(cls, vectors: np.ndarray) -> "Scan":
        centre = vectors.mean(0, dtype=np.float64)
        reach = np.maximum(vectors.max(0) - centre, centre - vectors.min(0))
        steps = np.where(reach > 0, reach / (_ZERO - 1), np.finfo(np.float32).tiny)
        kind = faiss.ScalarQuantizer.QT_8bit_direct_signed
        codes, lengths = faiss.IndexScalarQuantizer(len(centre), kind, faiss.METRIC_INNER_PRODUCT), np.zeros(3)
        for start in range(0, len(vectors), 256):
            part = vectors[start : start + 256]
            rounded = np.rint((centred := part - centre) / steps)
            codes.add_sa_codes((rounded + _ZERO).astype(np.uint8))
            squares = [np.vecdot(own, own).max() for own in (centred - rounded * steps, rounded, part)]
            lengths = np.maximum(lengths, np.sqrt(squares))
        return cls(codes, centre, steps, lengths)

    def rivals(self, queries: np.ndarray, floors: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray] | None:
        """Pairs of a query's number and a row that may score above its floor. None if there are more than `most`."""
        wide = queries.astype(np.float64)
        scaled = wide * self.steps
        units = np.maximum(np.abs(scaled).max(1), 1e-300) / _LARGEST_WEIGHT
        weights = np.rint(scaled / units[:, None])
        error, code, vector = self.lengths
        rounding = len(self.centre) * _FLOAT_STEP  # Of sums in fp32: the true scores, and the products below.
        slack = np.linalg.norm(wide, axis=1) * (error + rounding * vector)
        slack += np.linalg.norm(scaled - weights * units[:, None], axis=1) * code
        needed = (floors - wide @ self.centre - slack) / units - 1 - rounding * 2 * _ZERO * _LARGEST_WEIGHT
        needed = needed.clip(-1e30, 1e30)
        if len(queries) <= FEW_QUERIES:
            return self._one_by_one(weights, needed, most)
        return self._together(weights, needed, most) if _has_byte_products() else None

    def _one_by_one(self, weights: np.ndarray, needed: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray] | None:
        # FAISS's range search has no SIMD, so this asks for the best rows until the last of them is no rival.
        depth = _FIRST_DEPTH
        while True:
            products, rows = self.codes.search(weights, depth)
            is_rival = (products >= needed[:, None]) & (rows >= 0)
            if is_rival.sum() > most:
                return None
            if not is_rival[:, -1].any():
                return is_rival.nonzero()[0], rows[is_rival]
            depth *= 8

    def _together(self, weights: np.ndarray, needed: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray] | None:
        import torch

        size, dimension = self.codes.ntotal, self.codes.d
        codes = torch.from_numpy(faiss.rev_swig_ptr(self.codes.codes.data(), size * dimension)).view(size, dimension)
        multiply, floors = _byte_product(weights), torch.from_numpy(needed + _ZERO * weights.sum(1)).float()
        numbers, rows = [], []
        for start in range(0, size, _ROWS_AT_ONCE):
            products = multiply(codes[start : start + _ROWS_AT_ONCE])
            if short := -len(products) % _BLOCK:
                products = torch.nn.functional.pad(products, (0, 0, 0, short), value=-torch.inf)
            # Comparing the maxima of blocks first is much cheaper than comparing every product.
            blocks = products.view(-1, _BLOCK, len(weights))
            block, number = (blocks.amax(1) >= floors).nonzero(as_tuple=True)
            pair, place = (blocks[block, :, number] >= floors[number, None]).nonzero(as_tuple=True)
            numbers.append(number[pair])
            rows.append(start + block[pair] * _BLOCK + place)
            if sum(map(len, rows)) > most:
                return None
        return torch.cat(numbers).numpy(), torch.cat(rows).numpy()


def _byte_product(weights: np.ndarray) -> Any:
    """A function from bytes [rows, dimension] to their products with the weights, [rows, queries]."""
    import torch

    packed = torch.ops.onednn.qlinear_prepack(torch.from_numpy(weights.astype(np.int8)), None)
    scales, zeros = torch.ones(len(weights)), torch.zeros(len(weights), dtype=torch.long)
    return lambda codes: torch.ops.onednn.qlinear_pointwise(
        codes, 1.0, 0, packed, scales, zeros, None, 1.0, 0, torch.float32, "none", [], ""
    )


@cache
def _has_byte_products() -> bool:
    """Some builds of torch have no oneDNN. The bound also rests on products that never saturate."""
    import torch

    try:
        products = _byte_product(np.full((8, 64), _LARGEST_WEIGHT))(torch.full((64, 64), 255, dtype=torch.uint8))
    except (AttributeError, RuntimeError):
        return False
    return bool((products == 64 * 255 * _LARGEST_WEIGHT).all())
