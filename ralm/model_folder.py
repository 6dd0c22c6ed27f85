"""A trained or imported model on disk: a stock T5 folder, with its encoders and its settings inside."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from ralm.common.errors import UserError
from ralm.common.folders import MANIFEST_NAME, Format, is_output_folder
from ralm.common.pretrained import model_identity
from ralm.passages import SearchIndex
from ralm.reader.templates import INSTRUCTED, Templates
from ralm.settings import DEFAULT_PRIOR, parse_prior

MODEL_FORMAT = Format(
    "model", 2, ("config.json", "model.safetensors", "tokenizer*", "spiece.model", "query_encoder", "passage_encoder")
)


@dataclass(frozen=True)
class ModelSettings:
    """The defaults suit a stock T5 that was never trained for fusion."""

    templates: Templates = INSTRUCTED
    prior: float | None = DEFAULT_PRIOR

    @classmethod
    def of(cls, name: str) -> "ModelSettings":
        if not is_output_folder(Path(name)):
            return cls()
        if (Path(name) / "model" / MANIFEST_NAME).exists():
            raise UserError(f"{name} is a training run. Its model is {Path(name) / 'model'}.")
        manifest = MODEL_FORMAT.read(Path(name))
        if not manifest.get("complete"):
            raise UserError(f"The model {name} was not written to its end. Repeat the command that made it.")
        templates = manifest["templates"]
        return cls(Templates(**templates | {"bare_targets": tuple(templates["bare_targets"])}), manifest["prior"])

    def prior_given(self, choice: float | str | None) -> float | None:
        return self.prior if choice == "model" else parse_prior(choice)

    def to_manifest(self) -> dict[str, Any]:
        return asdict(self) | {"complete": True}


def has_retriever(name: str) -> bool:
    return (Path(name) / "passage_encoder").is_dir()


def describe_model(identity: str, index: SearchIndex | None, passages: int, prior: float | None) -> dict[str, Any]:
    """What decides a model's answers."""
    return {"model": identity, "index": None if index is None else index.identity, "passages": passages, "prior": prior}


def describe_unloaded(name: str, index: SearchIndex | None, passages: int, prior: float | str | None) -> dict[str, Any]:
    """What `Atlas.load(...).describe()` would give, without loading any weights."""
    return describe_model(model_identity(name), index, passages, ModelSettings.of(name).prior_given(prior))
