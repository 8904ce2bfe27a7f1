"""`rocmenv bundle`: one folder from which an environment is rebuilt with no network, Python or rocmenv."""

import dataclasses
import os
import tempfile
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from rocmenv.base.errors import UsageError
from rocmenv.base.files import link_or_copy, replace_file, scratch_folder
from rocmenv.base.venv import Venv
from rocmenv.contents.distributions import Distribution
from rocmenv.contents.wheels import repack, tag_of
from rocmenv.environment.locate import name_of
from rocmenv.install.resolution import Locked, files_of
from rocmenv.installables.request import BUNDLE_LOCK
from rocmenv.locks.checkout import bundled_checkout
from rocmenv.locks.entries import artifact_path, intact_hash, lost_its_token, stack_file
from rocmenv.locks.format import Lock, as_text, resolution_of
from rocmenv.locks.portable import LAUNCHER, copy_python, copy_rocmenv, write_script
from rocmenv.locks.validate import with_mirrored_urls
from rocmenv.session import Session
from rocmenv.workflows.lock import Snapshot, is_bundle, snapshot

_WHEELS, _CHECKOUT = "wheels", "checkout"


class Bundled(Struct, frozen=True):
    path: str
    environment: str
    gpus: tuple[str, ...]
    packages: int
    bytes: int


def bundle(link: Path, output: Path, session: Session) -> Bundled:
    if os.path.lexists(output) and (not output.is_dir() or (os.listdir(output) and not is_bundle(output))):
        raise UsageError("not-our-folder", f"{output} exists, and may hold your files.", "Choose another with -o.")
    now = snapshot(link, session)
    now = dataclasses.replace(now, lock=with_mirrored_urls(now.lock, session))
    output.parent.mkdir(parents=True, exist_ok=True)
    # Inside a folder that is there already, since it may be a mounted disk.
    with tempfile.TemporaryDirectory(prefix=".bundle-", dir=output if output.exists() else output.parent) as landing:
        draft = Path(landing, "new")
        _fill(draft, now)
        size = sum(path.lstat().st_size for path in draft.rglob("*"))
        _move_in(draft, output, Path(landing, "old"))
    return Bundled(str(output), name_of(link), now.lock.tool.gpus, len(now.lock.packages), size)


def _move_in(draft: Path, output: Path, aside: Path) -> None:
    """What the user has put into an earlier bundle stays, such as models."""
    output.mkdir(exist_ok=True)
    aside.mkdir()
    for name in sorted(os.listdir(draft), key=lambda name: name == BUNDLE_LOCK):
        if (output / name).is_dir():
            (output / name).rename(aside / name)
        (draft / name).replace(output / name)


def _fill(folder: Path, now: Snapshot) -> None:
    tool, reporter = now.lock.tool, now.session.reporter
    checkout = bundled_checkout(tool.checkout, folder / _CHECKOUT) if tool.checkout else None
    reporter.step("Copying Python, uv and rocmenv")
    python = copy_python(Venv(now.venv).python, folder)
    copy_rocmenv(folder)
    reporter.step(f"Gathering {len(now.lock.packages)} packages")
    packages = _gathered(folder / _WHEELS, now)
    projects = (entry["name"] for entry in now.lock.packages if "directory" in entry)
    kept = tuple(sorted({*tool.kept, *projects}))
    tool = replace(tool, python=str(python.relative_to(folder)), checkout=checkout, kept=kept)
    replace_file(folder / BUNDLE_LOCK, as_text(Lock(packages, tool), folder))
    write_script(folder / "setup.sh", f'"$here/{LAUNCHER}" setup "$here/{BUNDLE_LOCK}"')


def _gathered(folder: Path, now: Snapshot) -> tuple[Locked, ...]:
    """Published wheels are fetched as they are. What was built from source is packed up again as installed."""
    chosen = {entry["name"]: _installed_wheel(entry, now.installed[entry["name"]]) for entry in now.lock.packages}
    remote = (stack_file(entry, place) for entry in now.lock.packages if (place := chosen[entry["name"]]))
    fetched = now.installer.downloads.finish(file for file in remote if not file.url.startswith("file:"))
    by_name = {file.name: file for file in fetched}

    def gather(entry: Locked, scratch: Path) -> Locked:
        name, place, digest = entry["name"], chosen[entry["name"]], ""
        if name in by_name:
            wheel, digest = by_name[name].download_path, by_name[name].sha256
        elif place and (path := artifact_path(place)) and (digest := intact_hash(place)):
            wheel = path
        elif entry.get("directory", {}).get("editable"):
            wheel = now.installer.wheel_of(resolution_of(now.lock), Path(entry["directory"]["path"]), scratch / name)
        else:
            wheel = repack(now.installed[name])
        return now.as_wheel(name, link_or_copy(wheel, folder / wheel.name), digest)

    with scratch_folder() as scratch:
        return tuple(gather(entry, scratch) for entry in now.lock.packages)


def _installed_wheel(entry: Locked, installed: Distribution) -> Locked | None:
    """Of the wheels that uv could choose from, the one that it took."""
    usable = (place for place in files_of(entry) if not lost_its_token(place))
    names = [(stack_file(entry, place).filename, place) for place in usable]
    wheels = [(name.removesuffix(".whl").split("-")[-3:], place) for name, place in names if name.endswith(".whl")]
    if len(wheels) < 2:
        return wheels[0][1] if wheels else None
    wanted = [set(part.split(".")) for part in tag_of(installed.path).split("-")]

    def likeness(tags: list[str]) -> list[tuple[bool, bool]]:
        parts = (set(part.split(".")) for part in tags)
        return [(bool(part & want), part == want) for part, want in zip(parts, wanted, strict=True)]

    return max(wheels, key=lambda wheel: likeness(wheel[0]))[1]
