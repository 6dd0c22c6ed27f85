"""Training a reader and its retriever with accelerate, and importing ATLAS's checkpoints."""

from typing import TYPE_CHECKING

from ralm.common.lazy import lazy_exports

if TYPE_CHECKING:
    from training.atlas_checkpoint import import_checkpoint
    from training.recipe import Recipe, load_recipe
    from training.run import train

__all__ = ["Recipe", "import_checkpoint", "load_recipe", "train"]
__getattr__ = lazy_exports(
    __name__, {"Recipe": "recipe", "load_recipe": "recipe", "train": "run", "import_checkpoint": "atlas_checkpoint"}
)
