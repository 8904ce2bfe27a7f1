"""Combinations of GPU, stack and system that install and then do not work."""

from pathlib import Path
from typing import Literal

from msgspec import Struct

from rocmenv.catalog.conditions import among, within
from rocmenv.catalog.load import load_entries
from rocmenv.catalog.validate import CatalogFile, GfxGlob, Sourced, check_specifiers


class KnownBad(Sourced, frozen=True, kw_only=True):
    """Holds where every condition that it states does."""

    summary: str
    instead: str = ""
    effect: Literal["exclude", "avoid", "warn", "ignore"] = "exclude"  # "avoid": only where no other stack serves

    gpus: tuple[GfxGlob, ...] = ()  # some selected GPU is among these
    beside: tuple[GfxGlob, ...] = ()  # the same for a GPU that is in the machine but not selected
    rocm: str = ""
    torch: str = ""
    glibc: str = ""
    overridden: bool | None = None
    multi_gpu: bool | None = None
    wsl: bool | None = None

    def __post_init__(self) -> None:
        check_specifiers(self, "rocm", "torch", "glibc")
        flags = (self.overridden, self.multi_gpu, self.wsl)
        if not any((self.gpus, self.beside, self.rocm, self.torch, self.glibc)) and set(flags) == {None}:
            raise ValueError("It needs a condition, such as `gpus` or `rocm`, or it would hold for every stack")


class Combination(Struct, frozen=True, kw_only=True):
    """What is not known is left empty, and then no condition on it holds."""

    targets: tuple[str, ...]  # the GPUs' own, whatever the override; empty for the CPU
    torch: str = ""  # without the local version
    rocm: str = ""  # as in the local version: "10.1.0", not HIP's 7.16
    overridden: bool = False
    gpu_count: int = 1
    other_targets: tuple[str, ...] = ()
    glibc: str = ""
    wsl: bool = False


def matching(entries: dict[str, KnownBad], now: Combination) -> dict[str, KnownBad]:
    return {id: entry for id, entry in entries.items() if now.targets and _holds(entry, now)}


def _holds(entry: KnownBad, now: Combination) -> bool:
    return (
        (not entry.gpus or any(among(target, entry.gpus) for target in now.targets))
        and (not entry.beside or any(among(target, entry.beside) for target in now.other_targets))
        and entry.overridden in (None, now.overridden)
        and entry.multi_gpu in (None, now.gpu_count > 1)
        and entry.wsl in (None, now.wsl)
        and within(now.rocm, entry.rocm)
        and within(now.torch, entry.torch)
        and within(now.glibc, entry.glibc)
    )


def load_known_bad(folders: tuple[Path, ...]) -> dict[str, KnownBad]:
    file = CatalogFile(folders, "known_bad.toml")
    file.check_tables("bad")
    entries = load_entries(folders, file.name, "bad", KnownBad)
    return {id: entry for id, entry in entries.items() if entry.effect != "ignore"}
