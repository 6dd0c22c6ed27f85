"""`ralm sample`, `score`, `factscore`, `ensemble`, `prompts` and `diseases`: answers from any LLM."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from ralm.common.errors import UserError
from ralm.common.files import Journal, atomic
from ralm.settings import DEFAULT_ENCODER, DEFAULT_NLI, DEFAULT_PASSAGES
from ralm_lab.commands import options as o
from ralm_lab.commands.printing import print_run, print_values, say

app = Typer()

Records = Annotated[list[str], Argument(help="Records as JSON lines, CSV or Parquet; WikiBio and FActScore files too.")]
Helper = Annotated[str | None, Option(help="A generator for atomic facts, verdicts and missing log-probabilities.")]
FileOut = Annotated[Path, Option(help="The JSON lines file to write.")]


@app.command()
def sample(
    prompts: Annotated[list[str], Argument(help="Rows with a prompt, or a text file with one prompt a line.")],
    model: Annotated[str, Option(help="A transformers model, or the name that --base-url knows.")],
    out: FileOut,
    n: Annotated[int | None, Option("-n", "--samples", min=0, help="Samples beside the answer; 10 by default.")] = None,
    base_url: o.BaseUrl = None,
    concurrency: o.Concurrency = 8,
    index: Annotated[Path | None, Option(help="Sample from the RALM, with --model as its reader.")] = None,
    passages: o.Passages = DEFAULT_PASSAGES,
    beams: o.Beams = None,
    temperature: Annotated[float | None, Option(help="0.7 by default.")] = None,
    top_p: o.TopP = None,
    max_new_tokens: Annotated[int | None, Option(help="512 by default; 32 for the RALM.")] = None,
    seed: o.Seed = 0,
    limit: o.Limit = None,
    device: o.Device = "auto",
    dtype: o.Dtype = "auto",
    overwrite: o.Overwrite = False,
    json: o.Json = False,
) -> None:
    """Sample answers from a local model or an API. A repeat draws only what is missing."""
    from ralm_lab.sample_file import sample_to_file
    from uq.sampling import LONG_TEXT_SAMPLES, LONG_TEXT_TEMPERATURE, as_generator, choose_decoding, generator_for

    if index and base_url:
        raise UserError("--index is for the RALM, and --base-url for an API. Give one of them.")
    if beams is None:
        temperature = LONG_TEXT_TEMPERATURE if temperature is None else temperature
        n = LONG_TEXT_SAMPLES if n is None else n
    decoding = choose_decoding(index is not None, beams, n, temperature, top_p, max_new_tokens, seed)
    if index:
        from ralm.atlas import Atlas
        from ralm_lab.evaluation import open_index

        generator = as_generator(Atlas.load(model, open_index(index), passages=passages, device=device, dtype=dtype))
    else:
        generator = generator_for(model, base_url, device, dtype, concurrency)
    drawn = sample_to_file(generator, prompts, out, decoding, limit=limit, overwrite=overwrite)
    print_values({"records": str(out), "responses_drawn": drawn}, json)


@app.command()
def score(
    file: Records,
    out: o.RunOut,
    methods: o.Methods = None,
    calibrator: o.CalibratorFile = None,
    samples: Annotated[int | None, Option(help="Use only the first so many samples of each record.")] = None,
    limit: o.Limit = None,
    nli: o.Nli = DEFAULT_NLI,
    nli_labels: o.NliLabels = None,
    hypothesis_first: o.HypothesisFirst = None,
    cache: o.Cache = True,
    encoder: o.Aligner = DEFAULT_ENCODER,
    model: Helper = None,
    base_url: o.BaseUrl = None,
    answer_column: o.Column = None,
    samples_column: o.Column = None,
    prompt_column: o.Column = None,
    id_column: o.Column = None,
    gold_column: o.Column = None,
    quality_column: o.Column = None,
    group_column: o.Column = None,
    device: o.Device = "auto",
    dtype: o.Dtype = "auto",
    overwrite: o.Overwrite = False,
    json: o.Json = False,
) -> None:
    """Score saved answers and samples from anywhere."""
    from ralm_lab.record_files import Columns
    from ralm_lab.saved_samples import score_file
    from uq.models import Models
    from uq.sampling import generator_for

    columns = Columns(
        answer_column, samples_column, prompt_column, id_column, gold_column, quality_column, group_column
    )
    helper = generator_for(model, base_url, device, dtype) if model or base_url else None
    models = Models(nli, nli_labels, hypothesis_first, encoder, helper, cache, device, dtype)
    run = score_file(
        file,
        out,
        o.split(methods),
        samples=samples,
        limit=limit,
        columns=columns,
        models=models,
        calibrator=o.load_calibrator(calibrator),
        overwrite=overwrite,
    )
    print_run(run, json)


@app.command()
def factscore(
    file: Records,
    index: Annotated[Path, Option(help="The corpus to check against.")],
    out: o.RunOut,
    model: Helper = None,
    base_url: o.BaseUrl = None,
    verdict: Annotated[str, Option(help="Who decides whether a fact is supported: nli, or llm for --model.")] = "nli",
    limit: o.Limit = None,
    answer_column: o.Column = None,
    nli: o.Nli = DEFAULT_NLI,
    nli_labels: o.NliLabels = None,
    hypothesis_first: o.HypothesisFirst = None,
    cache: o.Cache = True,
    encoder: o.Aligner = DEFAULT_ENCODER,
    device: o.Device = "auto",
    dtype: o.Dtype = "auto",
    overwrite: o.Overwrite = False,
    json: o.Json = False,
) -> None:
    """Grade answers by the share of their facts that an index supports."""
    from ralm_lab.factscore import factscore_file
    from ralm_lab.record_files import Columns
    from uq.models import Models
    from uq.sampling import generator_for

    helper = generator_for(model, base_url, device, dtype) if model or base_url else None
    models = Models(nli, nli_labels, hypothesis_first, encoder, helper, cache, device, dtype)
    run = factscore_file(
        file,
        index,
        out,
        verdict=verdict,
        limit=limit,
        columns=Columns(answer_column),
        models=models,
        overwrite=overwrite,
    )
    print_run(run, json)


@app.command()
def ensemble(
    runs: list[Path],
    out: o.RunOut,
    method: Annotated[str | None, Option(help="The score to choose by. By default the first run's default.")] = None,
    overwrite: o.Overwrite = False,
    json: o.Json = False,
) -> None:
    """For each question, take the answer of the run that is least uncertain."""
    from ralm_lab.ensemble import ensemble_runs

    print_run(ensemble_runs(runs, out, method, overwrite), json)


@app.command()
def prompts(
    kind: Annotated[str, Argument(help="bio or disease.")],
    entities: Annotated[str, Argument(help="One name a line, or rows with a topic.")],
    out: FileOut,
) -> None:
    """Write FActScore prompts for a list of people or diseases."""
    from ralm_lab.entity_prompts import entity_prompts

    _write_new(out, entity_prompts(kind, entities))


@app.command()
def diseases(
    out: FileOut,
    per_band: Annotated[int, Option(help="Diseases from each of five bands of page views.")] = 36,
    candidates: Annotated[int, Option(help="How many diseases to look up page views for.")] = 1000,
    seed: o.Seed = 0,
) -> None:
    """Build FActScore-Dis's list of diseases from Wikidata and Wikipedia's page views."""
    from ralm_lab.entity_prompts import disease_list

    if out.exists():
        raise UserError(f"{out} exists. Choose another file.")
    _write_new(out, disease_list(per_band, candidates, seed))


def _write_new(out: Path, rows: Iterable[dict[str, Any]]) -> None:
    with atomic(out) as partial:
        Journal(partial).append(rows)
        if out.exists() and (out.is_dir() or out.read_bytes() != partial.read_bytes()):
            raise UserError(f"{out} exists. Choose another file.")
    say(f"Wrote {len(Journal(out)):,} rows to {out}.")
