"""One stage of a run: its folder, its loop, and what happens at each checkpoint."""

import math
import shutil
from pathlib import Path
from typing import Any

import torch
import yaml

from indexing.index import Index, searching_together
from indexing.refreshing import reencode_shards, write_reencoded_manifest
from ralm.common.devices import Placement
from ralm.common.errors import UserError
from ralm.common.files import PARTIAL, Journal, atomic, remove, write_text
from ralm.common.folders import Format, OutputFolder
from ralm.common.progress import notice, progress
from ralm.encoder import TextEncoder
from training.checkpoints import OPTIMIZER_NAME, Checkpointer, restore_optimizer
from training.data import TrainingData
from training.learner import Learner, load_atlas
from training.recipe import Recipe
from training.stepping import Stepper
from training.validation import merit, validation_metrics, validation_sums

TRAINING_FORMAT = Format(
    "training", 1, ("model", "index", "checkpoints", "indexes", "pretrain", "trackers", "log.jsonl", "config.yaml")
)


class Stage:
    """Every rank goes through it, and the main one writes."""

    def __init__(self, folder: OutputFolder, accelerator: Any, placement: Placement) -> None:
        self.folder, self.ranks, self.path, self.accelerator = folder, folder.ranks, folder.path, accelerator
        self.placement = Placement(accelerator.device, placement.dtype)
        self.log = Journal(self.path / "log.jsonl")

    @property
    def manifest(self) -> dict[str, Any]:
        return self.folder.manifest

    def begin(self, recipe: Recipe) -> None:
        self.folder.begin(last=None, best=None, index=None)
        if self.ranks.is_main:
            write_text(self.path / "config.yaml", yaml.safe_dump(recipe.model_dump(), sort_keys=False))

    def run(self, recipe: Recipe, data: TrainingData, index: Index | None, start: Path | None) -> None:
        if self.manifest.get("complete"):
            return
        if start:
            recipe = recipe.model_copy(update={"reader": str(start), "retriever": None})
        self.recipe, self.data, self.given_index = recipe, data, index
        done = self.manifest.get("last")
        if done != recipe.steps:
            self._train(done)
        self._finish()

    def summary(self) -> dict[str, Any]:
        manifest = self.manifest
        found = {"model": str(self.path / "model"), "steps": manifest["last"]}
        return found | (
            {"best_step": manifest["best"]["step"]} | manifest["best"]["metrics"] if manifest["best"] else {}
        )

    def _train(self, done: int | None) -> None:
        recipe, accelerator = self.recipe, self.accelerator
        resumed = None if done is None else str(self._checkpoint_path(done))
        refreshed = self.manifest.get("index")
        self.index = Index.open(self.path / refreshed) if refreshed else self.given_index
        # The weights stay in fp32; bf16 is only for the arithmetic.
        learner = Learner(load_atlas(recipe, resumed, self.index, Placement(accelerator.device, torch.float32)), recipe)
        checkpointer = Checkpointer(learner, accelerator.is_main_process)
        stepper = Stepper(learner, accelerator)
        self.begin(recipe)
        self._forget_log_after(-1 if done is None else done)
        accelerator.init_trackers("ralm", {key: str(value) for key, value in recipe.model_dump().items()})
        if resumed:
            restore_optimizer(Path(resumed), learner, stepper.optimizer)
            notice(f"Resuming from step {done:,}.")
        elif self.data.held_out:
            self._checkpoint(0, checkpointer, stepper)
        with progress("Steps", recipe.steps, done or 0) as advance:
            for step in range((done or 0) + 1, recipe.steps + 1):
                with searching_together(self.index):
                    figures = stepper.step(step - 1, self.data.batch(step - 1, learner.atlas.prompter))
                self._stop_unless_finite(step, figures)
                self._record(step, figures)
                advance(1)
                if (
                    step == recipe.steps
                    or step % recipe.save_every == 0
                    or self._evaluates_at(step)
                    or recipe.refreshes_at(step)
                ):
                    self._checkpoint(step, checkpointer, stepper)
        for tracker in accelerator.trackers:
            tracker.finish()
        # The next stage has the same accelerator, and needs the memory.
        accelerator.trackers.clear()
        accelerator.free_memory()
        self._leave_the_gpu()

    def _checkpoint(self, step: int, checkpointer: Checkpointer, stepper: Stepper) -> None:
        """Refresh and evaluation read the saved model, so they work alike however the live one is sharded."""
        recipe, ranks, path = self.recipe, self.ranks, self._checkpoint_path(step)
        if not all(ranks.gather(checkpointer.is_finite())):
            self._stop_unless_finite(step, {"weights": math.nan})
        checkpointer.save(path, stepper.optimizer)
        ranks.wait()
        state: dict[str, Any] = {"last": step}
        if recipe.refreshes_at(step):
            state["index"] = f"indexes/step-{step}"
            self._leave_the_gpu()
            self.index = self._reencode(path, self.path / state["index"])
            checkpointer.learner.retriever.use_index(self.index)
        if self._evaluates_at(step):
            atlas = load_atlas(recipe, str(path), self.index, self.placement)
            lessons = self.data.evaluation(atlas.prompter)[ranks.number :: ranks.count]
            with searching_together(self.index):
                metrics = validation_metrics(ranks.gather(validation_sums(atlas, lessons)))
            self._stop_unless_finite(step, metrics)
            self._record(step, metrics)
            notice(f"Step {step:,}: " + ", ".join(f"{name} {value:.4f}" for name, value in metrics.items()))
            best = self.manifest["best"]
            if step and (not best or merit(metrics) >= merit(best["metrics"])):
                state["best"] = {"step": step, "metrics": metrics}
        self.folder.commit(**state)
        ranks.on_main(self._prune)

    def _finish(self) -> None:
        manifest = self.manifest
        chosen = self._checkpoint_path(manifest["best"]["step"] if manifest["best"] else manifest["last"])
        if self.ranks.is_main:
            with atomic(self.path / "model") as partial:
                shutil.copytree(chosen, partial, ignore=shutil.ignore_patterns(OPTIMIZER_NAME))
        self.ranks.wait()
        if self.recipe.retriever_mode == "full":
            self._reencode(self.path / "model", self.path / "index")
        self.folder.commit(complete=True, index=None)
        self.ranks.on_main(self._prune)

    def _reencode(self, model: Path, out: Path) -> Index:
        assert self.given_index is not None
        ranks, partial = self.ranks, out.with_name(out.name + PARTIAL)
        encoder = TextEncoder.load(str(model), "passage", self.placement)
        mine = range(ranks.number, len(self.given_index.shards), ranks.count)
        entries = sum(ranks.gather(reencode_shards(self.given_index, encoder, partial, mine)), [])
        if ranks.is_main:
            write_reencoded_manifest(self.given_index, encoder, partial, entries)
            remove(out)
            partial.replace(out)
        ranks.wait()
        return Index.open(out)

    def _leave_the_gpu(self) -> None:
        if self.index is not None:
            self.index.use_device(torch.device("cpu"))

    def _evaluates_at(self, step: int) -> bool:
        return bool(self.data.held_out) and (step % self.recipe.eval_every == 0 or step == self.recipe.steps)

    def _checkpoint_path(self, step: int) -> Path:
        return self.path / "checkpoints" / f"step-{step}"

    def _prune(self) -> None:
        manifest = self.manifest
        kept = {self._checkpoint_path(manifest["last"]), self.path / str(manifest["index"])}
        kept |= {self._checkpoint_path(manifest["best"]["step"])} if manifest["best"] else set()
        for entry in {*self.path.glob("checkpoints/step-*"), *self.path.glob("indexes/step-*")} - kept:
            remove(entry)

    def _stop_unless_finite(self, step: int, figures: dict[str, float]) -> None:
        if bad := [name for name, value in figures.items() if not math.isfinite(value)]:
            last = self.manifest["last"]
            intact = (
                "No checkpoint was written"
                if last is None
                else f"The last good checkpoint is {self._checkpoint_path(last)}"
            )
            raise UserError(
                f"Stopped at step {step}: {bad[0].replace('_', ' ')} not finite. {intact}. Lower the learning rates."
            )

    def _record(self, step: int, figures: dict[str, float]) -> None:
        if self.ranks.is_main:
            self.log.append([{"step": step} | figures])
        self.accelerator.log(figures, step=step)

    def _forget_log_after(self, step: int) -> None:
        if self.ranks.is_main and self.log.path.exists():
            with atomic(self.log.path) as partial:
                Journal(partial).append(entry for entry in self.log if entry["step"] <= step)
