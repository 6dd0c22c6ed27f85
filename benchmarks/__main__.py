"""python -m benchmarks [answering | long-text --data FILE --uqlm-python PYTHON] [--json]"""

import argparse
import json

from benchmarks import answering, long_text
from ralm.settings import DEFAULT_NLI, DEFAULT_READER

parser = argparse.ArgumentParser(description="Times ralm and a peer in turn, and checks that their results agree.")
parser.add_argument("work", nargs="?", default="answering", choices=["answering", "long-text"])
parser.add_argument("--model", default=DEFAULT_READER)
parser.add_argument("--passages", type=int, default=10)
parser.add_argument("--questions", type=int, default=6)
parser.add_argument("--dtype", default="auto")
parser.add_argument("--data", help="long-text: records with samples and quality, such as WikiBio's")
parser.add_argument("--uqlm-python", help="long-text: the interpreter of an environment that has UQLM")
parser.add_argument("--nli", default=DEFAULT_NLI)
parser.add_argument("--limit", type=int, default=10)
parser.add_argument("--samples", type=int, default=5)
parser.add_argument("--json", action="store_true")
options = parser.parse_args()

if options.work == "answering":
    results = answering.run(options.model, options.passages, options.questions, options.dtype)
elif options.data and options.uqlm_python:
    results = long_text.run(
        options.data, options.uqlm_python, options.nli, options.limit, options.samples, options.dtype
    )
else:
    parser.error("long-text needs --data and --uqlm-python")

if options.json:
    print(json.dumps(results))
else:
    for name, value in results.items():
        print(f"{name:<40}{value:.4g}" if isinstance(value, float) else f"{name:<40}{value}")
