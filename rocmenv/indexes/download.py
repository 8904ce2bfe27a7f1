"""Large files, fetched once: a broken download goes on where it stopped, in this run or a later one."""

import hashlib
import threading
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

import filelock
from msgspec import Struct

from rocmenv.base import cache
from rocmenv.base.errors import RocmenvError
from rocmenv.base.files import file_sha256
from rocmenv.base.results import Reporter
from rocmenv.indexes.client import IndexClient
from rocmenv.indexes.http import Reply, TransientError, Transport, pause_after, retries

_BLOCK_BYTES = 1 << 20


class _Started(Struct, frozen=True):
    """What the bytes in a partial file are the start of."""

    identity: str  # the expected hash, or else a hash of the URL, which may hold a token
    validator: str
    total: int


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
        part = _beside(destination, "part")
        with part.open("a+b") as file:
            digest = _Transfer(client.transport, url, destination, file, sha256, reporter, cancel).run()
        _beside(destination, "started").unlink(missing_ok=True)
        if sha256 not in ("", digest):
            part.unlink()
            summary = f"{destination.name} has the sha256 {digest}, not the expected {sha256}."
            hint = "The download was discarded. Run it again; if this repeats, do not trust that index or mirror."
            raise RocmenvError("hash-mismatch", summary, hint)
        part.replace(destination)
        return _record(destination, digest)


def _beside(destination: Path, suffix: str) -> Path:
    return destination.with_name(f".{destination.name}.{suffix}")


def _stop_if(cancel: threading.Event) -> None:
    if cancel.is_set():
        raise RocmenvError("cancelled", "The download was cancelled.", "It will resume on the next run.")


def _lock(destination: Path, reporter: Reporter, cancel: threading.Event) -> AbstractContextManager[object]:
    lock = filelock.FileLock(_beside(destination, "lock"))
    while True:
        _stop_if(cancel)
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


def _hash_of(file: BinaryIO) -> "hashlib._Hash":
    digest = hashlib.sha256()
    file.seek(0)
    while block := file.read(_BLOCK_BYTES):
        digest.update(block)
    return digest


@dataclass
class _Transfer:
    """Brings a partial file to its end, and hashes it on the way."""

    transport: Transport
    url: str
    destination: Path
    part: BinaryIO
    sha256: str  # empty where the index gives none
    reporter: Reporter
    cancel: threading.Event

    def __post_init__(self) -> None:
        self.url = self.transport.remember_credentials(self.url)
        self._identity = self.sha256 or hashlib.sha256(self.url.encode(errors="replace")).hexdigest()
        self._started = cache.load(_beside(self.destination, "started"), _Started) or _Started("", "", 0)
        if self._started.identity != self._identity:
            self.part.truncate(0)
        self._digest = _hash_of(self.part)

    def run(self) -> str:
        inherited = self.part.tell()
        digest = self._complete()
        if inherited and self.sha256 and digest != self._identity:
            # A power cut may have damaged the earlier run's part, which is no fault of the index.
            self._discard()
            return self._complete()
        return digest

    def _discard(self) -> None:
        self.part.truncate(0)
        self._digest = _hash_of(self.part)

    def _complete(self) -> str:
        failures, furthest = 0, self.part.tell()
        while True:
            _stop_if(self.cancel)
            try:
                self._attempt()
                return self._digest.hexdigest()
            except TransientError:
                # Only failures in a row count, so that a link that drops every minute still gets there.
                failures = 1 if self.part.tell() > furthest else failures + 1
                furthest = max(furthest, self.part.tell())
                if failures > retries():
                    raise
                self.cancel.wait(pause_after(failures))

    def _attempt(self) -> None:
        # With neither a hash nor a validator, nothing would show that two parts are of different files.
        resumable = self.part.tell() and (self.sha256 or self._started.validator)
        if resumable and (self.part.tell() == self._started.total or self._resume()):
            return
        with self.transport.open(self.url) as reply:
            self._begin(reply)
            self._receive(reply)

    def _resume(self) -> bool:
        headers = {} if self.sha256 else {"If-Range": self._started.validator}
        with self.transport.open(self.url, start=self.part.tell(), headers=headers, expect=(416,)) as reply:
            if reply.status == 200:  # the file has changed, or the server ignores ranges
                self._begin(reply)
            elif not self._continues(reply):
                return False
            self._receive(reply)
            return True

    def _continues(self, reply: Reply) -> bool:
        same_file = bool(self.sha256) or reply.validator == self._started.validator
        same_size = self._started.total in (0, reply.total)
        return reply.status == 206 and reply.start == self.part.tell() and same_file and same_size

    def _begin(self, reply: Reply) -> None:
        self._discard()
        self._started = _Started(self._identity, reply.validator, reply.total)
        cache.store(_beside(self.destination, "started"), self._started)

    def _receive(self, reply: Reply) -> None:
        total = reply.total
        done = reported = self.part.tell()
        self.reporter.transfer(self.destination.name, done, total)
        for chunk in reply.chunks:
            done += self.part.write(chunk)
            self._digest.update(chunk)
            _stop_if(self.cancel)
            if done - reported >= _BLOCK_BYTES:
                self.reporter.transfer(self.destination.name, reported := done, total)
        if done < total:
            raise TransientError(self.url, "the connection broke")
        self.reporter.transfer(self.destination.name, done, done)
