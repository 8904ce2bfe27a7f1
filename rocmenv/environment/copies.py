"""Environments of format 1, which were a link to one of several numbered copies in the store.

project/.venv -> .rocmenv/.venv/3

Each step here can be run again after a kill, and the environment works between any two.
"""

import contextlib
import filecmp
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec.structs import asdict

from rocmenv.base.files import exchange, replace_file
from rocmenv.base.venv import Venv
from rocmenv.contents.distributions import distributions_in
from rocmenv.contents.records import rows_of
from rocmenv.environment import journal
from rocmenv.environment.environment import LOCK_NAME, RECEIPT_NAME, STORE_NAME, Environment, is_mount, link_of
from rocmenv.environment.guard import guard_files
from rocmenv.environment.receipt import Receipt
from rocmenv.environment.relocation import replace_link
from rocmenv.environment.renames import BYTECODE, Touched
from rocmenv.environment.stage import digest_of
from rocmenv.environment.variables import HOOK_FILES

ORIGINAL = "original"  # the user's own venv, which a repair set aside
_TOP_FILES = ("pyvenv.cfg", "pip.conf", "CACHEDIR.TAG", ".gitignore", "lib64")
_SCRIPTS = re.compile(
    r"([Aa]ctivate|deactivate|pydoc)(\.(bat|csh|fish|nu|ps1|xsh)|_this\.py)?|(py|\U0001d70b)thon[\d.t]*"
)
_MOMENT_NS = 5 * 10**9
_LAST_LINE = b"# Lines that you add below this one are kept when rocmenv rebuilds the environment.\n"


def old_copies(store: Path) -> list[Path]:
    """The folders of format 1 in a store, oldest first."""
    found = (path for path in store.glob("*") if path.name.isdecimal() or path.name == ORIGINAL)
    return sorted(
        (path for path in found if not path.is_symlink()), key=lambda path: path.name.strip(ORIGINAL).zfill(9)
    )


def linked_copies(environment: Environment) -> set[Path]:
    """The copies that a link beside the environment leads to, as after `mv .venv .venv.old`."""
    links = (path for path in environment.path.parent.iterdir() if path.is_symlink())
    return {link.parent / link.readlink() for link in links}


def discard_unfinished(environment: Environment) -> None:
    """A copy that a killed run never finished holds nothing of the user's."""
    for marker in environment.store.glob("*.unfinished"):
        copy = marker.with_suffix("")
        if copy not in linked_copies(environment) and not copy.is_symlink():
            shutil.rmtree(copy, ignore_errors=True)
        marker.unlink()


def is_link_to_copy(path: Path) -> bool:
    """Also true of a link that the user has renamed."""
    return path.is_symlink() and link_of(copy := path.parent / path.readlink()) != copy


def make_real(link: Path) -> None:
    """Put the current copy in the link's place. Its numbered path becomes a link, for whatever still names it.

    Where the store has been put elsewhere, as on a larger disk, the copy stays there and the link leads to it.
    """
    copy = link.parent / link.readlink()
    store = copy.parent
    if not copy.exists():
        link.unlink()
        return
    bring_carried_files(link)
    if store.resolve() != store or is_mount(store) or is_mount(store.parent):
        folder = store.resolve() / "current"
        if not copy.is_symlink():
            replace_link(folder, folder)
            exchange(copy, folder)
        replace_link(link, folder)
        return
    # The link is relative. This gives it a meaning in the copy's place too, so that neither path is ever missing.
    bridge = store / copy.relative_to(link.parent)
    bridge.parent.mkdir(parents=True, exist_ok=True)
    replace_link(bridge, link)
    exchange(copy, link)
    straighten_links(store)


def straighten_links(store: Path) -> None:
    """Make the link that `make_real` left lead straight to the environment."""
    for bridge in filter(Path.is_symlink, list(store.glob(f"{STORE_NAME}/{store.name}/[0-9]*"))):
        if (store / bridge.name).is_symlink():
            leave_link(store / bridge.name, store.parents[1] / bridge.readlink().name)
        bridge.unlink()
    for folder in (store / STORE_NAME / store.name, store / STORE_NAME):
        with contextlib.suppress(OSError):
            folder.rmdir()


def remove_links(store: Path) -> None:
    """Delete the links that stand where the numbered copies were."""
    for link in filter(Path.is_symlink, list(store.glob("[0-9]*"))):
        link.unlink()


def leave_link(place: Path, target: Path) -> None:
    replace_link(place, os.path.relpath(target, place.parent.resolve()))


def bring_carried_files(link: Path) -> None:
    """Bring in the files that the current copy reaches by a link to an older one. Other links must survive its move."""
    copy = link.parent / link.readlink()
    if copy.is_symlink() or not copy.exists():
        return
    is_heir = link_of(copy) == link or not os.path.lexists(link_of(copy))
    folders = (copy, Venv(copy).scripts, *Venv(copy).sites)
    for path in [path for folder in folders for path in folder.glob("*") if path.is_symlink()]:
        name, target = path.relative_to(copy), Path(os.path.normpath(path.parent / path.readlink()))
        if target.is_relative_to(copy):
            continue
        is_carried = target.is_relative_to(copy.parent) and target.relative_to(copy.parent).parts[1:] == name.parts
        if is_carried and target.is_symlink():
            replace_link(path, _target_from_venv(target, target.parents[len(name.parts) - 1]))
        elif is_carried and is_heir and target.exists():
            exchange(target, path)
            leave_link(target, path.parent.resolve() / path.name)
        elif not path.readlink().is_absolute():
            replace_link(path, target)


