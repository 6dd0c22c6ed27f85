"""Sentence-level support of an answer by its samples, against UQLM with the same NLI model and rows."""

import json
import subprocess
import tempfile
from itertools import islice
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

import uq
from ralm_lab.record_files import read_records


def run(data: str, uqlm_python: str, nli: str, limit: int, samples: int, dtype: str) -> dict[str, Any]:
    """Loading is not timed, and our cache is off. `selfcheck-nli` gets UQLM's own sentences, to do the same work."""
    rows = [record | {"samples": record["samples"][:samples]} for record in islice(read_records(data), limit)]
    with tempfile.TemporaryDirectory() as folder:
        exchange = Path(folder) / "rows.json"
        exchange.write_text(json.dumps(rows))
        subprocess.run([uqlm_python, Path(__file__).with_name("uqlm_peer.py"), nli, exchange], check=True)
        peer = json.loads(exchange.read_text())
    models = uq.Models(nli, cache=False, dtype=dtype)
    uq.score([{"answer": "It rains. It pours.", "samples": ["The sun is out."]}], ["luq-align"], models)
    same_sentences = [row | {"sentences": own} for row, own in zip(rows, peer["sentences"], strict=True)]
    quality = [row["quality"] for row in rows]
    results = {
        "precision": str(models.placement.dtype),
        "UQLM, seconds": peer["seconds"],
        "UQLM, Pearson of its default": np.corrcoef(peer["entailment"], quality)[0, 1],
        "UQLM, Pearson of LUQ's quantity": np.corrcoef(peer["contrasted_entailment"], quality)[0, 1],
    }
    for method, records in (("selfcheck-nli", same_sentences), ("luq-align", rows)):
        start = perf_counter()
        confidence = [1 - record["uncertainty"] for record in uq.score(records, [method], models)]
        seconds = perf_counter() - start
        results |= {f"{method}, seconds": seconds, f"{method}, ratio": peer["seconds"] / seconds}
        results[f"{method}, Pearson"] = np.corrcoef(confidence, quality)[0, 1]
        if method == "selfcheck-nli":
            results["largest difference from UQLM"] = np.abs(
                np.subtract(confidence, peer["contrasted_entailment"])
            ).max()
    return results
