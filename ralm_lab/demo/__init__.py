"""The whole path on a small corpus. The corpus and the questions were written by a language model for this project."""

from pathlib import Path

from indexing.building import build_index
from indexing.index import Index
from ralm.atlas import Atlas
from ralm_lab.evaluation import ask, evaluate
from ralm_lab.runs import Run
from uq.models import Models
from uq.records import Record

CORPUS = Path(__file__).with_name("corpus.jsonl")
QUESTIONS = Path(__file__).with_name("questions.jsonl")
QUESTION = "What do mitochondria produce?"
_PASSAGES = 3


def run_demo(out: Path, model: str, models: Models, overwrite: bool) -> tuple[Record, Run]:
    index = build_demo_index(out, models, overwrite)
    atlas = Atlas.load(model, index, passages=_PASSAGES, device=models.device, dtype=models.dtype)
    return ask(atlas, QUESTION, models=models), evaluate_demo(out, model, models, overwrite)


def build_demo_index(out: Path, models: Models, overwrite: bool) -> Index:
    return build_index(CORPUS, out / "index", overwrite=overwrite, device=models.device, dtype=models.dtype)


def evaluate_demo(out: Path, model: str, models: Models, overwrite: bool) -> Run:
    """Some of the questions have no answer in the corpus, so that there are mistakes for uncertainty to find."""
    return evaluate(
        "qa", QUESTIONS, out / "run", out / "index", model, passages=_PASSAGES, models=models, overwrite=overwrite
    )
