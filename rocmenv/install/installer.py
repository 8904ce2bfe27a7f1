"""Puts a resolution's packages into a venv."""

import contextlib
import re
import shutil
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from rocmenv.base.errors import NetworkError, RocmenvError, disk_full
from rocmenv.base.files import cache_dir, scratch_folder
from rocmenv.base.text import in_units
from rocmenv.base.venv import Venv
from rocmenv.catalog.rules import requirement_for_import
from rocmenv.indexes.wheel_cache import StackFile, store_folder
from rocmenv.install.compile import lock_text
from rocmenv.install.resolution import Locked, Resolution, TargetPython, files_of, run_isolated
from rocmenv.plan.models import Candidate
from rocmenv.session import Session
from rocmenv.uv.failures import BuildError, own_lines
from rocmenv.uv.runner import write_lines

T = TypeVar("T")
_WORTH_UNPACKING_EARLY = 20_000_000

_ORDINARY_GROWTH = 3  # unpacked, against downloaded


class Installer:
    def __init__(self, session: Session, candidate: Candidate, python: Path | None) -> None:
        self.target = TargetPython(session.uv, candidate, python)
        self.downloads = session.downloads

    def prefetch(self, files: Iterable[StackFile]) -> None:
        self.downloads.start(files, then=self._unpack)

    def _unpack(self, file: StackFile) -> None:
        """Into uv's cache, while uv holds the venv for the ordinary packages. The real install reports any failure."""
        if file.size >= _WORTH_UNPACKING_EARLY:
            with contextlib.suppress(RocmenvError, OSError), scratch_folder() as scratch:
                self._install_wheels([file.wheel], "--python", self.target.interpreter, "--target", scratch)

    def with_builds(self, plan: Resolution, action: Callable[[Resolution], T]) -> tuple[T, Resolution]:
        """Tries again where an sdist turns out to need the stack, or something that it does not declare, to build."""
        has_waited = False
        while True:
            try:
                return action(plan), plan
            except RocmenvError as error:
                lack = _undeclared(error)
                if lack and lack not in plan.undeclared:
                    plan = replace(plan, undeclared=(*plan.undeclared, lack))
                elif not has_waited and store_folder().as_uri() in own_lines(error.output):
                    self.downloads.finish(plan.stack)
                    has_waited = True
                else:
                    raise

    def create(self, venv: Path, prompt: str) -> None:
        prompt = re.sub(r"[^\w .+-]", "_", prompt)  # uv writes it into the activation scripts unquoted
        options: list[str | Path] = ["--no-project", "--python", self.target.interpreter, f"--prompt={prompt}"]
        self.target.uv.run(["venv", *options, venv], doing="creating the venv")

    def install_locked(self, plan: Resolution, venv: Path, wheels: Iterable[Path] = ()) -> None:
        with scratch_folder() as scratch:
            (scratch / "pylock.toml").write_text(lock_text([*plan.locked, *map(_entry, wheels)]), encoding="utf-8")
            args, doing = [*_install(venv), "-r", "pylock.toml"], "installing the packages"
            try:
                run_isolated(self.target, plan, args, scratch, doing)
            except NetworkError as error:
                try:  # uv may only have wanted to confirm what its cache holds
                    run_isolated(self.target, plan, [*args, "--offline"], scratch, doing)
                except RocmenvError:
                    raise error from None

    def install_wheels(self, wheels: Iterable[Path], venv: Path) -> None:
        self._install_wheels(list(wheels), "--python", Venv(venv).python)

    def _install_wheels(self, wheels: list[Path], *where: str | Path) -> None:
        if wheels:
            with scratch_folder() as scratch:
                (scratch / "pylock.toml").write_text(lock_text(list(map(_entry, wheels))), encoding="utf-8")
                command: list[str | Path] = ["pip", "install", *where, "-r", "pylock.toml"]
                self.target.uv.run(command, doing="installing the stack", cwd=scratch)

    def install_projects(self, plan: Resolution, venv: Path) -> None:
        for project in sorted(plan.recipe.projects, key=lambda project: not project.isolated):
            location = Path(project.location).as_uri() if project.location.startswith("/") else project.location
            line = f"-e {location}" if project.editable and location.startswith("file:") else location
            options = ["--no-deps", "--no-sources", *(() if project.isolated else ("--no-build-isolation",))]
            with scratch_folder() as scratch:
                args = [*_install(venv), *options, "-r", write_lines(scratch / "project.txt", [line])]
                run_isolated(self.target, plan, args, scratch, f"installing {project.name}")

    def wheel_of(self, plan: Resolution, project: Path, folder: Path) -> Path:
        with scratch_folder() as scratch:
            args: list[str | Path] = ["build", "--wheel", "--no-sources", "--python", self.target.interpreter]
            args += ["-o", folder, project]
            self.with_builds(plan, lambda tried: run_isolated(self.target, tried, args, scratch, f"building {project}"))
        return min(folder.glob("*.whl"))


def _entry(wheel: Path) -> Locked:
    """As if from an index, so that `pip freeze` shows a version and not a path. Its hash is already checked."""
    name, version, *_ = wheel.name.split("-")
    return {"name": canonicalize_name(name), "version": version, "wheels": [{"path": str(wheel), "hashes": {}}]}


def _undeclared(error: RocmenvError) -> tuple[str, str] | None:
    if not isinstance(error, BuildError):
        return None
    requirement = requirement_for_import(error.missing_module)
    return (error.package, requirement) if requirement else None


def _install(venv: Path) -> list[str | Path]:
    return ["pip", "install", "--python", Venv(venv).python]


def require_space(plan: Resolution, venv: Path) -> None:
    stack = plan.candidate.stack
    growth = stack.installed_mb / stack.download_mb if stack.download_mb else _ORDINARY_GROWTH
    missing = sum(file.size for file in plan.stack if not file.download_path.exists())
    ordinary = _ORDINARY_GROWTH * sum(place.get("size", 0) for entry in plan.locked for place in files_of(entry)[:1])
    cache, home = _existing(cache_dir()), _existing(venv)
    # What uv's cache holds cannot be asked, so it is taken to hold the rest once the stack is there.
    needed = Counter({cache: int(missing * (1 + growth)) + (ordinary if missing else 0)})
    if cache.stat().st_dev != home.stat().st_dev:  # no hard links, so everything is copied
        needed[home] += int(growth * sum(file.size for file in plan.stack)) + ordinary
    for folder, size in needed.items():
        if size > (free := shutil.disk_usage(folder).free):
            summary = f"This needs about {in_units(size)} in {folder}, which has {in_units(free)} free."
            raise disk_full(summary)


def _existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if folder.exists())
