"""The model: a retriever and a Fusion-in-Decoder reader, and the tasks they are asked to do."""

from typing import TYPE_CHECKING

from ralm.common.errors import UserError
from ralm.common.lazy import lazy_exports
from ralm.common.progress import show_progress
from ralm.common.ranks import join_ranks
from ralm.passages import Hit, Passage
from ralm.settings import Decoding
from ralm.tasks.example import Example

if TYPE_CHECKING:
    from ralm.atlas import Atlas
    from ralm.encoder import TextEncoder
    from ralm.tasks.loading import load_examples

__all__ = [
    "Atlas",
    "Decoding",
    "Example",
    "Hit",
    "Passage",
    "TextEncoder",
    "UserError",
    "join_ranks",
    "load_examples",
    "show_progress",
]
__getattr__ = lazy_exports(__name__, {"Atlas": "atlas", "TextEncoder": "encoder", "load_examples": "tasks.loading"})
