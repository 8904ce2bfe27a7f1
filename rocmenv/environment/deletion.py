"""Deletes a venv's own files, and leaves whatever else was put there: models, outputs, checkouts."""

import contextlib
import os
import shutil
from pathlib import Path

from rocmenv.contents.distributions import read_distributions
from rocmenv.environment.belongings import TOP_FILES, TOP_FOLDERS, carried_links, scaffolding
from rocmenv.environment.guard import GUARD_FOLDER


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
