"""What package indexes hold. Safe to share between threads."""

import re
import time

from msgspec import Struct
from msgspec.structs import replace
from packaging.metadata import RawMetadata, parse_email
from packaging.utils import InvalidName, canonicalize_name

from rocmenv.base import cache
from rocmenv.base.errors import NetworkError, UsageError
from rocmenv.base.files import url_path
from rocmenv.config.config import IndexConfig
from rocmenv.indexes.http import Reply, Transport, origin_of, with_retries
from rocmenv.indexes.metadata import fetch_metadata
from rocmenv.indexes.pages import IndexFile, parse_page

MAX_PAGE_BYTES = 32 << 20
MAX_PAGE_AGE_SECONDS = 600
_PAGE_FORMAT = 3  # raise it when `parse_page` accepts other files, since an ETag keeps a parsed page for ever
_PAGE_HEADERS = {
    "Accept": "application/vnd.pypi.simple.v1+json, application/vnd.pypi.simple.v1+html;q=0.2, text/html;q=0.1",
    "Accept-Encoding": "gzip",
}
_ABSENT = (403, 404, 410)  # an index on S3 answers 403 for a name that it lacks
_NOT_A_LISTING = re.compile(rb"(?i)<(form|script)\b|http-equiv=.?refresh|\A\s*[a-z]")


class _Page(Struct, frozen=True):
    files: tuple[IndexFile, ...]
    etag: str
    expires: float


class IndexClient:
    def __init__(self, config: IndexConfig) -> None:
        self.config = config
        mirrors = (replacement for _, replacement in config.mirrors)
        self.transport = Transport((*config.extra_index_urls, config.index_url, *mirrors))
        self._pages: dict[tuple[str, tuple[int, ...]], tuple[IndexFile, ...]] = {}

    def files(self, index_url: str, name: str) -> tuple[IndexFile, ...]:
        """A project's files on a ROCm index, whose URL is already mirrored."""
        files = self._listing(index_url, name, _ABSENT)
        # One index's pages link to another's host, for which the user may have a mirror too.
        home = origin_of(index_url)
        return tuple(file if origin_of(file.url) == home else self._mirrored(file) for file in files)

    def ordinary_files(self, name: str) -> tuple[IndexFile, ...]:
        """A project's files on the first index that has the name, as in uv. With pip's settings, on all of them."""
        files: tuple[IndexFile, ...] = ()
        for index_url in self.config.extra_index_urls:
            files += self._listing(index_url, name, _ABSENT)
            if files and not self.config.best_match:
                return files
        return files + self._listing(self.config.index_url, name, absent=(404, 410))

    def metadata(self, file: IndexFile) -> RawMetadata:
        """A file's core metadata. Raises MetadataUnavailableError rather than download a large file whole."""
        entry = cache.entry_path("metadata", file.sha256 or file.url)
        text = cache.load(entry, bytes)
        if text is None:
            text = fetch_metadata(self.transport, file)
            if not file.url.startswith("file:"):
                cache.store(entry, text)
        return parse_email(text)[0]

    def size(self, file: IndexFile) -> int:
        """A file's size in bytes; 0 if the server will not say."""
        return file.size or self.transport.sizes.get(file.url) or with_retries(lambda: self._ask_size(file.url))

    def _ask_size(self, url: str) -> int:
        # A signed URL is good for GET alone, and some servers know no HEAD.
        with self.transport.open(url, method="HEAD", expect=(400, 403, 404, 405, 501)) as reply:
            if reply.status < 300 and reply.total:
                return reply.total
        with self.transport.open(url, stop=1) as reply:
            return reply.total

    def _mirrored(self, file: IndexFile) -> IndexFile:
        return replace(file, url=self.transport.remember_credentials(self.config.mirrored(file.url)))

    def _listing(self, index_url: str, name: str, absent: tuple[int, ...]) -> tuple[IndexFile, ...]:
        index_url = self.transport.remember_credentials(index_url)
        if index_url.startswith("file:") and not url_path(index_url).is_dir():
            raise NetworkError("network", f"The index {index_url} is not a folder.", "Is its disk mounted?")
        root, mark, query = index_url.partition("?")
        url = f"{root.rstrip('/')}/{_project_name(name)}/{mark}{query}"
        if (url, absent) not in self._pages:
            self._pages[url, absent] = with_retries(lambda: self._fetch(url, name, absent))
        return self._pages[url, absent]

    def _fetch(self, url: str, name: str, absent: tuple[int, ...]) -> tuple[IndexFile, ...]:
        entry = cache.entry_path("pages", f"{_PAGE_FORMAT} {url}")
        known = cache.load(entry, _Page)
        if known and 0 < known.expires - time.time() <= MAX_PAGE_AGE_SECONDS:
            return known.files
        condition = {"If-None-Match": known.etag} if known and known.etag else {}
        expect = (*absent, 304) if condition else absent
        with self.transport.open(url, headers=_PAGE_HEADERS | condition, expect=expect) as reply:
            if reply.status in absent:
                return ()
            files = known.files if known and reply.status == 304 else _read_page(reply, name)
        if not url.startswith("file:"):
            cache.store(entry, _Page(files, reply.headers.get("etag", ""), time.time() + _lifetime(reply)))
        return files


def _project_name(name: str) -> str:
    try:
        return canonicalize_name(name, validate=True)
    except InvalidName as error:
        hint = "A name has only letters, digits and . - _"
        raise UsageError("invalid-name", f"{name!r} is not a package's name.", hint) from error


def _read_page(reply: Reply, name: str) -> tuple[IndexFile, ...]:
    body = reply.read(MAX_PAGE_BYTES)
    try:
        files = parse_page(body, reply.url, name)
    except (ValueError, RecursionError):
        files = None
    # A login page answers 200 to everything, which must not pass for an index without the wheel.
    if files is None or (not files and _NOT_A_LISTING.search(body)):
        summary = f"{reply.url.partition('?')[0]} is not a page of a package index."
        raise NetworkError("not-an-index", summary, "Check the index's URL, and whether the network wants a login.")
    return files


def _lifetime(reply: Reply) -> int:
    rules = reply.headers.get("cache-control", "")
    allowed = re.search(r"\bmax-age=(\d{1,9})", rules)
    return min(int(allowed[1]), MAX_PAGE_AGE_SECONDS) if allowed and not re.search("no-(cache|store)", rules) else 0
