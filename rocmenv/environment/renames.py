"""Turns "these files go, and those come" into the fewest renames, and carries them out."""

import json
import os
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from msgspec import Struct

from rocmenv.base.errors import RocmenvError
from rocmenv.base.files import replace_file
from rocmenv.base.venv import Venv
from rocmenv.contents.distributions import Distribution
from rocmenv.contents.records import rows_of
from rocmenv.environment import journal
from rocmenv.environment.environment import Environment

BYTECODE = "__pycache__"


class Touched(Struct, frozen=True):
    """What a change replaced, and so what its rollback replaces."""

    packages: tuple[str, ...]
    files: tuple[str, ...]  # that no package owns, relative to the venv


def files_only_of(leaving: Iterable[Distribution], staying: Iterable[Distribution]) -> set[str]:
    """The files of some packages, less those that another package owns too."""
    files = {row.path for found in leaving for row in rows_of(found)}
    return files.difference(*(shared_files(found, files) for found in staying)) if files else files


def shared_files(found: Distribution, files: Collection[str]) -> set[str]:
    return {row.path for row in rows_of(found) if row.path in files}


def fewest_names(root: Path, files: Collection[str]) -> list[str]:
    """Names below `root` that cover these files and their bytecode: a whole folder wherever it holds nothing else."""
    folders = {str(root)}
    for folder in {os.path.dirname(path) for path in files}:
        while folder not in folders and folder.startswith(f"{root}{os.sep}"):
            folders.add(folder)
            folder = os.path.dirname(folder)
    # The venv's own folders stay where they are, even if nothing else is in them.
    frame = {str(path) for site in Venv(root).sites for path in (site, *site.parents, Venv(root).scripts)}

    def cover(folder: str) -> tuple[list[str], bool]:
        names, is_whole = [], folder not in frame
        with os.scandir(folder) as scan:
            entries = list(scan)
        for entry in entries:
            if not entry.is_dir(follow_symlinks=False):
                is_covered = entry.path in files or entry.path in folders or _is_litter(entry, files)
                inside = [entry.path] if is_covered else []
            elif entry.path in folders or entry.name == BYTECODE:
                inside, is_covered = cover(entry.path)
            else:
                inside, is_covered = [], False
            names += inside
            is_whole = is_whole and is_covered
        return [folder] if is_whole else names, is_whole

    frame.add(str(root))
    return [os.path.relpath(path, root) for path in cover(str(root))[0]] if files else []


def _is_litter(entry: os.DirEntry[str], files: Collection[str]) -> bool:
    """Bytecode whose source goes, or an empty lock file in a package, such as AMD's SDK leaves when it unpacks."""
    folder, name = os.path.split(entry.path)
    if name.endswith(".pyc") and os.path.basename(folder) == BYTECODE:
        source = os.path.join(os.path.dirname(folder), f"{name.partition('.')[0]}.py")
        return source in files or not os.path.exists(source)
    is_in_package = f"site-packages{os.sep}" in folder
    return is_in_package and name.endswith(".lock") and entry.stat(follow_symlinks=False).st_size == 0


def _arrivals(source: Path, venv: Path, outgoing: Collection[str], folder: str = "") -> Iterator[str]:
    """What to move from `source`: a whole folder wherever the venv will have none of that name."""
    for entry in os.listdir(source / folder):
        name = os.path.join(folder, entry)
        if name not in outgoing and _is_folder(source / name) and (venv / name).is_dir():
            yield from _arrivals(source, venv, outgoing, name)
        else:
            yield name


def _is_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink()


def exchange_files(environment: Environment, source: Path, leaving: Collection[str], touched: Touched) -> list[str]:
    """Put all of `source` into the venv, and move `leaving` and whatever else is in the way to a new record.

    Gives the names that were in the way. A kill leaves the venv as it was, or the next Python finishes the change.
    """
    venv = environment.path
    sites = [*environment.venv.sites, *(venv / site.relative_to(source) for site in Venv(source).sites)]
    for site in sites:
        site.mkdir(parents=True, exist_ok=True)
    outgoing = fewest_names(venv, leaving)
    covered = set(outgoing)
    # The interpreter changes last, once all that it will import is there.
    incoming = sorted(_arrivals(source, venv, covered), key=lambda name: is_of_interpreter(venv, venv / name))
    in_the_way = [name for name in incoming if name not in covered and os.path.lexists(venv / name)]
    _require_writable(venv, [*outgoing, *incoming])

    record = environment.new_record()
    plan = {
        "venv": os.path.relpath(venv, record),
        "source": os.path.relpath(source, record),
        "notices": [os.path.relpath(site / journal.NOTICE, venv) for site in dict.fromkeys(sites)],
        "outgoing": [*outgoing, *in_the_way],
        "overwritten": [name for name in incoming if not (_is_folder(venv / name) or _is_folder(source / name))],
        "incoming": incoming,
        "packages": touched.packages,
        "files": touched.files,
    }
    replace_file(record / journal.SCRIPT, Path(journal.__file__).read_bytes())
    replace_file(record / journal.PLAN, json.dumps(plan))
    for site in dict.fromkeys(sites):
        call = f"runpy.run_path({str(record / journal.SCRIPT)!a})['resume']({str(record)!a}, {str(site)!a})"
        replace_file(record / journal.NOTICE, f"import runpy; {call}\n")
        (record / journal.NOTICE).replace(site / journal.NOTICE)  # the change is now decided
    journal.finish(str(record))
    for older in environment.records()[:-1]:
        (older / journal.PLAN).unlink(missing_ok=True)
    return [name for name in in_the_way if not name.endswith(".pyc")]


def is_of_interpreter(venv: Path, path: Path) -> bool:
    """Whether a file says which Python the venv has."""
    layout = Venv(venv)
    is_python = path.name.rstrip("0123456789.t") in ("python", "\U0001d70bthon")
    return path == layout.config or (path.parent == layout.scripts and is_python)


def _require_writable(venv: Path, names: Iterable[str]) -> None:
    """A rename that fails half-way through would leave the change unfinished."""
    paths = [venv / name for name in names]
    for folder in {*(path.parent for path in paths), *filter(_is_folder, paths)}:
        if not os.access(folder, os.W_OK):
            hint = "Nothing was changed. If `sudo pip` wrote it, give it back to yourself with `sudo chown -R`."
            raise RocmenvError("os-error", f"{folder} cannot be written.", hint)
        if folder.stat().st_dev != venv.stat().st_dev:
            raise RocmenvError("os-error", f"{folder} leads to another disk.", "Nothing was changed. Move it back.")
