"""python -m benchmarks.retriever_recall INDEX QUESTIONS MODEL...

Recall@5 of each question's `gold_passage` (a document id), with the index's own encoder and with each trained model's
query encoder, and the paired interval of each gain.
"""

import sys

import numpy as np

from indexing import Index
from indexing.relevance import rank_documents
from ralm import load_examples
from ralm.retriever import Retriever
from ralm_lab.wording import figure
from uq.metrics import mean_measures, with_intervals

index = Index.open(sys.argv[1])
examples = [example for example in load_examples("qa", sys.argv[2]) if example.extras.get("gold_passage")]
start = None
for model in [index.encoder_name, *sys.argv[3:]]:
    vectors = Retriever.load(model, index).query_encoder.embed([example.query for example in examples], "query")
    rankings = zip(examples, rank_documents(index, vectors, 5), strict=True)
    found = np.array([example.extras["gold_passage"] in ranking for example, ranking in rankings], dtype=float)
    start = found if start is None else start
    summary = with_intervals(mean_measures(recall=found, gain=found - start), len(found))
    print(f"{model}: recall@5 {figure(summary, 'recall')}, gain {figure(summary, 'gain')}, {len(found)} questions")
