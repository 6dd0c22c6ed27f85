"""Starts a training run: checks its inputs, sets accelerate up, and runs its stages in turn."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from accelerate import Accelerator, FullyShardedDataParallelPlugin
from accelerate.tracking import get_available_trackers

from indexing.index import Index
from ralm.common.devices import Placement
from ralm.common.errors import UserError, unknown
from ralm.common.files import StrPath
from ralm.common.folders import OutputFolder
from ralm.common.pretrained import model_identity
from ralm.common.ranks import joined_ranks
from ralm.tasks.example import Example
from training.data import TrainingData
from training.recipe import Recipe, refreshed_index
from training.stage import TRAINING_FORMAT, Stage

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
    examples: Mapping[str, Sequence[Example]] | None = None,
    device: str = "auto",
    dtype: str = "auto",
    overwrite: bool = False,
) -> dict[str, Any]:
    """Trains, resumes, or finds the run finished. Returns its summary on the main rank, and nothing on the others.

    `examples` stand in for the entries of a recipe's `data` that are its keys.
    """
    recipes = [stages] if isinstance(stages, Recipe) else list(stages)
    if not device.endswith(":0") and ":" in device:
        raise unknown("device for training", device, ["auto", "cpu"])
    placement = Placement.choose(device, dtype)
    accelerator = _accelerator(recipes[-1], placement, Path(out))
    opened = {recipe.index: Index.open(recipe.index) for recipe in recipes if recipe.index}
    indexes = [opened.get(recipe.index or "") for recipe in recipes]
    data = [TrainingData(recipe, index, examples) for recipe, index in zip(recipes, indexes, strict=True)]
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
    with joined_ranks() as ranks, OutputFolder(out, TRAINING_FORMAT, settings, overwrite, ranks) as folder:
        last = Stage(folder, accelerator, placement)
        start, index = None, indexes[-1]
        if len(recipes) > 1 and not folder.complete:
            last.begin(recipes[-1])
            with OutputFolder(folder.path / "pretrain", TRAINING_FORMAT, settings, False, ranks) as first:
                Stage(first, accelerator, placement).run(recipes[0], data[0], indexes[0], None)
            start = first.path / "model"
            index = Index.open(first.path / "index") if recipes[0].retriever_mode == "full" else index
        last.run(recipes[-1], data[-1], index, start)
    refreshed = refreshed_index(recipes, folder.path)
    return last.summary() | ({"index": str(refreshed)} if refreshed else {}) if ranks.is_main else {}


def _accelerator(recipe: Recipe, placement: Placement, out: Path) -> Any:
    available = [str(tracker) for tracker in get_available_trackers()]
    if missing := [tracker for tracker in recipe.trackers if tracker not in available]:
        raise UserError(f"The tracker {missing[0]!r} is unknown to accelerate, or its package is not installed.")
    if recipe.fsdp and placement.device.type != "cuda":
        raise UserError("fsdp=true needs GPUs, and a launcher such as accelerate launch.")
    plugin = None
    if recipe.fsdp or os.environ.get("ACCELERATE_USE_FSDP") == "true":
        plugin = fsdp_plugin()
    return Accelerator(
        cpu=placement.device.type == "cpu",
        mixed_precision="bf16" if placement.dtype == torch.bfloat16 else "no",
        fsdp_plugin=plugin,
        log_with=recipe.trackers or None,
        project_dir=str(out / "trackers"),
    )


def fsdp_plugin() -> Any:
    """Only the reader's blocks are units of their own: every rank calls those equally often, unlike the encoders."""
    return FullyShardedDataParallelPlugin(
        fsdp_version=2,
        auto_wrap_policy="transformer_based_wrap",
        transformer_cls_names_to_wrap=["Block"],
        cpu_ram_efficient_loading=False,
        activation_checkpointing=False,
    )
