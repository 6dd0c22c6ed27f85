"""Builds an index from sources, or adds to one. A killed run resumes from its last shard."""

import sqlite3
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, field
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from indexing.chunking import chunk_documents
from indexing.corpus import Corpus, corpus_sources
from indexing.documents import Document
from indexing.index import INDEX_FORMAT, Index
from indexing.ledger import Ledger
from indexing.writing import begin_index, commit_shard, shard_size, type_setting
from ralm.common.batching import chunks
from ralm.common.digests import digest
from ralm.common.errors import UserError
from ralm.common.files import StrPath
from ralm.common.folders import OutputFolder
from ralm.common.limits import CHARACTERS_PER_TOKEN
from ralm.common.pretrained import model_identity
from ralm.common.progress import notice, progress
from ralm.common.ranks import current_ranks
from ralm.common.sources import Source
from ralm.passages import Passage
from ralm.settings import DEFAULT_ENCODER

if TYPE_CHECKING:
    from ralm.encoder import TextEncoder

_DOCUMENTS_AT_ONCE, _PASSAGES_AT_ONCE = 64, 1024
_PROBLEMS_LISTED = 100


@dataclass
class Job:
    """One `build` or `add`: how far it has read, and what it met on the way."""

    inputs: str
    source: int = 0
    item: int = 0
    done: bool = False
    passages: int = 0
    without_text: int = 0
    already_held: int = 0
    repeated_ids: int = 0
    cut_by_encoder: int = 0
    broken: int = 0
    problems: list[str] = field(default_factory=list)

    def note(self, problem: str) -> None:
        if len(self.problems) < _PROBLEMS_LISTED:
            self.problems.append(problem)


class _Design(NamedTuple):
    encoder: str
    chunk_words: int
    kind: str


def build_index(
    sources: StrPath | Sequence[StrPath],
    out: StrPath,
    encoder: StrPath = DEFAULT_ENCODER,
    *,
    chunk_words: int = 100,
    index_type: str = "flat",
    text_column: str | None = None,
    overwrite: bool = False,
    device: str = "auto",
    dtype: str = "auto",
) -> Index:
    if chunk_words < 0:
        raise UserError(f"chunk-words must be 0 or more, not {chunk_words}.")
    found = corpus_sources(sources)
    inputs = _identity(found, text_column)
    settings = {"sources": inputs, "encoder": model_identity(str(encoder)), "chunk_words": chunk_words}
    with OutputFolder(out, INDEX_FORMAT, settings | type_setting(index_type), overwrite, current_ranks()) as folder:
        design = _Design(str(encoder), chunk_words, index_type)
        return _run(folder, inputs, Corpus(found, text_column), design, device, dtype)


def add_to_index(
    index: StrPath,
    sources: StrPath | Sequence[StrPath],
    *,
    text_column: str | None = None,
    device: str = "auto",
    dtype: str = "auto",
) -> Index:
    found = corpus_sources(sources)
    with OutputFolder(index, INDEX_FORMAT, None, ranks=current_ranks()) as folder:
        design = _Design(Index.open(index).encoder_name, folder.manifest["chunk_words"], folder.manifest["type"])
        return _run(folder, _identity(found, text_column), Corpus(found, text_column), design, device, dtype)


def _identity(sources: list[Source], text_column: str | None) -> str:
    return digest([source.identity() for source in sources], text_column)


def _run(folder: OutputFolder, inputs: str, corpus: Corpus, design: _Design, device: str, dtype: str) -> Index:
    job = next((Job(**old) for old in folder.manifest.get("jobs", []) if old["inputs"] == inputs), Job(inputs))
    if not job.done:
        from ralm.common.devices import Placement
        from ralm.encoder import TextEncoder

        encoder = TextEncoder.load(design.encoder, "passage", Placement.choose(device, dtype))
        try:
            _Writer(folder, job, encoder, design).write(corpus)
        except sqlite3.OperationalError as error:
            raise UserError(f"Cannot write a temporary file: {error}. Set TMPDIR to a disk with room.") from None
    index = Index.open(folder.path)
    _report(job)
    return index


