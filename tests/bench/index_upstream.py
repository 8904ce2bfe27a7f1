"""The real PyPI, reached through this machine's configured index and kept on disk between runs."""

import contextlib
import hashlib
import os
import shutil
import tempfile
import time
from functools import cache, cached_property
from pathlib import Path
from urllib.parse import urlsplit

import filelock
import requests

from rocmenv.base.errors import RocmenvError
from rocmenv.base.files import replace_file
from rocmenv.base.platform import LINUX, WINDOWS
from rocmenv.config.config import user_sources
from rocmenv.indexes.http import Transport, with_retries
from rocmenv.indexes.metadata import fetch_metadata
from rocmenv.indexes.pages import parse_page
from rocmenv.uv.runner import default_index
from tests.bench.index_files import Listed

# Read on import, before any test isolates the environment.
UPSTREAM = (user_sources(lambda url: False).index_url or default_index()).rstrip("/")
_USER = os.getuid() if os.name == "posix" else "cache"  # on Windows each user has a temporary folder
CACHE = Path(os.environ.get("ROCMENV_BENCH_CACHE") or Path(tempfile.gettempdir()) / f"rocmenv-bench-{_USER}")
_CERTIFICATES = os.environ.get("SSL_CERT_FILE") or True
_PAGE_SECONDS = 3 * 3600
_ACCEPT = {"Accept": "application/vnd.pypi.simple.v1+json, text/html;q=0.1"}


class _Transport(Transport):
    """The product's own keeps certificates in its cache folder, which tests watch and delete."""

    @cache  # noqa: B019
    def _session(self):
        session = requests.Session()
        session.verify = _CERTIFICATES
        return session


_TRANSPORT = _Transport([UPSTREAM])


class Forwarded(Listed):
    def __init__(self, file):
        self._file = file
        self.filename, self.requires_python, self.yanked = file.filename, file.requires_python, file.yanked
        self.sha256, self.uploaded = file.sha256, file.uploaded

    @cached_property
    def size(self):
        return self._file.size or super().size

    def open(self):
        return _kept(f"files/{self._key}", lambda path: with_retries(lambda: self._download(path))).open("rb")

    def metadata(self):
        fetch = lambda path: path.write_bytes(fetch_metadata(_TRANSPORT, self._file))  # noqa: E731
        return _kept(f"metadata/{self._key}", fetch).read_bytes()

    @property
    def listed_size(self):
        return self._file.size

    @property
    def _key(self):
        return self.sha256 or hashlib.sha256(self._file.url.encode()).hexdigest()

    def _download(self, path):
        with _TRANSPORT.open(self._file.url) as reply, path.open("wb") as file:
            file.writelines(reply.chunks)


@cache
def forwarded(name, system="linux"):
    """A project's files that a system can use, by file name."""
    path = CACHE / "pages" / hashlib.sha256(f"{UPSTREAM}/{name}".encode()).hexdigest()
    if not path.exists() or time.time() - path.stat().st_mtime > _PAGE_SECONDS:
        replace_file(path, with_retries(lambda: _page(name)))
    url, _, body = path.read_bytes().partition(b"\n")
    files = parse_page(body, url.decode(), name)
    platform = {"linux": LINUX, "windows": WINDOWS}[system]
    return {file.filename: Forwarded(file) for file in files if not file.is_wheel or platform.supports(file.wheel_tags)}


def upstream_hosts():
    """The index's own host, and those to which it sends a client for pages and files."""
    urls = [UPSTREAM]
    with contextlib.suppress(RocmenvError):  # most tests need no network
        url, _, body = _page("pip").partition(b"\n")
        urls.append(url.decode())
        for file in parse_page(body, url.decode(), "pip")[-1:]:
            urls.append(file.url)
            with _TRANSPORT.open(file.url, stop=1) as reply:
                urls.append(reply.url)
    return {urlsplit(url).hostname for url in urls} - {None}


def _page(name):
    with _TRANSPORT.open(f"{UPSTREAM}/{name}/", headers=_ACCEPT, expect=(404,)) as reply:
        return f"{reply.url}\n".encode() + (b"" if reply.status == 404 else b"".join(reply.chunks))


def _kept(key, fetch):
    path = CACHE / key
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(f"{path}.lock"):
            if not path.exists():
                fetch(draft := path.with_suffix(".part"))
                shutil.move(draft, path)
    return path
