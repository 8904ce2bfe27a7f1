"""The cache of built wheels."""

import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import filelock
import msgspec
from msgspec import Struct, structs
from packaging.utils import canonicalize_name

from rocmenv.base.files import cache_dir, file_sha256, replace_file
from rocmenv.base.requirements import numbers
from rocmenv.base.results import Reporter
from rocmenv.builds.compile import WheelContents, glibc_allows
from rocmenv.contents.code_objects import has_code_for
from rocmenv.plan.builds import BuildSpec

FORMAT = 1
_RECORD = "build.json"
_FLAG_VARIABLES = ("CC", "CXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "LDFLAGS", "CMAKE_ARGS", "HIPFLAGS")


class Built(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    folder: str = ""  # not stored, so that the cache can be moved
    filename: str
    sha256: str
    identity: str
    python: str
    contents: WheelContents

    @property
    def wheel(self) -> Path:
        return Path(self.folder, self.filename)

    @property
    def name(self) -> str:
        return canonicalize_name(self.filename.split("-")[0])

    @property
    def version(self) -> str:
        return self.filename.split("-")[1]


def find_build(order: BuildSpec, identity: str) -> Built | None:
    serving = filter(_intact, _serving(_records(_folder(order, identity), "*"), _compiled_targets(order)))
    return min(serving, key=lambda built: numbers(built.contents.glibc), default=None)


def builds_for(local_version: str, python: str, targets: tuple[str, ...]) -> list[Built]:
    """Oldest first."""
    serving = _serving(_records(cache_dir() / "builds", "*/*"), targets)
    suitable = (built for built in serving if built.python == python and built.version.endswith(f"+{local_version}"))
    return sorted(filter(_intact, suitable), key=lambda built: built.wheel.stat().st_mtime_ns)


def store_build(order: BuildSpec, identity: str, wheel: Path, contents: WheelContents) -> Built:
    """Takes the place of any that would serve the same order, so that a rebuild is what `find` gives from now on."""
    parent, sha256 = _folder(order, identity), file_sha256(wheel)
    for old in _serving(_records(parent, "*"), _compiled_targets(order)):
        shutil.rmtree(old.folder)
    built = Built(
        filename=wheel.name,
        sha256=sha256,
        identity=identity,
        python=order.python,
        contents=contents,
    )
    folder = parent / sha256[:12]
    folder.mkdir(parents=True, exist_ok=True)
    shutil.move(wheel, folder / wheel.name)
    replace_file(folder / _RECORD, msgspec.json.encode(built))
    return structs.replace(built, folder=str(folder))


@contextmanager
def build_lock(order: BuildSpec, identity: str, reporter: Reporter) -> Iterator[None]:
    folder = _folder(order, identity)
    folder.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder.with_name(f".{folder.name}.lock"))
    try:
        lock.acquire(timeout=0)
    except filelock.Timeout:
        reporter.step(f"Waiting for another build of {order.name}")
        lock.acquire()
    try:
        yield
    finally:
        lock.release()


def _folder(order: BuildSpec, identity: str) -> Path:
    recipe = structs.replace(order.recipe, pins={}, why="", source="", checked="inferred")
    flags = [os.environ.get(name, "") for name in _FLAG_VARIABLES]
    key = (FORMAT, identity, recipe, order.library, order.local_version, order.python, flags, *order.edits)
    digest = hashlib.sha256(repr(msgspec.to_builtins(key, order="sorted")).encode()).hexdigest()
    return cache_dir() / "builds" / digest[:20]


def _records(folder: Path, pattern: str) -> Iterator[Built]:
    for path in sorted(folder.glob(f"{pattern}/{_RECORD}")):
        with suppress(OSError, ValueError):
            built = msgspec.json.decode(path.read_bytes(), type=Built)
            if built.format == FORMAT:
                yield structs.replace(built, folder=str(path.parent))


def _compiled_targets(order: BuildSpec) -> tuple[str, ...]:
    return order.targets if order.compiles_hip else ()


def _serving(builds: Iterable[Built], targets: tuple[str, ...]) -> Iterator[Built]:
    """A wheel for more GPUs serves too. One from a newer system, in a shared home folder, does not."""
    glibc = (os.confstr("CS_GNU_LIBC_VERSION") or "").removeprefix("glibc ")
    for built in builds:
        if glibc_allows(glibc, built.contents.glibc) and all(
            has_code_for(built.contents.targets, gfx) for gfx in targets
        ):
            yield built


def _intact(built: Built) -> bool:
    return built.wheel.is_file() and file_sha256(built.wheel) == built.sha256
