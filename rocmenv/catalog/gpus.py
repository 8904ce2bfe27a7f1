"""GPU targets, and the combinations of GPU, stack and system that install and then do not work."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from msgspec import Struct

from rocmenv.catalog.load import CatalogFile, Gfx, GfxGlob, Number, Sourced

GFX = re.compile(r"gfx(?:[6-9]|[1-9][0-9])[0-9a-f]{2}\b")


class GpuTarget(Sourced, frozen=True, kw_only=True):
    family: str = ""  # "RDNA 3"
    products: tuple[str, ...] = ()
    integrated: bool = False
    pci_ids: tuple[int, ...] = ()
    accelerator_apu_ids: tuple[int, ...] = ()  # integrated chips of a target that is otherwise discrete
    wsl_ids: tuple[int, ...] = ()  # of an integrated target: the chips that the runtime lists under WSL
    overrides: tuple[Gfx, ...] = ()  # whose kernels it can run where a stack lacks its own, best first
    override_warning: str = ""
    features: tuple[Literal["bf16", "fp8", "flash-attention"], ...] = ()  # in hardware, or in torch's own kernels
    unsupported: str = ""  # set where no ROCm build of torch can run: the nearest thing that works
    needs_pcie_atomics: bool = False  # the kernel may refuse it without them
    kernel: Number | None = None  # the first Linux that drives it
    fixed_kernels: tuple[str, ...] = ()  # compute needs one of these: mainline first, then distributions' backports
    bad_mes_firmware: tuple[int, ...] = ()


def load_targets(folders: tuple[Path, ...]) -> dict[str, GpuTarget]:
    file = CatalogFile(folders, "gpus.toml", "gpu")
    targets = file.entries("gpu", GpuTarget)
    for gfx, target in targets.items():
        if not GFX.fullmatch(gfx):
            raise file.error("gpu", gfx, "", "That is not a target's name", "Write it as rocminfo does: gfxNNNN.")
        for other in target.overrides:
            file.check_reference("gpu", gfx, "overrides", other, targets)
    return targets


def targets_by_pci_id(targets: Mapping[str, GpuTarget]) -> dict[int, str]:
    return {id: gfx for gfx, target in targets.items() for id in target.pci_ids + target.accelerator_apu_ids}


def gfx_name(major: int, minor: int, stepping: int) -> str:
    return f"gfx{major}{minor:x}{stepping:x}"


def override_value(gfx: str) -> str:
    """The HSA_OVERRIDE_GFX_VERSION that asks for this target's kernels."""
    return f"{gfx[3:-2]}.{int(gfx[-2], 16)}.{int(gfx[-1], 16)}"


def override_target(value: str) -> str:
    """The target that a value of HSA_OVERRIDE_GFX_VERSION asks for; empty if the runtime would reject the value."""
    match = re.fullmatch(r"\s*(\d{1,3})\.(\d{1,3})\.(\d{1,3})", value, re.ASCII)
    return gfx_name(*map(int, match.groups())) if match else ""


class KnownBad(Sourced, frozen=True, kw_only=True):
    """A combination that installs and then does not work. It holds where every condition that it states does."""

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
    package: str = ""  # it holds only where this package is installed, and so never for a stack
    version: str = ""  # that package's

    def __post_init__(self) -> None:
        self.check_specifiers("rocm", "torch", "glibc", "version")
        flags = (self.overridden, self.multi_gpu, self.wsl)
        if not any((self.gpus, self.beside, self.rocm, self.torch, self.glibc, self.package)) and set(flags) == {None}:
            raise ValueError("It needs a condition, such as `gpus` or `rocm`, or it would hold for every stack")


class Combination(Struct, frozen=True, kw_only=True):
    """The facts that a KnownBad is tested against. No condition holds on one that is left empty."""

    targets: tuple[str, ...]  # the GPUs' own, whatever the override; empty for the CPU
    torch: str = ""  # without the local version
    rocm: str = ""  # as in the local version: "10.1.0", not HIP's 7.16
    overridden: bool = False
    gpu_count: int = 1
    other_targets: tuple[str, ...] = ()
    glibc: str = ""
    wsl: bool = False
    package: str = ""  # an installed one, with its version
    version: str = ""


def matching(entries: dict[str, KnownBad], now: Combination) -> dict[str, KnownBad]:
    """The entries that hold for a combination. None does on the CPU."""
    return {
        id: entry
        for id, entry in entries.items()
        if now.targets
        and entry.package == now.package
        and entry.matches(gpus=now.targets, beside=now.other_targets, multi_gpu=now.gpu_count > 1, wsl=now.wsl)
        and entry.matches(
            rocm=now.rocm, torch=now.torch, glibc=now.glibc, overridden=now.overridden, version=now.version
        )
    }


def load_known_bad(folders: tuple[Path, ...]) -> dict[str, KnownBad]:
    entries = CatalogFile(folders, "known_bad.toml", "bad").entries("bad", KnownBad)
    return {id: entry for id, entry in entries.items() if entry.effect != "ignore"}
