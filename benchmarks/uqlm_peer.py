"""Runs in UQLM's own environment: reads rows from a JSON file, and replaces it with their scores and the time taken."""

import asyncio
import json
import sys
from pathlib import Path
from statistics import fmean
from time import perf_counter

from uqlm import LongTextUQ

SCORERS = ["entailment", "contrasted_entailment"]

exchange = Path(sys.argv[2])
rows = json.loads(exchange.read_text())
scorer = LongTextUQ(granularity="sentence", nli_model_name=sys.argv[1], scorers=SCORERS)

# UQLM reads the outputs by position, so the head's rows are put in the order that it assumes.
model = scorer.unit_response_scorer.nli.model
place = {label.lower(): number for number, label in model.config.id2label.items()}
assumed = [place[label] for label in ("contradiction", "neutral", "entailment")]
model.classifier.load_state_dict({name: value[assumed] for name, value in model.classifier.state_dict().items()})

start = perf_counter()
answers, samples = [row["answer"] for row in rows], [row["samples"] for row in rows]
claims = asyncio.run(scorer.score(answers, samples, show_progress_bars=False)).data["claims_data"]
found = {"seconds": perf_counter() - start, "sentences": [[claim["sentence"] for claim in own] for own in claims]}
exchange.write_text(
    json.dumps(found | {name: [fmean(claim[name] for claim in own) for own in claims] for name in SCORERS})
)
