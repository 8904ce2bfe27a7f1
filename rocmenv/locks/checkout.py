"""An application's checkout: recorded in a lock, copied into a bundle, and had again on another machine."""

import hashlib
import os
import shutil
from pathlib import Path

from msgspec.structs import replace
from packaging.pylock import Package

from rocmenv.base.errors import RocmenvError, UsageError
from rocmenv.base.files import data_dir, file_sha256
from rocmenv.indexes.git import fetch_commit, git_output, landing
from rocmenv.install.lockfile import map_addresses
from rocmenv.locks.format import Lock, LockedCheckout
from rocmenv.locks.validate import unmirrored
from rocmenv.session import Session


def _is_project_in(folder: str, package: Package) -> bool:
    directory = package.directory
    return bool(folder and directory and directory.editable is not None and Path(directory.path).is_relative_to(folder))


def recorded_checkout(lock: Lock, base: Path, session: Session) -> tuple[LockedCheckout | None, list[str]]:
    """How a lock in `base` names its checkout, and the warnings about that."""
    if not (checkout := lock.tool.checkout):
        return None, []
    folder = Path(checkout.path)
    url = unmirrored(git_output(folder, "config", "remote.origin.url"), session.config.mirrors)
    commit = git_output(folder, "rev-parse", "HEAD")
    if folder.is_relative_to(base) and not folder.is_relative_to(data_dir().resolve()):
        return replace(checkout, name=lock.tool.app or checkout.name), []
    warnings = []
    if not (url and commit):
        warnings.append(f"{folder} has no origin to fetch it from, so `setup` will need --checkout.")
    elif git_output(folder, "status", "--porcelain", "--untracked-files=no"):
        warnings.append(f"The lock names commit {commit[:12]}, and so lacks the changes in {folder}.")
    holds_projects = any(_is_project_in(checkout.path, package) for package in lock.packages)
    return replace(checkout, path=checkout.path if holds_projects else "", url=url, commit=commit), warnings


def copy_checkout(checkout: LockedCheckout, destination: Path) -> LockedCheckout:
    """Copy what git tracks into a bundle. Models, outputs and tokens lie beside it, and stay behind."""
    folder, digest = Path(checkout.path), hashlib.sha256()
    names = git_output(folder, "ls-files", "-z", "--recurse-submodules").split("\0")[:-1]
    if not names:
        summary = f"{folder} is not a git checkout, so its code cannot be told from your models and outputs."
        raise RocmenvError("no-checkout", summary, "Run `git init` there, and `git add` the code.")
    for name in names:
        source = folder / name
        if source.is_symlink() or source.is_file():
            (destination / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(source, destination / name, follow_symlinks=False)
            digest.update(ascii((name, os.readlink(source) if source.is_symlink() else file_sha256(source))).encode())
    return replace(checkout, path=str(destination), commit=digest.hexdigest())


def checkout_path(lock: Lock, own: str) -> Path | None:
    """Where the checkout is to be: the user's own, the one with the lock, or one that rocmenv keeps for good."""
    checkout = lock.tool.checkout
    if own and not (checkout and Path(own).is_dir()):
        summary = f"{own} is not a folder." if checkout else "This lock's application does not run from a checkout."
        raise UsageError("no-checkout" if checkout else "needless-option", summary, "Correct or leave out --checkout.")
    if not checkout:
        return None
    is_bundled = bool(lock.tool.python)
    if own or (checkout.path and not is_bundled and Path(checkout.path).is_dir()):
        return Path(own or checkout.path)
    if not (checkout.commit and (checkout.url or is_bundled)):
        named = checkout.path or "the lock names none that"
        summary = f"{lock.tool.app} runs from a checkout, and {named} is not here."
        raise UsageError("no-checkout", summary, "Clone it, and name the clone with --checkout.")
    folder = (data_dir() / "checkouts").resolve()
    if git_output(folder / checkout.name, "rev-parse", "HEAD") == checkout.commit:
        return folder / checkout.name
    return folder / f"{checkout.name.removesuffix(f'-{checkout.commit[:12]}')}-{checkout.commit[:12]}"


def commit_warnings(checkout: LockedCheckout, folder: Path) -> list[str]:
    commit = git_output(folder, "rev-parse", "HEAD") if checkout.url else ""
    if commit in ("", checkout.commit):
        return []
    return [f"{folder} is at commit {commit[:12]}, and the lock was made at {checkout.commit[:12]}."]


def with_checkout_at(lock: Lock, checkout: LockedCheckout, folder: Path) -> Lock:
    """The lock with its checkout, and the projects in it, moved to `folder`."""

    def moved(path: str) -> str:
        return str(folder / Path(path).relative_to(checkout.path))

    packages = (map_addresses(it, "path", moved) if _is_project_in(checkout.path, it) else it for it in lock.packages)
    return Lock(tuple(packages), replace(lock.tool, checkout=replace(checkout, path=str(folder))))


def obtain_checkout(checkout: LockedCheckout, folder: Path, session: Session) -> None:
    """Fetch or copy the checkout unless it is there. It appears only when whole."""
    if folder.exists():
        return
    config = session.config
    with landing(folder) as draft:
        if checkout.url:
            session.reporter.step(f"Fetching {checkout.url}")
            fetch_commit(config.mirrored(checkout.url), checkout.commit, draft, session.reporter, config.mirrors)
        else:
            shutil.copytree(checkout.path, draft, symlinks=True)
