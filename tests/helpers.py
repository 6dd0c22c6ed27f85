import json
import os
import subprocess
import sys

import numpy as np
import pytest

from uq.models import Models

PAPERS = [
    {"id": f"p{number}", "title": title, "text": text}
    for number, (title, text) in enumerate(
        [
            ("Cells", "The cell is full of water. Energy is what the cell needs."),
            ("Sun", "The sun is a ball of gas. Light is energy."),
            ("Iron", "Iron is a metal. Acid eats iron."),
            ("Water", "Water is wet and flows down to the sea."),
            ("Gas", "A gas fills its box, and is light."),
            ("Acid", "An acid is sour, and gives up a proton."),
            ("Light", "Light is a wave of energy."),
            ("Salt", "Salt is made of two ions in a grid."),
        ]
    )
]
QUESTIONS = [
    {"question": f"what is the {word}?", "answers": [answer]}
    for word, answer in [("cell", "water"), ("sun", "gas"), ("iron", "a metal"), ("light", "energy"), ("acid", "sour")]
]


def write_jsonl(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(row, ensure_ascii=False) + "\n" for row in rows), encoding="utf-8")
    return path


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines()]


def snapshot(folder):
    """Each file's time of change and contents, by its path in the folder."""
    files = [file for file in folder.rglob("*") if file.is_file() and not file.name.startswith(".")]
    return {file.relative_to(folder).as_posix(): (file.stat().st_mtime_ns, file.read_bytes()) for file in files}


def launch_two_ranks(*arguments):
    launcher = ["--nproc_per_node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    command = [sys.executable, "-m", "torch.distributed.run", *launcher, *map(str, arguments)]
    environment = os.environ | {"OMP_NUM_THREADS": "1"}
    return subprocess.run(command, capture_output=True, text=True, env=environment, timeout=300)


def table_models(probabilities):
    """Models whose NLI is the function `probabilities(premise, hypothesis)` -> (entail, neutral, contradict)."""
    models = Models()
    models.asked = []

    def judge(pairs):
        models.asked += pairs
        with np.errstate(divide="ignore"):
            return np.log(np.array([probabilities(*pair) for pair in pairs], dtype=float))

    models.judge = judge
    return models


def roughly(value):
    """For comparing JSON whose last digits depend on threads or on what shared a batch."""
    if isinstance(value, dict):
        return {key: roughly(own) for key, own in value.items()}
    return list(map(roughly, value)) if isinstance(value, list) else Close(value) if isinstance(value, float) else value


class Close(float):
    def __eq__(self, other):
        return float(self) == pytest.approx(float(other), abs=2e-4)
