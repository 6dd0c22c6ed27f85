"""Runs in the peers' own environment: reads rows from a JSON file, and replaces it with their scores and the time."""

import asyncio
import json
import sys
from pathlib import Path
from statistics import fmean
from time import perf_counter


def reorder(model, labels):
    """Two of the peers read NLI outputs by position, so the head's rows are put in the order that they assume."""
    place = {label.lower(): number for number, label in model.config.id2label.items()}
    for weights in model.classifier.parameters():
        weights.data = weights.data[[place[label] for label in labels]]


def uqlm(nli):
    from uqlm import LongTextUQ

    scorer = LongTextUQ(granularity="sentence", nli_model_name=nli, scorers=["contrasted_entailment"])
    reorder(scorer.unit_response_scorer.nli.model, ["contradiction", "neutral", "entailment"])

    def score(rows):
        answers, samples = [row["answer"] for row in rows], [row["samples"] for row in rows]
        claims = asyncio.run(scorer.score(answers, samples, show_progress_bars=False)).data["claims_data"]
        return [
            {
                "sentences": [c["sentence"] for c in own],
                "selfcheck-nli": 1 - fmean(c["contrasted_entailment"] for c in own),
            }
            for own in claims
        ]

    return score


def selfcheckgpt(nli):
    from selfcheckgpt import modeling_selfcheck
    from transformers import AutoTokenizer

    modeling_selfcheck.DebertaV2Tokenizer = AutoTokenizer  # The slow tokenizer's file is not in every checkpoint.
    checker = modeling_selfcheck.SelfCheckNLI(nli_model=nli)
    reorder(checker.model, ["entailment", "contradiction"])
    return lambda rows: [{"selfcheck-nli": float(checker.predict(r["sentences"], r["samples"]).mean())} for r in rows]


def lm_polygraph(nli):
    from lm_polygraph import estimators
    from lm_polygraph.stat_calculators import SemanticClassesCalculator, SemanticMatrixCalculator
    from lm_polygraph.utils.deberta import MultilingualDeberta

    model = MultilingualDeberta(nli, batch_size=32)
    methods = {
        "discrete-semantic-entropy": estimators.SemanticEntropy(class_probability_estimation="frequency"),
        "eigv": estimators.EigValLaplacian(),
        "deg": estimators.DegMat(),
        "ecc": estimators.Eccentricity(),
    }

    def score(rows):
        pools = [[row["answer"], *row["samples"]] for row in rows]
        stats = {"sample_texts": pools, "sample_log_probs": [[-1.0] * len(pool) for pool in pools]}
        for calculator in (SemanticMatrixCalculator(model), SemanticClassesCalculator()):
            stats |= calculator(stats, None, None)
        values = [map(float, method(stats)) for method in methods.values()]
        return [dict(zip(methods, own, strict=True)) for own in zip(*values, strict=True)]

    return score


if __name__ == "__main__":
    peer, nli, exchange = sys.argv[1], sys.argv[2], Path(sys.argv[3])
    score = {"uqlm": uqlm, "selfcheckgpt": selfcheckgpt, "lm_polygraph": lm_polygraph}[peer](nli)
    score([{"answer": "It rains.", "sentences": ["It rains."], "samples": ["The sun is out."]}])
    status = Path("/proc/self/status")

    def held(key):
        lines = status.read_text().splitlines() if status.exists() else []
        return sum(1024 * int(line.split()[1]) for line in lines if line.startswith(key))

    if status.exists():
        status.with_name("clear_refs").write_text("5")
    rows, before, start = json.loads(exchange.read_text()), held("VmRSS"), perf_counter()
    results = score(rows)
    found = {"seconds": perf_counter() - start, "memory": held("VmHWM") - before or None, "results": results}
    exchange.write_text(json.dumps(found))
