"""Examples made from the corpus itself: span masking, prefix language modelling and section generation."""

from random import Random

from ralm.passages import Passage
from ralm.reader.prompts import Prompter
from ralm.tasks.example import Example

_FEWEST_WORDS = 10
_NOISE_DENSITY = 0.15
_MEAN_SPAN = 3


def suits(task: str, passage: Passage) -> bool:
    # Scripts without spaces have few "words", so length in bytes counts too.
    is_long_enough = len(passage.text.split()) >= _FEWEST_WORDS or len(passage.text.encode()) > 20 * _FEWEST_WORDS
    return is_long_enough and (task != "section" or bool(passage.section))


def pretraining_example(task: str, passage: Passage, prompter: Prompter, random: Random) -> Example:
    tokens = prompter.tokens(passage.text)[: prompter.templates.question_tokens]
    if task == "section":
        question = prompter.tokens(", ".join(filter(None, [passage.title, passage.section])))
        target = tokens
    elif task == "lm":
        words = passage.text.split()
        middle = len(prompter.tokens(" ".join(words[: len(words) // 2])))
        middle = middle if 0 < middle < len(tokens) else len(tokens) // 2
        question, target = tokens[:middle], tokens[middle:]
    else:
        question, target = mask_spans(tokens, prompter, random)
    # The retriever sees only what the reader sees.
    return Example(
        prompter.text(question),
        "text",
        passage.id,
        source_text=passage.text,
        question_tokens=tuple(question),
        target_tokens=tuple(target),
    )


def mask_spans(tokens: list[int], prompter: Prompter, random: Random) -> tuple[list[int], list[int]]:
    """T5's corruption as ATLAS does it: kept and masked parts alternate, starting with a kept one."""
    masked = max(1, round(_NOISE_DENSITY * len(tokens)))
    spans = max(1, round(masked / _MEAN_SPAN))
    question: list[int] = []
    target: list[int] = []
    position = 0
    sizes = zip(_partition(len(tokens) - masked, spans, random), _partition(masked, spans, random), strict=True)
    for number, (kept, hidden) in enumerate(sizes):
        question += [*tokens[position : position + kept], prompter.sentinel(number)]
        target += [prompter.sentinel(number), *tokens[position + kept : position + kept + hidden]]
        position += kept + hidden
    return question, target


def _partition(total: int, parts: int, random: Random) -> list[int]:
    cuts = [0, *sorted(random.sample(range(1, total), parts - 1)), total]
    return [end - start for start, end in zip(cuts, cuts[1:], strict=False)]
