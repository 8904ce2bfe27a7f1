"""One change to an environment at a time, and none to a folder that a process is using."""

import contextlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path

from rocmenv.base.native import native

hold_shared = native.hold_shared
in_use = native.in_use


@contextlib.contextmanager
def locked(store: Path, on_wait: Callable[[], None]) -> Iterator[None]:
    """The folders that this makes go again if they stay empty."""
    made = [folder for folder in store.parent.parents if not folder.exists()]
    try:
        descriptor = _acquire(store / "lock", on_wait)
        try:
            yield
        finally:
            native.unlock(descriptor, store / "lock" if os.listdir(store) == ["lock"] else None)
    finally:
        _remove_empty(store, made)


def _acquire(path: Path, on_wait: Callable[[], None]) -> int:
    while True:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        except FileNotFoundError:
            if native.can_make_in(next((folder for folder in path.parents if folder.exists()), path)):
                continue  # another run has just removed the empty store
            raise
        if not native.lock(descriptor, wait=False):
            on_wait()
            native.lock(descriptor, wait=True)
        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(descriptor), path.stat()):
                return descriptor
        os.close(descriptor)


def _remove_empty(store: Path, made: list[Path]) -> None:
    with contextlib.suppress(OSError):
        store.rmdir()
        if os.listdir(store.parent) == [".gitignore"]:
            (store.parent / ".gitignore").unlink()
    for folder in (store.parent, *made):
        with contextlib.suppress(OSError):
            folder.rmdir()
