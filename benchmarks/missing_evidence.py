"""python -m benchmarks.missing_evidence RUN QUESTIONS INDEX OUT COUNT

Asks RUN's first COUNT questions that name a `gold_passage` again, with that passage hidden from the search.
"""

import sys
from dataclasses import replace

import numpy as np

import uq
from ralm import load_examples
from ralm_lab import Run, evaluate
from ralm_lab.wording import figure
from uq.metrics import mean_measures, ranking_measures, with_intervals

METHODS = ["combined-context", "combined", "msp", "retrieval-score"]

run, questions, index, out, count = sys.argv[1:]
asked = [own for own in load_examples("qa", questions) if own.extras["gold_passage"]][: int(count)]
hidden = [replace(own, origin=(own.extras["gold_passage"],)) for own in asked]
without = list(evaluate("qa", hidden, out, index, methods=METHODS).records())
by_id = {record["id"]: record for record in Run.open(run).records()}
present = uq.score([by_id[own.id] for own in asked], METHODS)

print("accuracy", *(np.mean([record["quality"] for record in own]) for own in (present, without)))
for method in METHODS:
    first, second = (np.array([record["scores"][method] for record in own]) for own in (present, without))
    means = with_intervals(mean_measures(present=first, hidden=second, rise=second - first), len(first))
    told_apart = with_intervals(
        ranking_measures(np.append(first, second), np.repeat([1.0, 0.0], len(first))), 2 * len(first)
    )
    print(method, *(f"{key} {figure(means, key)}" for key in ("present", "hidden", "rise")), sep="; ", end="; ")
    print(f"higher for {np.mean(second > first):.0%}; AUROC {figure(told_apart, 'auroc')}")
