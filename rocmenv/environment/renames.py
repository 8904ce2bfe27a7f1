"""Turns "these files go, and those come" into the fewest renames, and carries them out."""

import contextlib
import json
import os
import re
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from msgspec import Struct

from rocmenv.base.errors import RocmenvError, from_os_error
from rocmenv.base.files import replace_file
from rocmenv.base.native import native
from rocmenv.base.venv import Venv
from rocmenv.environment import journal
from rocmenv.environment.environment import Environment

BYTECODE = "__pycache__"
_FOLDER_BYTES = 4096


class Touched(Struct, frozen=True):
    """What a change replaced, and so what its rollback replaces."""

    packages: tuple[str, ...]
    files: tuple[str, ...]  # that no package owns, relative to the venv


def _folders_of(root: Path, files: Iterable[str]) -> set[str]:
    folders = {str(root)}
    for folder in {os.path.dirname(path) for path in files}:
        while folder not in folders and folder.startswith(f"{root}{os.sep}"):
            folders.add(folder)
            folder = os.path.dirname(folder)
    return folders


def _frame(root: Path) -> set[str]:
    """The venv's own folders. They stay where they are, even if they are links or nothing else is in them."""
    layout = Venv(root)
    return {str(root), *(str(path) for site in layout.sites for path in (site, *site.parents, layout.scripts))}


def fewest_names(root: Path, files: Collection[str]) -> list[str]:
    """Names below `root` that cover these files and their bytecode: a whole folder wherever it holds nothing else."""
    folders, frame = _folders_of(root, files), _frame(root)

    def cover(folder: str) -> tuple[list[str], bool]:
        names, is_whole = [], folder not in frame
        with os.scandir(folder) as scan:
            entries = list(scan)
        for entry in entries:
            if not entry.is_dir() or (entry.path not in frame and native.is_link(entry.path)):
                is_covered = entry.path in files or _is_litter(entry, files)
                inside = [entry.path] if is_covered else []
            elif entry.path in folders or entry.name == BYTECODE:
                inside, is_covered = cover(entry.path)
            else:
                inside, is_covered = [], False
            names += inside
            is_whole = is_whole and is_covered
        return [folder] if is_whole else names, is_whole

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
    return path.is_dir() and not native.is_link(path)


def exchange_files(environment: Environment, source: Path, leaving: Collection[str], touched: Touched) -> list[str]:
    """Put all of `source` into the venv, and move `leaving` and whatever else is in the way to a new record.

    Gives the names that were in the way. A kill leaves the venv as it was, or the next Python finishes the change.
    """
    venv, old_site = environment.path, _site_left_by(environment.venv, Venv(source))
    new_sites = (venv / site.relative_to(source) for site in Venv(source).sites)
    sites = list(dict.fromkeys([*environment.venv.sites, *new_sites]))
    for site in sites:
        site.mkdir(parents=True, exist_ok=True)
    # A link in the place of a package's folder goes whole, so that nothing behind it is touched.
    links = {path for path in _folders_of(venv, leaving) - _frame(venv) if native.is_link(path)}
    covered = set(fewest_names(venv, {*leaving, *links}))
    incoming = list(_arrivals(source, venv, covered))
    in_the_way = [name for name in incoming if name not in covered and os.path.lexists(venv / name)]
    carried: dict[str, str] = {}
    if old_site:
        old, new = os.path.relpath(old_site, venv), os.path.relpath(Venv(source).site_packages, source)
        for name, place in _loose(venv, source, old, new, covered):
            if place:
                carried[name] = place
            else:
                in_the_way.append(name)
    folders = tuple(f"{name}{os.sep}" for name in in_the_way if _is_folder(venv / name))
    outgoing = sorted(name for name in {*covered, *in_the_way} if not name.startswith(folders))
    _require_writable(venv, [*outgoing, *incoming, *carried])

    # Each link of the new interpreter comes after the one that it leads to, and pyvenv.cfg after them all.
    interpreter = [name for name in incoming if is_of_interpreter(venv, venv / name)]
    interpreter.sort(key=lambda name: (name == journal.CONFIG, _hops(source / name)))
    retired = [name for name in outgoing if is_of_interpreter(venv, venv / name) and name not in interpreter]
    overwritten = [name for name in incoming if not (_is_folder(venv / name) or _is_folder(source / name))]
    if not native.SHARES_FILES:  # a link to a file in use could not be taken back, so the old files are only moved
        outgoing, overwritten, retired = [name for name in outgoing if name not in interpreter], [], []
    record = environment.new_record()
    plan = {
        "venv": os.path.relpath(venv, record),
        "source": os.path.relpath(source, record),
        "notices": [os.path.relpath(site / journal.NOTICE, venv) for site in sites],
        "outgoing": outgoing,
        "linked": [*overwritten, *retired],
        "incoming": [name for name in incoming if name not in interpreter],
        "carried": list(carried.items()),
        "interpreter": interpreter,
        "retired": retired,
        "packages": touched.packages,
        "files": touched.files,
    }
    replace_file(record / journal.SCRIPT, Path(journal.__file__).read_bytes())
    replace_file(record / journal.PLAN, json.dumps(plan))
    if journal.CONFIG in interpreter and environment.present and not environment.venv.has_launcher:
        # Without `home`, a Python looks for its standard library where its own link leads.
        replace_file(record / journal.CONFIG, re.sub(rb"(?m)^home\b.*\n", b"", environment.venv.config.read_bytes()))
    _require_room(record, len(_folders_of(venv, (str(venv / name) for name in outgoing))))
    for site in sites:
        call = f"runpy.run_path({str(record / journal.SCRIPT)!a})['resume']({str(record)!a}, {str(site)!a})"
        replace_file(record / journal.NOTICE, f"import runpy; {call}\n")
        (record / journal.NOTICE).replace(site / journal.NOTICE)  # the change is now decided
    _finish(environment, record)
    forget_plans(environment.records()[:-1])
    if old_site:
        remove_empty_folders(old_site.parent)
    gone_links = sorted(os.path.relpath(path, venv) for path in links)
    return [*gone_links, *(name for name in in_the_way if not name.endswith(".pyc"))]


