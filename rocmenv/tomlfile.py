"""Typed TOML files, with mistakes reported by file and key."""

from pathlib import Path
from typing import Any, TypeVar

import msgspec
import tomli

from rocmenv.errors import UsageError
from rocmenv.text import read_text

T = TypeVar("T")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomli.loads(read_text(path))
    except tomli.TOMLDecodeError as error:
        raise UsageError("invalid-toml", f"{path} is not valid TOML: {error}.", "Correct that line.") from error
    except RecursionError as error:
        raise UsageError("invalid-toml", f"{path} is nested too deeply.", "Is it the right file?") from error


def convert(data: object, kind: type[T], path: Path, key: str = "") -> T:
    try:
        return msgspec.convert(data, kind)
    except msgspec.ValidationError as error:
        problem, _, below = str(error).partition(" - at `$")
        where = (key + below.rstrip("`")).lstrip(".")
        summary = f"{path}: {where}: {problem}." if where else f"{path}: {problem}."
        raise UsageError("invalid-entry", summary, "Correct that key; rocmenv's docs list the valid ones.") from error
