"""What each step trains on. A batch depends only on the seed and the step, so a resumed run needs no saved position."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from random import Random

import numpy as np

from indexing.chunking import chunk_documents
from indexing.corpus import Corpus, corpus_sources
from indexing.documents import Document
from indexing.index import Index
from ralm.common.digests import derive_seed, digest
from ralm.common.errors import UserError
from ralm.common.progress import notice
from ralm.passages import Passage
from ralm.reader.prompts import Prompter
from ralm.tasks.example import Example
from ralm.tasks.loading import load_examples
from training.pretraining import pretraining_example, suits
from training.recipe import PRETRAINING_TASKS, Recipe

# Beyond this an epoch outlasts any run, and examples are drawn at random instead of from a stored order.
_LARGEST_SHUFFLED = 20_000_000
_DRAWS_FOR_A_SUITABLE_PASSAGE = 1000


@dataclass(frozen=True)
class Lesson:
    example: Example
    target: list[int]


@dataclass(frozen=True)
class Pool:
    """One task's material: ready examples, or passages to make them from."""

    task: str
    size: int
    item: Callable[[int], Example | Passage]
    identity: str

    @classmethod
    def of(cls, task: str, items: list[Example] | list[Passage]) -> "Pool":
        return cls(task, len(items), items.__getitem__, digest(list(map(repr, items))))

    def subset(self, rows: list[int]) -> "Pool":
        return Pool(self.task, len(rows), lambda row: self.item(rows[row]), digest(self.identity, rows))

    def without(self, rows: list[int]) -> "Pool":
        shifts = np.array(sorted(rows)) - np.arange(len(rows))

        def item(row: int) -> Example | Passage:
            return self.item(row + int(np.searchsorted(shifts, row, side="right")))

        return Pool(self.task, self.size - len(rows), item, digest(self.identity, "without", rows))

    def lesson(self, row: int, prompter: Prompter, random: Random, shuffle_options: bool) -> Lesson:
        item = self.item(row)
        if isinstance(item, Passage):
            item = pretraining_example(self.task, self.suitable_passage(row, random), prompter, random)
        elif shuffle_options and item.task == "multiple-choice":
            item = item.reordered(random.sample(range(len(item.options)), len(item.options)))
        return Lesson(item, prompter.gold_target(item, random.randrange(len(item.gold) or 1)))

    def suitable_passage(self, row: int, random: Random) -> Passage:
        for _ in range(_DRAWS_FOR_A_SUITABLE_PASSAGE):
            if isinstance(passage := self.item(row), Passage) and suits(self.task, passage):
                return passage
            row = random.randrange(self.size)
        needed = "ten words or more" + (" and a section" if self.task == "section" else "")
        raise UserError(f"The task {self.task} needs passages with {needed}, and the corpus has too few.")


class TrainingData:
    def __init__(
        self, recipe: Recipe, index: Index | None, examples: Mapping[str, Sequence[Example]] | None = None
    ) -> None:
        self.recipe = recipe
        self.pools: list[Pool] = []
        self.held_out: list[Pool] = []
        random = Random(recipe.seed)
        for (task, files), (_, eval_files) in zip(
            *map(recipe.files_by_task, (recipe.data, recipe.eval_data)), strict=True
        ):
            ready = [example for name in files for example in (examples or {}).get(name, ())]
            pool = Pool.of(task, ready) if ready else _load(task, files, index)
            # Which rows are held out does not change with the seed, so that runs can be compared.
            if eval_files:
                given = _load(task, eval_files, index)
                self.held_out.append(
                    given.subset(Random(0).sample(range(given.size), min(given.size, recipe.eval_limit)))
                )
            elif task in PRETRAINING_TASKS and pool.size >= 10:
                rows = Random(0).sample(range(pool.size), min(pool.size // 10, recipe.eval_limit))
                self.held_out.append(pool.subset(rows))
                pool = pool.without(rows)
            if recipe.shots:
                pool = pool.subset(random.sample(range(pool.size), min(pool.size, recipe.shots)))
            if task in PRETRAINING_TASKS:
                pool.suitable_passage(0, Random(0))
            self.pools.append(pool)
        self.size = sum(pool.size for pool in self.pools)
        self.identity = digest([pool.identity for pool in self.pools + self.held_out])

    def batch(self, step: int, prompter: Prompter) -> list[Lesson]:
        """The whole batch of all ranks. Tasks mix in proportion to their sizes."""
        recipe, lessons = self.recipe, []
        for position in range(step * recipe.batch_size, (step + 1) * recipe.batch_size):
            random = Random(derive_seed(recipe.seed, position))
            epoch, place = divmod(position, self.size)
            row = (
                random.randrange(self.size)
                if self.size > _LARGEST_SHUFFLED
                else int(_order(recipe.seed, epoch, self.size)[place])
            )
            for pool in self.pools:
                if row < pool.size:
                    lessons.append(pool.lesson(row, prompter, random, recipe.shuffle_options))
                    break
                row -= pool.size
        return lessons

    def evaluation(self, prompter: Prompter) -> list[Lesson]:
        return [pool.lesson(row, prompter, Random(row), False) for pool in self.held_out for row in range(pool.size)]


@lru_cache(maxsize=2)
def _order(seed: int, epoch: int, size: int) -> np.ndarray:
    return np.random.default_rng(derive_seed(seed, "epoch", epoch)).permutation(size)


def _load(task: str, files: list[str], index: Index | None) -> Pool:
    if task not in PRETRAINING_TASKS:
        return Pool.of(task, load_examples(task, files))
    if not files:
        assert index is not None
        return Pool(task, len(index), lambda row: index.passages([row])[0], index.identity)
    corpus = Corpus(corpus_sources(files))
    items = [item for source in corpus.sources for item in corpus.read(source)]
    if broken := [item for item in items if isinstance(item, UserError)]:
        notice(f"{len(broken):,} broken rows were skipped, such as {broken[0]}")
    documents = [item for item in items if isinstance(item, Document) and item.has_text]
    chunked = (passage for own in chunk_documents(documents, 100) for passage in own)
    # A text that stands twice could be on both sides of the held-out split.
    passages = list({passage.text: passage for passage in chunked if suits(task, passage)}.values())
    if not passages:
        raise UserError(f"{files[0]}: no passage suits the task {task}.")
    return Pool.of(task, passages)
