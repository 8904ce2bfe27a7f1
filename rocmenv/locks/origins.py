"""Tells the packages that rocmenv installed from those that the user did."""

from collections.abc import Iterable
from pathlib import Path

from packaging.pylock import Package

from rocmenv.contents.distributions import Distribution
from rocmenv.environment.environment import LOCK_NAME
from rocmenv.environment.receipt import Receipt
from rocmenv.install.lockfile import files_of
from rocmenv.install.resolution import Resolution
from rocmenv.locks.format import read_lock


def installed_origins(venv: Path, receipt: Receipt | None, installed: Iterable[Distribution]) -> dict[str, str]:
    """For each package that is as rocmenv installed it, the origin that `install.delta` gave it."""
    return {found.name: origin for found in installed if (origin := found.origin) is not None}


def with_other_files(venv: Path, resolution: Resolution) -> set[str]:
    """The packages for which a resolution allows none of the files that the environment's were installed from."""
    if not (venv / LOCK_NAME).exists():
        return set()
    before: dict[str, set[str]] = {package.name: _hashes(package) for package in read_lock(venv / LOCK_NAME).packages}
    wanted: dict[str, set[str]] = {package.name: _hashes(package) for package in resolution.locked}
    wanted |= {file.name: {file.sha256} - {""} for file in resolution.stack}
    return {name for name, hashes in wanted.items() if hashes and before.get(name) and hashes.isdisjoint(before[name])}


def _hashes(package: Package) -> set[str]:
    return {digest for file in files_of(package) if (digest := file.hashes.get("sha256"))}