def _finish(environment: Environment, record: Path) -> None:
    try:
        journal.finish(str(record))
    except OSError as error:
        if is_unfinished(environment):
            raise
        native.remove_tree(record, ignore_errors=True)
        cause = from_os_error(error)
        raise RocmenvError(cause.id, cause.summary, f"Nothing was changed. {cause.hint}") from error
    if not (record / journal.FILES).exists():  # a Python that started just then met the refusal
        native.remove_tree(record, ignore_errors=True)
        summary = f"A file in {environment.path} could not be replaced."
        raise RocmenvError("in-use", summary, "Nothing was changed. Close the programs that use it, then try again.")


def is_unfinished(environment: Environment) -> bool:
    """Whether a change is decided, and still needs the files that it brings."""
    return any(journal.is_posted(site / journal.NOTICE) for site in environment.venv.sites)


def forget_plans(records: Iterable[Path]) -> None:
    """Keep `rollback` from using these records."""
    for record in records:
        (record / journal.PLAN).unlink(missing_ok=True)


def remove_empty_folders(root: Path) -> None:
    with contextlib.suppress(OSError):
        if _is_folder(root):
            with os.scandir(root) as entries:
                folders = [Path(entry) for entry in entries if entry.is_dir()]
            for folder in folders:
                remove_empty_folders(folder)
            root.rmdir()


def changes_python(live: Venv, new: Venv) -> bool:
    """Whether `new` brings another version of Python."""
    return bool(new.is_venv and new.sites and live.sites) and new.python_version != live.python_version


def _site_left_by(live: Venv, new: Venv) -> Path | None:
    """The present site-packages, if `new` brings a Python that will not read it."""
    is_left = changes_python(live, new) and live.site_for(new.python_version) != live.site_packages
    return live.site_packages if is_left else None


def _loose(venv: Path, source: Path, old: str, new: str, outgoing: Collection[str]) -> Iterator[tuple[str, str]]:
    """What would be left in the folder `old`, each with its place in `new`, or with "" if that is taken."""
    for entry in os.listdir(venv / old):
        name, place = os.path.join(old, entry), os.path.join(new, entry)
        if name in outgoing:
            continue
        taken = [path for path in (source / place, venv / place) if os.path.lexists(path)]
        if taken and all(map(_is_folder, (venv / name, *taken))):
            yield from _loose(venv, source, name, place, outgoing)
        else:
            yield name, "" if taken else place


def _hops(path: Path) -> int:
    """How many links lead from this name to one outside its folder."""
    seen = {path}
    while path.is_symlink() and (target := path.parent / path.readlink()).parent == path.parent and target not in seen:
        seen.add(path := target)
    return len(seen)


def _require_room(record: Path, folders: int) -> None:
    """A disk that is too full for the record's folders must stop the change before it is decided. So must a quota."""
    trial = record / "room"
    replace_file(trial, os.urandom(_FOLDER_BYTES * (folders + 4)))
    trial.unlink()


def is_of_interpreter(venv: Path, path: Path) -> bool:
    """Whether a file says which Python the venv has."""
    layout = Venv(venv)
    is_python = path.name.removesuffix(".exe").rstrip("0123456789.t") in ("python", "pythonw", "\U0001d70bthon")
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
