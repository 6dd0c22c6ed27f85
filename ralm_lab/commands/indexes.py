"""`ralm index ...`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from ralm.settings import DEFAULT_ENCODER
from ralm_lab.commands import options as o
from ralm_lab.commands.printing import print_json, print_passages, print_values

if TYPE_CHECKING:
    from indexing.index import Index
    from ralm.retriever import Retriever

app = Typer(help="Build, extend, search and evaluate an index of papers.", no_args_is_help=True)

Sources = Annotated[list[str], Argument(help="Files, folders, globs, or hub data sets as owner/name[:config[:split]].")]
TextColumn = Annotated[str | None, Option(help="The column that holds the text, if it has an unusual name.")]
QueryModel = Annotated[str | None, Option(help="A trained or imported model whose query encoder to use.")]


@app.command()
def build(
    sources: Sources,
    out: Annotated[Path, Option(help="The index folder. A killed build resumes when the command is repeated.")],
    encoder: Annotated[str, Option(help="A hub name, a folder, or a trained or imported model.")] = DEFAULT_ENCODER,
    chunk_words: Annotated[int, Option(help="The most words in a passage; 0 keeps rows whole.")] = 100,
    type: o.IndexType = "flat",
    text_column: TextColumn = None,
    device: o.Device = "auto",
    dtype: o.Dtype = "auto",
    overwrite: o.Overwrite = False,
    json: o.Json = False,
) -> None:
    """Cut papers into passages, encode them, and write an index."""
    from indexing.building import build_index

    index = build_index(
        sources,
        out,
        encoder,
        chunk_words=chunk_words,
        index_type=type,
        text_column=text_column,
        overwrite=overwrite,
        device=device,
        dtype=dtype,
    )
    print_values(index.info(), json)


@app.command()
def add(
    index: Path,
    sources: Sources,
    text_column: TextColumn = None,
    device: o.Device = "auto",
    dtype: o.Dtype = "auto",
    json: o.Json = False,
) -> None:
    """Add papers to an index, with its own encoder and chunking."""
    from indexing.building import add_to_index

    print_values(add_to_index(index, sources, text_column=text_column, device=device, dtype=dtype).info(), json)


@app.command()
def info(
    index: Path,
    verify: Annotated[bool, Option("--verify", help="Read every shard, and name a damaged one.")] = False,
    json: o.Json = False,
) -> None:
    """Say what an index holds."""
    from indexing.index import Index

    print_values(Index.open(index, verify).info(), json)


@app.command()
def search(
    index: Path,
    query: str,
    k: Annotated[int, Option("-k", min=1, help="How many passages.")] = 10,
    fields: o.Fields = None,
    model: QueryModel = None,
    device: o.Device = "auto",
    dtype: o.Dtype = "auto",
    json: o.Json = False,
) -> None:
    """Find the passages that best match a query."""
    from indexing.index import Index, searching_together
    from ralm.tasks.example import Example

    text, opened = Example.of(query).query, Index.open(index).within(fields or ())
    retriever = _retriever(opened, model, device, dtype)
    with searching_together(opened):
        found = [hit.to_json() for hit in retriever.search([text], k)[0]]
    if json:
        print_json(found)
    else:
        print_passages(found)


@app.command("eval")
def evaluate(
    index: Path,
    queries: Annotated[str, Option(help="Queries in BEIR's layout: _id and text.")],
    qrels: Annotated[str, Option(help="Judgements in BEIR's layout: query-id, corpus-id and score.")],
    model: QueryModel = None,
    device: o.Device = "auto",
    dtype: o.Dtype = "auto",
    json: o.Json = False,
) -> None:
    """Measure nDCG@10 and recall@100, ranking documents by their best passage."""
    from indexing.index import Index
    from indexing.relevance import evaluate_index

    opened = Index.open(index)
    print_values(evaluate_index(opened, queries, qrels, _retriever(opened, model, device, dtype)), json)


def _retriever(index: "Index", model: str | None, device: str, dtype: str) -> "Retriever":
    from ralm.common.devices import Placement
    from ralm.retriever import Retriever

    return Retriever.load(model or index.encoder_name, index, Placement.choose(device, dtype))
