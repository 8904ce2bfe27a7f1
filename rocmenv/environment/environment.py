"""An environment: an ordinary venv, and the store beside it that holds what changes have replaced.

project/.venv/
project/.rocmenv/.venv/replaced-3/
"""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from rocmenv.base.errors import RocmenvError
from rocmenv.base.locking import locked
from rocmenv.base.native import native
from rocmenv.base.results import Reporter
from rocmenv.base.venv import Venv
from rocmenv.environment import journal

STORE_NAME = ".rocmenv"
RECEIPT_NAME = "rocmenv-receipt.json"
LOCK_NAME = "pylock.rocmenv.toml"  # the files that the packages came from
STAGE_PREFIX = ".stage-"
_RECORD_PREFIX = "replaced-"


def link_of(path: Path) -> Path:
    """In format 1, an environment was a link to a numbered copy in the store. That copy's path stands for it."""
    is_copy = path.name.isdecimal() and path.parent.parent.name == STORE_NAME
    return path.parents[2] / path.parent.name if is_copy else path


def is_mount(path: Path) -> bool:
    """Also for a bind mount from the same disk, which `os.path.ismount` misses."""
    field = os.fsencode(path).replace(b"\\", rb"\134").replace(b" ", rb"\040")
    with contextlib.suppress(OSError), open("/proc/self/mountinfo", "rb") as mounts:
        return any(line.split(b" ", 5)[4] == field for line in mounts)
    return os.path.ismount(path)


def _is_cut_off(path: Path) -> bool:
    """Files move between a venv and its store by renaming, so a store beside it must be on the same mount."""
    beside = path.parent / STORE_NAME
    if os.path.islink(path):
        return False
    is_shut = os.path.isdir(path) and not os.access(path.parent, os.W_OK)
    return is_shut or native.is_link(beside) or is_mount(beside) or is_mount(path)


class Environment:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.venv = Venv(path)
        is_inside = os.path.isdir(path / STORE_NAME / path.name) or _is_cut_off(path)
        self.home = path if is_inside else path.parent
        self.store = self.home / STORE_NAME / path.name
        self.brought = self.store / "brought"  # by a lock or a bundle: Pythons, rocmenv, a profile
        self.moves = self.store / "moves.json"  # of checkouts, while a change is under way

    @property
    def is_link(self) -> bool:
        """Whether it still has the form of format 1, which its next change ends."""
        return self.path.is_symlink() and link_of(self.path.parent / self.path.readlink()) == self.path

    @property
    def is_managed(self) -> bool:
        return self.is_link or (self.path / RECEIPT_NAME).exists() or bool(self._announced())

    @property
    def present(self) -> Path | None:
        """The venv's path if there is a venv, whoever made it."""
        return self.path if self.venv.is_venv else None

    def records(self) -> list[Path]:
        """One folder for each change, oldest first, with the files that it replaced."""
        return sorted((path for path in self.store.glob(f"{_RECORD_PREFIX}*") if _number(path)), key=_number)

    def new_record(self) -> Path:
        record = self.store / f"{_RECORD_PREFIX}{max(map(_number, self.records()), default=0) + 1}"
        record.mkdir()
        return record

    def stage_in(self, folder: Path) -> Path:
        """The venv's place in a staging folder: taking that folder out of a path leaves the final path."""
        return folder / self.path.relative_to(self.home)

    @contextlib.contextmanager
    def locked(self, reporter: Reporter) -> Iterator[None]:
        """Hold the environment against other runs, with whatever a killed one left finished or cleared."""
        with locked(self.store, lambda: reporter.step(f"Waiting for another rocmenv to finish with {self.path}")):
            self._recover()
            if self.moves.exists():
                from rocmenv.environment.commits import settle  # noqa: PLC0415

                settle(self.moves, self.records(), reporter)
            yield

    def settle_moves(self, reporter: Reporter) -> None:
        """Make the checkouts agree with the packages, if a change has left that open."""
        if self.moves.exists():
            with self.locked(reporter):
                pass

    def _announced(self) -> list[Path]:
        return [site / journal.NOTICE for site in self.venv.sites if journal.is_posted(site / journal.NOTICE)]

    def _recover(self) -> None:
        for link in self.store.glob("[0-9]*.aside"):  # of format 1, where `exchange` takes three steps
            link.rename(link.with_suffix("") if os.path.lexists(self.path) else self.path)
        for record in self.records()[-1:]:
            if self._announced():
                journal.finish(str(record))
            elif not (record / journal.FILES).exists():  # its change never began
                native.remove_tree(record)
        for folder in self.store.parent.glob(f"{STAGE_PREFIX}*"):
            if self.stage_in(folder).exists():
                native.remove_tree(folder, ignore_errors=True)

    def require_free(self) -> None:
        """Refuse a path that holds anything but an environment of rocmenv's."""
        path = self.path
        if self.is_managed or not os.path.lexists(path):
            return
        if path.is_dir() and not native.is_link(path) and not _holds_files(path):
            return
        hint = "Choose another path with --venv."
        if self.venv.is_venv:
            from rocmenv.environment.foreign import takeover_hint  # noqa: PLC0415

            hint = f"{hint} {takeover_hint(path)}".rstrip()
        raise RocmenvError("not-our-folder", f"{path} exists, and rocmenv did not make it.", hint)


def _number(record: Path) -> int:
    digits = record.name.removeprefix(_RECORD_PREFIX)
    return int(digits) if digits.isdecimal() else 0


def _holds_files(path: Path) -> bool:
    with os.scandir(path) as entries:
        others = [entry for entry in entries if entry.name not in (STORE_NAME, "lost+found")]
    return any(not entry.is_dir() or native.is_link(entry.path) or _holds_files(Path(entry)) for entry in others)
