"""NLI results on disk. Keys are hashes of the model and the pair, so the cache holds none of the user's text."""

import hashlib
import json
import os
import sqlite3
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from ralm.common.progress import notice
from uq.nli import Pair


def cache_folder() -> Path:
    return Path(
        os.environ.get("RALM_CACHE") or Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ralm"
    )


class Cache:
    """A cache that cannot be used costs time and nothing else, so its failures are told once and then passed over."""

    def __init__(self, model: str) -> None:
        self._model, self._path, self._usable = model, cache_folder() / "nli.sqlite", True

    def get(self, pairs: Iterable[Pair]) -> dict[Pair, np.ndarray]:
        keys = {self._key(pair): pair for pair in pairs}
        rows = self._run("SELECT key, logprobs FROM results WHERE key = ?", [(key,) for key in keys])
        return {keys[key]: np.frombuffer(logprobs, np.float32) for key, logprobs in rows}

    def put(self, results: dict[Pair, np.ndarray]) -> None:
        rows = [(self._key(pair), logprobs.astype(np.float32).tobytes()) for pair, logprobs in results.items()]
        self._run("INSERT OR IGNORE INTO results VALUES (?, ?)", rows)

    def _key(self, pair: Pair) -> bytes:
        return hashlib.blake2b(json.dumps([self._model, *pair]).encode(), digest_size=16).digest()

    def _run(self, statement: str, arguments: Sequence[tuple[bytes, ...]]) -> list[tuple[bytes, bytes]]:
        if not (self._usable and arguments):
            return []
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with closing(sqlite3.connect(self._path, timeout=60)) as database, database:
                database.execute(
                    "CREATE TABLE IF NOT EXISTS results (key BLOB PRIMARY KEY, logprobs BLOB) WITHOUT ROWID"
                )
                return [row for own in arguments for row in database.execute(statement, own)]
        except (OSError, sqlite3.Error) as error:
            self._usable = False
            notice(f"Going on without the NLI cache {self._path}: {error}.")
            return []
