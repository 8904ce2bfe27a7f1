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
from functools import partial

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Container
    from typing import Any

NOTICE = "00-rocmenv-changing.pth"
PLAN, FILES, SCRIPT = "change.json", "files", "finish.py"
CONFIG = "pyvenv.cfg"  # in a record: one that suits both the old interpreter and the new
_EMPTIED = "emptied"  # from then on, what lies in the venv is new


def finish(record: str) -> None:
    """Move the outgoing files from the venv into the record, and then the incoming ones into the venv.

    If the system refuses a step, as Windows does for a file in use, the earlier ones are taken back, last first. So a
    kill meanwhile leaves a state that this can finish. A change that is back at its start is called off.
    """
    with open(os.path.join(record, PLAN), "rb") as file:
        _lock(file.fileno())
        plan = json.load(file)
        venv, source = (os.path.normpath(os.path.join(record, plan[key])) for key in ("venv", "source"))
        notices = [os.path.join(venv, name) for name in plan["notices"]]
        if not any(map(is_posted, notices)):
            return  # another process has finished it, or called it off
        steps = _Steps(venv, record)
        is_fresh = not os.path.exists(steps.files)
        try:
            steps.carry_out(plan, source)
        except OSError:
            if is_fresh:
                steps.take_back()
                _take_down(notices)
            raise
        _take_down(notices)


def is_posted(notice: "str | os.PathLike[str]") -> bool:
    try:
        return os.path.getsize(notice) > 0
    except OSError:
        return False


def _take_down(notices: "list[str]") -> None:
    for notice in notices:
        try:
            os.unlink(notice)
        except FileNotFoundError:
            pass
        except PermissionError:  # on Windows, a starting Python may have it open
            open(notice, "w").close()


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


class _Steps:
    def __init__(self, venv: str, record: str) -> None:
        self.venv, self.record, self.files = venv, record, os.path.join(record, FILES)
        self._ways_back: list[Callable[[], object]] = []

    def carry_out(self, plan: "dict[str, Any]", source: str) -> None:
        emptied = os.path.join(self.record, _EMPTIED)
        if not os.path.exists(emptied):
            self._move_out(plan["outgoing"], set(plan["linked"]))
            open(emptied, "w").close()
            self._ways_back.append(lambda: os.unlink(emptied))
        for name in plan["incoming"]:
            self._move_in(os.path.join(source, name), name)
        for old, new in plan["carried"]:
            self._move_in(os.path.join(self.venv, old), new)
        # The interpreter changes last, once all that it will import is there.
        for folder, name in [(self.record, CONFIG), *((source, name) for name in plan["interpreter"])]:
            if os.path.lexists(os.path.join(folder, name)):
                self._move_out([name], ())
                self._put(os.path.join(folder, name), name)
        for name in plan["retired"]:
            if os.path.lexists(os.path.join(self.venv, name)):
                self._restore_later(name)
                os.unlink(os.path.join(self.venv, name))

    def take_back(self) -> None:
        while self._ways_back:
            self._ways_back.pop()()
        for folder, _, _ in os.walk(self.files, topdown=False):
            os.rmdir(folder)

    def _move_out(self, names: "list[str]", linked: "Container[str]") -> None:
        """A file that will be overwritten is linked, so that no script or interpreter is ever missing."""
        os.makedirs(self.files, exist_ok=True)
        for name in names:
            old = os.path.join(self.venv, name)
            if os.path.lexists(old) and not os.path.lexists(os.path.join(self.files, name)):
                kept = _with_parents(self.files, name)
                if name in linked and _linked(old, kept):
                    self._ways_back.append(partial(os.unlink, kept))
                else:
                    self._rename(old, kept)

    def _move_in(self, new: str, name: str) -> None:
        """What someone has put in its place since the change began is kept in the record, under a name of its own."""
        if not os.path.lexists(new):
            return
        place, kept = os.path.join(self.venv, name), os.path.join(self.files, name)
        if os.path.lexists(place) and not (os.path.lexists(kept) and os.path.samestat(os.lstat(place), os.lstat(kept))):
            self._rename(place, _with_parents(self.files, f"{name}.{os.urandom(4).hex()}"))
        self._put(new, name)

    def _put(self, new: str, name: str) -> None:
        place = _with_parents(self.venv, name)
        if os.path.lexists(place):
            self._restore_later(name)
        self._rename(new, place)
        if os.path.lexists(new):  # a rename leaves both names of one shared file
            os.unlink(new)

    def _restore_later(self, name: str) -> None:
        """The file is about to go, and the record has a link to it."""
        self._ways_back.append(partial(_linked, os.path.join(self.files, name), os.path.join(self.venv, name)))

    def _rename(self, old: str, new: str) -> None:
        rename(old, new)
        self._ways_back.append(partial(rename, new, old))


def rename(old: "str | os.PathLike[str]", new: "str | os.PathLike[str]") -> None:
    """It tries for a while, since a virus scanner on Windows holds each new file open for a moment."""
    for _ in range(20 if sys.platform == "win32" else 0):
        with contextlib.suppress(PermissionError):
            os.replace(old, new)
            return
        time.sleep(0.1)
    os.replace(old, new)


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
    python = os.path.join(os.path.dirname(sys.executable), "python.exe" if sys.platform == "win32" else "python")
    interpreter = _interpreter(python)
    try:
        finish(record)
    except OSError as error:
        if is_posted(os.path.join(site_packages, NOTICE)):
            sys.stderr.write(f"warning: A change to this environment is unfinished: {error}\n")
            sys.stderr.write("hint: Close what uses it, and run its `rocmenv setup` command as its owner.\n")
        return
    if _interpreter(python) != interpreter and hasattr(sys, "orig_argv"):
        if sys.platform == "win32":
            import subprocess  # noqa: PLC0415

            os._exit(subprocess.call([python, *sys.orig_argv[1:]]))
        os.execv(python, [python, *sys.orig_argv[1:]])
    site.addsitedir(site_packages)  # the new .pth files were not there when the folder was listed


def _interpreter(python: str) -> "str | bytes":
    """What says which Python this name starts."""
    if sys.platform != "win32":
        return os.path.realpath(python)
    with open(os.path.join(python, "..", "..", CONFIG), "rb") as file:
        return file.read()
