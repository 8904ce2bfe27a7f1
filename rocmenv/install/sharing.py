"""Keeps an edit in one environment out of every other, and out of the cache.

Files are cloned where the file system can. Elsewhere they are copied, but for the stack's large binaries. Those are
hard links into uv's cache, and are sealed: read-only, and with a time that any write would change.
"""

import os
import stat
import tempfile
import threading
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rocmenv.base.files import scratch_folder
from rocmenv.base.native import native
from rocmenv.contents.distributions import Distribution
from rocmenv.contents.records import SEAL_NS, Row, is_sealed, matches, rows_of

_WORTH_SHARING = 1 << 20
_STARTED_NS = time.time_ns()


def can_clone(folder: Path) -> bool:
    """Whether files from the cache can be cloned into a folder. uv would fall back to hard links."""
    with scratch_folder() as scratch, (scratch / "file").open("w+b", buffering=0) as source:
        source.write(b"rocmenv")
        try:
            with tempfile.TemporaryFile(dir=folder) as clone:
                return native.clone(source.fileno(), clone.fileno())
        except OSError:
            return False


def unshare(distributions: Iterable[Distribution], *, staged: bool = False) -> set[str]:
    """Give hard-linked packages their own copies of all but large binaries. Gives those that are damaged.

    `staged` says that nothing uses them yet, so that a file may be missing for a moment.
    """
    if not native.SHARES_FILES:
        return set()
    seen: set[str] = set()  # two of AMD's wheels may own one file
    batches = []
    with ThreadPoolExecutor(4) as pool:
        for found in distributions:
            rows = {row.path: row for row in rows_of(found) if row.path not in seen}
            seen.update(rows)
            new = list(rows.values())
            for start in range(0, len(new), 500):
                batches.append((found.name, pool.submit(_unshare_all, new[start : start + 500], staged)))
        return {name for name, is_sound in batches if not is_sound.result()}


def _unshare_all(rows: list[Row], staged: bool) -> bool:
    return all([_unshare(row, staged) for row in rows])  # noqa: C419 (every file, even after a damaged one)


def _unshare(row: Row, staged: bool) -> bool:
    try:
        status = os.lstat(row.path)
    except FileNotFoundError:
        return True
    if status.st_nlink == 1 or not stat.S_ISREG(status.st_mode):
        return True
    if status.st_size >= _WORTH_SHARING and _is_binary(row.path):
        return is_sealed(status) or _seal(row, status)
    with open(row.path, "rb", buffering=0) as shared:
        if staged:  # a rename over the file would make ext4 write the copy to disk at once
            os.unlink(row.path)
            _copy(shared.fileno(), row.path, status)
        else:
            _copy(shared.fileno(), draft := f"{row.path}.{threading.get_ident()}", status)
            os.replace(draft, row.path)
    return True


def _copy(source: int, path: str, status: os.stat_result) -> None:
    with open(path, "wb", buffering=0) as own:
        while os.sendfile(own.fileno(), source, None, status.st_size + 1):
            pass
        os.chmod(own.fileno(), status.st_mode | stat.S_IWUSR)
        os.utime(own.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))  # bytecode stays valid


def _is_binary(path: str) -> bool:
    with open(path, "rb") as file:
        return b"\0" in file.read(1024)


def _seal(row: Row, status: os.stat_result) -> bool:
    """A file that this run has just unpacked is not read again. Any other has lost its seal, and must be right."""
    is_fresh = status.st_mtime_ns >= _STARTED_NS and status.st_nlink == 2
    if not (is_fresh or matches(row)):
        return False
    if status.st_uid == os.getuid():  # in a shared cache, only its owner can seal it
        os.chmod(row.path, status.st_mode & ~0o222)
        os.utime(row.path, ns=(SEAL_NS, SEAL_NS))
    return True
