"""`rocmenv lock`: a pylock.toml from which rocmenv or plain uv installs the same packages anywhere."""

import contextlib
import dataclasses
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace
from packaging.pylock import Package, is_valid_pylock_path

from rocmenv.base import shell
from rocmenv.base.errors import RocmenvError, UsageError
from rocmenv.base.files import cache_dir, link_or_copy, replace_file, scratch_folder
from rocmenv.base.text import read_text
from rocmenv.base.venv import Venv
from rocmenv.catalog.load import SHIPPED
from rocmenv.catalog.profiles import recorded_profile
from rocmenv.contents.distributions import Distribution, read_distributions
from rocmenv.environment.environment import LOCK_NAME, Environment
from rocmenv.environment.locate import name_of, own_receipt
from rocmenv.environment.receipt import Receipt, drift
from rocmenv.install.installer import Installer
from rocmenv.install.lockfile import File, files_of, map_files, needs_build
from rocmenv.install.resolver import reject_cuda
from rocmenv.installables.request import BUNDLE_LOCK
from rocmenv.locks import entries
from rocmenv.locks.checkout import recorded_checkout
from rocmenv.locks.format import Lock, LockMetadata, as_text, read_lock, resolution_of
from rocmenv.locks.origins import installed_origins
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


def write_lock(venv: Path, output: Path, session: Session) -> Written:
    """Write the lock of an environment, with the wheels that no index has in a folder beside it."""
    output = output / "pylock.toml" if output.is_dir() else output
    _require_writable(output)
    previous = read_text(output) if output.exists() else ""
    snapshot, folder = take_snapshot(venv, session), output.with_name(f"{output.stem}-wheels")
    tool = snapshot.lock.tool
    with ThreadPoolExecutor(4) as pool:
        portable = list(pool.map(partial(_make_portable, snapshot), snapshot.lock.packages))
    packages = tuple(map_files(package, partial(_copy_beside_lock, folder, tool)) for package in portable)
    checkout, warnings = recorded_checkout(snapshot.lock, output.parent, session)
    build_env = snapshot.installer.target.build_variables if any(map(needs_build, packages)) else {}
    lock = Lock(packages, replace(tool, checkout=checkout, build_env=build_env))
    replace_file(output, as_text(lock, output.parent))
    wheels = tuple(
        file.path for it in packages for file in files_of(it) if file.path and Path(file.path).parent == folder
    )
    _delete_unused(previous, folder, wheels)
    warnings += _project_warnings(lock, output.parent)
    return Written(str(output), tool.gpus, len(packages), wheels, build_env, tuple(warnings))


def is_bundle(folder: Path) -> bool:
    return _is_our_lock(folder / BUNDLE_LOCK) and (folder / TOOL / "rocmenv").is_dir()


def _is_our_lock(path: Path) -> bool:
    return path.is_file() and 'created-by = "rocmenv"' in read_text(path)


def _require_writable(output: Path) -> None:
    if not is_valid_pylock_path(output):
        summary = f"uv and pip would not take {output.name} for a lock."
        raise UsageError("invalid-lock-name", summary, "Name it pylock.toml or pylock.NAME.toml.")
    if output.exists() and not _is_our_lock(output):
        raise UsageError("not-our-file", f"{output} exists, and rocmenv did not write it.", "Choose another with -o.")
    if output.name == BUNDLE_LOCK and is_bundle(output.parent):
        raise UsageError("not-our-file", f"{output} is a bundle's own lock.", "Choose another with -o.")


def _copy_beside_lock(folder: Path, tool: LockMetadata, file: File) -> File:
    """Copy a local file into `folder`, unless it already lies with the lock or belongs to a file:// mirror."""
    path = entries.local_path(file)
    if not path or (file.url or "").startswith(tuple(f"{mirror}/" for mirror in tool.mirrors.values())):
        return file
    if not path.is_relative_to(folder.parent) or path.resolve().is_relative_to(cache_dir().resolve()):
        path = link_or_copy(path, folder / path.name)
    return dataclasses.replace(file, url=None, path=str(path))


def _delete_unused(previous: str, folder: Path, wheels: tuple[str, ...]) -> None:
    for path in (folder.parent / name for name in _WHEEL_PATH.findall(previous)):
        if path.parent == folder and str(path) not in wheels:
            path.unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        folder.rmdir()


def _project_warnings(lock: Lock, base: Path) -> Iterator[str]:
    checkout = lock.tool.checkout.path if lock.tool.checkout else ""
    for project in resolution_of(lock).recipe.projects:
        if not any(Path(project.location).is_relative_to(folder) for folder in (base, checkout or base)):
            yield f"{project.name} comes from {project.location}, which must move together with the lock."
        if not project.isolated:
            yield f"{project.name} is built with torch. Plain uv would fetch CUDA's for that, so use `rocmenv setup`."


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """An environment as it is now, with what the user has installed since setup."""

    venv: Path
    lock: Lock
    installed: dict[str, Distribution]
    session: Session

    @cached_property
    def installer(self) -> Installer:
        return Installer(self.session, self.lock.tool.candidate, Venv(self.venv).python)


