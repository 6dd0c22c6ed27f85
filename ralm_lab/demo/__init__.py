"""The whole path on a small corpus. The corpus and the questions were written by a language model for this project."""

from pathlib import Path

from indexing.building import build_index
from ralm.atlas import Atlas
from ralm_lab.evaluation import ask, evaluate
from ralm_lab.runs import Run
from uq.models import Models
from uq.records import Record

CORPUS = Path(__file__).with_name("corpus.jsonl")
QUESTIONS = Path(__file__).with_name("questions.jsonl")
QUESTION = "What do mitochondria produce?"
_PASSAGES = 3


def run_demo(out: Path, model: str, nli: str, device: str, dtype: str, overwrite: bool) -> tuple[Record, Run]:
    """Some of the questions have no answer in the corpus, so that there are mistakes for uncertainty to find."""
    index = build_index(CORPUS, out / "index", overwrite=overwrite, device=device, dtype=dtype)
    models = Models(nli, device=device, dtype=dtype)
    record = ask(Atlas.load(model, index, passages=_PASSAGES, device=device, dtype=dtype), QUESTION, models=models)
    return record, evaluate(
        "qa", QUESTIONS, out / "run", index, model, passages=_PASSAGES, models=models, overwrite=overwrite
    )
