"""Tells the packages that rocmenv installed from those that the user did."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

from packaging.pylock import Package

from rocmenv.base.errors import RocmenvError
from rocmenv.base.requirements import same_version
from rocmenv.contents.distributions import Distribution
from rocmenv.environment.environment import LOCK_NAME
from rocmenv.environment.receipt import FORMAT, Receipt, is_moved
from rocmenv.install.delta import origins_of
from rocmenv.install.lockfile import files_of
from rocmenv.install.resolution import Resolution
from rocmenv.locks.format import read_lock, resolution_of


def installed_origins(venv: Path, receipt: Receipt | None, installed: Iterable[Distribution]) -> dict[str, str]:
    """For each package that is as rocmenv installed it, the origin that `install.delta` gave it."""
    installed, inferred = tuple(installed), {}
    if receipt and receipt.format < FORMAT:
        with contextlib.suppress(RocmenvError, OSError):  # without its lock, every package may be the user's
            inferred = _inferred_origins(venv, receipt, installed)
    return inferred | {found.name: origin for found in installed if (origin := found.origin) is not None}


def _inferred_origins(venv: Path, receipt: Receipt, installed: Iterable[Distribution]) -> dict[str, str]:
    """Format 1 marked nothing. It installed with uv and then wrote the lock, so any later install is the user's."""
    resolution, locked_at = resolution_of(read_lock(venv / LOCK_NAME)), (venv / LOCK_NAME).stat().st_mtime_ns
    origins, versions = origins_of(resolution), {package.name: package.version for package in receipt.packages}
    # A copy may have lost the files' times. Nobody builds these at the very same version.
    evident = {*resolution.stack_names, *(it.name for it in resolution.recipe.projects)}

    def is_ours(found: Distribution) -> bool:
        if found.name in receipt.kept or found.installer != "uv":
            return False
        is_older = (found.path / "INSTALLER").stat().st_mtime_ns <= locked_at
        is_version = found.name in versions and same_version(found.version, versions[found.name])
        return is_version and (is_older or (found.name in evident and is_moved(venv, receipt)))

    return {found.name: origins[found.name] for found in installed if found.name in origins and is_ours(found)}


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
