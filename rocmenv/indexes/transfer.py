"""Brings a partial file to its end. A large one comes in several ranges at once, since distance slows a connection."""

import hashlib
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO

from msgspec import Struct
from msgspec.structs import replace

from rocmenv.base import cache
from rocmenv.base.errors import NetworkError, RocmenvError
from rocmenv.base.process import in_background
from rocmenv.indexes.http import Reply, TransientError, Transport, pause_after, retries
from rocmenv.indexes.spans import UNKNOWN_SIZE, Span, Spans

SMALLEST_RANGE = 4 << 20  # less is not worth a round trip
TICK_SECONDS = 0.2  # how often progress is noted, and so the most that a kill loses
_BLOCK_BYTES = 1 << 20
_CONNECTIONS_PER_FILE = 8
_EXTRA_CONNECTIONS = threading.Semaphore(16)  # for all files together


class _Notes(Struct, frozen=True):
    """What the bytes in a partial file are part of, and where they are."""

    identity: str  # the expected hash, or else a hash of the URL, which may hold a token
    validator: str
    size: int  # 0 if the server does not say
    spans: list[Span]


def stop_if(cancel: threading.Event) -> None:
    if cancel.is_set():
        raise RocmenvError("cancelled", "The download was cancelled.", "It will resume on the next run.")


