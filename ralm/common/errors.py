"""Exceptions that stand for a mistake the user can mend."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any


class UserError(Exception):
    """Bad input or settings. The message says what, where and what to do; the command line adds no traceback."""

    # Whether another rank raised it first, and reports it.
    is_echo = False


class SettingsDiffer(UserError):
    """An output exists, and was made from something else. `overwrite` would replace it."""

    @classmethod
    def at(cls, path: object, old: dict[str, Any], new: dict[str, Any]) -> "SettingsDiffer":
        changed = sorted(key for key in old | new if old.get(key) != new.get(key))
        return cls(
            f"{path} was made with other settings or inputs ({', '.join(changed)}). "
            "Choose another place, or pass --overwrite to replace it."
        )


def unknown(kind: str, name: str, known: Iterable[str]) -> UserError:
    choices = list(known)
    close = get_close_matches(name, choices, n=1)
    hint = f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(choices)}."
    return UserError(f"Unknown {kind} {name!r}. {hint}")


def first_line(error: BaseException) -> str:
    return next((line for line in str(error).splitlines() if line.strip()), type(error).__name__)
