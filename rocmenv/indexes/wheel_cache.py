"""The stack's wheels, kept whole in the cache. uv starts a broken download over, and these run to gigabytes."""

import hashlib
import re
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import FIRST_EXCEPTION, Future, wait
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from rocmenv.base.files import cache_dir, link_or_copy
from rocmenv.base.locking import hold_shared
from rocmenv.base.process import in_background
from rocmenv.base.results import Reporter
from rocmenv.catalog.stacks import AdoptedPackage
from rocmenv.indexes.client import IndexClient
from rocmenv.indexes.download import download


class StackFile(Struct, frozen=True, kw_only=True):
    name: str
    version: str
    filename: str
    url: str  # empty for an adopted package, which is packed up again if a build needs it
    sha256: str = ""  # empty until downloaded, where the index gives none
    size: int = 0
    requires: tuple[str, ...] = ()  # those that the ordinary index serves
    requires_python: str = ""
    stored: str = ""  # its folder in the store
    built: str = ""  # for an sdist, the wheel made from it, relative to that folder

    @property
    def download_path(self) -> Path:
        return store_folder() / self.stored / self.filename

    @property
    def wheel(self) -> Path:
        return store_folder() / self.stored / (self.built or self.filename)


def adopted_file(it: AdoptedPackage) -> StackFile:
    return StackFile(
        name=it.name, version=it.version, filename=it.filename, url="", requires=it.requires, stored=it.record
    )


def store_folder() -> Path:
    return cache_dir() / "wheels"


def stored_name(url: str, sha256: str) -> str:
    """A wheel's folder in the cache: by hash, or by URL where the index gave none and a lock added it later."""
    by_url = hashlib.sha256(url.encode()).hexdigest()[:24]
    is_hash = re.fullmatch(r"[0-9a-f]{64}", sha256)
    return sha256[:24] if is_hash and not (store_folder() / by_url).exists() else by_url


class Downloads:
    """Downloads wheels in the background, so that the stack arrives while the rest resolves and installs."""

    def __init__(self, client: IndexClient, reporter: Reporter) -> None:
        self._client, self._reporter = client, reporter
        store_folder().mkdir(parents=True, exist_ok=True)
        hold_shared(store_folder())  # against `prune`
        self._slots = threading.Semaphore(6)
        self._cancel = threading.Event()
        self._started: dict[str, Future[str]] = {}
        self.pack: Callable[[StackFile], Path] | None = None  # makes the wheel of a file that has no address

    def start(self, files: Iterable[StackFile], then: Callable[[StackFile], None] | None = None) -> None:
        """Begin the downloads, largest first. `then` is called for each file that was not there before."""
        for file in sorted(files, key=lambda file: -file.size):
            if file.stored not in self._started:
                self._started[file.stored] = in_background(self._fetch, file, then, self._cancel)

    def _fetch(self, file: StackFile, then: Callable[[StackFile], None] | None, cancel: threading.Event) -> str:
        path = file.download_path
        is_new = not path.exists()
        if not file.url:
            if is_new and self.pack:
                link_or_copy(self.pack(file), path)
            return ""
        with self._slots:
            digest = download(self._client, file.url, path, sha256=file.sha256, reporter=self._reporter, cancel=cancel)
        if is_new and then and not cancel.is_set():
            then(file)
        return digest

    def finish(self, files: Iterable[StackFile]) -> tuple[StackFile, ...]:
        """Wait for these files, and return them each with its hash."""
        self.start(files := tuple(files))
        futures = [self._started[file.stored] for file in files]
        for future in wait(futures, return_when=FIRST_EXCEPTION).done:
            future.result()
        return tuple(replace(file, sha256=future.result()) for file, future in zip(files, futures, strict=True))

    def abandon(self) -> None:
        """Cancel the downloads. What has arrived is kept for a later run."""
        self._cancel.set()
        self._cancel, self._started = threading.Event(), {}
