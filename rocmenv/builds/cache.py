"""The cache of built wheels."""

import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from pathlib import Path

import filelock
import msgspec
from msgspec import Struct, structs
from packaging.utils import parse_wheel_filename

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
        return parse_wheel_filename(self.filename)[0]

    @property
    def version(self) -> str:
        return str(parse_wheel_filename(self.filename)[1])


def find_build(spec: BuildSpec, identity: str) -> Built | None:
    """The cached wheel for this spec and source that loads on the oldest glibc."""
    serving = filter(_is_intact, _serving(_records(_cache_folder(spec, identity), "*"), _compiled_targets(spec)))
    return min(serving, key=lambda built: numbers(built.contents.glibc), default=None)


def builds_for(local_version: str, python: str, targets: tuple[str, ...]) -> list[Built]:
    """Every cached wheel for a torch, a Python and these targets, oldest first."""
    serving = _serving(_records(cache_dir() / "builds", "*/*"), targets)
    suitable = (built for built in serving if built.python == python and built.version.endswith(f"+{local_version}"))
    return sorted(filter(_is_intact, suitable), key=lambda built: built.wheel.stat().st_mtime_ns)


def store_build(spec: BuildSpec, identity: str, wheel: Path, contents: WheelContents) -> Built:
    """Move a wheel into the cache, in place of any for the same spec, so that a rebuild is found from now on."""
    parent, sha256 = _cache_folder(spec, identity), file_sha256(wheel)
    for old in _serving(_records(parent, "*"), _compiled_targets(spec)):
        shutil.rmtree(old.folder)
    built = Built(filename=wheel.name, sha256=sha256, identity=identity, python=spec.python, contents=contents)
    folder = parent / sha256[:12]
    folder.mkdir(parents=True, exist_ok=True)
    shutil.move(wheel, folder / wheel.name)
    replace_file(folder / _RECORD, msgspec.json.encode(built))
    return structs.replace(built, folder=str(folder))


def build_lock(spec: BuildSpec, identity: str, reporter: Reporter) -> AbstractContextManager[object]:
    """Wait for any other build of the same wheel. The result's `with` block releases the lock."""
    folder = _cache_folder(spec, identity)
    folder.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(folder.with_name(f".{folder.name}.lock"))
    try:
        return lock.acquire(timeout=0)
    except filelock.Timeout:
        reporter.step(f"Waiting for another build of {spec.name}")
        return lock.acquire()


def _cache_folder(spec: BuildSpec, identity: str) -> Path:
    """Where a spec's wheels are kept. Any change to the key, even to a recipe field's name, discards them all."""
    recipe = structs.replace(spec.recipe, pins={}, why="", source="", checked="inferred")
    flags = [os.environ.get(name, "") for name in _FLAG_VARIABLES]
    key = (FORMAT, identity, recipe, spec.library, spec.local_version, spec.python, flags, *spec.edits)
    digest = hashlib.sha256(repr(msgspec.to_builtins(key, order="sorted")).encode()).hexdigest()
    return cache_dir() / "builds" / digest[:20]


def _records(folder: Path, pattern: str) -> Iterator[Built]:
    for path in sorted(folder.glob(f"{pattern}/{_RECORD}")):
        with suppress(OSError, ValueError):
            built = msgspec.json.decode(path.read_bytes(), type=Built)
            if built.format == FORMAT:
                yield structs.replace(built, folder=str(path.parent))


def _compiled_targets(spec: BuildSpec) -> tuple[str, ...]:
    return spec.targets if spec.compiles_hip else ()


def _serving(builds: Iterable[Built], targets: tuple[str, ...]) -> Iterator[Built]:
    """Those that work here. A wheel for more GPUs does; one from a newer system, in a shared home, does not."""
    for built in builds:
        glibc = (os.confstr("CS_GNU_LIBC_VERSION") or "").removeprefix("glibc ")  # Windows has neither
        if glibc_allows(glibc, built.contents.glibc) and all(
            has_code_for(built.contents.targets, gfx) for gfx in targets
        ):
            yield built


def _is_intact(built: Built) -> bool:
    return built.wheel.is_file() and file_sha256(built.wheel) == built.sha256
