"""The one way to ask a server for something: credentials, redirects, retries, and failures in plain words."""

import contextlib
import hashlib
import io
import os
import re
import ssl
import threading
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TypeVar
from urllib.parse import unquote_to_bytes, urljoin, urlsplit

import requests.adapters
from msgspec import Struct
from requests import exceptions
from urllib3.exceptions import ConnectTimeoutError, HTTPError, ReadTimeoutError

from rocmenv import __version__
from rocmenv.base.credentials import without_credentials
from rocmenv.base.errors import NetworkError, RocmenvError, UsageError
from rocmenv.base.files import cache_dir, replace_file, url_path

Origin = tuple[str, str, int]
_DEFAULT_PORTS = {"http": 80, "https": 443}
_LARGEST_SETTING = 10**6
_CERTIFICATE = re.compile(rb"-----BEGIN CERTIFICATE-----[^-]+-----END CERTIFICATE-----")

CHUNK_BYTES = 64 << 10
NETWORK_HINT = "Check the network and HTTPS_PROXY, or name a mirror with --index-url or --mirror. Then run it again."

T = TypeVar("T")
_READ_BYTES = 128 << 10  # smaller reads cost CPU on gigabytes; larger ones lose more when a link drops
_MAX_REDIRECTS = 10
_CONNECTIONS_PER_HOST = 32


def retries() -> int:
    return _whole_number("UV_HTTP_RETRIES", 3)


def _timeouts() -> tuple[int, int]:
    """Seconds to wait for a connection, and then for each read."""
    read = _whole_number("UV_HTTP_TIMEOUT", 30) or 30
    return _whole_number("UV_HTTP_CONNECT_TIMEOUT", 0) or min(read, 10), read


def _whole_number(variable: str, default: int) -> int:
    value = os.environ.get(variable, "").strip() or str(default)
    if not value.isdecimal() or len(value) > 18:
        raise UsageError("invalid-setting", f"{variable} is {value!r}, not a whole number.", "Correct it, or unset it.")
    return min(int(value), _LARGEST_SETTING)


def _trusted_certificates() -> str | None:
    """One file with the authorities that the user chose, or None for the usual ones."""
    files = [Path(os.environ.get("SSL_CERT_FILE", ""))]
    for folder in filter(None, os.environ.get("SSL_CERT_DIR", "").split(os.pathsep)):
        files += sorted(Path(folder).glob("*"))
    files = [file for file in files if file.is_file() and os.access(file, os.R_OK)] or _system_certificates()
    # A system's folder holds each certificate three times, and every connection would parse them all.
    pem = b"\n".join(dict.fromkeys(block for file in files for block in _CERTIFICATE.findall(file.read_bytes())))
    if not pem:
        return None
    bundle = cache_dir() / "certificates" / f"{hashlib.sha256(pem).hexdigest()[:16]}.pem"
    try:
        replace_file(bundle, pem)
    except OSError:
        return str(files[0])
    return str(bundle)


def _system_certificates() -> list[Path]:
    asked = any(os.environ.get(name, "").lower() in ("1", "true") for name in ("UV_SYSTEM_CERTS", "UV_NATIVE_TLS"))
    store = ssl.get_default_verify_paths().cafile
    return [Path(store)] if asked and store else []


def origin_of(url: str) -> Origin:
    try:
        parts = urlsplit(url)
        return parts.scheme, parts.hostname or "", parts.port or _DEFAULT_PORTS.get(parts.scheme, 0)
    except ValueError:
        # The parser's own message can quote a piece of the password.
        hint = "Check the host and the port. In a password, write / # ? [ ] as %2F %23 %3F %5B %5D."
        raise UsageError("invalid-url", f"The URL ending in {url.rpartition('@')[2]} is not valid.", hint) from None


def split_credentials(url: str) -> tuple[str, tuple[bytes, bytes] | None]:
    """The URL without its user and password, and those two."""
    parts = urlsplit(url)
    userinfo, _, host = parts.netloc.rpartition("@")
    if not userinfo:
        return url, None
    user, _, password = userinfo.partition(":")
    return parts._replace(netloc=host).geturl(), (unquote_to_bytes(user), unquote_to_bytes(password))


