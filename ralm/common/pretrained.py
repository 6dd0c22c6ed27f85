"""Loading models by hub name or folder: quietly, without remote code, and with one line when it fails."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ralm.common.digests import digest, file_digest
from ralm.common.errors import UserError, first_line


@contextmanager
def loading(role: str, name: str) -> Iterator[None]:
    if name.startswith(("/", ".", "~")) and not Path(name).is_dir():
        raise UserError(f"Cannot load the {role} {name}: no such folder.")
    # Otherwise loading a .bin file starts a thread that asks the hub to convert it.
    os.environ.setdefault("DISABLE_SAFETENSORS_CONVERSION", "1")
    try:
        with quiet_transformers():
            yield
    except UserError:
        raise
    except Exception as error:  # The hub's client, transformers, tokenizers and safetensors share no base class.
        raise UserError(
            f"Cannot load the {role} {name}: {first_line(error)[:200].rstrip('. ')}. "
            "Check the name and the connection, or give a folder that holds the model."
        ) from error


@contextmanager
def quiet_transformers() -> Iterator[None]:
    from transformers.utils import logging

    verbosity, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_bars:
            logging.enable_progress_bar()


def model_identity(name: str) -> str:
    """A hub model goes by its name; a folder by its contents, wherever it lies."""
    folder = Path(name)
    if not folder.is_dir():
        return name
    files = sorted(file for file in folder.rglob("*") if file.is_file() and not file.name.startswith("."))
    return digest([file_digest(file) for file in files])


def text_only_tokenizer(tokenizer: Any) -> Any:
    """A `tokenizers.Tokenizer` with the same ids for ordinary text, in which no spelling reaches a control token."""
    from tokenizers import Tokenizer

    spec = json.loads(tokenizer.backend_tokenizer.to_str())
    control = {token["content"] for token in spec["added_tokens"] if token["special"]}
    if spec["model"]["type"] == "Unigram":
        # Here control tokens are also pieces of the vocabulary. They get a name with a space, which no word has.
        vocabulary = spec["model"]["vocab"]
        spec["model"]["vocab"] = [
            [f"control {piece}" if piece in control else piece, score] for piece, score in vocabulary
        ]
    plain = Tokenizer.from_str(json.dumps(spec | {"truncation": None, "padding": None}))
    plain.encode_special_tokens = True
    return plain
