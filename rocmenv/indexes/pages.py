"""Pure: a project's page of the simple API, in JSON or HTML, to its files."""

import re
from collections.abc import Iterator
from html.parser import HTMLParser
from urllib.parse import unquote, urldefrag, urljoin, urlsplit

import msgspec
from msgspec import Struct
from packaging.tags import Tag
from packaging.utils import canonicalize_name, parse_sdist_filename, parse_wheel_filename

from rocmenv.base.platform import PLATFORM
from rocmenv.base.text import decode
from rocmenv.indexes.http import split_credentials

_SAFE_FILENAME = re.compile(r"[\w.!+-]{1,239}", re.ASCII)
_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d", re.ASCII)
_SHA256 = re.compile(r"[0-9a-f]{64}")


class IndexFile(Struct, frozen=True, kw_only=True):
    filename: str  # safe to use as a path's last part
    url: str  # absolute, with no fragment and no credentials
    version: str  # normalised, with its local part
    sha256: str = ""  # empty where the index gives none
    size: int = 0  # likewise; `IndexClient.size` finds out
    requires_python: str = ""
    yanked: bool = False
    has_metadata: bool = False  # served beside the file (PEP 658)
    uploaded: str = ""  # a time in UTC, to the second; empty where the index gives none

    @property
    def is_wheel(self) -> bool:
        return self.filename.endswith(".whl")

    @property
    def wheel_tags(self) -> frozenset[Tag]:
        return parse_wheel_filename(self.filename)[3] if self.is_wheel else frozenset()

    @property
    def suits_platform(self) -> bool:
        """Whether it is a wheel for the platform that environments are built for, under some Python."""
        return PLATFORM.supports(self.wheel_tags)


class _Link(Struct, rename="kebab"):
    url: str
    filename: str | None = None
    hashes: dict[str, str] | None = None
    size: int | None = None
    requires_python: str | None = None
    yanked: bool | str | None = None
    core_metadata: bool | dict[str, str] | None = None
    dist_info_metadata: bool | dict[str, str] | None = None
    upload_time: str | None = None


class _JsonPage(Struct):
    files: list[_Link]


class _HtmlPage(HTMLParser):
    def __init__(self, text: str) -> None:
        super().__init__()
        self.base = ""
        self.links: list[_Link] = []
        self.feed(text)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        found = dict(attrs)
        href = (found.get("href") or "").strip()
        if tag == "base":
            self.base = self.base or href
        elif tag == "a" and href:
            algorithm, _, digest = href.partition("#")[2].partition("=")
            metadata = found.get("data-core-metadata", found.get("data-dist-info-metadata", "false"))
            link = _Link(href, hashes={algorithm: digest}, requires_python=found.get("data-requires-python"))
            link.yanked, link.core_metadata = "data-yanked" in found, metadata != "false"
            link.upload_time = found.get("data-upload-time")
            self.links.append(link)


def parse_page(body: bytes, page_url: str, name: str) -> tuple[IndexFile, ...]:
    """The wheels and sdists of `name`; other links are passed over. ValueError if this is no such page."""
    text = decode(body)
    if text.lstrip().startswith("{"):
        return tuple(_files(msgspec.json.decode(text, type=_JsonPage).files, page_url, page_url, name))
    try:
        page = _HtmlPage(text)
    except AssertionError as error:  # html.parser's way to refuse a marked section
        raise ValueError(error) from error
    return tuple(_files(page.links, urljoin(page_url, page.base), page_url, name))


def _files(links: list[_Link], base: str, page_url: str, name: str) -> Iterator[IndexFile]:
    # Only a local page may point at local files.
    schemes = ("http:", "https:", "file:") if page_url.startswith("file:") else ("http:", "https:")
    for link in links:
        try:
            file = _file(link, base, canonicalize_name(name))
        except ValueError:
            continue
        if file and file.url.startswith(schemes):
            yield file


def _file(link: _Link, base: str, name: str) -> IndexFile | None:
    url, _ = split_credentials(urldefrag(urljoin(base, link.url)).url)
    parts = urlsplit(url)
    filename = link.filename or unquote(parts.path.rpartition("/")[2])
    # Reading the port raises ValueError if it is no number.
    if not _SAFE_FILENAME.fullmatch(filename) or parts.port == 0:
        return None
    project, version, *_ = (parse_wheel_filename if filename.endswith(".whl") else parse_sdist_filename)(filename)
    if project != name:
        return None
    sha256 = (link.hashes or {}).get("sha256", "").lower()
    return IndexFile(
        filename=filename,
        url=url,
        version=str(version),
        sha256=sha256 if _SHA256.fullmatch(sha256) else "",
        size=link.size or 0,
        requires_python=link.requires_python or "",
        yanked=link.yanked not in (None, False),
        has_metadata=bool(link.core_metadata or link.dist_info_metadata),
        uploaded=f"{time[0]}Z" if (time := _TIME.match(link.upload_time or "")) else "",
    )