class TransientError(NetworkError):
    """Asking again may work."""

    def __init__(self, url: str, problem: str) -> None:
        super().__init__("network", f"Cannot fetch {without_credentials(url)}: {problem}.", NETWORK_HINT)


class Reply(Struct, frozen=True):
    url: str  # after redirects
    status: int
    headers: Mapping[str, str]  # looked up in lower case
    chunks: Iterator[bytes]
    close: Callable[[], None]

    @property
    def start(self) -> int:
        """Where in the file the body begins."""
        return self._range()[0]

    @property
    def total(self) -> int:
        """The size of the whole file; 0 if the server does not say."""
        return self._range()[1]

    def _range(self) -> tuple[int, int]:
        if self.status != 206:
            length = self.headers.get("content-length", "")
            return 0, int(length) if length.isdecimal() else 0
        match = re.fullmatch(r"bytes (\d+)-\d+/(?:(\d+)|\*)", self.headers.get("content-range", "").strip())
        if not match:
            raise TransientError(self.url, "the server sent a part without saying which")
        return int(match[1]), int(match[2] or 0)

    @property
    def validator(self) -> str:
        """What changes when the file does. If-Range takes no weak ETag."""
        etag = self.headers.get("etag", "")
        return etag if etag.startswith('"') else self.headers.get("last-modified", "")

    def read(self, limit: int) -> bytes:
        body = io.BytesIO()
        for chunk in self.chunks:
            body.write(chunk)
            if body.tell() > limit:
                summary = f"{without_credentials(self.url)} is over the limit of {limit >> 20} MiB."
                raise RocmenvError("reply-too-large", summary, "Is that URL a package index?")
        return body.getvalue()


def _local_reply(url: str, start: int, stop: int | None) -> Reply:
    path = url_path(url)
    if path.is_dir():
        path /= "index.html"
    if not path.is_file():
        return Reply(url, 404, {}, iter(()), lambda: None)
    stat = path.stat()
    stop = min(stop or stat.st_size, stat.st_size)
    if start and start >= stop:
        return Reply(url, 416, {}, iter(()), lambda: None)
    headers = {"etag": f'"{stat.st_mtime_ns}"', "content-range": f"bytes {start}-{max(stop - 1, 0)}/{stat.st_size}"}
    file = path.open("rb")
    file.seek(start)
    chunks = iter(lambda: file.read(min(CHUNK_BYTES, stop - file.tell())), b"")
    return Reply(url, 206, headers, chunks, file.close)


def pause_after(failures: int) -> float:
    return min(0.1 * 3.0 ** min(failures - 1, 9), 10)


def with_retries(attempt: Callable[[], T]) -> T:
    for failures in range(1, retries() + 1):
        try:
            return attempt()
        except TransientError:
            time.sleep(pause_after(failures))
    return attempt()


