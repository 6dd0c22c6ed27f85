"""The processes that a launcher started to share one command. Without a launcher there is one, and all this is free."""

import atexit
import gc
import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

from ralm.common.batching import chunks
from ralm.common.errors import UserError
from ralm.common.progress import show_progress

T = TypeVar("T")
R = TypeVar("R")

# A rank may wait hours for the main one. One that dies closes its connections, which ends the wait at once.
_PATIENCE = timedelta(days=7)


@dataclass(frozen=True)
class _Question:
    content: Any


class Ranks:
    """Every rank must make the same calls in the same order, except for `ask`."""

    def __init__(self, number: int = 0, count: int = 1, group: Any = None) -> None:
        self.number, self.count, self._group = number, count, group
        self._answer: Callable[[Any], Any] | None = None

    @property
    def is_main(self) -> bool:
        return self.number == 0

    def gather(self, value: T) -> list[T]:
        """Every rank's value. While it waits for them, this rank answers the questions of those still at work."""
        while True:
            messages = self._exchange(value)
            if not any(isinstance(message, _Question) for message in messages):
                return messages
            self._reply(messages)

    def wait(self) -> None:
        self.gather(None)

    def on_main(self, work: Callable[[], T]) -> T:
        """Runs `work` on the main rank alone. All get its result, or its complaint."""
        if self.count == 1:
            return work()
        outcome: Any = None
        try:
            outcome = work() if self.is_main else None
        except UserError as error:
            outcome = error
        if isinstance(outcome := self.gather(outcome)[0], UserError):
            outcome.is_echo = not self.is_main
            raise outcome
        return outcome

    def map(self, work: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
        """Each item is worked on by one rank, and all ranks get all results, in order."""
        for turn in chunks(items, self.count):
            for results in self.gather([work(item) for item in turn[self.number : self.number + 1]]):
                yield from results

    @contextmanager
    def answering(self, answer: Callable[[Any], Any]) -> Iterator[None]:
        """How this rank replies to `ask`."""
        before, self._answer = self._answer, answer
        try:
            yield
        finally:
            self._answer = before

    def ask(self, question: Any) -> list[Any]:
        """Every rank's answer. A rank may ask as often as it likes, whatever the others do."""
        return [answers[self.number] for answers in self._reply(self._exchange(_Question(question)))]

    def _reply(self, messages: list[Any]) -> list[list[Any]]:
        assert self._answer
        return self._exchange([self._answer(own.content) if isinstance(own, _Question) else None for own in messages])

    def _exchange(self, message: Any) -> list[Any]:
        if self.count == 1:
            return [message]
        from torch.distributed import all_gather_object

        messages: list[Any] = [None] * self.count
        try:
            all_gather_object(messages, message, self._group)
        except RuntimeError:
            raise UserError(f"Rank {self.number} stops, because another rank did.") from None
        return messages


_current = Ranks()


def current_ranks() -> Ranks:
    """One process alone, unless `join_ranks` was called."""
    return _current


def launched_rank() -> int | None:
    """This process's number, if torchrun or `accelerate launch` started several."""
    distributed = sys.modules.get("torch.distributed")  # accelerate also joins processes that MPI started.
    if distributed and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank() if distributed.get_world_size() > 1 else None
    is_launched = "LOCAL_RANK" in os.environ and int(os.environ.get("WORLD_SIZE", 1)) > 1
    return int(os.environ["RANK"]) if is_launched else None


def join_ranks() -> Ranks:
    """From here on, index builds, runs and training are shared among the launcher's processes, each on its own GPU."""
    global _current
    _current = Ranks() if launched_rank() is None else _launched()
    return _current


@contextmanager
def joined_ranks() -> Iterator[Ranks]:
    """The same for one block, after which each process is as it was."""
    global _current
    before = _current
    try:
        yield join_ranks()
    finally:
        _current = before


@cache
def _launched() -> Ranks:
    import torch
    from torch import distributed

    if not distributed.is_initialized():
        if has_gpus := torch.cuda.is_available():
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        distributed.init_process_group("cpu:gloo,cuda:nccl" if has_gpus else "gloo")
    group = distributed.new_group(backend="gloo", timeout=_PATIENCE)
    ranks = Ranks(distributed.get_rank(), distributed.get_world_size(), group)
    atexit.register(_leave, ranks)
    if not ranks.is_main:
        show_progress(False)
    return ranks


def _leave(ranks: Ranks) -> None:
    """A group's threads abort the process if they are still running when the interpreter shuts down."""
    from torch import distributed

    ranks._group = None
    gc.collect()  # A wrapped model holds on to the group too.
    if distributed.is_initialized():
        distributed.destroy_process_group()
