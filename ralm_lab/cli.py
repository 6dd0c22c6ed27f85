"""The `ralm` command. Each subcommand is a thin call of a public function, and imports it only when it runs."""

import gc
import io
import os
import sys
from pathlib import Path

import typer

from ralm.common.batching import is_out_of_memory
from ralm.common.errors import UserError
from ralm.common.progress import printable, show_progress
from ralm.common.ranks import join_ranks, launched_rank
from ralm_lab.commands import answering, indexes, long_text, models, results, studies

app = typer.Typer(
    help="Answers scientific questions from a corpus of papers, and says how far to trust each answer.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for commands in (answering, long_text, results):
    app.add_typer(commands.app)
app.add_typer(indexes.app, name="index")
app.add_typer(models.app)
app.add_typer(studies.app)

_SHARED_AMONG_RANKS = ("index", "eval", "score", "factscore", "train", "study")


def main() -> None:
    # Records and imports make millions of small objects and no cycles; the default scans them every 700.
    gc.set_threshold(100_000)
    show_progress()
    rank = launched_rank()
    if rank is not None and sys.argv[1:2] and sys.argv[1] in _SHARED_AMONG_RANKS:
        join_ranks()
    elif rank:
        return
    if rank:
        sys.stdout = Path(os.devnull).open("w")  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):  # A terminal that lacks a character is no reason to lose a result.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="ralm")
    except UserError as error:
        if error.is_echo:
            sys.exit(2)
        _fail(str(error))
    except OSError as error:  # A full disk or a missing permission is not a bug of ours either.
        _fail(f"{error.filename}: {error.strerror}." if error.filename else f"{error.strerror or error}.")
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        _fail("Out of memory. Try fewer passages or beams, a smaller model or micro_batch_size, or --dtype bf16.")


def _fail(message: str) -> None:
    print(f"Error: {printable(message)}", file=sys.stderr)
    sys.exit(2)
