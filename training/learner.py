"""All that is trained, as one module whose forward pass is a training step's losses. DDP and FSDP2 wrap this."""

from copy import deepcopy
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from indexing.index import Index
from ralm.atlas import Atlas
from ralm.common.batching import regroup
from ralm.common.devices import Placement
from ralm.common.ranks import current_ranks
from ralm.encoder import TextEncoder
from ralm.model_folder import ModelSettings, has_retriever
from ralm.passages import Hit
from ralm.reader.prompts import Prompter
from ralm.reader.t5 import FusionT5, pad_targets
from ralm.reader.templates import TEMPLATES
from ralm.retriever import Retriever
from training.data import Lesson
from training.objectives import TEACHERS, distillation_loss, emdr2_loss, logprobs_alone
from training.recipe import Recipe


def load_atlas(recipe: Recipe, checkpoint: str | None, index: Index | None, placement: Placement) -> Atlas:
    """The model that the recipe starts from, or one of the run's checkpoints, with the recipe's settings."""
    name = checkpoint or recipe.reader
    templates = TEMPLATES[recipe.templates] if recipe.templates else ModelSettings.of(name).templates
    templates = replace(templates, question_tokens=recipe.question_tokens, passage_tokens=recipe.passage_tokens)
    retriever = None
    source = name if has_retriever(name) and (checkpoint or not recipe.retriever) else recipe.retriever
    if source := source or (index.encoder_name if index else None):
        # Once the passage encoder has moved, the index is stale by design until its next refresh.
        is_stale = checkpoint is not None and recipe.retriever_mode == "full"
        retriever = Retriever.load(source, None if is_stale else index, placement)
        retriever.use_index(index)
        retriever.rerank = recipe.rerank
    network = FusionT5.load(name, placement.dtype).to(placement.device)
    return Atlas(network, Prompter.load(name, templates), retriever, placement, recipe.passages, recipe.prior, name)


class Learner(nn.Module):
    """Frozen encoders stay outside the module, where no optimiser or wrapper can touch them."""

    def __init__(self, atlas: Atlas, recipe: Recipe) -> None:
        super().__init__()
        self.atlas, self.recipe, self.reader = atlas, recipe, atlas.network
        self.reader.requires_grad_(recipe.reader_lr > 0)
        self.reader.encoder.recompute = self.reader.decoder.recompute = recipe.gradient_checkpointing
        for module in self.reader.modules():
            if isinstance(module, nn.Dropout):
                module.p = recipe.dropout
        self.encoders = nn.ModuleDict()
        if recipe.trains_retriever:
            retriever = self.retriever
            is_tied = retriever.query_encoder is retriever.passage_encoder
            if recipe.retriever_mode == "full":
                self.encoders["passage"] = retriever.passage_encoder
            elif is_tied:
                retriever.query_encoder = deepcopy(retriever.passage_encoder)
            if retriever.query_encoder is not retriever.passage_encoder:
                self.encoders["query"] = retriever.query_encoder

    @property
    def retriever(self) -> Retriever:
        assert self.atlas.retriever is not None
        return self.atlas.retriever

    def forward(self, lessons: list[Lesson]) -> tuple[Tensor, Tensor]:
        """The reader's and the retriever's loss, each summed over `lessons`."""
        recipe, atlas = self.recipe, self.atlas
        examples = [lesson.example for lesson in lessons]
        self.eval()  # Dropout is only for the reader's own loss.
        hits = atlas.retrieve(examples)
        current_ranks().wait()  # Another rank may still need this one's shards.
        readings = atlas.prepare(examples, hits)
        inputs = [reading.inputs for reading in readings]
        targets = pad_targets([[lesson.target] for lesson in lessons], atlas.placement.device)
        reader_loss = retriever_loss = torch.zeros((), device=targets.device)
        states = None
        if recipe.reader_lr:
            self.reader.train()
            states = self._encode(inputs)
            reader_loss = -self.reader.target_logprobs(targets, atlas.fuse(states, readings)).sum()
        if recipe.trains_retriever:
            self.reader.eval()
            with torch.no_grad():
                states = self._encode(inputs) if states is None or recipe.dropout else states
                if recipe.retriever_loss == "emdr2":
                    teacher = logprobs_alone(self.reader, states, targets[:, 0], recipe.gold_temperature)
                else:
                    teacher = (
                        TEACHERS[recipe.retriever_loss](self.reader, states, targets[:, 0]) / recipe.gold_temperature
                    )
            logits, present = self._retriever_logits([example.query for example in examples], hits)
            if recipe.retriever_loss == "emdr2":
                retriever_loss = emdr2_loss(logits, teacher, targets[:, 0], present)
            else:
                retriever_loss = distillation_loss(logits, teacher, present)
        self.reader.train()  # Recomputed activations must see the dropout that the first pass saw.
        return reader_loss, retriever_loss

    def _encode(self, inputs: list[list[list[int]]]) -> list[list[Tensor]]:
        # One pass, so that every rank calls each block equally often, as FSDP needs.
        return regroup(self.reader.encode([tokens for own in inputs for tokens in own]), map(len, inputs))

    def _retriever_logits(self, queries: list[str], hits: list[list[Hit]]) -> tuple[Tensor, Tensor]:
        vectors = self.retriever.query_encoder(queries, "query")
        by_example = self._passage_vectors([hit for own in hits for hit in own]).split(list(map(len, hits)))
        # An example that found no passage reads one empty one, as the reader does.
        padded = pad_sequence(
            [own if len(own) else vectors.new_zeros(1, vectors.shape[1]) for own in by_example], batch_first=True
        )
        counts = torch.tensor([max(1, len(own)) for own in hits], device=vectors.device)
        scores = (padded * vectors[:, None]).sum(-1)
        if self.recipe.score_scale == "atlas":
            scale = vectors.new_tensor(vectors.shape[1] ** 0.5)
        else:
            scale = (vectors.norm(dim=-1) * padded.detach().norm(dim=-1).sum(1) / counts).clamp(min=1e-6)[:, None]
        present = torch.arange(padded.shape[1], device=vectors.device) < counts[:, None]
        return scores / scale / self.recipe.score_temperature, present

    def _passage_vectors(self, hits: list[Hit]) -> Tensor:
        encoder: TextEncoder = self.retriever.passage_encoder
        if self.recipe.retriever_mode == "full" and hits:
            return encoder([encoder.passage_text(hit.passage) for hit in hits], "passage")
        rows, index = [hit.row for hit in hits if hit.row is not None], self.retriever.index
        # The frozen encoder would give the same again.
        if isinstance(index, Index) and index.is_exact and len(rows) == len(hits):
            return torch.from_numpy(index.vectors(rows)).to(encoder.placement.device)
        return torch.from_numpy(encoder.embed_passages([hit.passage for hit in hits])).to(encoder.placement.device)
