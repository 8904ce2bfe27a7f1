"""Readies an environment for a change: one of format 1 becomes a real folder, and a moved one names its new path."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from rocmenv.base.errors import RocmenvError
from rocmenv.base.files import replace_file
from rocmenv.base.locking import in_use
from rocmenv.base.results import Reporter
from rocmenv.base.venv import Venv
from rocmenv.contents.distributions import distributions_in
from rocmenv.contents.records import mark
from rocmenv.environment import copies, journal
from rocmenv.environment.environment import LOCK_NAME, RECEIPT_NAME, STORE_NAME, Environment, link_of
from rocmenv.environment.locate import register, registered, unregister
from rocmenv.environment.receipt import (
    FORMAT,
    Receipt,
    is_moved,
    read_receipt,
    relocate_paths,
    versions_in,
    write_receipt,
)
from rocmenv.environment.relocation import record_time_kept, relocate, with_path
from rocmenv.environment.renames import Touched, is_of_interpreter
from rocmenv.environment.undo import last_change
from rocmenv.environment.variables import HOOK_FILES, write_hook
from rocmenv.host.system import on_network
from rocmenv.install.delta import origins_of
from rocmenv.install.sharing import unshare
from rocmenv.locks.format import as_text, read_lock, resolution_of
from rocmenv.locks.origins import installed_origins
from rocmenv.workflows.state import require_usable_path


@contextlib.contextmanager
def settled(environment: Environment, reporter: Reporter) -> Iterator[Environment]:
    """The environment in the present format and at its present path. Enter it under the lock."""
    with _as_folder(environment, reporter) as real:
        receipt = _readable_receipt(real.path) if real.present else None
        if receipt and receipt.format < FORMAT:
            reporter.step(f"Making {environment.path} an ordinary venv")
            receipt = _with_marks(real.path, receipt)
            _gather(_old_copies(environment), real.path)
            unshare(distributions_in(real.path))
        if receipt and (receipt.format < FORMAT or receipt.path != str(real.path.resolve())):
            receipt = _relocated(real, receipt, environment.store)
        old = _old_copies(environment)
        if old and not on_network(environment.store):  # else other machines may be running from them
            _retire([copy for copy in old if not in_use(copy)], real, receipt)
        yield real


def announce_move(environment: Environment, reporter: Reporter) -> bool:
    """Whether the environment was moved or copied. If so, say it, or raise if it cannot work at its new path."""
    receipt = _readable_receipt(environment.path) if environment.present else None
    if not (receipt and is_moved(environment.path, receipt)):
        return False
    require_usable_path(environment.path, on_gpu=bool(receipt.hardware.targets))
    reporter.note(f"The environment was built at {link_of(Path(receipt.path))}, and is given its new path.")
    return True


@contextlib.contextmanager
def settled_for_rollback(environment: Environment, reporter: Reporter) -> Iterator[Environment]:
    """The previous copy of format 1 becomes the last record, and what a rollback brings back is settled in turn."""
    receipt = _readable_receipt(environment.path)
    previous = [copy for copy in _old_copies(environment) if receipt and copy.name == receipt.previous]
    if not (previous or last_change(environment)):
        yield environment
        return
    if any(map(in_use, previous)):
        summary = f"A running process is using the earlier copy, {previous[0]}."
        raise RocmenvError("in-use", summary, "Stop it, then try again.")
    with settled(environment, reporter) as real:
        _retire([copy for copy in previous if not copy.is_symlink() and copy.exists()], real, read_receipt(real.path))
        yield real
        with settled(real, reporter):
            pass


@contextlib.contextmanager
def settled_for_removal(environment: Environment, reporter: Reporter) -> Iterator[Environment]:
    """Only as far as deleting it needs: a real folder, in which rocmenv's files can be told from the user's."""
    with _as_folder(environment, reporter) as real:
        if (receipt := _readable_receipt(real.path)) and receipt.format < FORMAT:
            _with_marks(real.path, receipt)
        _retire([copy for copy in _old_copies(environment) if not in_use(copy)], real, None)
        yield real
    copies.remove_links(environment.store)
    for link in {environment.path, *registered()}:  # one stays where the store lay on another disk
        if os.path.islink(link) and link.readlink() == real.path and not real.path.exists():
            link.unlink()
            copies.remove_links(link.parent / STORE_NAME / link.name)
            unregister(link)


def retire_old_copies(environment: Environment, *, previous_too: bool) -> None:
    """Make records of the copies of format 1, for `prune` to clear. The current one stays as it is."""
    receipt = _readable_receipt(environment.path)
    spared = receipt.previous if receipt and not previous_too else ""
    copies.discard_unfinished(environment)
    if old := [copy for copy in _old_copies(environment) if copy.name != spared and not in_use(copy)]:
        if environment.is_link:
            copies.bring_carried_files(environment.path)
        _retire(old, environment, None)
    if not os.path.lexists(environment.path):
        copies.remove_links(environment.store)


@contextlib.contextmanager
def _as_folder(environment: Environment, reporter: Reporter) -> Iterator[Environment]:
    """Where the path stays a link, the folder that it leads to is the environment, and is locked too."""
    path = environment.path
    copies.discard_unfinished(environment)
    if copies.is_link_to_copy(path):
        copies.make_real(path)
    copies.straighten_links(environment.store)
    if not path.is_symlink():
        yield environment
        return
    with (real := Environment(path.resolve())).locked(reporter):
        yield real


def _old_copies(environment: Environment) -> list[Path]:
    """Those that no link leads to. While only a renamed link is left, it may reach files in any of them."""
    found = copies.old_copies(environment.store)
    linked = copies.linked_copies(environment) if found else set()
    is_renamed = not environment.present and not linked.isdisjoint(found)
    return [] if is_renamed else [copy for copy in found if copy not in linked]


def _gather(old: list[Path], venv: Path) -> None:
    for copy in reversed(old):
        earlier = _readable_receipt(copy)
        copies.gather_users_files(copy, earlier.written if earlier else (), venv.resolve())


def _readable_receipt(venv: Path) -> Receipt | None:
    """A damaged receipt must not block a removal."""
    with contextlib.suppress(RocmenvError):
        return read_receipt(venv)
    return None


def _with_marks(venv: Path, receipt: Receipt) -> Receipt:
    """Note which packages and files are rocmenv's, while the files' times still show it."""
    if receipt.own_files:
        return receipt
    installed = distributions_in(venv)
    origins = installed_origins(venv, receipt, installed)
    for found in (found for found in installed if found.name in origins):
        with record_time_kept(found):
            mark(found, origins[found.name])
    receipt = replace(receipt, own_files=copies.unedited_files(venv, receipt))
    write_receipt(venv, receipt)
    return receipt


def _relocated(environment: Environment, receipt: Receipt, store: Path) -> Receipt:
    """The receipt is written last, so that a run after a kill starts again."""
    venv, built_at = environment.path.resolve(), Path(receipt.path)
    _drop_second_lib(environment)
    own_files = relocate(venv, receipt, _earlier_paths(built_at, store))
    if link_of(built_at).parent != venv.parent and (venv / LOCK_NAME).exists():
        _relocate_lock(venv, built_at)
    write_hook(venv, receipt)
    own_files = {name: digest for name, digest in own_files.items() if Path(name).name not in HOOK_FILES}
    steps = tuple(with_path(step, [link_of(built_at)], venv) for step in receipt.next_steps)
    receipt = replace(receipt, format=FORMAT, path=str(venv), own_files=own_files, next_steps=steps, start=None)
    write_receipt(venv, receipt)
    register(venv)
    return receipt


def _earlier_paths(built_at: Path, store: Path) -> set[Path]:
    """Every path by which an installer may have reached the venv."""
    link, numbers = link_of(built_at), [path.name for path in store.glob("[0-9]*")]
    stores = (store, link.parent / STORE_NAME / link.name)
    return {built_at, link, *(folder / number for folder in stores for number in numbers)}


def _relocate_lock(venv: Path, built_at: Path) -> None:
    """A package's origin holds its folder, so one that has moved too would be taken for another."""
    before = read_lock(venv / LOCK_NAME)
    after = before.with_paths(lambda path: str(relocate_paths(path, built_at, venv)))
    old, new = (origins_of(resolution_of(lock)) for lock in (before, after))
    for found in distributions_in(venv):
        if found.name in new and found.origin == old.get(found.name) != new[found.name]:
            with record_time_kept(found):
                mark(found, new[found.name])
    replace_file(venv / LOCK_NAME, as_text(after))


