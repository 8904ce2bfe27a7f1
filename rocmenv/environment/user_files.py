"""What a user keeps inside a venv stays where it is, and the next generation reaches it by a link."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from rocmenv.contents.distributions import read_distributions
from rocmenv.environment.generations import STORE_NAME
from rocmenv.environment.guard import GUARD_FOLDER, carry_activation
from rocmenv.environment.receipt import LOCK_NAME, RECEIPT_NAME
from rocmenv.environment.variables import HOOK_FILES

TOP_FILES = ("pyvenv.cfg", "pip.conf", "CACHEDIR.TAG", ".gitignore", ".lock", "lib64", LOCK_NAME, RECEIPT_NAME)
TOP_FOLDERS = ("bin", "lib", "include", "share", "etc", "man", GUARD_FOLDER)
_SITE = "lib/python3*/site-packages"
_SCRIPTS = re.compile(r"([Aa]ctivate|deactivate|pydoc)([._]\w+)*|python[\d.t]*|\U0001d70bthon")


def carry_over(old: Path, new: Path, old_name: str, written: Collection[str] = ()) -> None:
    """`old_name` is what `old` will be called in the store."""
    strangers = [name for name in _loose(old) if name not in written and not os.path.lexists(new / name)]
    strangers = [name for name in strangers if (new / name).parent.is_dir()]
    installed = _installed(old) if strangers else set()
    for name in (name for name in strangers if name not in installed):
        is_link = _is_carried(old, name)
        (new / name).symlink_to(os.readlink(old / name) if is_link else _way_back(name) / old_name / name)
    carry_activation(old, new)


def scaffolding(venv: Path) -> set[Path]:
    """What making a venv puts into bin/ and site-packages, and no package owns."""
    scripts = {script for script in venv.glob("bin/*") if _SCRIPTS.fullmatch(script.name)}
    names = (*HOOK_FILES, "_virtualenv.py", "_virtualenv.pth")
    return scripts | {site / name for site in venv.glob(_SITE) for name in names}


def carried_links(venv: Path) -> list[Path]:
    return [venv / name for name in _loose(venv) if _is_carried(venv, name)]


def _loose(venv: Path) -> list[str]:
    top = [name for name in os.listdir(venv) if name not in (*TOP_FILES, *TOP_FOLDERS, STORE_NAME)]
    below = {path for pattern in ("bin/[!_]*", f"{_SITE}/*.pth", f"{_SITE}/*.py") for path in venv.glob(pattern)}
    return top + [str(path.relative_to(venv)) for path in below - scaffolding(venv)]


def _installed(venv: Path) -> set[str]:
    names = set()
    for site in venv.glob(_SITE):
        inside = site.relative_to(venv)
        for name in (name for found in read_distributions(site) for name in found.files):
            path = os.path.normpath(inside / name)
            names |= {path, path.partition("/")[0]}
    return names


def _way_back(name: str) -> Path:
    return Path(*[".."] * len(Path(name).parts))


def _is_carried(venv: Path, name: str) -> bool:
    if not (venv / name).is_symlink():
        return False
    target, depth = (venv / name).readlink().parts, len(Path(name).parts)
    return Path(*target[:depth]) == _way_back(name) and Path(*target[depth + 1 :]) == Path(name)
