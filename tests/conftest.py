import json
import sys
from types import SimpleNamespace

import pytest
import tiny
from helpers import PAPERS, QUESTIONS, write_jsonl
from hypothesis import settings

from indexing import build_index
from ralm import show_progress
from ralm_lab.cli import main

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RALM_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def reader(tmp_path_factory):
    return tiny.t5(tmp_path_factory.mktemp("reader"))


@pytest.fixture(scope="session")
def encoder(tmp_path_factory):
    return tiny.bert(tmp_path_factory.mktemp("encoder"))


@pytest.fixture(scope="session")
def nli(tmp_path_factory):
    return tiny.nli(tmp_path_factory.mktemp("nli"))


@pytest.fixture(scope="session")
def chat_model(tmp_path_factory):
    return tiny.chat_model(tmp_path_factory.mktemp("chat"))


@pytest.fixture(scope="session")
def index(tmp_path_factory, encoder):
    folder = tmp_path_factory.mktemp("papers")
    return build_index(write_jsonl(folder / "papers.jsonl", PAPERS), folder / "index", encoder, dtype="fp32")


@pytest.fixture(scope="session")
def questions(tmp_path_factory):
    return write_jsonl(tmp_path_factory.mktemp("questions") / "qa.jsonl", QUESTIONS)


@pytest.fixture
def ralm(monkeypatch, capsys):
    """Runs the command in this process, and checks its exit code."""

    def run(*arguments, code=0):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["ralm", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit:
            main()
        show_progress(False)
        out, err = capsys.readouterr()
        assert exit.value.code == code, err
        return SimpleNamespace(out=out, err=err, json=json.loads(out) if "--json" in arguments and not code else None)

    return run