class Transport:
    def __init__(self, known_urls: Iterable[str]) -> None:
        self._lock = threading.Lock()
        self._shared_session: requests.Session | None = None
        self._credentials: dict[Origin, tuple[bytes, bytes]] = {}
        self._answered: set[Origin] = set()
        self.sizes: dict[str, int] = {}  # by URL, of the files of which a range has come
        for url in known_urls:
            self.remember_credentials(url)

    def remember_credentials(self, url: str) -> str:
        """Keep a URL's login for every request to its origin and no other, and return the URL without it."""
        origin = origin_of(url)
        url, credentials = split_credentials(url)
        if credentials:
            self._credentials[origin] = credentials
        return url

    @contextlib.contextmanager
    def open(
        self,
        url: str,
        *,
        method: str = "GET",
        start: int = 0,
        stop: int | None = None,
        headers: Mapping[str, str] | None = None,
        expect: Collection[int] = (),
    ) -> Iterator[Reply]:
        """Make one request, with no retry. Any status but success and those in `expect` is an error."""
        url = self.remember_credentials(url)
        sent = {"Accept-Encoding": "identity", **(headers or {})}
        if start or stop:
            sent["Range"] = f"bytes={start}-{stop - 1 if stop else ''}"
        reply = _local_reply(url, start, stop) if url.startswith("file:") else self._follow(method, url, sent)
        with contextlib.closing(reply):
            if reply.status not in (200, 203, 206, *expect):
                raise _status_error(url, reply.status)
            if reply.status == 206:
                self.sizes[url] = reply.total
            yield reply

    def _follow(self, method: str, url: str, headers: dict[str, str]) -> Reply:
        # By hand, because each hop gets its own origin's credentials.
        for _ in range(_MAX_REDIRECTS):
            response = self._send(method, url, headers)
            if not response.is_redirect:
                chunks = _chunks(url, response, decode=headers["Accept-Encoding"] != "identity")
                return Reply(url, response.status_code, response.headers, chunks, response.close)
            response.close()
            url = self.remember_credentials(urljoin(url, response.headers["location"]))
        raise NetworkError("network", f"{without_credentials(url)} redirects in a circle.", NETWORK_HINT)

    def _send(self, method: str, url: str, headers: dict[str, str]) -> requests.Response:
        origin = origin_of(url)
        if origin[0] not in ("http", "https") or not origin[1]:
            summary = f"{without_credentials(url)} is not a URL that can be fetched."
            raise UsageError("invalid-url", summary, "It must start with https://, http:// or file:///.")
        session = self._session()
        try:
            response = session.request(
                method,
                url,
                headers=headers,
                auth=self._credentials.get(origin),  # type: ignore[arg-type]  # bytes, since text must be Latin-1
                timeout=_timeouts(),
                verify=session.verify,
                stream=True,
                allow_redirects=False,
            )
        except (OSError, ValueError) as error:
            # The library's own message quotes the URL's query, which may hold a token.
            raise _request_error(url, error, answered_before=origin in self._answered) from None
        self._answered.add(origin)
        return response

    def _session(self) -> requests.Session:
        with self._lock:
            self._shared_session = self._shared_session or _new_session()
            return self._shared_session


def _new_session() -> requests.Session:
    session = requests.Session()
    session.headers["User-Agent"] = f"rocmenv/{__version__}"
    session.verify = _trusted_certificates() or True
    session.cert = os.environ.get("SSL_CLIENT_CERT") or None
    for scheme in ("http://", "https://"):
        session.mount(scheme, requests.adapters.HTTPAdapter(pool_maxsize=_CONNECTIONS_PER_HOST))
    return session


def _chunks(url: str, response: requests.Response, *, decode: bool) -> Iterator[bytes]:
    response.raw.enforce_content_length = True
    try:
        yield from response.raw.stream(_READ_BYTES, decode_content=decode)
    except ReadTimeoutError as error:
        raise TransientError(url, f"no data came for {_timeouts()[1]} s") from error
    except (HTTPError, OSError) as error:
        raise TransientError(url, "the connection broke") from error


def _status_error(url: str, status: int) -> NetworkError:
    summary = f"{without_credentials(url)} answered HTTP {status}"
    if status in (401, 403, 407):
        where = "HTTPS_PROXY" if status == 407 else "the index's URL or in ~/.netrc"
        hint = f"Check the user name and password in {where}."
        return NetworkError("index-credentials", f"{summary}: the credentials are missing or wrong.", hint)
    if status >= 500 or status in (408, 429):
        return TransientError(url, f"the server answered HTTP {status}")
    return NetworkError("network", f"{summary}.", NETWORK_HINT)


def _request_error(url: str, error: BaseException, *, answered_before: bool) -> NetworkError:
    causes = [error]
    while cause := causes[-1].__cause__ or causes[-1].__context__:
        causes.append(cause)
    problem = getattr(causes[-1], "verify_message", "") or getattr(causes[-1], "strerror", "") or str(causes[-1])
    if isinstance(error, exceptions.ProxyError):
        problem = f"the proxy failed ({problem})"
    transient = TransientError(url, without_credentials(problem).rstrip("."))
    if isinstance(error, exceptions.SSLError) and "CERTIFICATE" in str(error):
        hint = "If your network has its own certificate authority, set SSL_CERT_FILE to its certificate."
        return NetworkError("untrusted-certificate", transient.summary, hint)
    # A server that was never there will not be there in a second; one that dropped out may.
    never_connected = any(isinstance(cause, ConnectTimeoutError) for cause in causes) and not answered_before
    hopeless = never_connected or isinstance(error, ValueError)
    return NetworkError(transient.id, transient.summary, transient.hint) if hopeless else transient
