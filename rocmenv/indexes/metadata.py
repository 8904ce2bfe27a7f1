"""A remote wheel's or sdist's metadata, for as few bytes as its server allows."""

import gzip
import io
import re
import tarfile
import zipfile
import zlib
from importlib.metadata import Distribution
from typing import NoReturn

from rocmenv.base.errors import RocmenvError
from rocmenv.base.text import decode
from rocmenv.indexes.http import CHUNK_BYTES, TransientError, Transport, with_retries
from rocmenv.indexes.pages import IndexFile

MAX_ARCHIVE_BYTES = 32 << 20
MAX_METADATA_BYTES = 8 << 20
_MEMBER = re.compile(r"[^/]+\.dist-info/(METADATA)|[^/]+/(PKG-INFO)|[^/]+/(?:src/)?[^/]+\.egg-info/(requires\.txt)")
_HEADER = re.compile(rb"(?im)^Metadata-Version:")
# zipfile raises RuntimeError for a member that is encrypted or compressed in an unknown way.
_DAMAGE = (
    zipfile.BadZipFile,
    tarfile.TarError,
    gzip.BadGzipFile,
    zlib.error,
    EOFError,
    KeyError,
    ValueError,
    RuntimeError,
)


class MetadataUnavailableError(RocmenvError):
    """Only a download of the whole file would tell."""


def fetch_metadata(transport: Transport, file: IndexFile) -> bytes:
    if file.has_metadata and (served := with_retries(lambda: _served_beside(transport, file))):
        return served
    try:
        members = _members(with_retries(lambda: _open_archive(transport, file)), file)
        return members["METADATA"] if file.is_wheel else _with_egg_requirements(members)
    except _DAMAGE as error:
        summary = f"{file.filename} is damaged: it has no readable metadata."
        raise RocmenvError("damaged-package", summary, "Ask for another version, or use another index.") from error


def _served_beside(transport: Transport, file: IndexFile) -> bytes:
    path, mark, query = file.url.partition("?")
    # Mirrors often copy the page's promise without the file, and some answer with a web page for what they lack.
    with transport.open(f"{path}.metadata{mark}{query}", expect=(403, 404)) as reply:
        body = reply.read(MAX_METADATA_BYTES) if reply.status < 300 else b""
    return body if _HEADER.search(body) else b""


def _open_archive(transport: Transport, file: IndexFile) -> io.BytesIO:
    zipped = not file.filename.endswith(".tar.gz")
    with transport.open(file.url, stop=CHUNK_BYTES if zipped else None) as reply:
        if zipped and reply.status == 206 and reply.total > CHUNK_BYTES:
            return _RangedFile(transport, file.url, reply.total)
        if max(reply.total, file.size) > MAX_ARCHIVE_BYTES:
            summary = f"The index gives {file.filename}'s metadata only with the whole file, which is too large."
            hint = "Use an index that serves metadata files or byte ranges."
            raise MetadataUnavailableError("metadata-unavailable", summary, hint)
        return io.BytesIO(reply.read(MAX_ARCHIVE_BYTES))


def _members(archive: io.BytesIO, file: IndexFile) -> dict[str, bytes]:
    found: dict[str, bytes] = {}
    if file.filename.endswith(".tar.gz"):
        with tarfile.open(fileobj=archive) as tar:
            for entry in tar:
                if (role := _role(entry.name, entry.size)) and entry.isfile() and (content := tar.extractfile(entry)):
                    found.setdefault(role, content.read())
        return found
    with zipfile.ZipFile(archive) as zipped:
        for info in zipped.infolist():
            if (role := _role(info.filename, info.file_size)) and (role == "METADATA") == file.is_wheel:
                found.setdefault(role, zipped.read(info))
    return found


def _role(path: str, size: int) -> str:
    match = _MEMBER.fullmatch(path.removeprefix("./"))
    return "".join(match.groups("")) if match and size <= MAX_METADATA_BYTES else ""


def _with_egg_requirements(members: dict[str, bytes]) -> bytes:
    """An sdist's PKG-INFO, with the requirements that older setuptools put only in requires.txt."""

    class Sdist(Distribution):
        def read_text(self, filename: str) -> str | None:
            return decode(members[filename]) if filename in members else None

        def locate_file(self, path: object) -> NoReturn:
            raise FileNotFoundError(path)

    info = members["PKG-INFO"]
    if "Requires-Dist" in Sdist().metadata:
        return info
    return "".join(f"Requires-Dist: {line}\n" for line in Sdist().requires or ()).encode() + info


class _RangedFile(io.BytesIO):
    """As much of a file as zipfile needs, with each read served by an HTTP range."""

    def __init__(self, transport: Transport, url: str, size: int) -> None:
        self._transport, self._url, self._size = transport, url, size
        self._block_start, self._block = 0, b""

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        return super().seek(max(0, offset + (0, self.tell(), self._size)[whence]))

    def read(self, size: int | None = -1, /) -> bytes:
        start = min(self.tell(), self._size)
        stop = self._size if size is None or size < 0 else min(start + size, self._size)
        if not self._block_start <= start <= stop <= self._block_start + len(self._block):
            # The directory is at the end, and is read backwards.
            first = min(start, self._size - CHUNK_BYTES)
            last = max(stop, first + CHUNK_BYTES)
            self._block_start, self._block = first, with_retries(lambda: self._fetch(first, last))
        self.seek(stop)
        return self._block[start - self._block_start : stop - self._block_start]

    def _fetch(self, start: int, stop: int) -> bytes:
        with self._transport.open(self._url, start=start, stop=stop) as reply:
            if (reply.status, reply.start, reply.total) != (206, start, self._size):
                raise TransientError(self._url, "the server sent another part than was asked for")
            return reply.read(MAX_ARCHIVE_BYTES)
