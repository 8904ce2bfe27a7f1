"""The bench's HTTP server: ranges, logins, planted faults, a slow or distant link, and a log of every request."""

import base64
import contextlib
import hashlib
import io
import re
import socket
import ssl
import threading
import time
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import BinaryIO
from urllib.parse import unquote, urlsplit

_BLOCK_BYTES = 256 << 10


@dataclass
class Request:
    method: str
    path: str  # unquoted
    headers: dict[str, str]  # names in lower case
    status: int = 0
    sent: int = 0  # bytes of the body
    came: float = field(default_factory=time.monotonic)
    answered: float = float("inf")  # when the reply began

    @property
    def filename(self):
        """The wheel or sdist that was asked for; empty for a page or a metadata file."""
        return self.path.rpartition("/")[2] if self.path.endswith((".whl", ".tar.gz", ".zip")) else ""


@dataclass
class Fault:
    pattern: str  # searched for in the path
    kind: str | int  # "drop", "stall", "corrupt", or an HTTP status
    times: float
    after: float  # the share of the reply that is sent first


@dataclass
class Answer:
    status: int = 200
    body: BinaryIO = field(default_factory=io.BytesIO)
    headers: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, content, content_type="text/html"):
        etag = f'"{hashlib.sha256(content).hexdigest()[:16]}"'
        return cls(200, io.BytesIO(content), {"Content-Type": content_type, "ETag": etag})


class Server:
    """Subclasses give `answer(request)`. The options are attributes, and may change while it runs."""

    def __init__(self, *, auth=None, ranges=True, bandwidth=None, tls=None):
        self._tls = tls  # an ssl.SSLContext
        self.auth = auth  # (user, password)
        self.ranges = ranges
        self.bandwidth = bandwidth  # bytes a second, shared by all connections
        self.connection_bandwidth = None  # bytes a second, for each
        self.latency = 0  # seconds before each reply
        self.requests = []
        self.faults = []
        self._lock, self._stopped, self._link_free_at = threading.Lock(), threading.Event(), 0.0

    def __enter__(self):
        self._http = _Http(("127.0.0.1", 0), _Handler)
        self._http.bench, self._http.connections = self, set()
        if self._tls:
            self._http.socket = self._tls.wrap_socket(self._http.socket, server_side=True)
        self.address = f"127.0.0.1:{self._http.server_port}"
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        """May be called early, to make the network go away."""
        self._stopped.set()
        self._http.shutdown()
        self._http.server_close()
        for connection in list(self._http.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def fail(self, pattern, kind, *, times=float("inf"), after=0.5):
        """Plant a fault in GETs whose path matches: "drop", "stall", "corrupt" (one wrong byte) or an HTTP status."""
        self.faults.append(Fault(pattern, kind, times, after))

    def depth(self):
        """The most requests of which each came after the reply to the one before: the round trips in a row."""
        count, last = 0, 0.0
        for request in sorted(self.requests, key=lambda request: request.answered):
            if request.came >= last:
                count, last = count + 1, request.answered
        return count

    def _take_fault(self, request):
        with self._lock:
            for fault in self.faults:
                if request.method == "GET" and fault.times > 0 and re.search(fault.pattern, request.path):
                    fault.times -= 1
                    return fault
        return None

    def _wait_for_link(self, size, connection):
        with self._lock:
            self._link_free_at = _due(self._link_free_at, size, self.bandwidth)
            connection.free_at = _due(connection.free_at, size, self.connection_bandwidth)
            due = max(self._link_free_at, connection.free_at)
        self._wait_until(due)

    def _wait_until(self, due):
        if due > time.monotonic():
            self._stopped.wait(due - time.monotonic())


def _due(free_at, size, bandwidth):
    # A little credit makes up for sleeps that last too long.
    return max(free_at, time.monotonic() - 0.02) + size / bandwidth if bandwidth else 0.0


class _Http(ThreadingHTTPServer):
    request_queue_size = 256


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    free_at = 0.0

    def handle(self):
        self.server.connections.add(self.connection)
        with contextlib.suppress(ConnectionError, ssl.SSLError):
            super().handle()
        self.server.connections.discard(self.connection)

    def log_message(self, *args):
        pass

    def do_GET(self):
        bench = self.server.bench
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.command, unquote(urlsplit(self.path).path), headers)
        bench.requests.append(request)
        fault = bench._take_fault(request) if self._may_enter() else Fault("", 401, 1, 0)
        answer = Answer(fault.kind) if fault and isinstance(fault.kind, int) else bench.answer(request)
        if answer.status == 401:
            answer.headers["WWW-Authenticate"] = 'Basic realm="bench"'  # git sends its login only when asked
        with answer.body:
            length = self._select(answer, headers)
            bench._wait_until(request.came + bench.latency)
            request.status, request.answered = answer.status, time.monotonic()
            self.send_response(answer.status)
            for name, value in (answer.headers | {"Content-Length": str(length)}).items():
                self.send_header(name, value)
            self.end_headers()
            if self.command == "GET":
                self._send_with(fault, answer.body, length, request)

    do_HEAD = do_GET

    def _may_enter(self):
        auth = self.server.bench.auth
        return (
            not auth or self.headers["Authorization"] == f"Basic {base64.b64encode(':'.join(auth).encode()).decode()}"
        )

    def _select(self, answer, headers):
        """Moves to the part of the body that was asked for, and returns its length."""
        size, etag = answer.body.seek(0, io.SEEK_END), answer.headers.get("ETag", "")
        answer.body.seek(0)
        if etag and headers.get("if-none-match") == etag:
            answer.status = 304
            return 0
        if answer.status != 200 or not self.server.bench.ranges:
            return size
        answer.headers["Accept-Ranges"] = "bytes"
        asked = re.fullmatch(r"bytes=(\d*)-(\d*)", headers.get("range", ""))
        if not asked or headers.get("if-range", etag) != etag:
            return size
        start = int(asked[1]) if asked[1] else max(size - int(asked[2]), 0)
        stop = min(int(asked[2]) + 1, size) if asked[1] and asked[2] else size
        answer.status = 206 if start < stop else 416
        answer.headers["Content-Range"] = f"bytes {start}-{stop - 1}/{size}" if start < stop else f"bytes */{size}"
        answer.body.seek(start)
        return max(stop - start, 0)

    def _send_with(self, fault, body, length, request):
        good = min(int(length * fault.after), max(length - 1, 0)) if fault else length
        self._send(body, good, request)
        if good == length:
            return
        if fault.kind == "corrupt":
            self._send(io.BytesIO(bytes([body.read(1)[0] ^ 0xFF])), 1, request)
            self._send(body, length - good - 1, request)
            return
        if fault.kind == "stall":
            self.server.bench._stopped.wait()
        self.close_connection = True

    def _send(self, body, length, request):
        bench = self.server.bench
        step = min(_BLOCK_BYTES, int(bench.bandwidth or 10**9) // 20 + 1)
        while block := body.read(min(step, length)):
            length -= len(block)
            bench._wait_for_link(len(block), self)
            request.sent += len(block)  # first, so that the log is complete when the client has the last byte
            self.wfile.write(block)
