"""The estimator that asks the generator itself."""

from uq.estimators.registry import UNIT, register
from uq.records import Item, Unavailable


@register("p-true", range=UNIT, needs="p_true or a generator", cost="generator: 1 token", source="Kadavath et al. 2022")
def p_true(item: Item) -> float:
    """One minus the generator's probability of "True" against "False" when asked if the answer is true."""
    if not isinstance(item.record.get("p_true"), int | float):
        if item.models.generator is None:
            raise Unavailable("needs 'p_true' in the record, or a generator (--model)")
        question = f"Question: {item.prompt}\nProposed answer: {item.answer.text}\nIs the proposed answer true?"
        [item.record["p_true"]] = item.models.generator.probabilities_of_true([question])
    if item.record["p_true"] is None:
        raise Unavailable("the generator said neither true nor false")
    return 1 - item.record["p_true"]
