"""One stage of a run: its folder, its loop, and what happens at each checkpoint."""

import math
import shutil
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
import yaml
from accelerate.utils import gather_object

from indexing.index import Index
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
    """Only the main rank holds the folder and writes its manifest; the others are sent a copy after each change."""

    def __init__(
        self,
        stack: ExitStack,
        accelerator: Any,
        placement: Placement,
        path: Path,
        settings: dict[str, Any],
        overwrite: bool,
    ) -> None:
        self.accelerator, self.path = accelerator, path
        self.placement = Placement(accelerator.device, placement.dtype)
        self.folder = None
        if accelerator.is_main_process:
            self.folder = stack.enter_context(OutputFolder(path, TRAINING_FORMAT, settings, overwrite))
        self.log = Journal(path / "log.jsonl")
        self._share_manifest()

    def begin(self, recipe: Recipe) -> None:
        if self.folder:
            self.folder.begin(last=None, best=None, index=None)
            write_text(self.path / "config.yaml", yaml.safe_dump(recipe.model_dump(), sort_keys=False))
        self._share_manifest()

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
        found |= {"index": str(self.path / "index")} if (self.path / "index").exists() else {}
        return found | (
            {"best_step": manifest["best"]["step"]} | manifest["best"]["metrics"] if manifest["best"] else {}
        )

    def _train(self, done: int | None) -> None:
        recipe, accelerator = self.recipe, self.accelerator
        resumed = None if done is None else str(self._checkpoint_path(done))
        # The weights stay in fp32; bf16 is only for the arithmetic.
        learner = Learner(
            load_atlas(recipe, resumed, self._index(), Placement(accelerator.device, torch.float32)), recipe
        )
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

    def _checkpoint(self, step: int, checkpointer: Checkpointer, stepper: Stepper) -> None:
        """Refresh and evaluation read the saved model, so they work alike however the live one is sharded."""
        recipe, accelerator, path = self.recipe, self.accelerator, self._checkpoint_path(step)
        if not all(gather_object([checkpointer.is_finite()])):
            self._stop_unless_finite(step, {"weights": math.nan})
        checkpointer.save(path, stepper.optimizer)
        accelerator.wait_for_everyone()
        state: dict[str, Any] = {"last": step}
        index = self._index()
        if recipe.refreshes_at(step):
            state["index"] = f"indexes/step-{step}"
            index = checkpointer.learner.retriever.index = self._reencode(path, self.path / state["index"])
        if self._evaluates_at(step):
            atlas = load_atlas(recipe, str(path), index, self.placement)
            lessons = self.data.evaluation(atlas.prompter)[accelerator.process_index :: accelerator.num_processes]
            metrics = validation_metrics(gather_object([validation_sums(atlas, lessons)]))
            self._stop_unless_finite(step, metrics)
            self._record(step, metrics)
            notice(f"Step {step:,}: " + ", ".join(f"{name} {value:.4f}" for name, value in metrics.items()))
            best = self.manifest["best"]
            if step and (not best or merit(metrics) >= merit(best["metrics"])):
                state["best"] = {"step": step, "metrics": metrics}
        if self.folder:
            self.folder.commit(**state)
            self._prune()
        self._share_manifest()

    def _finish(self) -> None:
        manifest = self.manifest
        chosen = self._checkpoint_path(manifest["best"]["step"] if manifest["best"] else manifest["last"])
        if self.folder:
            with atomic(self.path / "model") as partial:
                shutil.copytree(chosen, partial, ignore=shutil.ignore_patterns(OPTIMIZER_NAME))
        self.accelerator.wait_for_everyone()
        if self.recipe.retriever_mode == "full":
            self._reencode(self.path / "model", self.path / "index")
        if self.folder:
            self.folder.commit(complete=True, index=None)
            self._prune()
        self._share_manifest()

    def _reencode(self, model: Path, out: Path) -> Index:
        assert self.given_index is not None
        accelerator, partial = self.accelerator, out.with_name(out.name + PARTIAL)
        encoder = TextEncoder.load(str(model), "passage", self.placement)
        mine = range(accelerator.process_index, len(self.given_index.shards), accelerator.num_processes)
        entries = gather_object(reencode_shards(self.given_index, encoder, partial, mine))
        if self.folder:
            write_reencoded_manifest(self.given_index, encoder, partial, entries)
            remove(out)
            partial.replace(out)
        accelerator.wait_for_everyone()
        return Index.open(out)

    def _index(self) -> Index | None:
        refreshed = self.manifest.get("index")
        return Index.open(self.path / refreshed) if refreshed else self.given_index

    def _evaluates_at(self, step: int) -> bool:
        return bool(self.data.held_out) and (step % self.recipe.eval_every == 0 or step == self.recipe.steps)

    def _checkpoint_path(self, step: int) -> Path:
        return self.path / "checkpoints" / f"step-{step}"

    def _prune(self) -> None:
        assert self.folder
        manifest = self.folder.manifest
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
        if self.folder:
            self.log.append([{"step": step} | figures])
        self.accelerator.log(figures, step=step)

    def _forget_log_after(self, step: int) -> None:
        if self.folder and self.log.path.exists():
            with atomic(self.log.path) as partial:
                Journal(partial).append(entry for entry in self.log if entry["step"] <= step)

    def _share_manifest(self) -> None:
        self.manifest: dict[str, Any] = gather_object([self.folder.manifest] if self.folder else [])[0]
