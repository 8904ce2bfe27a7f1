"""Puts a resolution's packages into a venv."""

import contextlib
import os
import re
import shutil
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace
from packaging.pylock import Package, PackageWheel
from packaging.utils import parse_wheel_filename

from rocmenv.base.errors import NetworkError, RocmenvError, disk_full
from rocmenv.base.files import cache_dir, scratch_folder
from rocmenv.base.native import native
from rocmenv.base.system import SYSTEM
from rocmenv.base.text import in_units
from rocmenv.base.venv import Venv
from rocmenv.catalog.rules import requirement_for_import
from rocmenv.indexes.wheel_cache import StackFile, store_folder
from rocmenv.install.lockfile import files_of, lock_text, to_table
from rocmenv.install.resolution import Resolution, TargetPython, run_isolated
from rocmenv.plan.models import Candidate, LocalProject
from rocmenv.session import Session
from rocmenv.uv.failures import BuildError, own_lines
from rocmenv.uv.runner import write_lines

T = TypeVar("T")
_WORTH_UNPACKING_EARLY = 20_000_000  # bytes
_ORDINARY_GROWTH = 3  # unpacked, against downloaded


class Installer:
    def __init__(self, session: Session, candidate: Candidate, python: Path | None, *, clone: bool = False) -> None:
        """With `clone`, the file system can give each venv its own files at no cost."""
        self.target = TargetPython(session.uv, candidate, python)
        self._copy = "--link-mode=clone" if clone else "--link-mode=copy"
        self._link = "--link-mode=hardlink" if native.SHARES_FILES and not clone else self._copy
        self.downloads = session.downloads

    def prefetch(self, files: Iterable[StackFile]) -> None:
        self.downloads.start(files, then=self._unpack)

    def _unpack(self, file: StackFile) -> None:
        """Unpack a large wheel into uv's cache while the rest installs. The real install reports any failure."""
        if file.size >= _WORTH_UNPACKING_EARLY:
            with contextlib.suppress(RocmenvError, OSError), scratch_folder() as scratch:
                self._install_wheel(file.wheel, "--python", self.target.interpreter, "--target", scratch / "site")

    def with_builds(self, resolution: Resolution, action: Callable[[Resolution], T]) -> tuple[T, Resolution]:
        """Run `action`, and again where an sdist turns out to need the stack, or something undeclared, to build.

        Returns its result, and the resolution with the needs that were found.
        """
        has_waited = False
        while True:
            try:
                return action(resolution), resolution
            except RocmenvError as error:
                need = _undeclared_need(error)
                if need and need not in resolution.undeclared:
                    resolution = replace(resolution, undeclared=(*resolution.undeclared, need))
                elif not has_waited and store_folder().as_uri() in own_lines(error.output):
                    self.downloads.finish(resolution.stack)
                    has_waited = True
                else:
                    raise

    def create(self, venv: Path, prompt: str) -> None:
        prompt = re.sub(r"[^\w .+-]", "_", prompt)  # uv writes it into the activation scripts unquoted
        options: list[str | Path] = ["--no-project", "--python", self.target.interpreter, f"--prompt={prompt}"]
        if SYSTEM == "windows":  # else each .exe launcher would hold the stage's path
            options.append("--relocatable")
        self.target.uv.run(["venv", *options, venv], doing="creating the venv")

    def copy_packages(self, resolution: Resolution, packages: Sequence[Package], venv: Path) -> None:
        """Install published wheels, as files that the venv shares with nothing."""
        self._install_locked(resolution, packages, (), [*_install(venv), self._copy])

    def link_packages(
        self, resolution: Resolution, packages: Sequence[Package], wheels: Sequence[Path], venv: Path
    ) -> None:
        """Install by hard links, which `sharing.unshare` must follow. To copy, uv would copy torch for each build."""
        self._install_locked(resolution, packages, wheels, [*_install(venv), self._link])

    def _install_locked(
        self, resolution: Resolution, packages: Sequence[Package], wheels: Sequence[Path], command: list[str | Path]
    ) -> None:
        if not (packages or wheels):
            return
        with scratch_folder() as scratch:
            args, doing = [*command, *_write_lock(scratch, packages, wheels)], "installing the packages"
            try:
                run_isolated(self.target, resolution, args, scratch, doing)
            except NetworkError as error:
                try:  # uv may only have wanted to confirm what its cache holds
                    run_isolated(self.target, resolution, [*args, "--offline"], scratch, doing)
                except RocmenvError:
                    raise error from None

    def copy_wheel(self, wheel: Path, venv: Path) -> None:
        self._install_wheel(wheel, "--python", Venv(venv).python, self._copy)

    def _install_wheel(self, wheel: Path, *options: str | Path) -> None:
        with scratch_folder() as scratch:
            command: list[str | Path] = ["pip", "install", *options, *_write_lock(scratch, (), [wheel])]
            self.target.uv.run(command, doing=f"installing {wheel.name}", cwd=scratch)

    def forget(self, names: Collection[str], venv: Path) -> None:
        """Take packages out of a venv and out of uv's cache, so that the next install unpacks them anew."""
        doing = f"clearing the damaged copy of {', '.join(names)}"
        self.target.uv.run(["pip", "uninstall", "--python", Venv(venv).python, "--", *names], doing=doing)
        self.target.uv.run(["cache", "clean", "--", *names], doing=doing)

    def install_project(self, resolution: Resolution, project: LocalProject, venv: Path, prefix: Path) -> None:
        """Build a project with a venv's Python, and install it under `prefix` by hard links."""
        location = Path(project.location).as_uri() if os.path.isabs(project.location) else project.location
        line = f"-e {location}" if project.editable and location.startswith("file:") else location
        options = ["--no-deps", "--no-sources", self._link, *(() if project.isolated else ("--no-build-isolation",))]
        with scratch_folder() as scratch:
            args = [*_install(venv), "--prefix", prefix, *options, "-r", write_lines(scratch / "project.txt", [line])]
            run_isolated(self.target, resolution, args, scratch, f"installing {project.name}")

    def build_project(self, resolution: Resolution, project: Path, folder: Path) -> Path:
        with scratch_folder() as scratch:
            args: list[str | Path] = ["build", "--wheel", "--no-sources", "--python", self.target.interpreter]
            args += ["-o", folder, project]
            doing = f"building {project}"
            self.with_builds(resolution, lambda tried: run_isolated(self.target, tried, args, scratch, doing))
        return min(folder.glob("*.whl"))


