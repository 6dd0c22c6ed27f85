"""`ralm demo`, `ask` and `eval`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from ralm.settings import DEFAULT_NLI, DEFAULT_PASSAGES, DEFAULT_READER, Decoding
from ralm_lab.commands import options as o
from ralm_lab.commands.printing import print_answer, print_json, print_run, say

app = Typer()


@app.command()
def demo(
    out: Annotated[Path, Option(help="Where the demo's index and run go.")] = Path("ralm-demo"),
    model: o.Reader = DEFAULT_READER,
    nli: o.Nli = DEFAULT_NLI,
    device: o.Device = "auto",
    dtype: o.Dtype = "auto",
    overwrite: o.Overwrite = False,
    json: o.Json = False,
) -> None:
    """Index, ask, evaluate and report on a small bundled corpus."""
    from ralm_lab.demo import run_demo
    from uq.models import Models

    record, run = run_demo(out, model, Models(nli, device=device, dtype=dtype), overwrite)
    if not json:
        say("The demo's corpus and questions were written by a language model for this project.")
        say()
        say(f"Question: {record['prompt']}")
        print_answer(record)
        say()
    print_run(run, json)


@app.command()
def ask(
    question: str,
    index: o.OptionalIndex = None,
    fields: o.Fields = None,
    model: o.Reader = DEFAULT_READER,
    passages: o.Passages = DEFAULT_PASSAGES,
    prior: o.Prior = "model",
    beams: o.Beams = None,
    outputs: o.Outputs = None,
    temperature: o.Temperature = None,
    top_p: o.TopP = None,
    max_new_tokens: o.MaxNewTokens = Decoding.max_new_tokens,
    seed: o.Seed = 0,
    methods: o.Methods = None,
    calibrator: o.CalibratorFile = None,
    nli: o.Nli = DEFAULT_NLI,
    nli_labels: o.NliLabels = None,
    hypothesis_first: o.HypothesisFirst = None,
    cache: o.Cache = True,
    device: o.Device = "auto",
    dtype: o.Dtype = "auto",
    json: o.Json = False,
) -> None:
    """Answer one question, with its rivals, its uncertainty and its passages."""
    from ralm.tasks.example import Example
    from ralm_lab import evaluation
    from uq.defaults import check_methods
    from uq.models import Models

    decoding = Decoding(beams, outputs, temperature, top_p, max_new_tokens, seed)
    example, named = Example.of(question), check_methods(o.split(methods))
    opened, fitted = evaluation.open_index(index, fields or ()), o.load_calibrator(calibrator)

    from ralm.atlas import Atlas

    atlas = Atlas.load(model, opened, passages=passages, prior=prior, device=device, dtype=dtype)
    models = Models(nli, nli_labels, hypothesis_first, cache=cache, device=device, dtype=dtype)
    record = evaluation.ask(atlas, example, decoding, named, models, fitted)
    if json:
        print_json(record)
    else:
        print_answer(record)


@app.command("eval")
def evaluate(
    task: Annotated[str, Argument(help="qa, mmlu, multiple-choice, fos, mag, classify or fever.")],
    data: Annotated[
        list[str], Argument(help="Files, folders, globs, or a hub data set as owner/name[:config[:split]].")
    ],
    out: o.RunOut,
    index: o.OptionalIndex = None,
    fields: o.Fields = None,
    model: o.Reader = DEFAULT_READER,
    limit: o.Limit = None,
    passages: o.Passages = DEFAULT_PASSAGES,
    prior: o.Prior = "model",
    methods: o.Methods = None,
    calibrator: o.CalibratorFile = None,
    labels: Annotated[str | None, Option(help="For classify: all labels, or the names of 0, 1, ...")] = None,
    debias: Annotated[bool, Option(help="Average multiple choice over every rotation of the options.")] = False,
    search_options: Annotated[bool, Option(help="Find options by beam search instead of scoring each.")] = False,
    allow_own_paper: Annotated[bool, Option(help="Let an example retrieve the paper that it came from.")] = False,
    beams: o.Beams = None,
    outputs: o.Outputs = None,
    temperature: o.Temperature = None,
    top_p: o.TopP = None,
    max_new_tokens: o.MaxNewTokens = Decoding.max_new_tokens,
    seed: o.Seed = 0,
    nli: o.Nli = DEFAULT_NLI,
    nli_labels: o.NliLabels = None,
    hypothesis_first: o.HypothesisFirst = None,
    cache: o.Cache = True,
    device: o.Device = "auto",
    dtype: o.Dtype = "auto",
    overwrite: o.Overwrite = False,
    json: o.Json = False,
) -> None:
    """Answer a benchmark, and measure how well each estimator finds the wrong answers."""
    from ralm_lab import evaluation
    from uq.models import Models

    run = evaluation.evaluate(
        task,
        data,
        out,
        index,
        model,
        limit=limit,
        passages=passages,
        prior=prior,
        decoding=Decoding(beams, outputs, temperature, top_p, max_new_tokens, seed, search_options),
        methods=o.split(methods),
        labels=o.split(labels),
        fields=fields or (),
        debias=debias,
        allow_own_paper=allow_own_paper,
        models=Models(nli, nli_labels, hypothesis_first, cache=cache, device=device, dtype=dtype),
        calibrator=o.load_calibrator(calibrator),
        overwrite=overwrite,
    )
    print_run(run, json)
