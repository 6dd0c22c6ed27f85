"""Which output of an NLI checkpoint means what. A wrong guess would give wrong scores silently, so none is made."""

from collections.abc import Sequence

from ralm.common.errors import UserError
from ralm.common.row import fold_name
from uq.nli import CONTRADICT, ENTAIL, NEUTRAL

_MEANINGS = {
    **dict.fromkeys(("entailment", "entail", "entails", "entailed", "supports", "supported"), ENTAIL),
    **dict.fromkeys(("neutral", "not_enough_info"), NEUTRAL),
    **dict.fromkeys(("contradiction", "contradict", "contradicts", "refutes"), CONTRADICT),
    **dict.fromkeys(("not_entailment", "non_entailment", "not_entailed", "unsupported"), CONTRADICT),
}
# Checkpoints whose configs have generic names: their labels in order, and whether they take the hypothesis first.
KNOWN = {"potsawee/deberta-v3-large-mnli": ("entailment,contradiction", True)}


def read_labels(name: str, declared: Sequence[str], given: str | None) -> list[int]:
    """The meaning of each output."""
    listed = given or KNOWN.get(name, ("", False))[0]
    names = listed.split(",") if listed else declared
    meanings = [_MEANINGS.get(fold_name(label), -1) for label in names]
    if len(names) != len(declared) or sorted(meanings) not in ([ENTAIL, CONTRADICT], [ENTAIL, NEUTRAL, CONTRADICT]):
        raise UserError(
            f"Cannot tell what the {len(declared)} outputs of {name} mean from the labels {', '.join(names)}. "
            "Name them in order, such as --nli-labels contradiction,neutral,entailment."
        )
    return meanings


def takes_hypothesis_first(name: str, given: bool | None) -> bool:
    return KNOWN.get(name, ("", False))[1] if given is None else given
