"""One change to an environment at a time, and none to a folder that a process is using."""

import contextlib
import fcntl
import os
from collections.abc import Callable, Iterator
from pathlib import Path


@contextlib.contextmanager
def locked(store: Path, on_wait: Callable[[], None]) -> Iterator[None]:
    """The folders that this makes go again if they stay empty."""
    made = [folder for folder in store.parent.parents if not folder.exists()]
    try:
        with open(_acquire(store / "lock", on_wait)):
            try:
                yield
            finally:
                if os.listdir(store) == ["lock"]:
                    (store / "lock").unlink()
    finally:
        _remove_empty(store, made)


def _acquire(path: Path, on_wait: Callable[[], None]) -> int:
    while True:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        except FileNotFoundError:
            if _can_make(path):
                continue  # another run has just removed the empty store
            raise
        if not _try_lock(descriptor):
            on_wait()
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        with contextlib.suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(descriptor), path.stat()):
                return descriptor
        os.close(descriptor)


def _can_make(path: Path) -> bool:
    """False under /proc and the like, where making a folder fails as if its parent were missing."""
    nearest = next(folder for folder in path.parents if folder.exists())
    return os.access(nearest, os.W_OK) and os.statvfs(nearest).f_blocks > 0


def _remove_empty(store: Path, made: list[Path]) -> None:
    with contextlib.suppress(OSError):
        store.rmdir()
        if os.listdir(store.parent) == [".gitignore"]:
            (store.parent / ".gitignore").unlink()
    for folder in (store.parent, *made):
        with contextlib.suppress(OSError):
            folder.rmdir()


def in_use(folder: Path) -> bool:
    """Its Pythons hold a shared lock on the folder for as long as they run."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        return not _try_lock(descriptor)
    finally:
        os.close(descriptor)


def _try_lock(descriptor: int) -> bool:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    except OSError:
        pass  # some cluster file systems have no locks
    return True


def hold_shared(folder: Path) -> int:
    """Mark a folder as in use until the returned descriptor is closed or the process ends."""
    descriptor = os.open(folder, os.O_RDONLY)
    with contextlib.suppress(OSError):  # some cluster file systems have no locks
        fcntl.flock(descriptor, fcntl.LOCK_SH)
    return descriptor
