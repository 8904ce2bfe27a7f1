"""GPU targets: which chips each covers, what it can do, and whose kernels it can borrow."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from rocmenv.catalog.load import load_entries
from rocmenv.catalog.validate import CatalogFile, Gfx, Number, Sourced

GFX = re.compile(r"gfx(?:[6-9]|[1-9][0-9])[0-9a-f]{2}\b")


class Target(Sourced, frozen=True, kw_only=True):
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


def load_targets(folders: tuple[Path, ...]) -> dict[str, Target]:
    targets = load_entries(folders, "gpus.toml", "gpu", Target)
    file = CatalogFile(folders, "gpus.toml")
    CatalogFile(folders[1:], file.name).check_tables("gpu")
    for gfx, target in targets.items():
        if not GFX.fullmatch(gfx):
            raise file.mistake("gpu", gfx, "", "That is not a target's name", "Write it as rocminfo does: gfxNNNN.")
        for other in target.overrides:
            file.check_reference("gpu", gfx, "overrides", other, targets)
    return targets


def targets_by_pci_id(targets: Mapping[str, Target]) -> dict[int, str]:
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
