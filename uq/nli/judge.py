"""NLI for any pairs: each distinct pair once, from the cache where it can be, in windows where it must be."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from ralm.common.batching import chunks, regroup
from ralm.common.devices import Placement
from ralm.common.digests import digest
from ralm.common.pretrained import model_identity
from uq.nli import Pair
from uq.nli.cache import Cache
from uq.nli.classifier import Classifier
from uq.nli.windows import Windows

# Raise it with any change that gives a pair another result.
_METHOD_VERSION = 1


class Judge:
    def __init__(
        self,
        name: str,
        placement: Placement,
        labels: str | None = None,
        hypothesis_first: bool | None = None,
        cache: bool = True,
    ) -> None:
        self.name, self.placement, self._options = name, placement, (labels, hypothesis_first)
        self._use_cache = cache
        self.pairs_computed = 0

    def __call__(self, pairs: Sequence[Pair]) -> np.ndarray:
        """Log-probabilities of entailment, neutral and contradiction: [pairs, 3]."""
        distinct = dict.fromkeys(pairs)
        results = self._cache.get(distinct) if self._cache else {}
        missing = sorted((pair for pair in distinct if pair not in results), key=lambda pair: sum(map(len, pair)))
        # Saved in parts, so that a kill loses little.
        for part in chunks(missing, self.placement.token_budget // 8):
            computed = dict(zip(part, self._compute(part), strict=True))
            results |= computed
            if self._cache:
                self._cache.put(computed)
        return np.array([results[pair] for pair in pairs], dtype=np.float64).reshape(len(pairs), 3)

    @cached_property
    def classifier(self) -> Classifier:
        return Classifier(self.name, self.placement, *self._options)

    def _compute(self, pairs: list[Pair]) -> list[np.ndarray]:
        count = lru_cache(maxsize=None)(self.classifier.count_tokens)
        windows = [Windows.of(pair, self.classifier.room, count) for pair in pairs]
        logprobs = self.classifier([pair for own in windows for pair in own.pairs])
        self.pairs_computed += len(logprobs)
        grouped = regroup(logprobs, (len(own.pairs) for own in windows))
        return [own.combine(np.array(found)) for own, found in zip(windows, grouped, strict=True)]

    @cached_property
    def _cache(self) -> Cache | None:
        if not self._use_cache:
            return None
        revision = self._hub_revision()
        if revision is None:
            _ = self.classifier  # Downloads it.
            revision = self._hub_revision()
        return Cache(digest(_METHOD_VERSION, model_identity(self.name), revision, self._options, self.placement.dtype))

    def _hub_revision(self) -> str | None:
        from huggingface_hub import try_to_load_from_cache

        if Path(self.name).is_dir():
            return ""
        try:
            config = try_to_load_from_cache(self.name, "config.json")
        except ValueError:  # Not a hub name; loading it gives the message.
            return None
        return Path(config).parent.name if isinstance(config, str) else None
