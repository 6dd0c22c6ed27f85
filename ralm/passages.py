"""Passages, and the little that the model needs to know about an index."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from ralm.common.row import Row

if TYPE_CHECKING:
    import numpy as np
    import torch

    from ralm.encoder import TextEncoder

T = TypeVar("T")


@dataclass(frozen=True)
class Passage:
    id: str
    document: str
    title: str
    text: str
    section: str = ""
    fields: tuple[str, ...] = ()
    year: int | None = None
    venue: str = ""

    @property
    def heading(self) -> str:
        # ATLAS's saved passages already end their title with the section.
        if self.title.endswith(f": {self.section}"):
            return self.title
        return ": ".join(part for part in (self.title, self.section) if part)

    @classmethod
    def given(cls, row: Row, value: Any, position: int) -> "Passage":
        """A passage that comes with a question or an answer, as a string or an object with `text`."""
        given = row.nested({"text": value} if isinstance(value, str) else value)
        if "text" not in given:
            raise given.missing("text")
        name = given.text("id") or str(position)
        return cls(name, given.text("document") or name, given.text("title"), given.text("text"), given.text("section"))


@dataclass(frozen=True)
class Hit:
    """`score` is the encoder's own similarity. `relevance` is that on the scale of a cosine, whatever the encoder."""

    passage: Passage
    score: float | None = None
    relevance: float | None = None
    row: int | None = None

    def to_json(self) -> dict[str, Any]:
        scores = {"score": self.score, "relevance": self.relevance, "row": self.row}
        return asdict(self.passage) | {"fields": list(self.passage.fields)} | scores


class SearchIndex(Protocol):
    def __len__(self) -> int: ...

    @property
    def encoder_name(self) -> str:
        """A hub name or folder that `TextEncoder.load` takes."""

    @property
    def identity(self) -> str:
        """Changes whenever search results could."""

    def check_encoder(self, encoder: "TextEncoder") -> None:
        """Raises unless the index's vectors came from this passage encoder."""

    def use_device(self, device: "torch.device") -> None: ...

    def search_vectors(self, queries: "np.ndarray", k: int) -> list[list[Hit]]: ...


def score_scale(query: "np.ndarray", mean_passage_norm: float) -> float:
    """Dividing by this keeps a query's ranking, and brings raw dot products to the scale of a cosine."""
    return float(query @ query) ** 0.5 * mean_passage_norm or 1.0


def search_until(
    index: SearchIndex, vectors: "np.ndarray", count: int, keep: Callable[[int, list[Hit]], list[T]]
) -> list[list[T]]:
    """Searches ever deeper, until `keep` leaves `count` results for each query or the index has no more."""
    found: list[list[T]] = [[] for _ in vectors]
    short, depth = list(range(len(vectors))), 2 * count
    while short:
        searched = dict(zip(short, index.search_vectors(vectors[short], depth), strict=True))
        for query, hits in searched.items():
            found[query] = keep(query, hits)[:count]
        short = [query for query, hits in searched.items() if len(found[query]) < count and len(hits) == depth]
        depth *= 4
    return found
