"""Examples and passages as token ids. Training and evaluation both build their inputs here."""

import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any

from ralm.common.errors import UserError
from ralm.common.limits import CHARACTERS_PER_TOKEN
from ralm.common.pretrained import loading, text_only_tokenizer
from ralm.passages import Passage
from ralm.reader.templates import Templates
from ralm.tasks.example import Example, Option

_TEMPLATE_PARTS = re.compile(r"(\{\w+\}|<extra_id_\d+>)")


class Prompter:
    def __init__(self, tokenizer: Any, templates: Templates) -> None:
        self.tokenizer, self.templates = tokenizer, templates
        self.end: int = tokenizer.eos_token_id
        self._text_only = text_only_tokenizer(tokenizer)
        self._recurring_tokens = lru_cache(maxsize=4096)(self.tokens)

    @classmethod
    def load(cls, name: str, templates: Templates) -> "Prompter":
        with loading("reader's tokenizer", name):
            from transformers import AutoTokenizer

            return cls(AutoTokenizer.from_pretrained(name, trust_remote_code=False), templates)

    def save(self, folder: Path) -> None:
        self.tokenizer.save_pretrained(folder)

    def tokens(self, text: str) -> list[int]:
        """Text as text: a typed `</s>` or `<extra_id_0>` gives no control token."""
        return self._text_only.encode(text, add_special_tokens=False).ids

    def sentinel(self, number: int) -> int:
        return self.tokenizer.convert_tokens_to_ids(f"<extra_id_{number}>")

    def text(self, tokens: Sequence[int]) -> str:
        return self.tokenizer.decode(list(tokens), skip_special_tokens=True).strip()

    def inputs(self, example: Example, passages: Sequence[Passage]) -> tuple[list[list[int]], bool]:
        """One input per passage, or one without; and whether anything was shortened.

        Question and passage each have their own allowance, so neither can push the other out. Options are never cut.
        """
        templates = self.templates
        question = list(example.question_tokens or self._ends(example.question, templates.question_tokens))
        shortened = len(question) > templates.question_tokens
        if shortened:  # The middle goes: a paper names its subject first, and a question asks at its end.
            head = templates.question_tokens // 2
            question = question[:head] + question[head - templates.question_tokens :]
        options = self._recurring_tokens(self._list_options(example))
        fields = {
            "question": question,
            "title": self._ends(example.title, templates.question_tokens),
            "options": options,
        }
        if example.task == "multiple-choice":
            *first, last = (option.name for option in example.options)
            fields["letters"] = self._recurring_tokens(f"{', '.join(first)} or {last}.")
        contexts: list[list[int]] = []
        for passage in passages:
            title, text = (self._ends(own, templates.passage_tokens) for own in (passage.heading, passage.text))
            shortened |= max(len(title), len(text)) > templates.passage_tokens
            parts = {"title": title[: templates.passage_tokens], "text": text[: templates.passage_tokens]}
            contexts.append(self._fill(templates.passage if title else templates.untitled_passage, parts))
        template = templates.tasks[example.task]
        return [self._fill(template, fields | {"passage": own}) + [self.end] for own in contexts or [[]]], shortened

    def target(self, example: Example, answer: str) -> list[int]:
        template = "{answer}" if example.task in self.templates.bare_targets else self.templates.target
        return self._fill(template, {"answer": self._recurring_tokens(answer)}) + [self.end]

    def gold_target(self, example: Example, choice: int = 0) -> list[int]:
        """What the reader should write; `choice` picks among several right answers."""
        if example.target_tokens:
            return [*example.target_tokens, self.end]
        gold = example.gold[choice % len(example.gold)]
        spoken = (self._spoken(example, option) for option in example.options if option.name == gold)
        return self.target(example, next(spoken, gold))

    def option_targets(self, example: Example) -> list[list[int]]:
        targets = [self.target(example, self._spoken(example, option)) for option in example.options]
        seen: dict[tuple[int, ...], str] = {}
        for option, tokens in zip(example.options, targets, strict=True):
            if (twin := seen.setdefault(tuple(tokens), option.name)) != option.name:
                raise UserError(
                    f"The reader's vocabulary cannot tell the labels {twin!r} and {option.name!r} apart. "
                    "Rename them in Latin letters, or use a reader that knows their script."
                )
        return targets

    def _spoken(self, example: Example, option: Option) -> str:
        return self.templates.verdicts.get(option.spoken, option.spoken) if example.task == "fever" else option.spoken

    def _ends(self, text: str, kept: int) -> list[int]:
        """Tokens of a text of which at most `kept` are read, from its ends: a huge one's middle is never tokenised."""
        reach = kept * CHARACTERS_PER_TOKEN
        return self.tokens(text if len(text) <= 2 * reach else f"{text[:reach]} {text[-reach:]}")

    def _list_options(self, example: Example) -> str:
        if example.task == "multiple-choice":
            return " ".join(f"({option.name}) {option.text}" for option in example.options)
        labels = [self._spoken(example, option) for option in example.options]
        return str(labels) if self.templates.quoted_labels and labels else ", ".join(labels)

    def _fill(self, template: str, fields: dict[str, list[int]]) -> list[int]:
        tokens: list[int] = []
        for position, part in enumerate(_TEMPLATE_PARTS.split(template)):
            if position % 2 == 0:
                tokens += self._recurring_tokens(part)
            elif part.startswith("<"):
                tokens.append(self.tokenizer.convert_tokens_to_ids(part))
            elif part[1:-1] in fields:
                tokens += fields[part[1:-1]]
            else:
                raise UserError(f"The template {template!r} uses {part}; it may use {', '.join(fields)}.")
        return tokens
