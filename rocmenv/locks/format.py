"""A resolution as a standard pylock.toml with a [tool.rocmenv] table, and back."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Annotated, Any

import msgspec
import tomli_w
from msgspec import NODEFAULT, Meta, Struct
from msgspec.structs import fields, replace

from rocmenv.base.credentials import scrubbed, without_credentials
from rocmenv.base.errors import UsageError
from rocmenv.base.requirements import parse_requirements
from rocmenv.base.results import Change
from rocmenv.base.text import convert, read_toml
from rocmenv.catalog.profile_schema import Profile
from rocmenv.environment.receipt import Package, Receipt
from rocmenv.host.machine import OVERRIDE
from rocmenv.indexes.wheel_cache import StackFile
from rocmenv.install.compile import lock_text, places_of, with_absolute_paths
from rocmenv.install.resolution import Locked, Resolution, files_of
from rocmenv.locks.entries import (
    file_entry,
    missing_files,
    project_entry,
    stack_file,
    tool_table,
    wheel_entry,
    with_tool_table,
)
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
    return tomli_w.dumps(plain(table))


def plain(value: object) -> Any:
    """Data for TOML, less the keys that have their defaults."""
    if isinstance(value, Struct):
        pairs = ((field, getattr(value, field.name)) for field in fields(value))
        return {
            field.encode_name: plain(item)
            for field, item in pairs
            if item != (field.default if field.default_factory is NODEFAULT else field.default_factory())
        }
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return list(map(plain, value)) if isinstance(value, list | tuple) else value


def placeless(recipe: RequirementSet) -> RequirementSet:
    """The lock's packages say where the local files and projects are."""
    return replace(
        recipe,
        requirements=by_name(recipe.requirements),
        constraints=elsewhere(recipe.constraints),
        overrides=elsewhere(recipe.overrides),
        index_urls=elsewhere(recipe.index_urls),
        find_links=elsewhere(recipe.find_links),
        projects=tuple(replace(one, location="") if _is_local(one.location) else one for one in recipe.projects),
        env={},
    )


def by_name(lines: Iterable[str]) -> tuple[str, ...]:
    return tuple(filter(None, (_without_url(line) if _is_local(line) else line for line in lines)))


def elsewhere(lines: Iterable[str]) -> tuple[str, ...]:
    return tuple(line for line in lines if not _is_local(line))


def _without_url(line: str) -> str:
    for need in parse_requirements([line]):
        need.url = None
        return str(need)
    return ""


def _is_local(text: str) -> bool:
    return text.startswith("/") or "file:/" in text.replace("git+file:", "")


class Lock(Struct, frozen=True):
    """Its paths are absolute."""

    packages: tuple[Locked, ...]
    tool: LockMetadata

    @property
    def places(self) -> list[Locked]:
        return [place for entry in self.packages for place in places_of(entry)]


def lock_of(plan: Resolution, receipt: Receipt, mirrors: Iterable[tuple[str, str]] = ()) -> Lock:
    packages = tuple(sorted(_entries(plan, receipt), key=lambda entry: entry["name"]))
    candidate, checkout = plan.candidate, receipt.checkout
    urls = [without_credentials(place.get("url", "")) for entry in packages for place in places_of(entry)]
    mirrors = [(prefix, without_credentials(replacement)) for prefix, replacement in reversed(list(mirrors))]
    tool = LockMetadata(
        format=FORMAT,
        gpus=receipt.hardware.targets,
        env={},
        stack=tuple(file.name for file in plan.stack),
        mirrors={prefix: mirror for prefix, mirror in mirrors if any(url.startswith(f"{mirror}/") for url in urls)},
        app=receipt.app,
        checkout=LockedCheckout(name=Path(checkout).name, path=checkout) if checkout else None,
        shim=plan.shim,
        spare=plan.spare,
        bitsandbytes=receipt.wishes.bitsandbytes,
        guard=receipt.guard,
        guarded=tuple(name for name in receipt.guarded if name not in plan.stack_names),
        banned=plan.banned,
        limits=plan.limits,
        undeclared=plan.undeclared,
        kept=receipt.kept,
        changes=receipt.changes,
        candidate=replace(
            candidate, release=replace(candidate.release, requires_dist=by_name(candidate.release.requires_dist))
        ),
        recipe=placeless(receipt.recipe),
        added=replace(placeless(receipt.added), requirements=elsewhere(receipt.added.requirements)),
    )
    return Lock(packages, with_variables(tool, receipt))


def with_variables(tool: LockMetadata, receipt: Receipt) -> LockMetadata:
    override, checkout = receipt.candidate.override, receipt.checkout
    env = {name: value.replace(checkout, CHECKOUT) if checkout else value for name, value in receipt.own_env.items()}
    settings = receipt.settings_env
    return replace(tool, env=({OVERRIDE: override} if override else {}) | env | settings, settings=settings)


