"""Starts a training run: checks its inputs, sets accelerate up, and runs its stages in turn."""

import atexit
import gc
import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator, FullyShardedDataParallelPlugin
from accelerate.tracking import get_available_trackers

from indexing.index import Index
from ralm.common.devices import Placement
from ralm.common.errors import UserError, unknown
from ralm.common.files import StrPath
from ralm.common.pretrained import model_identity
from ralm.common.progress import show_progress
from training.data import TrainingData
from training.recipe import Recipe
from training.stage import Stage

# Keys that change how a run is computed or where its inputs lie, but not what it learns.
_FREE_TO_CHANGE = {
    "data",
    "eval_data",
    "index",
    "micro_batch_size",
    "gradient_checkpointing",
    "fsdp",
    "trackers",
    "save_every",
}


def train(
    stages: Recipe | Sequence[Recipe],
    out: StrPath,
    *,
    device: str = "auto",
    dtype: str = "auto",
    overwrite: bool = False,
) -> dict[str, Any]:
    """Trains, resumes, or finds the run finished. Returns its summary on the main rank, and nothing on the others."""
    recipes = [stages] if isinstance(stages, Recipe) else list(stages)
    placement = Placement.choose(device, dtype)
    accelerator = _accelerator(recipes[-1], placement, Path(out))
    indexes = [Index.open(recipe.index) if recipe.index else None for recipe in recipes]
    data = [TrainingData(recipe, index) for recipe, index in zip(recipes, indexes, strict=True)]
    settings: dict[str, Any] = {}
    for prefix, recipe, index, own in zip(["pretrain.", ""][-len(recipes) :], recipes, indexes, data, strict=True):
        if recipe.batch_size % accelerator.num_processes:
            raise UserError(
                f"{prefix}batch_size={recipe.batch_size} is for all ranks: {accelerator.num_processes} must divide it."
            )
        inputs = {"data": own.identity, "index": index and index.identity, "reader": model_identity(recipe.reader)}
        settings |= {
            prefix + key: value for key, value in (recipe.model_dump(exclude=_FREE_TO_CHANGE) | inputs).items()
        }
    with ExitStack() as stack:
        last = Stage(stack, accelerator, placement, Path(out), settings, overwrite)
        start, index = None, indexes[-1]
        if len(recipes) > 1 and not last.manifest.get("complete"):
            last.begin(recipes[-1])
            first = Stage(stack, accelerator, placement, Path(out) / "pretrain", settings, False)
            first.run(recipes[0], data[0], indexes[0], None)
            start = first.path / "model"
            index = Index.open(first.path / "index") if recipes[0].retriever_mode == "full" else index
        last.run(recipes[-1], data[-1], index, start)
    accelerator.wait_for_everyone()
    return last.summary() if accelerator.is_main_process else {}


def _accelerator(recipe: Recipe, placement: Placement, out: Path) -> Any:
    available = [str(tracker) for tracker in get_available_trackers()]
    if missing := [tracker for tracker in recipe.trackers if tracker not in available]:
        raise UserError(f"The tracker {missing[0]!r} is unknown to accelerate, or its package is not installed.")
    if recipe.fsdp and placement.device.type != "cuda":
        raise UserError("fsdp=true needs GPUs, and a launcher such as accelerate launch.")
    if placement.device.index:
        raise unknown("device for training", str(placement.device), ["auto", "cpu"])
    plugin = None
    if recipe.fsdp or os.environ.get("ACCELERATE_USE_FSDP") == "true":
        plugin = fsdp_plugin()
    accelerator = Accelerator(
        cpu=placement.device.type == "cpu",
        mixed_precision="bf16" if placement.dtype == torch.bfloat16 else "no",
        fsdp_plugin=plugin,
        log_with=recipe.trackers or None,
        project_dir=str(out / "trackers"),
    )
    if not accelerator.is_main_process:
        show_progress(False)
    atexit.register(_leave_process_group)
    return accelerator


def _leave_process_group() -> None:
    """Its threads abort the process if they are still running when the interpreter shuts down."""
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        gc.collect()  # The wrapped model holds on to the group.
        torch.distributed.destroy_process_group()


def fsdp_plugin() -> Any:
    """Only the reader's blocks are units of their own: every rank calls those equally often, unlike the encoders."""
    return FullyShardedDataParallelPlugin(
        fsdp_version=2,
        auto_wrap_policy="transformer_based_wrap",
        transformer_cls_names_to_wrap=["Block"],
        cpu_ram_efficient_loading=False,
        activation_checkpointing=False,
    )