class _Writer:
    """Every rank reads all rows and keeps the same ledger. They share the cutting and the encoding."""

    def __init__(self, folder: OutputFolder, job: Job, encoder: "TextEncoder", design: _Design) -> None:
        self.folder, self.job, self.encoder, self.design = folder, job, encoder, design
        held = Index(folder.path, folder.manifest) if folder.manifest else None
        if held is not None:
            held.check_encoder(encoder)
        self.ledger = Ledger(_held_passages(held) if held else ())
        self.size = len(held or ())
        self.documents = folder.manifest.get("documents", 0)
        self.pending: list[Passage] = []

    def write(self, corpus: Corpus) -> None:
        job = self.job
        with progress("Passages encoded", done=job.passages) as advance:
            for source in corpus.sources[job.source :]:
                groups = chunks(islice(corpus.read(source), job.item, None), _DOCUMENTS_AT_ONCE)
                for cut in chain.from_iterable(self.folder.ranks.map(self._cut, groups)):
                    self._take(*cut)
                    job.item += 1
                    if len(self.pending) >= shard_size(self.size, self.design.kind):
                        self._commit(advance)
                job.source, job.item = job.source + 1, 0
            if not (job.passages or self.pending or job.already_held):
                cause = (
                    job.problems[0] if job.problems else f"{job.without_text} papers in {corpus.sources[0]} have none."
                )
                raise UserError(f"Found no text to index. {cause}")
            job.done = True
            self._commit(advance)

    def _cut(self, items: list[Document | UserError]) -> list[tuple[Document | UserError, list[Passage], bool]]:
        """Each item, its passages, and whether the encoder sees all of them."""
        words = self.design.chunk_words
        chunked = chunk_documents([item for item in items if isinstance(item, Document)], words, self._fit)
        verdicts = [True] * len(chunked) if words else self._fit([whole for [whole] in chunked])
        results = zip(chunked, verdicts, strict=True)
        return [(item, *next(results)) if isinstance(item, Document) else (item, [], True) for item in items]

    def _take(self, item: Document | UserError, passages: list[Passage], fits: bool) -> None:
        job = self.job
        if isinstance(item, UserError):
            job.broken += 1
            job.note(str(item))
            return
        is_known = self.ledger.has(item.id)
        if is_known and item.role == "catalog":
            job.already_held += not job.passages and not self.pending
            return
        if not item.has_text:
            job.without_text += 1
            return
        new = self.ledger.admit(passages)
        self.pending += new
        self.documents += not is_known
        job.already_held += not new
        job.cut_by_encoder += bool(new and not fits)
        if is_known and new:
            job.repeated_ids += 1
            job.note(f"The id {item.id} stands on different texts. All are kept, as one document.")

    def _fit(self, passages: list[Passage]) -> list[bool]:
        window, texts = self.encoder.window, list(map(self.encoder.passage_text, passages))
        counted = zip(texts, self.encoder.count_tokens(texts), strict=True)
        return [len(text) <= window * CHARACTERS_PER_TOKEN and count <= window for text, count in counted]

    def _commit(self, advance: Callable[[int], None]) -> None:
        vectors = np.empty((len(self.pending), self.encoder.dimension), np.float32)
        batches = self.folder.ranks.map(self.encoder.embed_passages, chunks(self.pending, _PASSAGES_AT_ONCE))
        for number, batch in enumerate(batches):
            vectors[number * _PASSAGES_AT_ONCE :][: len(batch)] = batch
            advance(len(batch))
        self.job.passages += len(self.pending)
        self.size += len(self.pending)
        begin_index(self.folder, self.encoder, self.encoder.dimension, self.design.chunk_words, self.design.kind)
        jobs = [*(old for old in self.folder.manifest["jobs"] if old["inputs"] != self.job.inputs), asdict(self.job)]
        state: dict[str, Any] = {
            "jobs": jobs,
            "documents": self.documents,
            "complete": all(job["done"] for job in jobs),
        }
        if self.pending:
            commit_shard(self.folder, self.pending, vectors, **state)
        else:
            self.folder.commit(**state)
        self.pending = []


def _held_passages(index: Index) -> Iterator[tuple[str, str]]:
    for shard in index.shards:
        yield from zip(shard.table["document"].to_pylist(), shard.table["text"].to_pylist(), strict=True)


def _report(job: Job) -> None:
    counts = {
        "papers had no text": job.without_text,
        "papers were in the index already": job.already_held,
        "papers repeated an id with another text": job.repeated_ids,
        "passages were longer than the encoder's window, and were cut by it": job.cut_by_encoder,
        "broken rows or files were skipped": job.broken,
    }
    for what, count in counts.items():
        if count:
            notice(f"{count:,} {what}.")
    for problem in job.problems:
        notice(f"  {problem}")
