"""`rocmenv prune`: what changes have replaced, and downloads that no environment needs."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from rocmenv.base.errors import RocmenvError
from rocmenv.base.files import cache_dir, scratch_root
from rocmenv.base.locking import in_use
from rocmenv.base.native import native
from rocmenv.base.results import Reporter
from rocmenv.config.config import IndexConfig
from rocmenv.environment.copies import old_copies
from rocmenv.environment.environment import LOCK_NAME, Environment
from rocmenv.environment.journal import FILES
from rocmenv.environment.locate import known_environments, registered, unregister
from rocmenv.environment.undo import clear_record, delete_environment, is_not_own_build, is_replaceable, last_change
from rocmenv.indexes.wheel_cache import store_folder
from rocmenv.locks.format import read_lock, resolution_of
from rocmenv.uv.runner import Uv
from rocmenv.workflows.settling import retire_old_copies


class Pruned(Struct, frozen=True):
    copies: tuple[str, ...]  # records of what changes replaced
    downloads: tuple[str, ...]
    kept: tuple[str, ...]  # what is left of records in which the user has files


def prune(paths: list[Path], reporter: Reporter, *, everything: bool) -> Pruned:
    """Free space. `everything` adds what `rollback` needs, and the whole cache but for compiled wheels."""
    before: list[Path] = []
    for environment in map(Environment, paths or registered()):
        try:
            before += _prune_environment(environment, reporter, everything=everything)
        except (RocmenvError, OSError) as error:
            if paths:
                raise
            reporter.note(f"warning: {environment.path} is left alone: {error}")
    downloads = [] if paths else _prune_cache(reporter, everything=everything)
    copies, kept = (tuple(str(path) for path in before if path.exists() == stays) for stays in (False, True))
    return Pruned(copies, tuple(downloads), kept)


def _prune_environment(environment: Environment, reporter: Reporter, *, everything: bool) -> list[Path]:
    """Gives the records that it tried to delete."""
    if not (environment.is_managed or environment.store.is_dir()):
        unregister(environment.path)
        return []
    with environment.locked(reporter):
        retire_old_copies(environment, previous_too=everything)
        records = environment.records()
        if not os.path.lexists(environment.path):
            delete_environment(environment)
            return records
        if records and in_use(environment.path):
            reporter.note(f"{environment.path} is left alone, since a running process may need its earlier files.")
            return []
        old = [record for record in records if everything or record != last_change(environment)]
        for record in old:
            clear_record(record, is_not_own_build if everything else is_replaceable)
        return old


def _prune_cache(reporter: Reporter, *, everything: bool) -> list[str]:
    if not store_folder().is_dir():
        return []
    # Listed before the locks are tried, so that a job which starts afterwards keeps its folder.
    abandoned = list(scratch_root().glob("*"))
    if in_use(store_folder()) or (abandoned and in_use(scratch_root())):
        reporter.note("The downloads are left alone, since another rocmenv is using them.")
        return []
    needed = set() if everything else set(_needed())
    unused = [folder for folder in store_folder().iterdir() if folder.name not in needed]
    names = sorted(file.name for folder in unused for file in folder.glob("[!.]*") if file.is_file())
    spent = ["uv", "builds/sdists", "builds/logs", *(("repacked", "indexes") if everything else ())]
    for folder in (*unused, *abandoned, *(cache_dir() / name for name in spent)):
        native.remove_tree(folder, ignore_errors=True)
    # uv keeps each wheel unpacked too, and can forget it only by name. Installed copies are not affected.
    packages = sorted({name.partition("-")[0] for name in names})
    command = ["clean"] if everything else ["clean", "--", *packages] if packages else ["prune"]
    Uv(IndexConfig(), reporter).run(["cache", *command], doing="clearing uv's cache")
    return names


def _needed() -> Iterator[str]:
    """The stored wheels of every environment's stack, and of the one that its rollback would bring back."""
    for environment in known_environments():
        earlier = (*old_copies(environment.store), *(record / FILES for record in environment.records()))
        for folder in (environment.path, *earlier):
            with contextlib.suppress(RocmenvError):
                yield from (file.stored for file in resolution_of(read_lock(folder / LOCK_NAME)).stack)
