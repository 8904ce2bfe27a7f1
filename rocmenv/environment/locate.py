"""Finds environments: from what the user typed, and those that `list` and `prune` know."""

import contextlib
import hashlib
import os
import re
import shlex
from pathlib import Path

from rocmenv.base.errors import RocmenvError, UsageError
from rocmenv.base.files import data_dir
from rocmenv.base.venv import Venv
from rocmenv.environment.generations import Generations, link_of
from rocmenv.environment.receipt import Receipt, read_receipt


def named_folder() -> Path:
    return data_dir() / "envs"


def named_path(name: str) -> Path:
    return named_folder() / re.sub(r"[\W_]+", "-", name.lower()).strip("-")


def typed_path(text: str) -> Path:
    """Absolute, with every link resolved but the last, which may be the one that rocmenv switches."""
    path = Path(os.path.expanduser(text)).absolute()
    return link_of(path.resolve() if path.name == ".." else path.parent.resolve() / path.name)


def name_of(link: Path) -> str:
    """What to type for it."""
    return (
        link.name if link.parent == named_folder().resolve() and named_path(link.name).name == link.name else str(link)
    )


def default_environment() -> Path | None:
    choices = (os.environ.get("VIRTUAL_ENV"), ".venv", "venv")
    return next((_followed(path) for path in map(typed_path, filter(None, choices)) if path.is_dir()), None)


def _followed(path: Path) -> Path:
    """The user's own link to an environment stands for it."""
    if not path.is_symlink() or Generations(path).is_managed:
        return path
    link = link_of(Path(os.path.realpath(path)))
    return link if Generations(link).current == Path(os.path.realpath(path)) else path


def _has_traces(link: Path) -> bool:
    return link.is_symlink() or Generations(link).store.is_dir()


def locate(typed: str | None, *, even_deleted: bool = False) -> Path:
    """Any venv, whoever made it. For one of rocmenv's, the link to its current generation."""
    if not typed:
        if found := default_environment():
            return found
        summary = "No venv is active, and there is no .venv or venv in this folder."
        raise UsageError("no-environment", summary, "Name one; `rocmenv list` shows them.")
    is_name = "/" not in typed and typed[0].isalnum() and not Path(typed, "pyvenv.cfg").exists()
    exists = _has_traces if even_deleted else Path.is_symlink
    if is_name and exists(named_path(typed)):
        return typed_path(str(named_path(typed)))
    path = typed_path(typed)
    if not Venv(path).is_venv and ((path / ".venv").is_dir() or exists(path / ".venv")):
        return _followed(path.resolve() / ".venv")
    if not (path.is_dir() or exists(path)):
        raise UsageError("unknown-environment", f"There is no environment {typed}.", "`rocmenv list` shows them.")
    return _followed(path)


def register(link: Path) -> None:
    """A link for each, so that two runs never write one file. It is only a convenience, so it may fail."""
    with contextlib.suppress(OSError):
        _entry(link).parent.mkdir(parents=True, exist_ok=True)
        _entry(link).symlink_to(link)


def unregister(link: Path) -> None:
    with contextlib.suppress(OSError):
        _entry(link).unlink()


def registered() -> list[Path]:
    """Whether or not they are still there."""
    elsewhere = (entry.readlink() for entry in data_dir().glob("known/*") if entry.is_symlink())
    return sorted({*named_folder().resolve().glob("[!.]*"), *elsewhere})


def known_environments() -> list[Generations]:
    reachable = (link for link in registered() if os.path.exists(link))
    return [generations for generations in map(Generations, reachable) if generations.current]


def _entry(link: Path) -> Path:
    return data_dir() / "known" / hashlib.sha256(os.fsencode(link)).hexdigest()[:16]


def own_receipt(generations: Generations) -> Receipt:
    venv = generations.current
    if venv and (receipt := read_receipt(venv)):
        return receipt
    if generations.is_managed and not venv:
        hint = "Run its `rocmenv setup` command again, or `rocmenv remove` it."
        raise RocmenvError("environment-gone", f"The files of {generations.link} have been deleted.", hint)
    raise not_ours(generations)


def not_ours(generations: Generations) -> RocmenvError:
    link, hint = generations.link, "`rocmenv list` shows the environments that it made."
    if Venv(link).is_venv:
        hint = f"`rocmenv doctor {shlex.quote(str(link))} --fix` can take over a venv that someone else made."
    return RocmenvError("not-our-folder", f"rocmenv did not make {link}, and leaves it alone.", hint)
