"""Written by rocmenv. Carries out the renames of one change, and can be run again after a kill at any point.

While a change is under way, a notice in site-packages makes each Python that starts run a copy of this file. So it
stands alone, on Python 3.8 and later.
"""

import contextlib
import json
import os
import site
import sys
import time

NOTICE = "00-rocmenv-changing.pth"
PLAN, FILES, SCRIPT = "change.json", "files", "finish.py"
CONFIG = "pyvenv.cfg"  # in a record: one that suits both the old interpreter and the new
_EMPTIED = "emptied"  # from then on, what lies in the venv is new


def finish(record: str) -> None:
    """Move the outgoing files from the venv into the record, and then the incoming ones into the venv."""
    with open(os.path.join(record, PLAN), "rb") as file:
        _lock(file.fileno())
        plan = json.load(file)
        venv, source = (os.path.normpath(os.path.join(record, plan[key])) for key in ("venv", "source"))
        notices = [os.path.join(venv, name) for name in plan["notices"]]
        if not any(map(os.path.exists, notices)):
            return  # another process has finished it
        files = os.path.join(record, FILES)
        if not os.path.exists(os.path.join(record, _EMPTIED)):
            _move_out(plan["outgoing"], set(plan["linked"]), venv, files)
            open(os.path.join(record, _EMPTIED), "w").close()
        for name in plan["incoming"]:
            _move_in(os.path.join(source, name), name, venv, files)
        for old, new in plan["carried"]:
            _move_in(os.path.join(venv, old), new, venv, files)
        # The interpreter changes last, once all that it will import is there.
        for folder, name in [(record, CONFIG), *((source, name) for name in plan["interpreter"])]:
            if os.path.lexists(os.path.join(folder, name)):
                os.replace(os.path.join(folder, name), _with_parents(venv, name))
        for name in plan["retired"]:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(os.path.join(venv, name))
        for notice in notices:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(notice)


def _lock(descriptor: int) -> None:
    """Wait until no other process is at work on this change."""
    if sys.platform == "win32":
        import msvcrt  # noqa: PLC0415

        while True:
            with contextlib.suppress(OSError):
                msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)
                return
            time.sleep(0.05)
    else:
        import fcntl  # noqa: PLC0415

        with contextlib.suppress(OSError):  # some cluster file systems have no locks
            fcntl.flock(descriptor, fcntl.LOCK_EX)


def _move_out(names: "list[str]", linked: "set[str]", venv: str, files: str) -> None:
    """A file that will be overwritten is linked, so that no script or interpreter is ever missing."""
    os.makedirs(files, exist_ok=True)
    for name in names:
        old = os.path.join(venv, name)
        if os.path.lexists(old) and not os.path.lexists(os.path.join(files, name)):
            kept = _with_parents(files, name)
            if not (name in linked and _linked(old, kept)):
                os.rename(old, kept)


def _move_in(new: str, name: str, venv: str, files: str) -> None:
    """What someone has put in its place since the change began is kept in the record, under a name of its own."""
    if not os.path.lexists(new):
        return
    place, kept = _with_parents(venv, name), os.path.join(files, name)
    if os.path.lexists(place) and not (os.path.lexists(kept) and os.path.samestat(os.lstat(place), os.lstat(kept))):
        os.rename(place, _with_parents(files, f"{name}.{os.urandom(4).hex()}"))
    os.replace(new, place)
    if os.path.lexists(new):  # a rename leaves both names of one shared file
        os.unlink(new)


def _linked(source: str, destination: str) -> bool:
    try:
        os.link(source, destination, follow_symlinks=False)
    except (OSError, NotImplementedError):
        return False
    return True


def _with_parents(folder: str, name: str) -> str:
    path = os.path.join(folder, name)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    return path


def resume(record: str, site_packages: str) -> None:
    """Wait for a change, or finish one that was cut short, before this Python imports anything."""
    python = os.path.join(os.path.dirname(sys.executable), "python")
    interpreter = os.path.realpath(python)
    try:
        finish(record)
    except OSError as error:
        sys.stderr.write(f"warning: A change to this environment is unfinished: {error}\n")
        sys.stderr.write("hint: Run its `rocmenv setup` command as its owner.\n")
        return
    if os.path.realpath(python) != interpreter and hasattr(sys, "orig_argv"):
        os.execv(python, [python, *sys.orig_argv[1:]])
    site.addsitedir(site_packages)  # the new .pth files were not there when the folder was listed
