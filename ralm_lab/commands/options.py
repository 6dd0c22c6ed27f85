"""Options that several commands take."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

if TYPE_CHECKING:
    from uq.calibration.calibrator import Calibrator

Json = Annotated[bool, Option("--json", help="Print JSON.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace what an earlier command of this kind wrote there.")]
Device = Annotated[str, Option(help="auto, cpu, cuda, cuda:1, mps, ...")]
Dtype = Annotated[str, Option(help="auto (bf16 where the hardware has it), fp32 or bf16.")]
Limit = Annotated[int | None, Option(help="Take only the first so many rows.")]
RunOut = Annotated[Path, Option(help="The run folder to write. A killed run resumes when the command is repeated.")]

Reader = Annotated[str, Option(help="A T5 by hub name or folder, or a trained or imported model's folder.")]
OptionalIndex = Annotated[Path | None, Option(help="The index to retrieve from. Without one: closed book.")]
IndexType = Annotated[str, Option(help="flat (exact), or the smaller fp16, sq8 or ivfpq.")]
Fields = Annotated[list[str] | None, Option("--field", help="Search only this field of study; repeat it for several.")]
Passages = Annotated[int, Option(help="Passages per question.")]
Prior = Annotated[str, Option(help="The retrieval prior's temperature, or off. By default the model's own setting.")]

Beams = Annotated[int | None, Option(help="Beam width; 1 is greedy.")]
Outputs = Annotated[
    int | None, Option(help="Sequences kept, the answer included. By default one per beam, or 5 samples.")
]
Temperature = Annotated[float | None, Option(help="Sample at this temperature.")]
TopP = Annotated[float | None, Option(help="Sample from the likeliest tokens that hold this much probability.")]
MaxNewTokens = Annotated[int, Option(help="The longest answer, in tokens.")]
Seed = Annotated[int, Option(help="For sampling.")]

Methods = Annotated[str | None, Option(help="Estimators, with commas; see `ralm methods`. By default those that suit.")]
CalibratorFile = Annotated[Path | None, Option(help="A file from `ralm calibrate`: adds confidence and abstain.")]
Nli = Annotated[str, Option(help="The NLI model, by hub name or folder.")]
NliLabels = Annotated[str | None, Option(help="Its labels in order, if its config does not name them: entailment,...")]
HypothesisFirst = Annotated[
    bool | None, Option("--hypothesis-first/--premise-first", help="The order in which the NLI model takes a pair.")
]
Aligner = Annotated[str, Option(help="The encoder that aligns sentences and gives BERTScore its vectors.")]
Cache = Annotated[bool, Option(help="Keep NLI results on disk, in $RALM_CACHE or ~/.cache/ralm.")]

BaseUrl = Annotated[str | None, Option(help="An OpenAI-compatible endpoint for --model. Key: $OPENAI_API_KEY.")]
Concurrency = Annotated[int, Option(help="Requests to the endpoint at once.")]
Column = Annotated[str | None, Option(help="The file's name for this field.")]


def split(listed: str | None) -> list[str]:
    return [name.strip() for name in (listed or "").split(",") if name.strip()]


def load_calibrator(path: Path | None) -> "Calibrator | None":
    from uq.calibration.calibrator import Calibrator

    return Calibrator.load(path) if path else None
