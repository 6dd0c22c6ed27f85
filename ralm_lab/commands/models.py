"""`ralm train` and `ralm import ...`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from ralm_lab.commands import options as o
from ralm_lab.commands.printing import print_values

app = Typer()
importing = Typer(help="Convert ATLAS's released files, without running any pickled code.", no_args_is_help=True)
app.add_typer(importing, name="import")


@app.command()
def train(
    recipe: Annotated[str, Argument(help="laptop, atlas-s2orc, atlas-cc-wiki-s2orc, or a YAML file.")],
    out: Annotated[Path, Option(help="The run's folder; OUT/model is what --model takes. A killed run resumes.")],
    overrides: Annotated[list[str] | None, Argument(help="key=value, such as steps=300.")] = None,
    device: Annotated[str, Option(help="auto or cpu; a launcher gives each rank its GPU.")] = "auto",
    dtype: o.Dtype = "auto",
    overwrite: o.Overwrite = False,
    json: o.Json = False,
) -> None:
    """Train a reader and its retriever. For several ranks: accelerate launch -m ralm_lab train ..."""
    from training.recipe import load_recipe

    stages = load_recipe(recipe, overrides or [])

    from training.run import train as run_training

    if summary := run_training(stages, out, device=device, dtype=dtype, overwrite=overwrite):
        print_values(summary, json)


@importing.command()
def checkpoint(
    path: Annotated[Path, Argument(help="model.pth.tar, or the folder that holds it.")],
    out: Annotated[Path, Option(help="The model folder to write.")],
    reader: Annotated[
        str | None, Option(help="Where the reader's config and tokenizer are, if not as it says.")
    ] = None,
    retriever: Annotated[str | None, Option(help="The same for the retriever.")] = None,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
) -> None:
    """Convert an ATLAS checkpoint to a model folder."""
    from training.atlas_checkpoint import import_checkpoint

    print_values(import_checkpoint(path, out, reader, retriever, overwrite), json)


@importing.command()
def index(
    path: Annotated[Path, Argument(help="The folder with embeddings.N.pt and passages.N.pt.")],
    out: Annotated[Path, Option(help="The index folder to write.")],
    model: Annotated[str | None, Option("--model", "--encoder", help="The imported checkpoint that built it.")] = None,
    type: o.IndexType = "flat",
    overwrite: o.Overwrite = False,
    json: o.Json = False,
) -> None:
    """Convert a saved ATLAS index."""
    from indexing.atlas_index import import_index

    print_values(import_index(path, out, model, overwrite, type).info(), json)
