"""Reads other projects' pickled files without running anything in them."""

import pickle
from argparse import Namespace
from pathlib import Path
from typing import Any, NoReturn

from ralm.common.errors import UserError, first_line


def load_torch_file(file: Path) -> Any:
    """Tensors, plain values and argparse options; any other class is refused by name."""
    import zipfile

    import torch

    is_zip = zipfile.is_zipfile(file)
    try:
        with torch.serialization.safe_globals([Namespace]):
            if is_zip and (others := torch.serialization.get_unsafe_globals_in_checkpoint(file)):
                _refuse(file, others[0])
            return torch.load(file, map_location="cpu", weights_only=True, mmap=is_zip)
    except (pickle.UnpicklingError, RuntimeError, ValueError, EOFError, KeyError, IndexError):
        raise UserError(f"{file} is damaged, or is not a torch file of weights alone.") from None


def load_plain_pickle(file: Path) -> Any:
    """Lists, dictionaries, strings and numbers; every class is refused."""

    class PlainUnpickler(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> NoReturn:
            _refuse(file, f"{module}.{name}")

    try:
        with file.open("rb") as opened:
            return PlainUnpickler(opened).load()
    except (pickle.UnpicklingError, ValueError, EOFError, KeyError, IndexError) as error:
        raise UserError(f"{file} is damaged, or is not a plain pickle ({first_line(error)}).") from None


def _refuse(file: Path, name: str) -> NoReturn:
    raise UserError(f"{file} asks for {name} to be loaded, which could run code. It was not opened.")
