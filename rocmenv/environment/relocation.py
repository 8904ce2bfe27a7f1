"""Rewrites, in place, the files of a venv that name a path where it no longer is.

Each file is replaced by a rename, so a hard link to the original of a copy is never written through.
"""

import contextlib
import os
import re
import shlex
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from rocmenv.base.files import replace_file
from rocmenv.base.venv import PIP_CONFIG, Venv
from rocmenv.contents.distributions import Distribution, distributions_in
from rocmenv.contents.records import matches, rehash, rows_of
from rocmenv.environment.environment import link_of
from rocmenv.environment.guard import guard_files
from rocmenv.environment.receipt import Receipt, relocate_paths
from rocmenv.environment.stage import digest_of, launcher_for

_LARGEST_TEXT = 1 << 20
_LONGEST_FIRST_LINE = 127  # what Linux before 5.1 reads of a script
_SETTINGS = (PIP_CONFIG, "pyvenv.cfg", "share/jupyter/kernels/*/kernel.json")
_PATH_LISTS = ("*.pth", "*.egg-link", "__editable__*.py", "*.dist-info/direct_url.json")
_ROOT = r"(?:/|[A-Za-z]:\\)"
_PATHS = re.compile(rf"(?m)(?:^|(?<=^home = )){_ROOT}[^\r\n]*|(?<='){_ROOT}[^'\n]*|file:///[^\s\"#]*")
# The two ways in which pip and uv make a script name its interpreter.
_LAUNCH = re.compile(r"#!/bin/sh\n'''exec' (.+) \"\$0\" \"\$@\"\n' '''|#!(/.+)")


def relocate(venv: Path, receipt: Receipt, earlier: Collection[Path]) -> dict[str, str]:
    """Make a venv name its present path, and the folders that have moved with it. Gives the new `own_files`.

    `earlier` are the paths that it had. Doing this twice changes nothing more.
    """
    layout, built_at = Venv(venv), Path(receipt.path)

    def moved(text: str) -> str:
        return with_path(text, earlier, venv)

    def followed(text: str) -> str:
        """Also the paths outside the venv: editable projects, and a bundle's Python and wheels."""
        if link_of(built_at).parent == venv.parent:
            return moved(text)
        return _PATHS.sub(lambda match: relocated(match[0]), moved(text))

    def relocated(path: str) -> str:
        is_escaped = path[1:4] == ":\\\\"  # a Windows path in Python's source
        new = str(relocate_paths(path.replace("\\\\", "\\") if is_escaped else path, built_at, venv))
        return new.replace("\\", "\\\\") if is_escaped else new

    unedited = [name for name, digest in receipt.own_files.items() if digest_of(venv / name) == digest]
    settings = [path for pattern in _SETTINGS for path in venv.glob(pattern)]
    lists = [path for site in layout.sites for pattern in _PATH_LISTS for path in site.glob(pattern)]
    edits = dict.fromkeys([*layout.scripts.iterdir(), *(venv / name for name in receipt.written)], moved)
    edits |= dict.fromkeys([*settings, *lists, *guard_files(venv)], followed)
    contents: dict[str, str | bytes] = {}
    for path, edit in edits.items():
        if path.is_symlink():
            _repoint(path, followed)
        elif path.suffix == ".exe":
            if launcher := launcher_for(path, [Venv(old).python for old in earlier], layout.python):
                contents[str(path)] = launcher
        elif (text := _text(path)) != (new := edit(text)):
            contents[str(path)] = new
    _write(venv, contents)
    return receipt.own_files | {name: digest_of(venv / name) for name in unedited}


def _write(venv: Path, contents: dict[str, str | bytes]) -> None:
    """A package's file that was as installed stays so by its RECORD, and one that the user edited stays edited."""
    sound = {
        found: [row.path for row in rows_of(found) if row.path in contents and matches(row)]
        for found in (distributions_in(venv) if contents else ())
    }
    for name, text in contents.items():
        replace_file(Path(name), text, mode=os.stat(name).st_mode)
    for found, names in sound.items():
        if names:
            with record_time_kept(found):
                rehash(found, names)


@contextlib.contextmanager
def record_time_kept(found: Distribution) -> Iterator[None]:
    """A file that is newer than its RECORD is suspected of an edit, and must stay so when RECORD is written again."""
    before = (found.path / "RECORD").stat()
    yield
    os.utime(found.path / "RECORD", ns=(before.st_atime_ns, before.st_mtime_ns))


def _text(path: Path) -> str:
    content = path.read_bytes() if path.is_file() and path.stat().st_size <= _LARGEST_TEXT else b""
    return "" if b"\0" in content else os.fsdecode(content)


def _repoint(link: Path, edit: Callable[[str], str]) -> None:
    target = os.readlink(link)
    if target.startswith("/") and edit(target) != target:
        replace_link(link, edit(target))


def replace_link(link: Path, target: str | Path) -> None:
    draft = link.with_name(f".{link.name}.link")
    draft.unlink(missing_ok=True)
    draft.symlink_to(target)
    draft.replace(link)


def with_path(text: str, earlier: Collection[Path], venv: Path) -> str:
    """The text with `venv` in place of each earlier path, quoted as the place where it stands needs."""
    forms = {form for path in earlier if path != venv for form in (str(path), _in_quotes(path), path.as_uri())}
    if not forms:
        return text
    either = "|".join(map(re.escape, sorted(forms, key=len, reverse=True)))
    pattern = re.compile(rf"(?<![\w./-])(?:{either})(?![\w.-])")

    def spelled(match: re.Match[str]) -> str:
        start = match.string[: match.start()].rpartition("\n")[2]
        if match[0].startswith("file:"):
            return venv.as_uri()
        if start.endswith("'") and not start.endswith("#'"):  # nushell's raw string needs nothing
            return _in_quotes(venv)
        return shlex.quote(str(venv)) if start.endswith("VIRTUAL_ENV=") else str(venv)

    launch = _LAUNCH.match(text)
    if not (launch and pattern.search(launch[0])):
        return pattern.sub(spelled, text)
    command = launch[2] or " ".join(shlex.split(launch[1]))
    python, *options = pattern.split(command, maxsplit=1)[-1].split()
    return _launch(f"{venv}{python}", options) + pattern.sub(spelled, text[launch.end() :])


def _in_quotes(path: Path) -> str:
    return str(path).replace("'", "'\"'\"'")


def _launch(python: str, options: list[str]) -> str:
    line = " ".join([f"#!{python}", *options])
    if " " not in python and len(os.fsencode(line)) <= _LONGEST_FIRST_LINE:
        return line
    return f"#!/bin/sh\n'''exec' {shlex.join([python, *options])} \"$0\" \"$@\"\n' '''"