def _entries(plan: Resolution, receipt: Receipt) -> Iterator[Locked]:
    versions = {package.name: package.version for package in receipt.packages}
    for file in plan.stack:
        yield file_entry(file.name, file.version, file.filename, file.url, file.sha256, file.size)
    for name, wheel in plan.built_wheels.items():
        yield with_tool_table(wheel_entry(name, versions[name], Path(wheel)), build=plain(plan.builds[name]))
    yield from plan.locked
    yield from map(project_entry, plan.recipe.projects)


def resolution_of(lock: Lock) -> Resolution:
    """Where a built wheel is missing, what it was built from takes its place."""
    tool = lock.tool
    by_package = {entry["name"]: _obtainable(entry) for entry in lock.packages}
    builds = {
        name: msgspec.convert(job, BuildRequest)
        for name, entry in by_package.items()
        if (job := tool_table(entry).get("build")) and missing_files(entry)
    }
    projects = tuple(_project(entry, tool) for entry in by_package.values() if "directory" in entry)
    apart = {*tool.stack, *builds, *(project.name for project in projects)}
    derived = {OVERRIDE: tool.candidate.override} | tool.settings
    env = {name: value for name, value in tool.env.items() if derived.get(name) != value}
    return Resolution(
        candidate=tool.candidate,
        recipe=replace(tool.recipe, projects=projects),
        stack=tuple(stack_file(by_package[name], files_of(by_package[name])[0]) for name in tool.stack),
        spare=tool.spare,
        shim=tool.shim,
        locked=tuple(entry for name, entry in by_package.items() if name not in apart),
        builds=builds,
        built_versions={name: by_package[name].get("version", "") for name in builds},
        banned=tool.banned,
        limits=tool.limits,
        undeclared=tool.undeclared,
        changes=tool.changes,
        env={name: value.replace(CHECKOUT, tool.checkout.path) for name, value in env.items()}
        if tool.checkout
        else env,
    )


def _obtainable(entry: Locked) -> Locked:
    source = tool_table(entry).get("source")
    return {"name": entry["name"], **source} if source and missing_files(entry) else entry


def _project(entry: Locked, tool: LockMetadata) -> LocalProject:
    name, folder = entry["name"], entry["directory"]
    return LocalProject(
        name=name,
        location=str(Path(folder["path"], folder.get("subdirectory", ""))),
        editable=folder.get("editable", False),
        isolated=all(one.isolated for one in (*tool.recipe.projects, *tool.added.projects) if one.name == name),
    )


def as_text(lock: Lock, base: Path | None = None) -> str:
    """Paths are written relative to `base`, so that the lock can move together with what it names."""
    data: Any = scrubbed(plain(lock))
    places = [place for entry in data["packages"] for place in places_of(entry)]
    for place in (*places, data["tool"].get("checkout", {})):
        if base and "path" in place:
            place["path"] = os.path.relpath(place["path"], base)
    python = lock.tool.candidate.python.removesuffix("t")
    standard = lock_text(data["packages"], **{"requires-python": f"=={python}.*"})
    return f"{standard}\n{tomli_w.dumps({'tool': {'rocmenv': data['tool']}})}"


def read_lock(path: Path) -> Lock:
    """One that rocmenv keeps in a generation. A user's goes through `lock_checks.checked_lock`."""
    data = read_toml(path)
    return lock_from(data, tool_of(data, path), path)


def tool_of(data: dict[str, Any], path: Path) -> LockMetadata:
    table = convert(data.get("tool", {}), dict[str, Any], path, "tool").get("rocmenv")
    if table is None:
        summary = f"{path} was not written by `rocmenv lock`, so nothing says which GPUs it is for."
        raise UsageError("foreign-lock", summary, "Set up the project or its requirements, then run `rocmenv lock`.")
    table = convert(table, dict[str, Any], path, "tool.rocmenv")
    if convert(table.get("format"), int, path, "tool.rocmenv.format") > FORMAT:
        raise UsageError("newer-format", f"{path} was written by a newer rocmenv.", "Upgrade rocmenv.")
    return convert(table, LockMetadata, path, "tool.rocmenv")


def lock_from(data: dict[str, Any], tool: LockMetadata, path: Path) -> Lock:
    if tool.checkout and tool.checkout.path:
        tool = replace(tool, checkout=replace(tool.checkout, path=str((path.parent / tool.checkout.path).resolve())))
    return Lock(tuple(with_absolute_paths(entry, path.parent) for entry in data["packages"]), tool)
