"""Large files, fetched once: a broken download goes on where it stopped, in this run or a later one."""

import threading
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path

import filelock
from msgspec import Struct

from rocmenv.base import cache
from rocmenv.base.errors import RocmenvError
from rocmenv.base.files import file_sha256
from rocmenv.base.results import Reporter
from rocmenv.indexes.client import IndexClient
from rocmenv.indexes.transfer import Transfer, stop_if


class _Finished(Struct, frozen=True):
    """A downloaded file's hash, which saves hashing gigabytes again while the file stays untouched."""

    sha256: str
    size: int
    modified_ns: int


def download(
    client: IndexClient,
    url: str,
    destination: Path,
    *,
    sha256: str = "",
    reporter: Reporter | None = None,
    cancel: threading.Event | None = None,
) -> str:
    """Fetch a file, and return its sha256. `destination` appears only when it is whole and right.

    One that is already there is kept. Hidden files beside it hold the unfinished part and the bookkeeping.
    """
    sha256, reporter, cancel = sha256.lower(), reporter or Reporter(), cancel or threading.Event()
    if digest := _verified_hash(destination, sha256):
        return digest
    destination.parent.mkdir(parents=True, exist_ok=True)
    with _lock(destination, reporter, cancel):
        if digest := _verified_hash(destination, sha256):
            return digest
        part, notes = _beside(destination, "part"), _beside(destination, "started")
        part.touch()
        with part.open("r+b") as file:
            report = partial(reporter.transfer, destination.name)
            digest = Transfer(client.transport, url, file, notes, sha256, report, cancel).run()
        notes.unlink(missing_ok=True)
        if sha256 not in ("", digest):
            part.unlink()
            summary = f"{destination.name} has the sha256 {digest}, not the expected {sha256}."
            hint = "The download was discarded. Run it again; if this repeats, do not trust that index or mirror."
            raise RocmenvError("hash-mismatch", summary, hint)
        part.replace(destination)
        return _record(destination, digest)


def _beside(destination: Path, suffix: str) -> Path:
    return destination.with_name(f".{destination.name}.{suffix}")


def _lock(destination: Path, reporter: Reporter, cancel: threading.Event) -> AbstractContextManager[object]:
    lock = filelock.FileLock(_beside(destination, "lock"))
    while True:
        stop_if(cancel)
        try:
            return lock.acquire(timeout=0.2)
        except filelock.Timeout:
            reporter.detail(f"waiting for another download of {destination.name}")


def _verified_hash(destination: Path, sha256: str) -> str:
    """The file's hash if it is the expected one, or with none expected, the one that it had when it was fetched."""
    if not destination.is_file():
        return ""
    known, stat = cache.load(_beside(destination, "finished"), _Finished), destination.stat()
    if known and (known.size, known.modified_ns) == (stat.st_size, stat.st_mtime_ns):
        return known.sha256 if sha256 in ("", known.sha256) else ""
    digest = file_sha256(destination)
    expected = sha256 or (known.sha256 if known else digest)
    return _record(destination, digest) if digest == expected else ""


def _record(destination: Path, digest: str) -> str:
    stat = destination.stat()
    cache.store(_beside(destination, "finished"), _Finished(digest, stat.st_size, stat.st_mtime_ns))
    return digest