@dataclass
class Transfer:
    """Each connection has a thread. The caller's thread adds connections, hashes, and notes the progress."""

    transport: Transport
    url: str
    part: BinaryIO
    notes_path: Path
    sha256: str  # empty where the index gives none
    report: Callable[[int, int], None]  # bytes that have arrived, and of how many
    cancel: threading.Event

    def __post_init__(self) -> None:
        self.url = self.transport.remember_credentials(self.url)
        self._identity = self.sha256 or hashlib.sha256(self.url.encode(errors="replace")).hexdigest()
        self._lock = threading.RLock()  # for the file and all that describes it
        self._connections, self._reported = _CONNECTIONS_PER_FILE, 0
        self._has_ranges = self._is_over = False
        notes = cache.load(self.notes_path, _Notes)
        if notes and notes.identity == self._identity:
            self._adopt(replace(notes, spans=list(map(self._checked, notes.spans))))
        else:
            self._discard()

    def run(self) -> str:
        """Gives the whole file's hash."""
        try:
            inherited = self._spans.arrived
            digest = self._complete()
            if inherited and self.sha256 not in ("", digest):
                self._discard()  # the earlier run may have had a bad mirror
                return self._complete()
            return digest
        finally:
            with self._lock:
                self._is_over = True  # a stalled connection may wake after the file is closed
                self._note_progress()

    def _adopt(self, notes: _Notes) -> None:
        self._notes, self._spans = notes, Spans(notes.spans)
        self._digest, self._hashed = hashlib.sha256(), 0

    def _discard(self, validator: str = "", size: int = 0) -> None:
        self.part.truncate(0)
        self._adopt(_Notes(self._identity, validator, size, [Span(0, 0, size or UNKNOWN_SIZE)]))

    def _checked(self, noted: Span) -> Span:
        """After a power cut, the notes may tell of bytes that never reached the disk."""
        found = Span(noted.start, noted.start, noted.stop)
        for block in self._blocks(noted.start, noted.position):
            found.advance(block)
        is_sound = (found.position, found.crc) == (noted.position, noted.crc)
        return found if is_sound else Span(noted.start, noted.start, noted.stop)

    def _blocks(self, start: int, stop: int) -> Iterator[bytes]:
        for offset in range(start, stop, _BLOCK_BYTES):
            with self._lock:
                self.part.seek(offset)
                block = self.part.read(min(_BLOCK_BYTES, stop - offset))
            yield block

    def _note_progress(self) -> None:
        if self._spans.arrived:
            cache.store(self.notes_path, self._notes)

    def _hash_on(self) -> None:
        unbroken = self._spans.unbroken
        for block in self._blocks(self._hashed, unbroken):
            self._digest.update(block)
        self._hashed = unbroken

    def _complete(self) -> str:
        failures, furthest = 0, self._spans.arrived
        while not self._spans.is_whole:
            try:
                self._attempt()
            except TransientError:
                # Only failures in a row count, so that a link that drops every minute still gets there.
                failures = 1 if self._spans.arrived > furthest else failures + 1
                furthest = max(furthest, self._spans.arrived)
                if failures > retries():
                    raise
                self.cancel.wait(pause_after(failures))
        self._hash_on()
        self.report(self._hashed, self._hashed)
        return self._digest.hexdigest()

    def _attempt(self) -> None:
        """Runs until no connection is left. The first starts alone, since its reply may void what has arrived."""
        stop_if(self.cancel)
        self._has_ranges = False
        running, broken = {in_background(self._fetch_first)}, None
        while running:
            ended, running = wait(running, TICK_SECONDS, FIRST_COMPLETED)
            stop_if(self.cancel)
            for connection in ended:
                try:
                    connection.result()
                except TransientError as error:
                    broken = error
            with self._lock:
                self._note_progress()
                while self._has_ranges and 0 < len(running) < self._connections and (more := self._connect()):
                    running.add(more)
                self._hash_on()
        if broken and not self._spans.is_whole:
            raise broken

    def _connect(self) -> "Future[None] | None":
        if _EXTRA_CONNECTIONS.acquire(blocking=False):
            if span := self._spans.take(SMALLEST_RANGE):
                return in_background(self._fetch_extra, span)
            _EXTRA_CONNECTIONS.release()
        return None

    @property
    def _can_join(self) -> bool:
        """With neither a hash nor a validator, nothing would show that two parts are of different files."""
        return bool(self.sha256 or self._notes.validator)

    def _fetch_first(self) -> None:
        if self._spans.arrived and self._can_join and (span := self._spans.take(SMALLEST_RANGE)):
            try:
                if self._fetch_range(span, may_start_over=True):
                    return
            finally:
                self._release(span)
        with self.transport.open(self.url) as reply:
            self._start_over(reply)

    def _fetch_extra(self, span: Span) -> None:
        """A server may refuse more connections in any way. What is really wrong, the first connection will report."""
        before = span.position
        try:
            self._fetch_range(span, may_start_over=False)
        except NetworkError:
            pass
        finally:
            with self._lock:
                self._connections -= span.position == before
                self._release(span)
            _EXTRA_CONNECTIONS.release()

    def _release(self, span: Span) -> None:
        with self._lock:
            if span in self._spans.taken:  # unless the file was started over
                self._spans.release(span)
            self._has_ranges &= bool(self._spans.taken)  # with no connection left, the attempt is over

    def _fetch_range(self, span: Span, *, may_start_over: bool) -> bool:
        """False if the reply was of no use. Each range asks the first URL, since a redirect's target may expire."""
        headers = {} if self.sha256 else {"If-Range": self._notes.validator}
        stop = span.stop if self._notes.size else None
        with self.transport.open(self.url, start=span.position, stop=stop, headers=headers, expect=(416,)) as reply:
            if self._continues(reply, span):
                self._receive(reply, span)
            elif reply.status == 200 and may_start_over:  # the file has changed, or the server ignores ranges
                self._start_over(reply)
            else:
                return False
        return True

    def _continues(self, reply: Reply, span: Span) -> bool:
        same_file = bool(self.sha256) or reply.validator == self._notes.validator
        same_size = self._notes.size in (0, reply.total)
        return reply.status == 206 and reply.start == span.position and same_file and same_size

    def _start_over(self, reply: Reply) -> None:
        with self._lock:
            if self._is_over:
                return
            self._discard(reply.validator, reply.total)
            self._spans.taken.add(span := self._spans.all[0])
        try:
            self._receive(reply, span)
        finally:
            self._release(span)

    def _receive(self, reply: Reply, span: Span) -> None:
        with self._lock:
            offers_ranges = reply.status == 206 or reply.headers.get("accept-ranges") == "bytes"
            is_remote = not self.url.startswith("file:")
            self._has_ranges = offers_ranges and is_remote and self._can_join and bool(self._notes.size)
            self.report(self._spans.arrived, reply.total)
        for chunk in reply.chunks:
            with self._lock:
                if self._is_over or self.cancel.is_set() or not span.left:
                    return
                self._write(span, chunk[: span.left])
        with self._lock:
            if not self._notes.size and span.position >= reply.total:
                span.stop = span.position
            if span.left:
                raise TransientError(self.url, "the connection broke")

    def _write(self, span: Span, data: bytes) -> None:
        self.part.seek(span.position)
        self.part.write(data)
        self.part.flush()
        if span.position == self._hashed:  # saves reading it back
            self._digest.update(data)
            self._hashed += len(data)
        span.advance(data)
        if abs(self._spans.arrived - self._reported) >= _BLOCK_BYTES:
            self._reported = self._spans.arrived
            self.report(self._reported, self._notes.size)