def _make_portable(snapshot: Snapshot, package: Package) -> Package:
    """Hash every file, and put a wheel in place of any build that another installer would get wrong."""
    installed = snapshot.installed[package.name]
    is_zipped = package.archive and package.name in snapshot.lock.tool.stack  # no other installer could unpack it
    if is_zipped or any(map(entries.lost_its_token, files_of(package))):
        return entries.as_wheel(installed)
    package = map_files(package, partial(_hash_file, snapshot.session, package))
    if not all(file.hashes for file in files_of(package)):
        return entries.with_tool_table(entries.as_wheel(installed), **entries.tool_table(package))
    if not needs_build(package) or package.directory or package.name in snapshot.lock.tool.stack:
        return package
    if not installed.libraries and _builds_without_stack(snapshot, package):
        return package
    is_local = any(source.path for source in (*files_of(package), package.vcs) if source)
    return entries.as_wheel(installed) if is_local else entries.with_source(entries.as_wheel(installed), package)


def _hash_file(session: Session, package: Package, file: File) -> File:
    """The file with its hash, downloaded for that if need be. A local file that is gone or changed gets none."""
    if entries.local_path(file):
        digest = entries.intact_hash(file)
    elif file.hashes:
        return file
    else:
        digest = session.downloads.finish([entries.stack_file(package, file)])[0].sha256
    return dataclasses.replace(file, hashes={"sha256": digest} if digest else {})


def _builds_without_stack(snapshot: Snapshot, package: Package) -> bool:
    """Try a build with no torch to be had. Plain uv would give a build that asks for torch PyPI's CUDA one."""
    resolution, installer = resolution_of(snapshot.lock), snapshot.installer
    snapshot.session.reporter.step(f"Checking that {package.name} builds without torch")
    bare = replace(
        resolution,
        # Under another stack's name, uv does not reuse the build that had torch.
        candidate=replace(resolution.candidate, stack=replace(resolution.candidate.stack, local="none")),
        locked=(package,),
        banned=(*resolution.banned, *resolution.stack_names, *(file.name for file in resolution.spare)),
        stack=(),
        spare=(),
        shim=None,
        undeclared=(),
    )
    with contextlib.suppress(RocmenvError), scratch_folder() as scratch:
        installer.create(scratch / "venv", "trial")
        installer.link_packages(bare, [package], (), scratch / "venv")
        return True
    return False


def take_snapshot(venv: Path, session: Session) -> Snapshot:
    receipt = own_receipt(Environment(venv))
    if changes := drift(venv, receipt):
        hint = f"`rocmenv doctor {shell.quote(name_of(venv))} --fix` repairs it."
        raise RocmenvError("damaged-environment", f"{name_of(venv)} has changed: {'; '.join(changes)}.", hint)
    built = read_lock(venv / LOCK_NAME)
    installed = {found.name: found for found in read_distributions(Venv(venv).site_packages)}
    # The user's own build of the same version may have taken the place of anything but the stack.
    as_built = {*installed_origins(venv, receipt, installed.values()), *built.tool.stack} & installed.keys()
    ours = [entries.with_commit(it, installed[it.name]) for it in built.packages if it.name in as_built]
    adopted = [installed[it.name] for it in receipt.candidate.stack.adopted if it.name not in built.tool.stack]
    ours += (entries.from_adopted(found, receipt.candidate.stack.index, session) for found in adopted)
    built = replace(built, tool=replace(built.tool, stack=(*built.tool.stack, *(found.name for found in adopted))))
    known = {package.name for package in (*ours, built.tool.shim) if package}
    others = [found for name, found in installed.items() if name not in known]
    with ThreadPoolExecutor(8) as pool:
        outside = list(pool.map(partial(entries.from_installed, session=session), others))
    packages = tuple(sorted([*ours, *outside], key=lambda package: package.name))
    lock = Lock(packages, _with_profile(_with_outside(built.tool, outside, ours), receipt, session))
    reject_cuda(resolution_of(lock).locked, session.catalog.rules)
    return Snapshot(venv, lock, installed, session)


def _with_outside(tool: LockMetadata, outside: list[Package], ours: list[Package]) -> LockMetadata:
    """Record what the user installed: a spare companion joins the stack, and what no index finds is marked as kept."""
    spare = {file.name for file in tool.spare} & {package.name for package in outside}
    local = (it for it in ours if not entries.tool_table(it) and any(map(entries.local_path, files_of(it))))
    kept = {*tool.kept, *(package.name for package in (*outside, *local) if package.name not in tool.stack)}
    return replace(
        tool,
        stack=(*tool.stack, *sorted(spare)),
        spare=tuple(file for file in tool.spare if file.name not in spare),
        kept=tuple(sorted(kept)),
    )


def _with_profile(tool: LockMetadata, receipt: Receipt, session: Session) -> LockMetadata:
    """Record the profile whole, unless it is one that rocmenv ships."""
    profile = recorded_profile(session.catalog.profiles, receipt.app)
    if receipt.app and not profile:
        summary = f"The profile {receipt.app} is gone, and a rebuild would lack its files and checks."
        raise RocmenvError("no-profile", summary, "Put it back, or set the environment up again from where it is now.")
    if not profile or all(Path(path).is_relative_to(SHIPPED.absolute()) for path in profile.read_from):
        return tool
    checks = tuple(replace(check, include=()) for check in profile.checks)  # the scripts already hold them
    return replace(tool, app=profile.name, profile=replace(profile, checks=checks, read_from=()))
