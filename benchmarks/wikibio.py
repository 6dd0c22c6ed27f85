"""python -m benchmarks.wikibio SELFCHECK_SCORES RUN...

Runs over WikiBio beside stored SelfCheckNLI sentence scores (`wiki_bio_test_idx`, `scores`), with paired intervals.
`luq-align` was tuned on the first, third, fifth... rows; the others are the untuned half.
"""

import json
import sys
from pathlib import Path

import numpy as np

from ralm_lab import Run
from ralm_lab.wording import figure
from uq.metrics import Measures, difference, precision_recall_measures, ranking_measures, with_intervals


def measures(records: list[dict], scores: list[list[float]]) -> Measures:
    is_wrong = np.array([sentence["quality"] < 1 for record in records for sentence in record["sentences"]])
    owners = np.repeat(np.arange(len(records)), list(map(len, scores)))
    by_sentence = precision_recall_measures(np.concatenate(scores), is_wrong, owners)
    by_passage = ranking_measures(np.array(list(map(np.mean, scores))), np.array([own["quality"] for own in records]))
    return lambda counts: by_sentence(counts) | {"pearson": -by_passage(counts)["pearson"]}


stored = {
    str(row["wiki_bio_test_idx"]): row["scores"] for row in map(json.loads, Path(sys.argv[1]).read_text().splitlines())
}
for path in sys.argv[2:]:
    everything = list(Run.open(path).records())
    for part, records in (("all", everything), ("tuned half", everything[::2]), ("untuned half", everything[1::2])):
        ours = measures(records, [[sentence["uncertainty"] for sentence in own["sentences"]] for own in records])
        theirs = measures(records, [stored[own["id"]] for own in records])
        for name, own in ((path, ours), ("SelfCheckNLI", theirs), ("difference", difference(ours, theirs))):
            summary = with_intervals(own, len(records))
            print(f"{part}, {name}: AUC-PR {figure(summary, 'auc_pr')}, Pearson {figure(summary, 'pearson')}")
