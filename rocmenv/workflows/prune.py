"""`rocmenv prune`: old generations, and downloads that no environment needs."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from rocmenv.base.errors import RocmenvError
from rocmenv.base.files import cache_dir, scratch_root
from rocmenv.base.locking import in_use
from rocmenv.base.results import Reporter
from rocmenv.config.config import IndexConfig
from rocmenv.environment.cleanup import clear_store, delete_generation, is_wanted, outdated, previous_of
from rocmenv.environment.generations import ORIGINAL, Generations
from rocmenv.environment.locate import known_environments, registered, unregister
from rocmenv.environment.receipt import LOCK_NAME
from rocmenv.indexes.wheel_cache import store_folder
from rocmenv.locks.format import read_lock, resolution_of
from rocmenv.uv.runner import Uv


class Pruned(Struct, frozen=True):
    copies: tuple[str, ...]
    downloads: tuple[str, ...]
    kept: tuple[str, ...]  # what is left of copies in which the user has files


def prune(links: list[Path], reporter: Reporter, *, everything: bool) -> Pruned:
    """`everything` adds the copies that `rollback` needs, and the whole cache but for compiled wheels."""
    before: list[Path] = []
    for generations in map(Generations, links or registered()):
        try:
            before += _prune_environment(generations, reporter, everything=everything)
        except (RocmenvError, OSError) as error:
            if links:
                raise
            reporter.note(f"warning: {generations.link} is left alone: {error}")
    downloads = [] if links else _prune_cache(reporter, everything=everything)
    copies, kept = (tuple(str(path) for path in before if path.exists() == stays) for stays in (False, True))
    return Pruned(copies, tuple(downloads), kept)


def _prune_environment(generations: Generations, reporter: Reporter, *, everything: bool) -> list[Path]:
    if not generations.store.is_dir():
        unregister(generations.link)
        return []
    with generations.locked(reporter):
        return _prune_copies(generations, everything=everything)


def _prune_copies(generations: Generations, *, everything: bool) -> list[Path]:
    generations.settle()
    if not generations.current:
        before = generations.all()
        clear_store(generations)
        return before
    unfinished = generations.unfinished()
    for generation in unfinished:
        generations.discard(generation)
    further = (previous_of(generations), generations.store / ORIGINAL) if everything else ()
    unwanted = (one for one in further if one and one.is_dir() and not is_wanted(generations, one))
    old = dict.fromkeys([*outdated(generations), *unwanted])
    for generation in old:
        delete_generation(generation)
    return [*unfinished, *old]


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
    spent = ["builds/sdists", "builds/logs", *(("repacked", "indexes") if everything else ())]
    for folder in (*unused, *abandoned, *(cache_dir() / name for name in spent)):
        shutil.rmtree(folder, ignore_errors=True)
    # uv keeps each wheel unpacked too, and can forget it only by name. Installed copies are not affected.
    packages = sorted({name.partition("-")[0] for name in names})
    command = ["clean"] if everything else ["clean", "--", *packages] if packages else ["prune"]
    Uv(IndexConfig(), reporter).run(["cache", *command], doing="clearing uv's cache")
    return names


def _needed() -> Iterator[str]:
    for generations in known_environments():
        for generation in generations.all():
            with contextlib.suppress(RocmenvError):
                yield from (file.stored for file in resolution_of(read_lock(generation / LOCK_NAME)).stack)
