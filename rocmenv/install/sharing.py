"""Keeps an edit in one environment out of every other, and out of the cache.

Files are cloned where the file system can. Elsewhere they are copied, but for the stack's large binaries. Those are
hard links into uv's cache, and are sealed: read-only, and with a time that any write would change.
"""

import fcntl
import os
import shutil
import stat
import tempfile
import threading
import time
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from rocmenv.base.files import scratch_folder
from rocmenv.contents.distributions import Distribution
from rocmenv.contents.records import SEAL_NS, Row, is_sealed, matches, rows_of

_FICLONE = 0x40049409
_WORTH_SHARING = 1 << 20
_STARTED_NS = time.time_ns()


def can_clone(folder: Path) -> bool:
    """Whether files from the cache can be cloned into a folder. uv would fall back to hard links."""
    with scratch_folder() as scratch, (scratch / "file").open("w+b", buffering=0) as source:
        source.write(b"rocmenv")
        try:
            with tempfile.TemporaryFile(dir=folder) as clone:
                fcntl.ioctl(clone, _FICLONE, source.fileno())
        except OSError:
            return False
    return True


def unshare(distributions: Iterable[Distribution]) -> set[str]:
    """Give hard-linked packages their own copies of all but large binaries. Gives those that are damaged."""
    with ThreadPoolExecutor(4) as pool:
        batches = [
            (found.name, pool.submit(_unshare_all, rows[start : start + 500]))
            for found in distributions
            for rows in [rows_of(found)]
            for start in range(0, len(rows), 500)
        ]
        return {name for name, is_sound in batches if not is_sound.result()}


def _unshare_all(rows: list[Row]) -> bool:
    return all([_unshare(row) for row in rows])  # noqa: C419 (every file, even after a damaged one)


def _unshare(row: Row) -> bool:
    try:
        status = os.lstat(row.path)
    except FileNotFoundError:
        return True
    if status.st_nlink == 1 or not stat.S_ISREG(status.st_mode):
        return True
    if status.st_size >= _WORTH_SHARING and _is_binary(row.path):
        return is_sealed(status) or _seal(row, status)
    draft = f"{row.path}.{threading.get_ident()}"  # two of AMD's wheels may own one file
    shutil.copyfile(row.path, draft)
    os.chmod(draft, status.st_mode | stat.S_IWUSR)
    os.utime(draft, ns=(status.st_atime_ns, status.st_mtime_ns))  # bytecode stays valid
    os.replace(draft, row.path)
    return True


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
