"""python -m benchmarks [WORK ...] [--json]. docs/performance.md has the figures and what they mean."""

import argparse
import json
import tempfile
from pathlib import Path
from typing import Any

from benchmarks import answering, commands, index_build, scale, scoring, searching, training_step
from benchmarks.inputs import Inputs
from benchmarks.measuring import flops_per_second
from ralm.settings import DEFAULT_NLI, DEFAULT_READER
from ralm_lab.demo import CORPUS, QUESTIONS

WORKS = {
    "answering": answering.run,
    "training": training_step.run,
    "search": searching.run,
    "build": index_build.run,
    "long-text": scoring.long_text,
    "semantic": scoring.semantic,
    "commands": commands.run,
    "growth": scale.growth,
    "beyond-memory": scale.beyond_memory,
    "types": scale.types,
}
_NEEDED_OPTIONS = {"long-text": ("peer_python", "records"), "semantic": ("peer_python", "short_records")}


def _shown(row: dict[str, Any]) -> str:
    def cost(seconds: float, memory: float | None) -> str:
        return f"{seconds:.3g} s" + (f", {memory / 1e6:,.0f} MB" if memory else "")

    parts = [f"ralm {cost(row['seconds'], row['memory'])}"]
    parts += [f"floor {row['floor']:.3g} s"] if row["floor"] else []
    if row["peer"]:
        parts += [f"{row['peer']} {cost(row['peer_seconds'], row['peer_memory'])}", f"ratio {row['ratio']:.2f}"]
    return f"{row['work']}\n    {' | '.join(filter(None, [*parts, row['note']]))}"


def main() -> None:
    parser = argparse.ArgumentParser(description="Times ralm and its peers in turn, and checks that they agree.")
    parser.add_argument("works", nargs="*", metavar="WORK", help=f"Of {', '.join(WORKS)}; by default all.")
    parser.add_argument("--corpus", default=str(CORPUS), help="Papers to cut passages from.")
    parser.add_argument("--questions", default=str(QUESTIONS), help="Questions with answers.")
    parser.add_argument("--records", help="For long-text: long answers with samples.")
    parser.add_argument("--short-records", help="For semantic: short answers with samples.")
    parser.add_argument("--peer-python", help="For both: the interpreter of an environment with the other toolkits.")
    parser.add_argument("--reader", default=DEFAULT_READER)
    parser.add_argument("--encoder", default="google-bert/bert-base-uncased", help="For build.")
    parser.add_argument("--nli", default=DEFAULT_NLI)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--scale", type=float, default=1.0, help="Multiplies every size.")
    parser.add_argument("--json", action="store_true")
    options = vars(parser.parse_args())
    named, as_json, rows, skipped = options.pop("works"), options.pop("json"), [], {}
    for work in named or WORKS:
        if work not in WORKS:
            parser.error(f"unknown work {work!r}")
        if absent := [f"--{name.replace('_', '-')}" for name in _NEEDED_OPTIONS.get(work, ()) if not options[name]]:
            skipped[work] = f"needs {' and '.join(absent)}"
    for work in (own for own in named or WORKS if own not in skipped):
        with tempfile.TemporaryDirectory() as folder:
            for comparison in WORKS[work](Inputs(folder=Path(folder), **options)):
                rows.append(comparison.to_json())
                if not as_json:
                    print(_shown(rows[-1]), flush=True)
    placement = Inputs(folder=Path(), **options).placement
    machine = f"{placement.device}, {placement.dtype}, {flops_per_second(placement) / 1e9:,.0f} GFLOP/s"
    lines = [f"Left out {work}: it {reason}." for work, reason in skipped.items()] + [f"On {machine}."]
    print(json.dumps({"machine": machine, "results": rows, "skipped": skipped}) if as_json else "\n".join(lines))


if __name__ == "__main__":
    main()
