"""One question of any task."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from ralm.common.errors import UserError
from ralm.passages import Passage
from ralm.tasks.grading import words

# A shorter passage may stand in an example's text by chance.
_WORDS_THAT_IDENTIFY_A_TEXT = 8


@dataclass(frozen=True)
class Option:
    """`name` is the answer as a record spells it, `spoken` as the reader writes it, `text` what a letter stands for."""

    name: str
    spoken: str
    text: str = ""


@dataclass(frozen=True)
class Example:
    question: str
    task: str = "qa"
    id: str = ""
    title: str = ""
    options: tuple[Option, ...] = ()
    gold: tuple[str, ...] = ()
    group: str = ""
    passages: tuple[Passage, ...] = ()
    # The ids of the paper or passage that this example was made from; None if it may retrieve anything.
    origin: tuple[str, ...] | None = None
    # For pre-training, the text that it was cut from: no passage that shares its wording is retrieved.
    source_text: str = ""
    # Span masking puts sentinels into both sides, which text cannot carry.
    question_tokens: tuple[int, ...] = ()
    target_tokens: tuple[int, ...] = ()
    # Passed through to the example's record.
    extras: dict[str, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, question: "str | Example") -> "Example":
        if isinstance(question, Example):
            return question
        if not question.strip():
            raise UserError("The question is empty.")
        return cls(question)

    @property
    def query(self) -> str:
        """What the retriever sees: the example's own words, without the reader's instructions."""
        return " ".join(filter(None, [self.title, self.question, *(option.text for option in self.options)]))

    def is_own(self, passage: Passage) -> bool:
        """Known by id, and also by title or wording, since a benchmark and a corpus seldom share their ids."""
        if self.source_text:
            text = words(passage.text)
            run = max(1, min(_WORDS_THAT_IDENTIFY_A_TEXT, len(text), len(source := words(self.source_text))))
            return not _runs(text, run).isdisjoint(_runs(source, run))
        if self.origin is None:
            return False
        if passage.document in self.origin or passage.id in self.origin:
            return True
        title, text = words(passage.title), words(passage.text)
        own_title, own_text = self._own_words
        if own_title and own_title in (title, text):
            return True
        return len(text) >= _WORDS_THAT_IDENTIFY_A_TEXT and " ".join(text) in own_text

    @cached_property
    def _own_words(self) -> tuple[list[str], str]:
        return words(self.title or self.question), " ".join(words(f"{self.title} {self.question}"))

    def reordered(self, order: list[int]) -> "Example":
        """Multiple choice with the letters in place and their texts moved: place p shows old option `order[p]`."""
        old = self.options
        options = tuple(replace(option, text=old[source].text) for option, source in zip(old, order, strict=True))
        gold = tuple(option.name for option, source in zip(old, order, strict=True) if old[source].name in self.gold)
        return replace(self, options=options, gold=gold)


def _runs(text: list[str], length: int) -> set[tuple[str, ...]]:
    return {tuple(text[start : start + length]) for start in range(max(1, len(text) - length + 1))}
