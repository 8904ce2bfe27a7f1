"""Answers kept on disk. A cache that is damaged or cannot be written costs only time."""

import contextlib
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import msgspec

from rocmenv.base.files import cache_dir, replace_file

T = TypeVar("T")


def entry_path(section: str, key: str) -> Path:
    return cache_dir() / "indexes" / section / hashlib.sha256(key.encode(errors="replace")).hexdigest()[:32]


def load(path: Path, kind: type[T]) -> T | None:
    try:
        return msgspec.msgpack.decode(path.read_bytes(), type=kind)
    except (OSError, ValueError):
        return None


def store(path: Path, value: object) -> None:
    with contextlib.suppress(OSError):
        replace_file(path, msgspec.msgpack.encode(value))


def cached(section: str, key: object, kind: type[T], compute: Callable[[], T]) -> T:
    """For an answer that follows from `key` alone."""
    path = entry_path(section, repr(key))
    known = load(path, kind)
    if known is None:
        store(path, known := compute())
    return known