def _drop_second_lib(environment: Environment) -> None:
    """`cp -rL` makes a folder of the link lib64, from which Fedora's Python would go on importing."""
    second = environment.path / "lib64"
    if not second.is_symlink() and any(second.glob(f"*/site-packages/{HOOK_FILES[0]}")):
        last = last_change(environment)
        files = environment.new_record() / journal.FILES
        files.mkdir()
        second.rename(files / "lib")
        second.symlink_to("lib")
        if last:
            last.rename(environment.new_record())


def _retire(old: list[Path], environment: Environment, receipt: Receipt | None) -> None:
    """Make records of old copies. The one that `rollback` returns to comes last."""
    last = last_change(environment)
    if environment.present:
        _gather(old, environment.path)
    for copy in sorted(old, key=lambda copy: bool(receipt and copy.name == receipt.previous)):
        earlier = _readable_receipt(copy)
        if earlier and earlier.format < FORMAT:
            earlier = _with_marks(copy, earlier)
        if receipt and copy.name == receipt.previous and Venv(copy).is_venv:
            copies.retire(copy, environment, _way_back(copy, earlier, environment.path, receipt))
        else:
            copies.retire(copy, environment)
    if old and last:
        last.rename(environment.new_record())


def _way_back(copy: Path, earlier: Receipt | None, venv: Path, receipt: Receipt) -> Touched:
    """What a rollback to this copy replaces. The venv keeps its settings, and what the user has installed since."""
    packages = tuple(sorted({*versions_in(copy), *(package.name for package in receipt.packages)}))
    hook = [str(site.relative_to(venv) / name) for site in Venv(venv).sites for name in HOOK_FILES]
    if not earlier:
        return Touched(packages, (*receipt.own_files, *hook, RECEIPT_NAME, LOCK_NAME))
    is_same_python = os.path.realpath(Venv(copy).python) == os.path.realpath(Venv(venv).python)
    own_files = dict(earlier.own_files)
    for path in (*Venv(copy).scripts.glob("activate*"), copy / "pip.conf", *[Venv(copy).config] * is_same_python):
        name = str(path.relative_to(copy))
        if path.is_file() and (venv / name).is_file():
            text = os.fsencode(with_path(os.fsdecode(path.read_bytes()), [Path(earlier.path)], venv))
            if own_files.pop(name, "") or (venv / name).read_bytes().startswith(text):
                own_files |= {name: receipt.own_files[name]} if name in receipt.own_files else {}
                path.unlink()
    write_receipt(copy, replace(earlier, own_files=own_files, previous=""))
    if is_same_python:
        return Touched(packages, ())
    of_python = (name for name in receipt.own_files if is_of_interpreter(venv, venv / name) or "site-packages" in name)
    return Touched(packages, (*of_python, *hook))
