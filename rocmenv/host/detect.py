"""Finds the GPUs, and selects those that an environment is built for.

Only `read_machine` asks which system this is. All that follows goes by `Machine.system`, so it can be replayed.
"""

import os
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from rocmenv.base.errors import UsageError
from rocmenv.base.system import SYSTEM
from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.gpus import GpuTarget
from rocmenv.host.chips import ChipTable
from rocmenv.host.machine import HIP_MASK, OVERRIDE, Ask, Gpu, Machine, WhyNot, after_masks, masks_in_force
from rocmenv.host.rocminfo import parse_rocminfo
from rocmenv.host.system import ROOT

if SYSTEM == "windows":
    from rocmenv.host.windows import read_gpus
else:
    from rocmenv.host.linux import read_gpus


def read_machine(
    catalog: Catalog,
    root: Path = ROOT,
    environ: Mapping[str, str] = os.environ,
    *,
    rocminfo: Ask = "for-targets",
    venv: Path | None = None,
) -> Machine:
    """Detect this machine. The runtime, that of `venv` if it has one, is asked only for what `rocminfo` names."""
    return with_selection(read_gpus(ChipTable(catalog.targets), root, environ, rocminfo, venv), catalog)


def with_selection(machine: Machine, catalog: Catalog) -> Machine:
    chips = ChipTable(catalog.targets)
    named = tuple(gpu if gpu.name else replace(gpu, name=chips.products(gpu.gfx)) for gpu in machine.gpus)
    return replace(machine, gpus=select(replace(machine, gpus=named), catalog.targets))


def machine_from_rocminfo(text: str, catalog: Catalog, source: str = "The text") -> Machine:
    """Another machine, as far as its saved output shows it. Nothing of this machine is read."""
    report = parse_rocminfo(text)
    if report.outcome == "empty":
        hint = "Save it with `rocminfo > rocminfo.txt 2>&1`."
        raise UsageError("not-rocminfo", f"{source} holds no output of rocminfo.", hint)
    if report.runs_differ:
        hint = "Keep one of them, from `Agent 1` to `*** Done ***`."
        raise UsageError("ambiguous-rocminfo", f"{source} holds several outputs of rocminfo, which differ.", hint)
    if report.outcome == "cut" and not report.gpus:
        hint = "Save all of it, down to `*** Done ***`."
        raise UsageError("incomplete-rocminfo", f"{source} ends before rocminfo lists any GPU.", hint)
    gpus = tuple(ChipTable(catalog.targets).from_agents(report.gpus))
    return Machine(
        gpus=select(Machine(gpus=gpus), catalog.targets),
        wsl=report.wsl,
        saved=True,
        driver_loaded=report.outcome != "not-loaded",
        blocked=(report.kfd,) if report.kfd else (),
        rocminfo=report.outcome,
        rocminfo_said=report.said,
    )


def select(machine: Machine, targets: Mapping[str, GpuTarget]) -> tuple[Gpu, ...]:
    """Mark the best of the GPUs that the masks leave as selected, and give each of the others its reason."""
    uuids = Counter(gpu.uuid for gpu in machine.gpus)  # the partitions of a card share one, which no mask can then use
    gpus = [gpu if uuids[gpu.uuid] == 1 else replace(gpu, uuid="") for gpu in machine.gpus]
    visible = after_masks([gpu for gpu in gpus if gpu.index is not None], machine.variables, machine.system)
    devices = {gpu.index: device for device, gpu in enumerate(visible)}
    # A discrete card with a broken driver still counts: the iGPU would be a silent fallback. A mask is a choice.
    broken = [] if masks_in_force(machine.variables) else [gpu for gpu in gpus if gpu.lacks_driver]
    best = max((_rank(gpu, targets) for gpu in visible + broken), default=(False, False))

    def judged(gpu: Gpu) -> Gpu:
        why_not = gpu.why_not or (_why_not(_rank(gpu, targets), best) if gpu.index in devices else "masked")
        return replace(gpu, selected=not why_not, why_not=why_not, device=devices.get(gpu.index))

    return tuple(map(judged, gpus))


def is_display(gpu: Gpu, targets: Mapping[str, GpuTarget]) -> bool:
    """Whether it is an iGPU. An APU of a target that also comes as cards is a data-centre accelerator."""
    return gpu.integrated and (gpu.gfx not in targets or targets[gpu.gfx].integrated)


def _rank(gpu: Gpu, targets: Mapping[str, GpuTarget]) -> tuple[bool, bool]:
    return not targets.get(gpu.gfx, GpuTarget()).unsupported, not is_display(gpu, targets)


def _why_not(rank: tuple[bool, bool], best: tuple[bool, bool]) -> WhyNot:
    if rank == best:
        return ""
    return "display" if rank[1] < best[1] else "unsupported"


def mask_for(gpus: Sequence[Gpu]) -> str:
    """The value of `Machine.mask` that leaves only these."""
    return ",".join(str(gpu.index) for gpu in gpus)


def fixed_variables(machine: Machine, targets: Collection[str], override: str) -> dict[str, str]:
    """The variables that give an environment its GPUs, where its start-up hook cannot list them: WSL and Windows."""
    ours = [gpu for gpu in machine.usable if gpu.gfx in targets]
    variables = {machine.mask: mask_for(ours) if len(ours) < len(machine.usable) else ""}
    if machine.system == "linux":
        variables = {"HSA_ENABLE_DXG_DETECTION": "1", OVERRIDE: override} | variables
    return {name: value for name, value in variables.items() if value}


def is_stale_mask(
    stored: Mapping[str, str], targets: Collection[str], machine: Machine, again: Callable[[], Machine]
) -> bool:
    """Whether the GPUs were renumbered since HIP's mask was stored. `again` asks the runtime that gave it."""

    def differs(now: Machine) -> bool:
        return fixed_variables(now, targets, "").get(HIP_MASK) != stored.get(HIP_MASK)

    return differs(machine) and differs(again())
