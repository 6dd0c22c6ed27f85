"""Recipes and studies: a YAML file or a bundled one's name, then key=value overrides, checked against a schema."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, TypeVar

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException
from pydantic import BaseModel, ConfigDict, ValidationError

from ralm.common.errors import UserError, unknown
from ralm.common.files import StrPath
from ralm.common.rows import read_text

# A wheel carries them inside the package; a checkout keeps them beside it.
_PACKAGE = Path(__file__).parents[1]
_BUNDLED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.with_name("configs")
_FOLDERS = {"recipe": _BUNDLED, "study": _BUNDLED / "studies"}


class Schema(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)


S = TypeVar("S", bound=Schema)


def read_config(kind: str, name: StrPath, overrides: Sequence[str]) -> dict[str, Any]:
    if malformed := [override for override in overrides if "=" not in override]:
        raise UserError(f"{malformed[0]!r} is not an override. Write key=value, such as seed=1.")
    path = _find(kind, str(name))
    try:
        if not isinstance(yaml.safe_load(text := read_text(path)) or {}, dict):
            raise UserError(f"{path}: a {kind} is a mapping of keys to values.")
        merged = OmegaConf.merge(OmegaConf.create(text), OmegaConf.from_dotlist(list(map(_literal, overrides))))
        keys: Any = OmegaConf.to_container(merged, resolve=True, throw_on_missing=True)
    except MissingMandatoryValue as error:
        raise UserError(f"The {kind} {name} needs {error.full_key}=VALUE.") from None
    except (yaml.YAMLError, OmegaConfBaseException, TypeError, RecursionError) as error:
        cause = " ".join(str(error).split())[:300]
        raise UserError(f"The {kind} {path} or an override cannot be read: {cause}") from None
    return keys


def _literal(override: str) -> str:
    """A value is YAML only if it is a whole list, mapping or quotation, or one word: `papers #2` is a path."""
    key, _, value = override.partition("=")
    is_yaml = value[:1] + value[-1:] in ("[]", "{}", '""', "''") or re.fullmatch(r"[\w.+-]*|\$\{.*", value)
    return override if is_yaml else f"{key}={json.dumps(value, ensure_ascii=False)}"


def checked(schema: type[S], keys: dict[str, Any], kind: str, prefix: str = "") -> S:
    try:
        return schema.model_validate(keys)
    except ValidationError as error:
        problem = error.errors()[0]
        key = ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden" and len(problem["loc"]) == 1:
            raise unknown(f"{kind} key", key, schema.model_fields) from None
        given = "" if problem["type"] == "missing" else f"={problem['input']}"
        raise UserError(f"{prefix}{key}{given}: {problem['msg']}.") from None


def _find(kind: str, name: str) -> Path:
    if Path(name).is_file():
        return Path(name)
    named = {path.stem: path for path in sorted(_FOLDERS[kind].glob("*.yaml"))}
    if name not in named:
        raise unknown(f"{kind} or file", name, named)
    return named[name]
