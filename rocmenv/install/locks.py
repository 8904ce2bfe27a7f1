"""A plan as a standard pylock.toml, and back."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec
import tomli_w
from msgspec import Struct
from msgspec.structs import replace

from rocmenv.environment.receipt import Receipt
from rocmenv.errors import UsageError
from rocmenv.host.variables import OVERRIDE
from rocmenv.install import lock_entries as entries
from rocmenv.install.lock_table import CHECKOUT, FORMAT, Checkout, Tool, by_name, elsewhere, placeless, plain
from rocmenv.install.plan import Locked, Plan, files_of
from rocmenv.install.resolve import lock_text, places_of, with_absolute_paths
from rocmenv.plan.recipe import BuildJob, LocalProject
from rocmenv.text import scrubbed, without_credentials
from rocmenv.tomlfile import convert, read_toml


class Lock(Struct, frozen=True):
    """Its paths are absolute."""

    packages: tuple[Locked, ...]
    tool: Tool

    @property
    def places(self) -> list[Locked]:
        return [place for entry in self.packages for place in places_of(entry)]


def lock_of(plan: Plan, receipt: Receipt, mirrors: Iterable[tuple[str, str]] = ()) -> Lock:
    packages = tuple(sorted(_entries(plan, receipt), key=lambda entry: entry["name"]))
    candidate, checkout = plan.candidate, receipt.checkout
    urls = [without_credentials(place.get("url", "")) for entry in packages for place in places_of(entry)]
    mirrors = [(prefix, without_credentials(replacement)) for prefix, replacement in reversed(list(mirrors))]
    tool = Tool(
        format=FORMAT,
        gpus=receipt.hardware.targets,
        env={},
        stack=tuple(file.name for file in plan.stack),
        mirrors={prefix: mirror for prefix, mirror in mirrors if any(url.startswith(f"{mirror}/") for url in urls)},
        app=receipt.app,
        checkout=Checkout(name=Path(checkout).name, path=checkout) if checkout else None,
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


def with_variables(tool: Tool, receipt: Receipt) -> Tool:
    override, checkout = receipt.candidate.override, receipt.checkout
    env = {name: value.replace(checkout, CHECKOUT) if checkout else value for name, value in receipt.own_env.items()}
    settings = receipt.settings_env
    return replace(tool, env=({OVERRIDE: override} if override else {}) | env | settings, settings=settings)


def _entries(plan: Plan, receipt: Receipt) -> Iterator[Locked]:
    versions = {package.name: package.version for package in receipt.packages}
    for file in plan.stack:
        yield entries.file_entry(file.name, file.version, file.filename, file.url, file.sha256, file.size)
    for name, wheel in plan.built_wheels.items():
        yield entries.with_note(entries.wheel_entry(name, versions[name], Path(wheel)), build=plain(plan.builds[name]))
    yield from plan.locked
    yield from map(entries.project_entry, plan.recipe.projects)


def plan_of(lock: Lock) -> Plan:
    """Where a built wheel is missing, what it was built from takes its place."""
    tool = lock.tool
    by_package = {entry["name"]: _obtainable(entry) for entry in lock.packages}
    builds = {
        name: msgspec.convert(job, BuildJob)
        for name, entry in by_package.items()
        if (job := entries.note_of(entry).get("build")) and entries.missing_files(entry)
    }
    projects = tuple(_project(entry, tool) for entry in by_package.values() if "directory" in entry)
    apart = {*tool.stack, *builds, *(project.name for project in projects)}
    derived = {OVERRIDE: tool.candidate.override} | tool.settings
    env = {name: value for name, value in tool.env.items() if derived.get(name) != value}
    return Plan(
        candidate=tool.candidate,
        recipe=replace(tool.recipe, projects=projects),
        stack=tuple(entries.stack_file(by_package[name], files_of(by_package[name])[0]) for name in tool.stack),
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
    source = entries.note_of(entry).get("source")
    return {"name": entry["name"], **source} if source and entries.missing_files(entry) else entry


def _project(entry: Locked, tool: Tool) -> LocalProject:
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


def tool_of(data: dict[str, Any], path: Path) -> Tool:
    table = convert(data.get("tool", {}), dict[str, Any], path, "tool").get("rocmenv")
    if table is None:
        summary = f"{path} was not written by `rocmenv lock`, so nothing says which GPUs it is for."
        raise UsageError("foreign-lock", summary, "Set up the project or its requirements, then run `rocmenv lock`.")
    table = convert(table, dict[str, Any], path, "tool.rocmenv")
    if convert(table.get("format"), int, path, "tool.rocmenv.format") > FORMAT:
        raise UsageError("newer-format", f"{path} was written by a newer rocmenv.", "Upgrade rocmenv.")
    return convert(table, Tool, path, "tool.rocmenv")


def lock_from(data: dict[str, Any], tool: Tool, path: Path) -> Lock:
    if tool.checkout and tool.checkout.path:
        tool = replace(tool, checkout=replace(tool.checkout, path=str((path.parent / tool.checkout.path).resolve())))
    return Lock(tuple(with_absolute_paths(entry, path.parent) for entry in data["packages"]), tool)
