"""`rocmenv lock`: a pylock.toml from which rocmenv or plain uv installs the same packages anywhere."""

import contextlib
import re
import shlex
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from rocmenv.base.errors import RocmenvError, UsageError
from rocmenv.base.files import cache_dir, link_or_copy, replace_file, scratch_folder
from rocmenv.base.text import read_text
from rocmenv.base.venv import Venv
from rocmenv.catalog.load import SHIPPED
from rocmenv.catalog.profiles import recorded_profile
from rocmenv.contents.distributions import Distribution, read_distributions
from rocmenv.environment.generations import Generations
from rocmenv.environment.locate import name_of, own_receipt
from rocmenv.environment.receipt import LOCK_NAME, Receipt, drift
from rocmenv.install.compile import places_of
from rocmenv.install.installer import Installer
from rocmenv.install.resolution import Locked, files_of, needs_build
from rocmenv.install.resolver import reject_cuda
from rocmenv.installables.request import BUNDLE_LOCK
from rocmenv.locks.checkout import recorded_checkout
from rocmenv.locks.entries import (
    ORIGINS,
    artifact_path,
    entry_of,
    installed_wheel_entry,
    intact_hash,
    lost_its_token,
    stack_file,
    tool_table,
    with_commit,
    with_tool_table,
)
from rocmenv.locks.format import Lock, LockMetadata, as_text, read_lock, resolution_of
from rocmenv.locks.portable import TOOL
from rocmenv.session import Session

_WHEEL_PATH = re.compile(r'(?m)\bpath = "([^"/]+-wheels/[^"/]+)"')


class Written(Struct, frozen=True):
    path: str
    gpus: tuple[str, ...]
    packages: int
    wheels: tuple[str, ...]  # that no index has, copied beside the lock
    build_env: dict[str, str]
    warnings: tuple[str, ...]


def write_lock(link: Path, output: Path, session: Session) -> Written:
    output = output / "pylock.toml" if output.is_dir() else output
    earlier = _earlier_text(output)
    now, folder = snapshot(link, session), output.with_name(f"{output.stem}-wheels")
    with ThreadPoolExecutor(4) as pool:
        packages = tuple(pool.map(partial(settled, now), now.lock.packages))
    checkout, warnings = recorded_checkout(now.lock, output.parent, session)
    build_env = now.installer.target.build_variables if any(map(needs_build, packages)) else {}
    lock = Lock(packages, replace(now.lock.tool, checkout=checkout, build_env=build_env))
    wheels = tuple(_brought_along(lock, folder))
    replace_file(output, as_text(lock, output.parent))
    _drop_unused(earlier, folder, wheels)
    warnings += _about_projects(lock, output.parent)
    return Written(str(output), lock.tool.gpus, len(packages), wheels, build_env, tuple(warnings))


def is_bundle(folder: Path) -> bool:
    return _is_our_lock(folder / BUNDLE_LOCK) and (folder / TOOL / "rocmenv").is_dir()


def _is_our_lock(path: Path) -> bool:
    return path.is_file() and 'created-by = "rocmenv"' in read_text(path)


def _earlier_text(output: Path) -> str:
    if not re.fullmatch(r"pylock(\.[^.]+)?\.toml", output.name):
        summary = f"uv and pip would not take {output.name} for a lock."
        raise UsageError("invalid-lock-name", summary, "Name it pylock.toml or pylock.NAME.toml.")
    if output.exists() and not _is_our_lock(output):
        raise UsageError("not-our-file", f"{output} exists, and rocmenv did not write it.", "Choose another with -o.")
    if output.name == BUNDLE_LOCK and is_bundle(output.parent):
        raise UsageError("not-our-file", f"{output} is a bundle's own lock.", "Choose another with -o.")
    return read_text(output) if output.exists() else ""


def _brought_along(lock: Lock, folder: Path) -> Iterator[str]:
    """Local files that do not already lie with the lock. Those of a file:// mirror are found as any mirror's are."""
    mirrors = tuple(f"{mirror}/" for mirror in lock.tool.mirrors.values())
    for place in (place for entry in lock.packages for place in files_of(entry)):
        path = None if place.get("url", "").startswith(mirrors) else artifact_path(place)
        if not path:
            continue
        if not path.is_relative_to(folder.parent) or path.resolve().is_relative_to(cache_dir().resolve()):
            path = link_or_copy(path, folder / path.name)
        place.pop("url", None)
        place["path"] = str(path)
        if path.parent == folder:
            yield str(path)


def _drop_unused(earlier: str, folder: Path, wheels: tuple[str, ...]) -> None:
    for path in (folder.parent / name for name in _WHEEL_PATH.findall(earlier)):
        if path.parent == folder and str(path) not in wheels:
            path.unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        folder.rmdir()


def _about_projects(lock: Lock, base: Path) -> Iterator[str]:
    checkout = lock.tool.checkout.path if lock.tool.checkout else ""
    for project in resolution_of(lock).recipe.projects:
        if not any(Path(project.location).is_relative_to(folder) for folder in (base, checkout or base)):
            yield f"{project.name} comes from {project.location}, which must move together with the lock."
        if not project.isolated:
            yield f"{project.name} is built with torch. Plain uv would fetch CUDA's for that, so use `rocmenv setup`."


