"""What the benchmarks work on: the demo's text, or a corpus and questions of your own."""

from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from random import Random

from indexing.corpus import Corpus, corpus_sources
from indexing.documents import Document
from ralm import Example, Passage, load_examples
from ralm.common.devices import Placement


@dataclass
class Inputs:
    corpus: str
    questions: str
    reader: str
    encoder: str
    nli: str
    device: str
    dtype: str
    # Multiplies every size, for a quick check or a larger machine.
    scale: float
    folder: Path
    records: str | None = None
    short_records: str | None = None
    peer_python: str | None = None

    @cached_property
    def placement(self) -> Placement:
        return Placement.choose(self.device, self.dtype)

    def sized(self, count: int) -> int:
        return max(1, round(count * self.scale))

    @cached_property
    def _words(self) -> list[str]:
        corpus = Corpus(corpus_sources(self.corpus))
        items = islice((item for source in corpus.sources for item in corpus.read(source)), 2000)
        return " ".join(part.text for item in items if isinstance(item, Document) for part in item.paragraphs).split()

    def texts(self, count: int, seed: int = 0) -> list[str]:
        """Runs of 60 to 100 words, as an index's passages are."""
        random = Random(seed)
        starts = (random.randrange(len(self._words) - 100) for _ in range(count))
        return [" ".join(self._words[start : start + random.randint(60, 100)]) for start in starts]

    def examples(self, count: int, passages: int) -> list[Example]:
        questions = Random(0).choices(load_examples("qa", self.questions), k=count)
        return [
            Example(
                own.question, gold=own.gold, passages=tuple(Passage("", "", "", t) for t in self.texts(passages, n))
            )
            for n, own in enumerate(questions)
        ]
