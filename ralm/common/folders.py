"""Output folders that say what they are, take one writer at a time, and resume only the work they were made for."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from ralm.common.errors import SettingsDiffer, UserError
from ralm.common.files import PARTIAL, StrPath, remove, write_json
from ralm.common.ranks import Ranks

LOCK_NAME = ".ralm-lock"
MANIFEST_NAME = "manifest.json"


def _format_at(path: Path) -> str:
    try:
        return str(json.loads((path / MANIFEST_NAME).read_bytes())["format"])
    except (OSError, ValueError, KeyError, TypeError):
        return ""


def is_output_folder(path: Path) -> bool:
    return _format_at(path).startswith("ralm-")


@dataclass(frozen=True)
class Format:
    """A kind of folder. `contents` are glob patterns for all that we write there: overwriting removes nothing else."""

    name: str
    version: int
    contents: tuple[str, ...]

    def is_at(self, path: Path) -> bool:
        return _format_at(path) == f"ralm-{self.name}"

    def refuse_foreign(self, path: Path) -> None:
        if not path.exists() or self.is_at(path):
            return
        ours = (LOCK_NAME, MANIFEST_NAME + PARTIAL, ".DS_Store")
        if not path.is_dir() or any(entry.name not in ours for entry in path.iterdir()):
            raise UserError(f"{path} exists and is not a ralm {self.name}. Choose a new or empty folder.")

    def read(self, path: Path) -> dict[str, Any]:
        if not self.is_at(path):
            cause = f"its {MANIFEST_NAME} is missing, damaged or of another kind" if path.exists() else "no such folder"
            raise UserError(f"{path} is not a ralm {self.name}: {cause}.")
        manifest = json.loads((path / MANIFEST_NAME).read_bytes())
        if manifest["format_version"] > self.version:
            raise UserError(
                f"{path} has {self.name} format version {manifest['format_version']}, "
                f"and this ralm reads up to {self.version}. Upgrade ralm."
            )
        return manifest

    def write(self, path: Path, manifest: dict[str, Any]) -> None:
        stamp = {"format": f"ralm-{self.name}", "format_version": self.version}
        write_json(path / MANIFEST_NAME, stamp | manifest | stamp)


class OutputFolder:
    """Holds a folder's lock. `manifest` is what an earlier run with the same `settings` committed, if there was one.

    Nothing old is removed before `begin`, so a command that fails while loading its inputs costs no earlier result.
    With `settings=None` the folder must exist, and is taken as it is. With `ranks`, all of them make the same calls;
    the main one writes, and the others get its manifest.
    """

    def __init__(
        self,
        path: StrPath,
        kind: Format,
        settings: dict[str, Any] | None,
        overwrite: bool = False,
        ranks: Ranks | None = None,
    ) -> None:
        from filelock import FileLock

        self.path, self.kind, self._overwrite, self.ranks = Path(path), kind, overwrite, ranks or Ranks()
        self._settings = json.loads(json.dumps(settings))
        self._lock = FileLock(self.path / LOCK_NAME, timeout=0)
        self.manifest: dict[str, Any] = {}

    def __enter__(self) -> Self:
        try:
            self.manifest = self.ranks.on_main(self._open)
        except BaseException:
            self._lock.release()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self._lock.release()

    @property
    def complete(self) -> bool:
        return bool(self.manifest.get("complete"))

    def begin(self, **state: Any) -> None:
        """Call before writing anything. Unless work is being resumed, clears our old files and commits `state`."""
        if not self.manifest:
            self.ranks.on_main(self._clear)
            self.commit(settings=self._settings, complete=False, overwrites=self._overwrite, **state)

    def commit(self, **state: Any) -> None:
        self.manifest.update(state)
        self.ranks.on_main(lambda: self.kind.write(self.path, self.manifest))

    def _open(self) -> dict[str, Any]:
        from filelock import Timeout

        if self._settings is None:
            self.kind.read(self.path)
        self.kind.refuse_foreign(self.path)
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            self._lock.acquire()
        except Timeout:
            raise UserError(f"Another ralm command is writing to {self.path}. Wait for it to end.") from None
        if not self.kind.is_at(self.path) or (self._overwrite and not self._is_stopped_overwrite()):
            return {}
        manifest = self.kind.read(self.path)
        if manifest["settings"] is None:
            return {}
        if self._settings is not None and manifest["settings"] != self._settings:
            raise SettingsDiffer.at(self.path, manifest["settings"], self._settings)
        return manifest

    def _clear(self) -> None:
        if self.kind.is_at(self.path):
            # First disown the old files: whatever a kill leaves of them then matches no command.
            self.kind.write(self.path, {"settings": None})
            for pattern in self.kind.contents:
                for entry in [*self.path.glob(pattern), *self.path.glob(pattern + PARTIAL)]:
                    remove(entry)

    def _is_stopped_overwrite(self) -> bool:
        """The same command with --overwrite was killed, so its repeat resumes it."""
        old = json.loads((self.path / MANIFEST_NAME).read_bytes())
        return bool(old.get("overwrites")) and not old.get("complete") and old.get("settings") == self._settings
