"""A resolution as a standard pylock.toml with a [tool.rocmenv] table, and back."""

import os
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import msgspec
import tomli_w
from msgspec import NODEFAULT, Meta, Struct
from msgspec.structs import fields, replace
from packaging import pylock

from rocmenv.base.credentials import scrubbed, without_credentials
from rocmenv.base.errors import UsageError
from rocmenv.base.requirements import parse_requirements
from rocmenv.base.results import Change
from rocmenv.base.text import convert, read_toml
from rocmenv.catalog.profile_schema import Profile
from rocmenv.environment.receipt import Package, Receipt
from rocmenv.host.machine import OVERRIDE
from rocmenv.indexes.wheel_cache import StackFile, adopted_file
from rocmenv.install.lockfile import (
    files_of,
    from_table,
    lock_text,
    map_addresses,
    to_table,
    version_of,
)
from rocmenv.install.resolution import Resolution
from rocmenv.locks import entries
from rocmenv.plan.models import BitsandbytesChoice, BuildRequest, Candidate, LocalProject, RequirementSet

FORMAT = 1
CHECKOUT = "${checkout}"  # stands for its path, in a variable's value


class LockedCheckout(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: Annotated[str, Meta(pattern=r"^[^/\x00]+\Z")]
    path: str = ""  # left out unless it travels with the lock, or holds a locked project
    url: str = ""
    commit: Annotated[str, Meta(pattern=r"^[0-9a-f]*\Z")] = ""  # in a bundle, a hash of the copied files


class LockMetadata(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    format: int
    gpus: tuple[str, ...]
    env: dict[Annotated[str, Meta(pattern=r"^[^=\x00]+\Z")], str]
    settings: dict[str, str] = {}  # the part of `env` that the catalog gave; setup chooses these anew
    build_env: dict[str, str] = {}  # for another installer's builds; rocmenv derives them
    stack: tuple[str, ...]  # the packages that came from the ROCm index
    mirrors: dict[str, str] = {}  # those through which the addresses were found
    python: Annotated[str, Meta(pattern=r"^(python/\w[\w.+-]*/bin/python[\w.]+)?\Z")] = ""  # a bundle's
    app: str = ""
    profile: Profile | None = None  # the user's own, whole
    checkout: LockedCheckout | None = None
    # The rest lets `add` resolve again, and the guard be written.
    shim: Package | None = None
    spare: tuple[StackFile, ...] = ()
    bitsandbytes: BitsandbytesChoice = "auto"
    guard: bool = True
    guarded: tuple[str, ...] = ()  # besides the stack
    banned: tuple[str, ...] = ()
    limits: tuple[str, ...] = ()
    undeclared: tuple[tuple[str, str], ...] = ()  # an sdist, and what it needs to build but does not declare
    kept: tuple[str, ...] = ()  # carried over as installed, since the recipe cannot find them
    changes: tuple[Change, ...] = ()
    candidate: Candidate
    recipe: RequirementSet = RequirementSet()
    added: RequirementSet = RequirementSet()


def as_toml(table: Struct) -> str:
    return tomli_w.dumps(_plain(table))


def _plain(value: object) -> Any:
    """Data for TOML, less the keys that have their defaults."""
    if isinstance(value, Struct):
        pairs = ((field, getattr(value, field.name)) for field in fields(value))
        return {
            field.encode_name: _plain(item)
            for field, item in pairs
            if item != (field.default if field.default_factory is NODEFAULT else field.default_factory())
        }
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    return list(map(_plain, value)) if isinstance(value, list | tuple) else value


def _without_paths(recipe: RequirementSet) -> RequirementSet:
    """The requirements less the paths of local files and projects, which the lock's packages hold."""
    return replace(
        recipe,
        requirements=_local_by_name(recipe.requirements),
        constraints=_without_local(recipe.constraints),
        overrides=_without_local(recipe.overrides),
        index_urls=_without_local(recipe.index_urls),
        find_links=_without_local(recipe.find_links),
        projects=tuple(replace(one, location="") if _is_local(one.location) else one for one in recipe.projects),
        env={},
    )


def _local_by_name(lines: Iterable[str]) -> tuple[str, ...]:
    """The lines, with each local file asked for by name alone. One that has no name is left out."""
    kept = []
    for line in lines:
        if not _is_local(line):
            kept.append(line)
        elif need := next(parse_requirements([line]), None):
            need.url = None
            kept.append(str(need))
    return tuple(kept)


def _without_local(lines: Iterable[str]) -> tuple[str, ...]:
    return tuple(line for line in lines if not _is_local(line))


def _is_local(text: str) -> bool:
    return os.path.isabs(text) or "file:/" in text.replace("git+file:", "")


class Lock(Struct, frozen=True):
    """A whole pylock.toml. Its paths are absolute, except in the file."""

    packages: tuple[pylock.Package, ...]
    tool: LockMetadata

    def with_paths(self, change: Callable[[str], str]) -> "Lock":
        """The lock with `change` applied to every path in it."""
        tool = self.tool
        if tool.checkout and tool.checkout.path:
            tool = replace(tool, checkout=replace(tool.checkout, path=change(tool.checkout.path)))
        return Lock(tuple(map_addresses(package, "path", change) for package in self.packages), tool)

    def resolved_from(self, base: Path) -> "Lock":
        return self.with_paths(lambda path: str((base / path).resolve()))


def lock_of(
    resolution: Resolution, receipt: Receipt, mirrors: Iterable[tuple[str, str]], built: Iterable[pylock.Package]
) -> Lock:
    """The lock of an environment that has just been installed. `built` are the wheels of earlier builds."""
    packages = tuple(sorted([*_packages(resolution, receipt), *built], key=lambda package: package.name))
    candidate, checkout = resolution.candidate, receipt.checkout
    urls = [without_credentials(it.url or "") for package in packages for it in (*files_of(package), package.vcs) if it]
    mirrors = [(prefix, without_credentials(replacement)) for prefix, replacement in reversed(list(mirrors))]
    tool = LockMetadata(
        format=FORMAT,
        gpus=receipt.hardware.targets,
        env={},
        stack=tuple(file.name for file in resolution.stack if file.url),
        mirrors={prefix: mirror for prefix, mirror in mirrors if any(url.startswith(f"{mirror}/") for url in urls)},
        app=receipt.app,
        checkout=LockedCheckout(name=Path(checkout).name, path=checkout) if checkout else None,
        shim=resolution.shim,
        spare=resolution.spare,
        bitsandbytes=receipt.wishes.bitsandbytes,
        guard=receipt.guard,
        guarded=tuple(name for name in receipt.guarded if name not in resolution.stack_names),
        banned=resolution.banned,
        limits=resolution.limits,
        undeclared=resolution.undeclared,
        kept=receipt.kept,
        changes=receipt.changes,
        candidate=replace(
            candidate, release=replace(candidate.release, requires_dist=_local_by_name(candidate.release.requires_dist))
        ),
        recipe=_without_paths(receipt.recipe),
        added=replace(_without_paths(receipt.added), requirements=_without_local(receipt.added.requirements)),
    )
    return Lock(packages, with_variables(tool, receipt))


def with_variables(tool: LockMetadata, receipt: Receipt) -> LockMetadata:
    """The table with the receipt's environment variables."""
    override, checkout = receipt.candidate.override, receipt.checkout
    env = {name: value.replace(checkout, CHECKOUT) if checkout else value for name, value in receipt.own_env.items()}
    settings = receipt.settings_env
    return replace(tool, env=({OVERRIDE: override} if override else {}) | env | settings, settings=settings)


def _packages(resolution: Resolution, receipt: Receipt) -> Iterator[pylock.Package]:
    versions = {package.name: package.version for package in receipt.packages}
    yield from (entries.from_index(file.name, file) for file in resolution.stack if file.url)
    for name, wheel in resolution.built_wheels.items():
        yield entries.with_tool_table(
            entries.from_wheel(name, versions[name], Path(wheel)), build=_plain(resolution.builds[name])
        )
    yield from resolution.locked
    yield from map(entries.from_project, resolution.recipe.projects)


def resolution_of(lock: Lock) -> Resolution:
    """What a lock installs. Where a built wheel is missing, what it was built from takes its place."""
    tool = lock.tool
    packages: dict[str, pylock.Package] = {package.name: _obtainable(package) for package in lock.packages}
    builds = {
        name: msgspec.convert(job, BuildRequest)
        for name, package in packages.items()
        if (job := entries.tool_table(package).get("build")) and entries.missing_files(package)
    }
    projects = tuple(_project(name, it.directory, tool) for name, it in packages.items() if it.directory)
    apart = {*tool.stack, *builds, *(project.name for project in projects)}
    derived = {OVERRIDE: tool.candidate.override} | tool.settings
    env = {name: value for name, value in tool.env.items() if derived.get(name) != value}
    if tool.checkout:
        env = {name: value.replace(CHECKOUT, tool.checkout.path) for name, value in env.items()}
    return Resolution(
        candidate=tool.candidate,
        recipe=replace(tool.recipe, projects=projects),
        stack=(
            *(adopted_file(it) for it in tool.candidate.stack.adopted if it.name not in tool.stack),
            *(entries.stack_file(packages[name], files_of(packages[name])[0]) for name in tool.stack),
        ),
        spare=tool.spare,
        shim=tool.shim,
        locked=tuple(package for name, package in packages.items() if name not in apart),
        builds=builds,
        built_versions={name: version_of(packages[name]) for name in builds},
        banned=tool.banned,
        limits=tool.limits,
        undeclared=tool.undeclared,
        changes=tool.changes,
        env=env,
    )


def _obtainable(package: pylock.Package) -> pylock.Package:
    source = entries.source_of(package)
    return source if source and entries.missing_files(package) else package


def _project(name: str, directory: pylock.PackageDirectory, tool: LockMetadata) -> LocalProject:
    return LocalProject(
        name=name,
        location=str(Path(directory.path, directory.subdirectory or "")),
        editable=bool(directory.editable),
        isolated=all(one.isolated for one in (*tool.recipe.projects, *tool.added.projects) if one.name == name),
    )


def as_text(lock: Lock, base: Path | None = None) -> str:
    """The lock as TOML, less credentials. With paths relative to `base`, it can move together with what it names."""
    if base:
        lock = lock.with_paths(partial(_relative, base=base))
    tables: Any = scrubbed(to_table(lock.packages))
    standard = lock_text(tables, f"=={lock.tool.candidate.python.removesuffix('t')}.*")
    return f"{standard}\n{tomli_w.dumps({'tool': {'rocmenv': scrubbed(_plain(lock.tool))}})}"


def _relative(path: str, base: Path) -> str:
    """With forward slashes, as the format asks. On Windows, a path on another drive stays whole."""
    is_elsewhere = Path(path).drive.lower() != base.absolute().drive.lower()
    return Path(path if is_elsewhere else os.path.relpath(path, base)).as_posix()


def read_lock(path: Path) -> Lock:
    """Read the lock that rocmenv keeps in a venv. A user's goes through `validate.read_valid_lock`."""
    data = read_toml(path)
    tool = read_metadata(data, path)
    return Lock(tuple(map(from_table, data["packages"])), tool).resolved_from(path.parent)


def read_metadata(data: dict[str, Any], path: Path) -> LockMetadata:
    table = convert(data.get("tool", {}), dict[str, Any], path, "tool").get("rocmenv")
    if table is None:
        summary = f"{path} was not written by `rocmenv lock`, so nothing says which GPUs it is for."
        raise UsageError("foreign-lock", summary, "Set up the project or its requirements, then run `rocmenv lock`.")
    table = convert(table, dict[str, Any], path, "tool.rocmenv")
    if convert(table.get("format"), int, path, "tool.rocmenv.format") > FORMAT:
        raise UsageError("newer-format", f"{path} was written by a newer rocmenv.", "Upgrade rocmenv.")
    return convert(table, LockMetadata, path, "tool.rocmenv")
