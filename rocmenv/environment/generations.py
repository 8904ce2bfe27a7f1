"""An environment is a link to one of several venvs, since a venv cannot be moved.

project/.venv -> .rocmenv/.venv/3
"""

import os
import shutil
from contextlib import AbstractContextManager
from pathlib import Path

from rocmenv.base.errors import RocmenvError
from rocmenv.base.files import exchange, replace_file
from rocmenv.base.locking import locked
from rocmenv.base.results import Reporter
from rocmenv.base.venv import Venv

STORE_NAME = ".rocmenv"
ORIGINAL = "original"  # a venv that someone else made, kept by `doctor --fix`; it works only at the link's path


def link_of(path: Path) -> Path:
    """A generation's own path, as activation gives it, stands for its environment."""
    return path.parents[2] / path.parent.name if path.parent.parent.name == STORE_NAME else path


class Generations:
    def __init__(self, link: Path) -> None:
        self.link = link
        self.store = link.parent / STORE_NAME / link.name
        self.brought = self.store / "brought"  # by a lock or a bundle: Pythons, rocmenv, a profile

    @property
    def current(self) -> Path | None:
        if not self.link.is_symlink():
            return None
        target = self.link.parent / self.link.readlink()
        return target if target.parent == self.store and (target / "bin").is_dir() else None

    @property
    def foreign(self) -> Path | None:
        """A venv that someone else made, at the link's path."""
        return self.link if not self.link.is_symlink() and Venv(self.link).is_venv else None

    @property
    def is_managed(self) -> bool:
        return self.link.is_symlink() and (self.link.parent / self.link.readlink()).parent == self.store

    def all(self) -> list[Path]:
        numbered = (path for path in self.store.glob("*") if path.name.isdecimal())
        return sorted(numbered, key=lambda path: int(path.name))

    def linked(self) -> set[Path]:
        """Those that a link beside this one leads to, as after `mv .venv .venv.old`."""
        with os.scandir(self.link.parent) as entries:
            targets = {self.link.parent / os.readlink(entry) for entry in entries if entry.is_symlink()}
        return {target for target in targets if target.parent == self.store}

    def locked(self, reporter: Reporter) -> AbstractContextManager[None]:
        return locked(self.store, lambda: reporter.step(f"Waiting for another rocmenv to finish with {self.link}"))

    def begin(self) -> Path:
        """A number is never used twice: a killed run's uv may still be writing to its folder."""
        numbers = [int(path.stem) for path in self.store.iterdir() if path.stem.isdecimal()]
        generation = self.store / str(max(numbers, default=0) + 1)
        replace_file(self.store.parent / ".gitignore", "*\n")
        _marker(generation).touch()
        return generation

    def unfinished(self) -> list[Path]:
        """Never shown to the user, so all that they hold is rocmenv's."""
        begun = (marker.with_suffix("") for marker in self.store.glob("*.unfinished"))
        return [generation for generation in begun if generation != self.current]

    def discard(self, generation: Path) -> None:
        shutil.rmtree(generation, ignore_errors=True)
        if not generation.exists():
            _marker(generation).unlink(missing_ok=True)

    def switch(self, generation: Path) -> None:
        self.settle()
        draft = self.store / (ORIGINAL if self.foreign else "link")
        draft.unlink(missing_ok=True)
        draft.symlink_to(generation.relative_to(self.link.parent))
        if self.foreign:
            exchange(draft, self.link)
        else:
            if self.link.is_dir() and not self.link.is_symlink():
                self.link.rmdir()
            draft.replace(self.link)
        self.settle()

    def restore_original(self) -> None:
        exchange(self.store / ORIGINAL, self.link)
        (self.store / ORIGINAL).unlink()

    def settle(self) -> None:
        """A run can be killed between switching the link and this."""
        if current := self.current:
            _marker(current).unlink(missing_ok=True)

    def require_free(self) -> None:
        link = self.link
        if self.is_managed or not os.path.lexists(link):
            return
        if link.is_dir() and not link.is_symlink() and not os.listdir(link):
            if not (os.path.ismount(link) or link.samefile(".")):
                return
            summary = f"{link} would have to become a link, which a mount point or the current folder cannot."
            raise RocmenvError("not-our-folder", summary, f"Name a folder inside it: --venv {link / 'venv'}")
        hint = "Choose another path with --venv."
        if Venv(link).is_venv:
            hint += " To turn that venv into a ROCm one, run `rocmenv doctor --fix` on it."
        raise RocmenvError("not-our-folder", f"{link} exists, and rocmenv did not make it.", hint)


def _marker(generation: Path) -> Path:
    return generation.with_suffix(".unfinished")