def _write_lock(scratch: Path, packages: Iterable[Package], wheels: Iterable[Path]) -> list[str]:
    """Write a lock of the packages and the local wheels, and return uv's options for installing it."""
    everything = [*packages, *map(_as_package, wheels)]
    (scratch / "pylock.toml").write_text(lock_text(to_table(everything)), encoding="utf-8")
    return ["-r", "pylock.toml"]


def _as_package(wheel: Path) -> Package:
    """A local wheel as if from an index, so that `pip freeze` shows a version. Its hash is already checked."""
    name, version, _, _ = parse_wheel_filename(wheel.name)
    return Package(name=name, version=version, wheels=[PackageWheel(path=str(wheel), hashes={})])


def _undeclared_need(error: RocmenvError) -> tuple[str, str] | None:
    """The sdist whose build failed on an import, and the requirement that provides the module."""
    if isinstance(error, BuildError) and (requirement := requirement_for_import(error.missing_module)):
        return error.package, requirement
    return None


def _install(venv: Path) -> list[str | Path]:
    return ["pip", "install", "--python", Venv(venv).python]


def require_space(resolution: Resolution, venv: Path) -> None:
    """Raise unless the cache and the venv have room for the resolution."""
    stack = resolution.candidate.stack
    growth = stack.installed_mb / stack.download_mb if stack.download_mb else _ORDINARY_GROWTH
    missing = sum(file.size for file in resolution.stack if not file.download_path.exists())
    ordinary = _ORDINARY_GROWTH * sum(file.size or 0 for package in resolution.locked for file in files_of(package)[:1])
    cache, home = _existing(cache_dir()), _existing(venv)
    # What uv's cache holds cannot be asked, so it is taken to hold the rest once the stack is there.
    needed = Counter({cache: int(missing * (1 + growth)) + (ordinary if missing else 0)})
    own = cache if cache.stat().st_dev == home.stat().st_dev else home
    needed[own] += ordinary  # the venv has its own copies
    if own != cache or not native.SHARES_FILES:  # the stack is copied too
        needed[own] += int(growth * sum(file.size for file in resolution.stack))
    for folder, size in needed.items():
        if size > (free := shutil.disk_usage(folder).free):
            raise disk_full(f"This needs about {in_units(size)} in {folder}, which has {in_units(free)} free.")


def _existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if folder.exists())
