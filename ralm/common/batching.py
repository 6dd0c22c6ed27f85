"""Splitting work into batches."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def chunks(items: Iterable[T], size: int) -> Iterator[list[T]]:
    iterator = iter(items)
    while chunk := list(islice(iterator, size)):
        yield chunk


def regroup(flat: Iterable[T], sizes: Iterable[int]) -> list[list[T]]:
    iterator = iter(flat)
    return [list(islice(iterator, size)) for size in sizes]


def map_by_length(
    work: Callable[[list[T]], Iterable[R]], items: Sequence[T], lengths: Sequence[int], token_budget: int
) -> list[R]:
    """`work` over batches of similar length that fit the budget when padded; results in the order of `items`.

    A batch that runs out of memory halves the budget and is tried again.
    """
    order = sorted(range(len(items)), key=lambda index: -lengths[index])
    results: dict[int, R] = {}
    while (done := len(results)) < len(items):
        longest = max(1, lengths[order[done]])
        batch = order[done : done + max(1, token_budget // longest)]
        try:
            results.update(list(zip(batch, work([items[index] for index in batch]), strict=True)))
        except (MemoryError, RuntimeError) as error:
            if len(batch) == 1 or not is_out_of_memory(error):
                raise
            token_budget = len(batch) * longest // 2
    return [results[index] for index in range(len(items))]


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError) or any(sign in str(error) for sign in ("out of memory", "allocate memory"))
