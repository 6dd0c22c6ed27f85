"""The models that estimators share. Each is loaded when first needed, and once."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ralm.common.pretrained import model_identity
from ralm.settings import DEFAULT_ENCODER, DEFAULT_NLI

if TYPE_CHECKING:
    from ralm.common.devices import Placement
    from ralm.encoder import TextEncoder
    from uq.generators.base import Generator
    from uq.nli.judge import Judge


@dataclass
class Models:
    """`nli_labels` names the NLI model's outputs in order, where its config does not; `generator` writes atomic facts
    and gives p-true; `encoder` aligns sentences and gives BERTScore its token vectors."""

    nli: str = DEFAULT_NLI
    nli_labels: str | None = None
    hypothesis_first: bool | None = None
    encoder: str = DEFAULT_ENCODER
    generator: "Generator | None" = None
    cache: bool = True
    device: str = "auto"
    dtype: str = "auto"

    def describe(self) -> dict[str, Any]:
        return dict(self._description)

    @cached_property
    def _description(self) -> dict[str, Any]:
        return {
            "nli": model_identity(self.nli),
            "nli_labels": self.nli_labels,
            "hypothesis_first": self.hypothesis_first,
            "aligner": model_identity(self.encoder),
        } | ({"helper": self.generator.describe()} if self.generator else {})

    @cached_property
    def placement(self) -> "Placement":
        from ralm.common.devices import Placement

        return Placement.choose(self.device, self.dtype)

    @cached_property
    def judge(self) -> "Judge":
        from uq.nli.judge import Judge

        return Judge(self.nli, self.placement, self.nli_labels, self.hypothesis_first, self.cache)

    @cached_property
    def aligner(self) -> "TextEncoder":
        from ralm.encoder import TextEncoder

        return TextEncoder.load(self.encoder, "query", self.placement)
