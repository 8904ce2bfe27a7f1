"""`rocmenv bundle`: one folder from which an environment is rebuilt with no network, Python or rocmenv."""

import dataclasses
import os
import tempfile
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace
from packaging.pylock import Package
from packaging.tags import Tag, parse_tag

from rocmenv.base.errors import UsageError, require_linux
from rocmenv.base.files import link_or_copy, replace_file, scratch_folder
from rocmenv.base.venv import Venv
from rocmenv.contents.distributions import Distribution
from rocmenv.contents.wheels import repack, tag_of
from rocmenv.environment.locate import name_of
from rocmenv.install.lockfile import File, files_of, index_file
from rocmenv.installables.request import BUNDLE_LOCK
from rocmenv.locks.checkout import copy_checkout
from rocmenv.locks.entries import as_wheel, intact_hash, local_path, lost_its_token, stack_file
from rocmenv.locks.format import Lock, as_text, resolution_of
from rocmenv.locks.portable import LAUNCHER, copy_python, copy_rocmenv, write_script
from rocmenv.locks.validate import with_mirrored_urls
from rocmenv.session import Session
from rocmenv.workflows.lock import Snapshot, is_bundle, take_snapshot

_WHEELS, _CHECKOUT = "wheels", "checkout"


class Bundled(Struct, frozen=True):
    path: str
    environment: str
    gpus: tuple[str, ...]
    packages: int
    bytes: int


def bundle(venv: Path, output: Path, session: Session) -> Bundled:
    require_linux("make a bundle, which holds a Linux Python and its libraries")
    if os.path.lexists(output) and (not output.is_dir() or (os.listdir(output) and not is_bundle(output))):
        raise UsageError("not-our-folder", f"{output} exists, and may hold your files.", "Choose another with -o.")
    snapshot = take_snapshot(venv, session)
    snapshot = dataclasses.replace(snapshot, lock=with_mirrored_urls(snapshot.lock, session))
    output.parent.mkdir(parents=True, exist_ok=True)
    # Inside a folder that is there already, since it may be a mounted disk.
    with tempfile.TemporaryDirectory(prefix=".bundle-", dir=output if output.exists() else output.parent) as landing:
        draft = Path(landing, "new")
        _fill(draft, snapshot)
        size = sum(path.lstat().st_size for path in draft.rglob("*"))
        _move_in(draft, output, Path(landing, "old"))
    return Bundled(str(output), name_of(venv), snapshot.lock.tool.gpus, len(snapshot.lock.packages), size)


def _move_in(draft: Path, output: Path, aside: Path) -> None:
    """Move the draft's files into `output`, the lock last. What the user has put there stays, such as models."""
    output.mkdir(exist_ok=True)
    aside.mkdir()
    for name in sorted(os.listdir(draft), key=lambda name: name == BUNDLE_LOCK):
        if (output / name).is_dir():
            (output / name).rename(aside / name)
        (draft / name).replace(output / name)


def _fill(folder: Path, snapshot: Snapshot) -> None:
    tool, reporter = snapshot.lock.tool, snapshot.session.reporter
    checkout = copy_checkout(tool.checkout, folder / _CHECKOUT) if tool.checkout else None
    reporter.step("Copying Python, uv and rocmenv")
    python = copy_python(Venv(snapshot.venv).python, folder)
    copy_rocmenv(folder)
    reporter.step(f"Gathering {len(snapshot.lock.packages)} packages")
    packages = _gather_wheels(folder / _WHEELS, snapshot)
    projects = (package.name for package in snapshot.lock.packages if package.directory)
    kept = tuple(sorted({*tool.kept, *projects}))
    tool = replace(tool, python=str(python.relative_to(folder)), checkout=checkout, kept=kept)
    replace_file(folder / BUNDLE_LOCK, as_text(Lock(packages, tool), folder))
    write_script(folder / "setup.sh", f'"$here/{LAUNCHER}" setup "$here/{BUNDLE_LOCK}"')


def _gather_wheels(folder: Path, snapshot: Snapshot) -> tuple[Package, ...]:
    """Put a wheel of every package into `folder`: the published one, or else the installed files packed up again."""
    packages = snapshot.lock.packages
    chosen = {package.name: _installed_wheel(package, snapshot.installed[package.name]) for package in packages}
    files = (stack_file(package, file) for package in packages if (file := chosen[package.name]))
    remote = (file for file in files if not file.url.startswith("file:"))
    fetched = {it.name: it for it in snapshot.session.downloads.finish(remote)}

    def gather(package: Package, scratch: Path) -> Package:
        name, file, digest = package.name, chosen[package.name], ""
        if name in fetched:
            wheel, digest = fetched[name].download_path, fetched[name].sha256
        elif file and (path := local_path(file)) and (digest := intact_hash(file)):
            wheel = path
        elif package.directory and package.directory.editable:
            wheel = snapshot.installer.build_project(
                resolution_of(snapshot.lock), Path(package.directory.path), scratch / name
            )
        else:
            wheel = repack(snapshot.installed[name])
        return as_wheel(snapshot.installed[name], link_or_copy(wheel, folder / wheel.name), digest)

    with scratch_folder() as scratch:
        return tuple(gather(package, scratch) for package in packages)


def _installed_wheel(package: Package, installed: Distribution) -> File | None:
    """Of the wheels that uv could choose from, the one that it took. A wheel's name may not repeat its tags exactly."""
    usable = (file for file in files_of(package) if not lost_its_token(file))
    wheels = [(tags, file) for file in usable if (tags := index_file(package, file).wheel_tags)]
    if len(wheels) < 2:
        return wheels[0][1] if wheels else None
    wanted = _parts(parse_tag(tag_of(installed.path)))

    def likeness(tags: frozenset[Tag]) -> list[tuple[bool, bool]]:
        return [(bool(part & want), part == want) for part, want in zip(_parts(tags), wanted, strict=True)]

    return max(wheels, key=lambda wheel: likeness(wheel[0]))[1]


def _parts(tags: frozenset[Tag]) -> list[set[str]]:
    return [{tag.interpreter for tag in tags}, {tag.abi for tag in tags}, {tag.platform for tag in tags}]
