"""Text to vectors, with Contriever or any sentence-transformers model."""

import hashlib
import json
import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from ralm.common.batching import map_by_length
from ralm.common.devices import Placement
from ralm.common.digests import digest
from ralm.common.errors import UserError
from ralm.common.limits import CHARACTERS_PER_TOKEN
from ralm.common.pretrained import loading, quiet_transformers
from ralm.common.sentences import sentence_spans
from ralm.passages import Passage

Side = Literal["query", "passage"]

_EXTRAS_NAME = "ralm_encoder.json"
_LONGEST_WINDOW = 512
PROBED_PASSAGES = 16
_PROBE_TOLERANCE = 0.1
# E5 was trained with prompts that its files do not declare.
_E5 = re.compile(r"intfloat/(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?")


def encoder_location(name: str, side: Side) -> str:
    """A model folder keeps one encoder for each side; it has none for queries if the two are the same."""
    folders = (Path(name) / f"{side}_encoder", Path(name) / "passage_encoder")
    return next((str(folder) for folder in folders if folder.is_dir()), name)


def write_extras(folder: Path, atlas_layer_norm: bool) -> None:
    (folder / _EXTRAS_NAME).write_text(json.dumps({"atlas_layer_norm": atlas_layer_norm}))


class TextEncoder(nn.Module):
    """Vectors whose inner product is the model's own similarity.

    A model that does not describe its pooling is read as Contriever is: mean pooling and the raw dot product.
    """

    def __init__(self, model: Any, name: str, placement: Placement, atlas_layer_norm: bool = False) -> None:
        super().__init__()
        self.model, self.name, self.placement, self.atlas_layer_norm = model, name, placement, atlas_layer_norm
        self.stages = [type(stage).__name__ for stage in model]
        if model.similarity_fn_name not in ("cosine", "dot") and "Normalize" not in self.stages:
            raise UserError(f"{name} compares vectors by {model.similarity_fn_name}; an index needs cosine or dot.")
        self.unit_length = model.similarity_fn_name == "cosine" or "Normalize" in self.stages
        self.window: int = min(model.max_seq_length or _LONGEST_WINDOW, _LONGEST_WINDOW)
        self.dimension: int = model.get_embedding_dimension()
        if "Transformer" in self.stages:
            model.max_seq_length = self.window
            model.tokenizer.split_special_tokens = True  # A typed [SEP] is text.
        for name_in_model, module in model.named_modules():
            if name_in_model.endswith(".pooler"):  # Never used, and random where the checkpoint has none.
                module.requires_grad_(False)
            if atlas_layer_norm and isinstance(module, nn.LayerNorm):
                module.__class__ = AtlasLayerNorm
        self.fingerprint = self.compute_fingerprint()
        self.to(placement.device, placement.dtype).eval()

    @classmethod
    def load(cls, name: str, side: Side = "passage", placement: Placement | None = None) -> "TextEncoder":
        location = encoder_location(name, side)
        if location == name and (Path(name) / "manifest.json").exists():
            raise UserError(f"{name} holds no retriever. Give a model that was trained or imported with one.")
        with loading("encoder", location), torch.random.fork_rng(devices=[]):
            from sentence_transformers import SentenceTransformer
            from transformers.utils import cached_file

            torch.default_generator.manual_seed(0)  # Contriever has no pooler, and transformers makes one up.
            model = SentenceTransformer(
                location, device="cpu", trust_remote_code=False, model_kwargs={"dtype": torch.float32}
            )
            if cached_file(location, "modules.json", _raise_exceptions_for_missing_entries=False) is None:
                model.similarity_fn_name = "dot"
        if _E5.fullmatch(name) and not any(model.prompts.values()):
            model.prompts = {"query": "query: ", "document": "passage: "}
        extras_file = Path(location) / _EXTRAS_NAME
        extras = json.loads(extras_file.read_bytes()) if extras_file.exists() else {}
        return cls(model, name, placement or Placement.choose(), **extras)

    def save(self, folder: Path) -> None:
        with quiet_transformers():
            self.model.save(str(folder), create_model_card=False)
        write_extras(folder, self.atlas_layer_norm)

    def forward(self, texts: Sequence[str], side: Side) -> Tensor:
        features = self.model.preprocess(
            list(map(self._readable, texts)),
            prompt=self._prompt(side) or None,
            task="query" if side == "query" else "document",
        )
        device = self.placement.device
        features = {key: value.to(device) if isinstance(value, Tensor) else value for key, value in features.items()}
        vectors = self.model(features)["sentence_embedding"].float()
        return nn.functional.normalize(vectors, dim=-1) if self.unit_length else vectors

    @torch.no_grad()
    def embed(self, texts: Sequence[str], side: Side) -> np.ndarray:
        lengths = [min(count, self.window) for count in self.count_tokens(texts, side)]
        forward = partial(self, side=side)
        vectors = map_by_length(lambda batch: forward(batch).cpu().numpy(), texts, lengths, self.placement.token_budget)
        return np.array(vectors, dtype=np.float32).reshape(len(texts), self.dimension)

    def embed_passages(self, passages: Sequence[Passage]) -> np.ndarray:
        return self.embed([self.passage_text(passage) for passage in passages], "passage")

    @torch.no_grad()
    def token_vectors(self, text: str) -> np.ndarray:
        """Unit vectors of a text's own tokens, sentence by sentence so that the window cuts nothing."""
        sentences = [span.of(text) for span in sentence_spans(text)]
        encoded = self.model.encode(sentences, output_value="token_embeddings", prompt="", show_progress_bar=False)
        vectors = torch.cat([torch.empty(0, self.dimension), *(own[1:-1].float().cpu() for own in encoded)])
        return nn.functional.normalize(vectors, dim=-1).numpy()

    def passage_text(self, passage: Passage) -> str:
        """Heading, then text. An endless heading is shortened here, so that the text always has room."""
        heading = self._readable(passage.heading)
        while len(heading.encode()) > self.window // 2 and self.count_tokens([heading])[0] > self.window // 2:
            heading = heading[: len(heading) * 3 // 4]
        return f"{heading} {passage.text}".strip()

    def count_tokens(self, texts: Sequence[str], side: Side = "passage") -> list[int]:
        """Lengths with the prompt and the special tokens, which go beyond the window if the texts do."""
        prompted = [self._prompt(side) + self._readable(text) for text in texts]
        if "Transformer" not in self.stages:
            return [len(encoding) for encoding in self.model.tokenizer.encode_batch(prompted)]
        only_ids = {"return_attention_mask": False, "return_token_type_ids": False}
        return list(map(len, self.model.tokenizer(prompted, verbose=False, **only_ids)["input_ids"])) if texts else []

    def compute_fingerprint(self) -> str:
        """Covers all that decides a passage's vector, and no name or path. The weights must still be in fp32."""
        weights = sorted(
            hashlib.sha256(weight.detach().cpu().contiguous().numpy().data).hexdigest()
            for name, weight in self.model.named_parameters()
            if ".pooler." not in name
        )
        pooling = [stage.pooling_mode for stage in self.model if hasattr(stage, "pooling_mode")]
        settings = (pooling, self.unit_length, self.window, self._prompt("passage"), self.atlas_layer_norm)
        return digest(weights, sorted(self.model.tokenizer.get_vocab().items()), settings)

    def _readable(self, text: str) -> str:
        """Spares the tokenizer a huge text, of which the window holds only the start."""
        return text[: self.window * CHARACTERS_PER_TOKEN]

    def _prompt(self, side: Side) -> str:
        names = ("query",) if side == "query" else ("document", "passage", "corpus")
        prompts = (self.model.prompts.get(name) for name in (*names, self.model.default_prompt_name))
        return next(filter(None, prompts), "")


def reproduces(encoder: TextEncoder, passages: Sequence[Passage], vectors: np.ndarray) -> bool:
    """Whether the encoder made these vectors, perhaps at half precision, judged by the first few."""
    if encoder.dimension != vectors.shape[1]:
        return False
    stored, fresh = vectors[:PROBED_PASSAGES], encoder.embed_passages(passages[:PROBED_PASSAGES])
    # Measured against how much passages differ from each other, since all may share a large common part.
    spread = stored - stored.mean(0) if len(stored) > 1 else stored
    return bool(
        np.median(np.linalg.norm(fresh - stored, axis=1)) < _PROBE_TOLERANCE * np.linalg.norm(spread, axis=1).mean()
    )


class AtlasLayerNorm(nn.LayerNorm):
    """The norm that ATLAS's retrievers were trained with: it divides by the raw second moment, not the variance."""

    def forward(self, states: Tensor) -> Tensor:
        wide = states.float()
        normed = (wide - wide.mean(-1, keepdim=True)) * torch.rsqrt(wide.square().mean(-1, keepdim=True) + self.eps)
        return self.weight * normed.to(states.dtype) + self.bias
