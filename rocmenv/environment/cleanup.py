"""Deletes old generations, and leaves whatever the user put into them."""

import contextlib
import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from rocmenv.base.errors import RocmenvError
from rocmenv.base.locking import in_use
from rocmenv.base.venv import Venv
from rocmenv.contents.distributions import read_distributions
from rocmenv.environment.generations import ORIGINAL, Generations
from rocmenv.environment.guard import GUARD_FOLDER
from rocmenv.environment.locate import unregister
from rocmenv.environment.receipt import read_receipt
from rocmenv.environment.user_files import TOP_FILES, TOP_FOLDERS, carried_links, scaffolding
from rocmenv.host.system import on_network


def previous_of(generations: Generations) -> Path | None:
    receipt = read_receipt(generations.current) if generations.current else None
    previous = generations.store / receipt.previous if receipt and receipt.previous else None
    return previous if previous and Venv(previous).is_venv else None


def outdated(generations: Generations) -> list[Path]:
    """All but the current one, the one that `rollback` needs, and those that are still wanted here."""
    previous = previous_of(generations)
    return [old for old in generations.all() if old != previous and not is_wanted(generations, old)]


def is_wanted(generations: Generations, venv: Path) -> bool:
    return venv in generations.linked() or venv == Path(os.environ.get("VIRTUAL_ENV", "")) or in_use(venv)


def clean_up(generations: Generations, sparing: Path | None = None) -> None:
    """Call it under the lock. While a generation is being built, only what killed runs left is cleared."""
    generations.settle()
    for unfinished in set(generations.unfinished()) - {sparing}:
        generations.discard(unfinished)
    old = [] if sparing else outdated(generations)
    if old and not on_network(generations.store):
        for generation in old:
            with contextlib.suppress(OSError):  # the change itself is done; `prune` will say what is wrong
                delete_generation(generation)


def clear_store(generations: Generations) -> list[Path]:
    """For an environment whose link is gone. Gives what had to stay, the venv that a repair set aside included."""
    for unfinished in generations.unfinished():
        generations.discard(unfinished)
    needed = [old for old in generations.all() if old in generations.linked() or in_use(old)]
    kept = [old for old in generations.all() if old in needed or not delete_generation(old)]
    if not needed:
        unregister(generations.link)
        shutil.rmtree(generations.brought, ignore_errors=True)  # last: this very rocmenv may live there
    return kept + [original for original in [generations.store / ORIGINAL] if original.exists()]


def delete_generation(generation: Path) -> bool:
    try:
        receipt = read_receipt(generation)
    except RocmenvError:
        receipt = None
    return delete_venv(generation, receipt.written if receipt else ())


def delete_venv(venv: Path, also: tuple[str, ...] = ()) -> bool:
    """False if something had to stay. The records go last, so a later call finishes what a kill interrupted."""
    venv = venv.resolve()
    (venv / "pyvenv.cfg").unlink(missing_ok=True)  # so that `rollback` never takes half a venv for a whole one
    sites = [site for site in venv.glob("lib/python3*/site-packages") if site.resolve() == site]
    distributions = [found for site in sites for found in read_distributions(site)]
    owned = {os.path.normpath(f"{found.path.parent}/{name}") for found in distributions for name in found.files}
    owned |= {f"{venv}/{name}" for name in also}
    owned |= set(map(str, (*scaffolding(venv), *carried_links(venv))))
    tops = {*TOP_FOLDERS, *(path[len(str(venv)) + 1 :].partition("/")[0] for path in owned)}
    users = {str(path) for path in venv.iterdir() if path.name not in tops}
    records = {str(found.path) for found in distributions}
    _delete_within(str(venv), owned, records | users)
    for folder in (*records, f"{venv}/{GUARD_FOLDER}"):
        shutil.rmtree(folder, ignore_errors=True)
    for name in TOP_FILES:
        with contextlib.suppress(IsADirectoryError, FileNotFoundError):
            (venv / name).unlink()
    return not venv.exists() or _delete_within(str(venv), set(), users)


def _is_litter(entry: os.DirEntry[str]) -> bool:
    """Bytecode, or an empty lock file in a package, such as the one that AMD's SDK leaves when it unpacks itself."""
    if entry.name.endswith(".lock") and "/site-packages/" in entry.path:
        return entry.stat(follow_symlinks=False).st_size == 0
    return entry.name.endswith(".pyc") and os.path.dirname(entry.path).endswith("/__pycache__")


def _delete_within(folder: str, owned: set[str], spared: set[str]) -> bool:
    """Links are never followed, so a record that points outside the venv deletes nothing."""
    with os.scandir(folder) as scan:
        entries = list(scan)
    for entry in entries:
        if not entry.is_dir(follow_symlinks=False):
            if entry.path in owned or _is_litter(entry):
                os.unlink(entry.path)
        elif entry.path not in spared and entry.name != ".git":
            _delete_within(entry.path, owned, spared)
    try:
        os.rmdir(folder)
    except OSError:
        return False
    return True


@contextlib.contextmanager
def new_generation(generations: Generations) -> Iterator[Path]:
    """A folder to build in, which is discarded unless the link has been switched to it by the end."""
    venv = generations.begin()
    try:
        clean_up(generations, sparing=venv)
        yield venv
    finally:
        if generations.current != venv:
            generations.discard(venv)
        if not generations.current:
            shutil.rmtree(generations.brought, ignore_errors=True)
