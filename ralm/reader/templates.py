"""How a task is put to a reader. Templates belong to the model, and are saved with it.

A task's template may use `{question}`, `{title}`, `{options}`, `{letters}` and `{passage}`, empty when closed book.
Only here do `<extra_id_N>` tokens act as sentinels. Fields are tokenised on their own, so keep spaces around them.
"""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Templates:
    tasks: dict[str, str]
    passage: str
    untitled_passage: str
    target: str
    # Tasks whose target is the bare text, whatever `target` says.
    bare_targets: tuple[str, ...] = ("text", "fos", "mag", "classify")
    # How label names are listed: as a Python list, or with commas.
    quoted_labels: bool = False
    question_tokens: int = 512
    passage_tokens: int = 512
    # What the reader writes for a claim in place of true, false and maybe.
    verdicts: dict[str, str] = field(default_factory=dict)


_INSTRUCTED_FIELDS = (
    '{passage} Question: What is the field of study of " {title} {question} "? Options: {options} Answer:'
)
INSTRUCTED = Templates(
    tasks={
        "qa": "question: {question} {passage}",
        "multiple-choice": "{passage} Answer with {letters} {question} {options} Answer:",
        "fever": (
            '{passage} Based on the paragraph above can we conclude that " {question} "? '
            "OPTIONS: - Yes - It's impossible to say - No"
        ),
        "fos": _INSTRUCTED_FIELDS,
        "mag": _INSTRUCTED_FIELDS,
        "classify": '{passage} Question: What is the topic of " {title} {question} "? Options: {options} Answer:',
        "text": "{question} {passage}",
    },
    passage="context: {title} {text}",
    untitled_passage="context: {text}",
    target="{answer}",
    # Flan's own words for inference. Offered "maybe", it calls every claim false that its passages do not support.
    verdicts={"true": "Yes", "false": "No", "maybe": "It's impossible to say"},
)


def _atlas_labels(how_many: str, kind: str) -> str:
    return (
        f"### Below is an input containing a title-abstract pair. Classify this input into {how_many} possible {kind} "
        "categories. ### Possible Categories: {options} ### Input: ## Title: {title} ## Abstract: {question} "
        "### Response: {passage}"
    )


ATLAS = Templates(
    tasks={
        "qa": "question: {question} answer: <extra_id_0> {passage}",
        "multiple-choice": "question: {question} options: {options} answer: <extra_id_0> {passage}",
        "fever": "question: {question} answer: <extra_id_0> {passage}",
        "fos": _atlas_labels("one or more", "Field of Study"),
        "mag": _atlas_labels("one of the", "SciDocs-MAG"),
        "classify": "### Possible Categories: {options} ### Input: {title} {question} ### Response: {passage}",
        "text": "{question} {passage}",
    },
    passage="title: {title} context: {text}",
    untitled_passage="title: context: {text}",
    target="<extra_id_0> {answer}",
    quoted_labels=True,
)

TEMPLATES = {"instructed": INSTRUCTED, "atlas": ATLAS}
