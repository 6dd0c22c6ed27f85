"""Bounds on input, far above real use. Past them a file is refused, before it can exhaust memory or time."""

from array import array
from itertools import accumulate
from typing import Any

# A row is a line of JSON or of a table, a member of a JSON array, or a whole text file.
ROW_CHARACTERS = 128_000_000
TEXT_CHARACTERS = 10_000_000
NESTING = 100

# Pairwise methods grow with the square of these.
SAMPLES = 1000
RESPONSE_CHARACTERS = 200_000
RESPONSE_SENTENCES = 2000
NLI_PAIRS = 2_000_000

# No token is longer, so a text can be cut to this many times a window before it is tokenised.
CHARACTERS_PER_TOKEN = 100

_BRACKET_STEPS = bytes.maketrans(b"[{]}", b"\x01\x01\xff\xff")
_ALL_BUT_BRACKETS = bytes(set(range(256)) - set(b"[{]}"))


def beyond(what: str, limit: int) -> str:
    return f"more than {limit:,} {what}, which is the limit"


def check_nesting(value: Any, text: str) -> Any:
    """`value` was parsed from `text`, whose brackets are much quicker to count than the value is to walk."""
    steps = array("b", text.encode(errors="replace").translate(_BRACKET_STEPS, _ALL_BUT_BRACKETS))
    if max(accumulate(steps), default=0) <= NESTING:
        return value
    level = [value]
    for _ in range(NESTING):
        members = (own.values() if isinstance(own, dict) else own for own in level if isinstance(own, dict | list))
        if not (level := [member for own in members for member in own if isinstance(member, dict | list)]):
            return value
    raise RecursionError