def _target_from_venv(link: Path, copy: Path) -> Path:
    """Where a link in an old copy must point, once it lies in the venv."""
    target = Path(os.path.normpath(link.parent / link.readlink()))
    return link.readlink() if copy.name == ORIGINAL or target.is_relative_to(copy) else target


def scaffolding(copy: Path) -> list[Path]:
    """What making a venv and guarding it put there, and no package owns."""
    layout = Venv(copy)
    scripts = (path for path in layout.scripts.glob("*") if _SCRIPTS.fullmatch(path.name))
    modules = (site / name for site in layout.sites for name in (*HOOK_FILES, "_virtualenv.py", "_virtualenv.pth"))
    paths = (*(copy / name for name in _TOP_FILES), *guard_files(copy), *scripts, *modules)
    return [path for path in paths if path.is_symlink() or path.is_file()]


def unedited_files(copy: Path, receipt: Receipt) -> dict[str, str]:
    """What `Receipt.own_files` would have held. Format 1 kept no hashes, so the files' times must tell."""
    finished = (copy / RECEIPT_NAME).stat().st_mtime_ns
    # The hook was written last, and just after the lock. A later setup may have written it again.
    marks = [(copy / LOCK_NAME, _MOMENT_NS), *((site / HOOK_FILES[0], 0) for site in Venv(copy).sites)]
    guarded = min((path.stat().st_mtime_ns + later for path, later in marks if path.exists()), default=finished)
    deadlines = dict.fromkeys(scaffolding(copy), guarded) | {copy / name: finished for name in receipt.written}

    def is_unedited(path: Path, deadline: int) -> bool:
        if path.is_symlink() or not path.is_file():
            return path.is_symlink()
        content = path.read_bytes()
        is_added_to = content.partition(_LAST_LINE)[2] or (path.name == "pip.conf" and content.count(b"\n") != 3)
        return not is_added_to and path.stat().st_mtime_ns <= deadline

    return {str(path.relative_to(copy)): digest_of(path) for path, at in deadlines.items() if is_unedited(path, at)}


def gather_users_files(copy: Path, written: tuple[str, ...], venv: Path) -> None:
    """Move what the user left in an old copy into the venv, unless that has another file of the name.

    A link stays behind, for a process that still runs from the copy.
    """
    owned = {row.path for found in distributions_in(copy) for row in rows_of(found)}
    owned |= {
        *map(str, scaffolding(copy)),
        *(str(copy / name) for name in (RECEIPT_NAME, LOCK_NAME, ".lock", "lib64", *written)),
    }
    folders = {str(parent) for folder in set(map(os.path.dirname, owned)) for parent in Path(folder, "_").parents}
    sites = dict.fromkeys(Venv(copy).sites, Venv(venv).site_packages)
    folders |= {str(parent) for site in sites for parent in (site, *site.parents)}

    def gather(folder: Path, destination: Path) -> None:
        for path in folder.iterdir():
            place = destination / path.name
            # Such code was always carried on. If the venv lacks it, it was taken out on purpose.
            if str(path) in owned or path.name == BYTECODE or (folder in sites and path.suffix in (".pth", ".py")):
                continue
            is_folder = path.is_dir() and not path.is_symlink()
            if is_folder and (str(path) in folders or place.is_dir()):
                if folder not in sites or place.is_dir():  # else its package is gone
                    gather(path, sites.get(path, place))
            elif _is_carried(path, copy):
                continue  # the copy that it leads to has the file
            elif not os.path.lexists(place) and (path.exists() or copy.name == ORIGINAL):
                _move(path, place, copy)
            elif path.is_file() and not path.is_symlink() and place.is_file() and _is_duplicate(path, place):
                leave_link(path, place)

    gather(copy, venv)


def _is_carried(path: Path, copy: Path) -> bool:
    target = Path(os.path.normpath(path.parent / path.readlink())) if path.is_symlink() else path
    return target.is_relative_to(copy.parent) and not target.is_relative_to(copy)


def _is_duplicate(path: Path, place: Path) -> bool:
    """As `cp -rL` makes of each carried link."""
    return not place.is_symlink() and filecmp.cmp(path, place, shallow=False)


def _move(path: Path, place: Path, copy: Path) -> None:
    place.parent.mkdir(parents=True, exist_ok=True)
    if path.is_symlink():
        place.symlink_to(_target_from_venv(path, copy))
    else:
        path.rename(place)
    leave_link(path, place)


def _links_into(copy: Path, venv: Path) -> Iterator[Path]:
    """The links that `gather_users_files` left, and those that format 1 carried files by."""
    for folder, folders, names in os.walk(copy):
        for path in (Path(folder, name) for name in (*folders, *names)):
            if path.is_symlink() and os.readlink(path).startswith(".."):
                target, twin = os.path.realpath(path), os.path.realpath(venv / path.relative_to(copy))
                if not path.exists() or target == twin or Path(target).is_relative_to(venv.resolve()):
                    yield path


def retire(copy: Path, environment: Environment, touched: Touched | None = None) -> None:
    """Turn an old copy into a record. With `touched`, `rollback` can return to it."""
    if environment.present:
        for link in list(_links_into(copy, environment.path)):
            link.unlink()
    environment.store.mkdir(parents=True, exist_ok=True)
    record = environment.new_record()
    if touched:
        replace_file(record / journal.PLAN, msgspec.json.encode({**asdict(touched), "incoming": [RECEIPT_NAME]}))
    copy.rename(record / journal.FILES)
    if environment.present and copy.name != ORIGINAL:
        leave_link(copy, environment.path.parent.resolve() / environment.path.name)
