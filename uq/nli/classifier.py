"""Runs an NLI checkpoint on pairs that fit its window."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ralm.common.batching import map_by_length
from ralm.common.devices import Placement
from ralm.common.errors import UserError
from ralm.common.pretrained import loading, text_only_tokenizer
from uq.nli import Pair, deberta
from uq.nli.labels import read_labels, takes_hypothesis_first

_LONGEST_WINDOW = 512


class Classifier:
    def __init__(self, name: str, placement: Placement, labels: str | None, hypothesis_first: bool | None) -> None:
        with loading("NLI model", name):
            from transformers import AutoConfig, AutoModelForSequenceClassification, AutoTokenizer

            config = AutoConfig.from_pretrained(name, trust_remote_code=False)
            self.meanings = read_labels(name, [config.id2label[output] for output in range(config.num_labels)], labels)
            tokenizer = AutoTokenizer.from_pretrained(name, trust_remote_code=False)
            model, report = AutoModelForSequenceClassification.from_pretrained(
                name, dtype=placement.dtype, trust_remote_code=False, output_loading_info=True
            )
        if missing := sorted(report["missing_keys"]):
            raise UserError(f"{name} is not a trained NLI model: it lacks weights such as {missing[0]}.")
        self.model, self.placement = model.to(placement.device), placement
        self.hypothesis_first = takes_hypothesis_first(name, hypothesis_first)
        self._tokenizer, self._pad = text_only_tokenizer(tokenizer), tokenizer.pad_token_id
        self._takes_types = getattr(config, "type_vocab_size", 0) > 1
        window = min(
            tokenizer.model_max_length, getattr(config, "max_position_embeddings", _LONGEST_WINDOW), _LONGEST_WINDOW
        )
        # Tokens that premise and hypothesis may have between them.
        self.room: int = window - self._tokenizer.num_special_tokens_to_add(True)
        # Packing may round a width up on an accelerator.
        self._packed = deberta.PackedDeberta(self.model, window + 32) if deberta.is_supported(config) else None

    def count_tokens(self, text: str) -> int:
        return len(self._tokenizer.encode(text, add_special_tokens=False))

    @torch.no_grad()
    def __call__(self, pairs: Sequence[Pair]) -> np.ndarray:
        encodings = self._tokenizer.encode_batch([pair[::-1] if self.hypothesis_first else pair for pair in pairs])
        found = map_by_length(self._logprobs, encodings, list(map(len, encodings)), self.placement.token_budget)
        logprobs = np.full((len(pairs), 3), -np.inf, np.float32)
        logprobs[:, self.meanings] = found
        return logprobs

    def _logprobs(self, encodings: list[Any]) -> np.ndarray:
        logits = self._packed([encoding.ids for encoding in encodings]) if self._packed else self._stock(encodings)
        return logits.float().log_softmax(-1).cpu().numpy()

    def _stock(self, encodings: list[Any]) -> Tensor:
        def padded(field: str, padding: int) -> Tensor:
            rows = [torch.tensor(getattr(encoding, field)) for encoding in encodings]
            return pad_sequence(rows, batch_first=True, padding_value=padding).to(self.placement.device)

        types = {"token_type_ids": padded("type_ids", 0)} if self._takes_types else {}
        return self.model(
            input_ids=padded("ids", self._pad), attention_mask=padded("attention_mask", 0), **types
        ).logits
