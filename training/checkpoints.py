"""A checkpoint is a whole model folder with the optimiser's state beside it, written and then renamed."""

from copy import deepcopy
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn
from torch.distributed.tensor import DTensor, distribute_tensor

from ralm.common.files import atomic
from ralm.model_folder import MODEL_FORMAT, ModelSettings
from training.learner import Learner

OPTIMIZER_NAME = "optimizer.safetensors"


class Checkpointer:
    """Make it before accelerate wraps the learner. All ranks call `save`, since sharded weights must be gathered."""

    def __init__(self, learner: Learner, is_writer: bool) -> None:
        self.learner, self.is_writer = learner, is_writer
        retriever = learner.atlas.retriever
        sides = {"passage": retriever.passage_encoder, "query": retriever.query_encoder} if retriever else {}
        if retriever and retriever.query_encoder is retriever.passage_encoder:
            del sides["query"]
        # Plain copies that take the trained weights, wherever those live, and know how to save themselves.
        self.encoders = {
            side: deepcopy(encoder).cpu() if side in learner.encoders and is_writer else encoder
            for side, encoder in sides.items()
        }

    def is_finite(self) -> bool:
        """Whether this rank's part of the weights is."""
        local = (weight.to_local() if isinstance(weight, DTensor) else weight for weight in self.learner.parameters())
        return all(bool(weight.isfinite().all()) for weight in local)

    def save(self, folder: Path, optimizer: torch.optim.Optimizer) -> None:
        atlas = self.learner.atlas
        reader = self._gathered(self.learner.reader.state_dict())
        encoders = {side: self._gathered(encoder.state_dict()) for side, encoder in self.learner.encoders.items()}
        moments = self._gathered(
            {
                f"{name}/{key}": value
                for name, parameter in self.learner.named_parameters()
                for key, value in optimizer.state.get(parameter, {}).items()
            }
        )
        if not self.is_writer:
            return
        with atomic(folder) as partial:
            atlas.network.save(partial, reader)
            atlas.prompter.save(partial)
            for side, encoder in self.encoders.items():
                if side in encoders:
                    encoder.load_state_dict(encoders[side])
                encoder.save(partial / f"{side}_encoder")
            save_file(moments, partial / OPTIMIZER_NAME)
            MODEL_FORMAT.write(partial, ModelSettings(atlas.prompter.templates, atlas.prior).to_manifest())

    def _gathered(self, tensors: dict[str, Any]) -> dict[str, Tensor]:
        whole = (
            (name, value.full_tensor() if isinstance(value, DTensor) else value) for name, value in tensors.items()
        )
        return {name: value.detach().cpu() for name, value in whole if self.is_writer}


def restore_optimizer(folder: Path, learner: nn.Module, optimizer: torch.optim.Optimizer) -> None:
    parameters = dict(learner.named_parameters())
    for full_name, value in load_file(folder / OPTIMIZER_NAME).items():
        name, key = full_name.split("/")
        parameter, value = parameters[name], value.to(parameters[name].device, copy=True)
        if isinstance(parameter, DTensor) and key != "step":
            value = distribute_tensor(value, parameter.device_mesh, parameter.placements)
        optimizer.state[parameter][key] = value
