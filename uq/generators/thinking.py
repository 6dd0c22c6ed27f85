"""Reasoning models think aloud before they answer. The thinking is no part of the answer, nor of its likelihood."""

from itertools import accumulate
from typing import Any

_OPEN, _CLOSE = "<think>", "</think>"
_PER_TOKEN = ("tokens", "logprobs", "entropies", "alternatives")


def without_thinking(response: dict[str, Any]) -> dict[str, Any]:
    """The opening tag may be missing (the chat template wrote it), or the closing one (the length limit came first)."""
    text = response["text"]
    if _CLOSE not in text:
        return {"text": ""} if text.lstrip().startswith(_OPEN) else response | {"text": text.strip()}
    rest = {key: value for key, value in response.items() if key not in _PER_TOKEN}
    rest["text"] = text.rpartition(_CLOSE)[2].strip()
    tokens = response.get("tokens", [])
    if (start := "".join(tokens).rfind(_CLOSE)) >= 0:
        first = 1 + sum(end < start + len(_CLOSE) for end in accumulate(map(len, tokens)))
        rest |= {key: response[key][first:] for key in _PER_TOKEN if key in response}
    return rest
