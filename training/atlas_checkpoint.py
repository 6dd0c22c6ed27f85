"""Converts an ATLAS checkpoint, `model.pth.tar`, to a model folder."""

import re
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ralm.common.digests import file_digest
from ralm.common.errors import UserError, first_line
from ralm.common.files import StrPath
from ralm.common.folders import OutputFolder
from ralm.common.pretrained import loading, quiet_transformers
from ralm.common.unpickling import load_torch_file
from ralm.encoder import write_extras
from ralm.model_folder import MODEL_FORMAT, ModelSettings
from ralm.reader.prompts import Prompter
from ralm.reader.t5 import FusionT5
from ralm.reader.templates import ATLAS

_CONTRIEVER = "facebook/contriever"


def import_checkpoint(
    path: StrPath, out: StrPath, reader: str | None = None, retriever: str | None = None, overwrite: bool = False
) -> dict[str, Any]:
    """The file holds weights only. `reader` and `retriever` say where the configs and tokenizers are."""
    file = Path(path) / "model.pth.tar" if Path(path).is_dir() else Path(path)
    if not file.is_file():
        raise UserError(f"{file}: no such file.")
    settings = {"checkpoint": file_digest(file), "reader": reader, "retriever": retriever}
    with OutputFolder(out, MODEL_FORMAT, settings, overwrite) as folder:
        if not folder.complete:
            _convert(file, folder, reader, retriever)
    sides = len(list(folder.path.glob("*_encoder")))
    return {"model": str(folder.path), "retriever": ("none", "tied", "untied")[sides], "step": folder.manifest["step"]}


def _convert(file: Path, folder: OutputFolder, reader: str | None, retriever: str | None) -> None:
    checkpoint = load_torch_file(file)
    if not isinstance(checkpoint, dict) or not isinstance(checkpoint.get("model"), dict):
        raise UserError(f"{file} is not an ATLAS checkpoint: it has no 'model'.")
    # Sharded training puts `module.` after the first name.
    weights = {re.sub(r"(^|\.)module\.", r"\1", name): value for name, value in checkpoint["model"].items()}
    options = checkpoint.get("opt")
    reader = reader or getattr(options, "reader_model_type", None)
    if not reader:
        raise UserError(f"{file} does not name its reader. Give --reader, such as google/t5-base-lm-adapt.")
    network, prompter = _reader(reader, _under(weights, "reader.")), Prompter.load(reader, ATLAS)
    passage = _under(weights, "retriever.passage_contriever.") or _under(weights, "retriever.contriever.")
    query = _under(weights, "retriever.query_contriever.") or passage
    sides = {"passage": passage} if passage else {}
    if any(not torch.equal(value, passage.get(name, value + 1)) for name, value in query.items()):
        sides["query"] = query
    base = retriever or getattr(options, "retriever_model_path", None) or _CONTRIEVER
    encoders = {side: _bert(base, own) for side, own in sides.items()}
    folder.begin()
    network.save(folder.path)
    prompter.save(folder.path)
    for side, parts in encoders.items():
        with quiet_transformers():
            for part in parts:
                part.save_pretrained(folder.path / f"{side}_encoder")
        write_extras(folder.path / f"{side}_encoder", atlas_layer_norm=True)
    folder.commit(step=int(checkpoint.get("step") or 0), **ModelSettings(ATLAS, prior=None).to_manifest())


def _under(weights: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    own = {name.removeprefix(prefix): value for name, value in weights.items() if name.startswith(prefix)}
    return {name: value.float() for name, value in own.items() if not name.endswith("position_ids")}


def _reader(name: str, weights: dict[str, Tensor]) -> FusionT5:
    with loading("config (--reader) of", name):
        from transformers import T5Config

        config = T5Config.from_pretrained(name)
    if "shared.weight" in weights:
        config.vocab_size = len(weights["shared.weight"])
        weights = {"lm_head.weight": weights["shared.weight"]} | weights
    try:
        network = FusionT5(config, weights)
    except (KeyError, RuntimeError) as error:
        raise UserError(f"The checkpoint's reader does not fit {name} ({first_line(error)}). Check --reader.") from None
    if unused := [key for key in weights.keys() - network.state_dict().keys() if re.search(r"block.*\.[qkvo]\.", key)]:
        raise UserError(f"The checkpoint's reader has more layers than {name}, such as {unused[0]}. Check --reader.")
    return network


def _bert(name: str, weights: dict[str, Tensor]) -> tuple[Any, Any]:
    with loading("config (--retriever) of", name):
        from transformers import AutoTokenizer, BertConfig, BertModel

        model = BertModel(BertConfig.from_pretrained(name), add_pooling_layer=False)
        tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
    try:
        model.load_state_dict({key: value for key, value in weights.items() if not key.startswith("pooler.")})
    except RuntimeError:
        raise UserError(f"The checkpoint's retriever does not fit {name}. Check --retriever.") from None
    return model, tokenizer
