"""The benchmarks run, and their own checks against the peers pass. No time is asserted."""

import json
import sys

from benchmarks.__main__ import main


def test_sides_agree_on_tiny_models(reader, encoder, monkeypatch, capsys):
    options = ["--reader", reader, "--encoder", encoder, "--scale", "0.01", "--dtype", "fp32", "--json"]
    monkeypatch.setattr(sys, "argv", ["benchmarks", "answering", "search", "build", "semantic", *options])
    main()
    printed = json.loads(capsys.readouterr().out)
    compared = [row for row in printed["results"] if row["peer"]]
    assert len(compared) == 9 and all("agree within" in row["note"] for row in compared)
    assert "--peer-python" in printed["skipped"]["semantic"]