@dataclass(frozen=True)
class Snapshot:
    venv: Path
    lock: Lock
    installed: dict[str, Distribution]
    session: Session

    @cached_property
    def installer(self) -> Installer:
        return Installer(self.session, self.lock.tool.candidate, Venv(self.venv).python)

    def as_wheel(self, name: str, wheel: Path | None = None, sha256: str = "") -> Locked:
        """Without `wheel`, the installed files are packed up again."""
        return installed_wheel_entry(self.installed[name], wheel, sha256)


def settled(now: Snapshot, entry: Locked) -> Locked:
    """With a hash for every file, and a wheel in place of any build that another installer would get wrong."""
    name = entry["name"]
    for place in files_of(entry):
        if lost_its_token(place):
            return now.as_wheel(name)
        if artifact_path(place):
            if not (digest := intact_hash(place)):
                return with_tool_table(now.as_wheel(name), **tool_table(entry))
            place["hashes"] = {"sha256": digest}
        elif not place.get("hashes"):
            place["hashes"] = {"sha256": now.installer.downloads.finish([stack_file(entry, place)])[0].sha256}
    if not needs_build(entry) or "directory" in entry or name in now.lock.tool.stack:
        return entry
    if not now.installed[name].libraries and _builds_without_stack(now, entry):
        return entry
    source = {key: value for key, value in entry.items() if key in ("version", *ORIGINS)}
    is_local = any("path" in place for place in places_of(entry))
    return now.as_wheel(name) if is_local else with_tool_table(now.as_wheel(name), source=source)


def _builds_without_stack(now: Snapshot, entry: Locked) -> bool:
    """Plain uv would give such a build PyPI's CUDA torch. Only trying shows every way of asking for it."""
    plan, installer = resolution_of(now.lock), now.installer
    now.session.reporter.step(f"Checking that {entry['name']} builds without torch")
    bare = replace(
        plan,
        # Under another stack's name, uv does not reuse the build that had torch.
        candidate=replace(plan.candidate, stack=replace(plan.candidate.stack, local="none")),
        locked=(entry,),
        banned=(*plan.banned, *plan.stack_names, *(file.name for file in plan.spare)),
        stack=(),
        spare=(),
        shim=None,
        undeclared=(),
    )
    with contextlib.suppress(RocmenvError), scratch_folder() as scratch:
        installer.create(scratch / "venv", "trial")
        installer.install_locked(bare, scratch / "venv")
        return True
    return False


def snapshot(link: Path, session: Session) -> Snapshot:
    receipt, venv = own_receipt(Generations(link)), link.resolve()
    if changes := drift(venv, receipt):
        hint = f"`rocmenv doctor {shlex.quote(name_of(link))} --fix` repairs it."
        raise RocmenvError("damaged-environment", f"{name_of(link)} has changed: {'; '.join(changes)}.", hint)
    built, installed = (
        read_lock(venv / LOCK_NAME),
        {one.name: one for one in read_distributions(Venv(venv).site_packages)},
    )
    then = {package.name: package.version for package in receipt.packages}
    same = {entry["name"]: entry for entry in built.packages if _is_as_built(entry, then, installed)}
    shim = built.tool.shim.name if built.tool.shim else ""
    others = [found for name, found in installed.items() if name not in same and name != shim]
    with ThreadPoolExecutor(8) as pool:
        outside = list(pool.map(lambda found: entry_of(found, session), others))
    pinned = [with_commit(entry, installed[name]) for name, entry in same.items()]
    packages = tuple(sorted([*pinned, *outside], key=lambda entry: entry["name"]))
    lock = Lock(packages, _with_profile(_with_outside(built.tool, outside, pinned), receipt, session))
    reject_cuda(resolution_of(lock), session.catalog.rules)
    return Snapshot(venv, lock, installed, session)


def _is_as_built(entry: Locked, then: dict[str, str], installed: dict[str, Distribution]) -> bool:
    """A clone or a wheel of the user's may have taken the place of an index's release of the same version."""
    found = installed.get(entry["name"])
    is_direct = any(kind in entry for kind in ("archive", "vcs", "directory"))
    return bool(found and found.version == then.get(found.name) and (is_direct or not found.direct_url))


def _with_outside(tool: LockMetadata, outside: list[Locked], ours: list[Locked]) -> LockMetadata:
    """The guard lets pip take the stack's spare companions. What else the recipe cannot find is marked as kept."""
    spare = {file.name for file in tool.spare} & {entry["name"] for entry in outside}
    local = (entry for entry in ours if not tool_table(entry) and any(map(artifact_path, files_of(entry))))
    kept = {*tool.kept, *(entry["name"] for entry in (*outside, *local) if entry["name"] not in tool.stack)}
    return replace(
        tool,
        stack=(*tool.stack, *sorted(spare)),
        spare=tuple(file for file in tool.spare if file.name not in spare),
        kept=tuple(sorted(kept)),
    )


def _with_profile(tool: LockMetadata, receipt: Receipt, session: Session) -> LockMetadata:
    app = recorded_profile(session.catalog.profiles, receipt.app)
    if receipt.app and not app:
        summary = f"The profile {receipt.app} is gone, and a rebuild would lack its files and checks."
        raise RocmenvError("no-profile", summary, "Put it back, or set the environment up again from where it is now.")
    if not app or all(Path(path).is_relative_to(SHIPPED.absolute()) for path in app.read_from):
        return tool
    checks = tuple(replace(check, include=()) for check in app.checks)  # the scripts already hold them
    return replace(tool, app=app.name, profile=replace(app, checks=checks, read_from=()))
