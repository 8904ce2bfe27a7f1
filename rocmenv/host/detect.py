"""Finds the GPUs, and selects those that an environment is built for. The kernel is asked before rocminfo."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from rocmenv.base.errors import UsageError
from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.gpus import GpuTarget
from rocmenv.host.linux import ChipTable, with_kernel_gpus
from rocmenv.host.machine import Gpu, Machine, WhyNot, after_masks, masks_in_force
from rocmenv.host.rocminfo import parse_rocminfo
from rocmenv.host.system import DXG, ROOT, ask_rocminfo, ask_windows, blocked_device, read_system

ONLY_SOURCE_TIMEOUT = 15.0
SECOND_OPINION_TIMEOUT = 3.0


def read_machine(
    catalog: Catalog,
    root: Path = ROOT,
    environ: Mapping[str, str] = os.environ,
    *,
    rocminfo: Literal["for-targets", "for-names", "always"] = "for-targets",
) -> Machine:
    """Detect this machine. rocminfo runs only if the kernel leaves open what the `rocminfo` argument names."""
    chips, system = ChipTable(catalog.targets), read_system(root, environ)
    machine = _under_wsl(system, chips, root, environ) if system.wsl else with_kernel_gpus(system, chips, root)
    usable = machine.usable
    open_question = any(gpu.gfx not in catalog.targets or (rocminfo == "for-names" and not gpu.name) for gpu in usable)
    # A sandbox may pass /dev/kfd through and hide sysfs.
    no_kernel_view = not machine.gpus and (not machine.blocked or not machine.driver_loaded)
    if not system.wsl and (open_question or no_kernel_view or (usable and rocminfo == "always")):
        machine = _with_rocminfo(machine, chips, root, environ)
    named = [gpu if gpu.name else replace(gpu, name=chips.products(gpu.gfx)) for gpu in machine.gpus]
    return replace(machine, gpus=select(named, catalog.targets, machine.variables))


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
    gpus = list(ChipTable(catalog.targets).from_agents(report.gpus))
    return Machine(
        gpus=select(gpus, catalog.targets, {}),
        wsl=report.wsl,
        saved=True,
        driver_loaded=report.outcome != "not-loaded",
        blocked=(report.kfd,) if report.kfd else (),
        rocminfo=report.outcome,
        rocminfo_said=report.said,
    )


def _with_rocminfo(machine: Machine, chips: ChipTable, root: Path, environ: Mapping[str, str]) -> Machine:
    only_source = not machine.gpus and not machine.blocked
    report = ask_rocminfo(machine, root, environ, ONLY_SOURCE_TIMEOUT if only_source else SECOND_OPINION_TIMEOUT)
    machine = replace(machine, rocminfo=report.outcome, rocminfo_said=report.said)
    if machine.gpus:
        # Matched by node, not by order: rocminfo leaves out a GPU that is newer than its runtime.
        agents = {(agent.node, agent.pci_id): agent for agent in report.gpus}
        gpus = (_with_agent(gpu, agents.get((gpu.node, gpu.pci_id)), chips) for gpu in machine.gpus)
        return replace(machine, gpus=tuple(gpus))
    if not report.gpus:
        return machine
    return replace(machine, gpus=tuple(chips.from_agents(report.gpus)), driver_loaded=True, blocked=())


def _with_agent(gpu: Gpu, agent: Gpu | None, chips: ChipTable) -> Gpu:
    """Fill in from rocminfo what the kernel left open."""
    if agent is None:
        return gpu
    known = chips.gpu(gpu.pci_id, gfx=gpu.gfx or agent.gfx, apu=gpu.integrated or agent.integrated)
    return replace(gpu, gfx=known.gfx, integrated=known.integrated, name=gpu.name or agent.name)


def _under_wsl(system: Machine, chips: ChipTable, root: Path, environ: Mapping[str, str]) -> Machine:
    if problem := blocked_device(root, DXG):
        return replace(system, blocked=(problem,))
    machine = _with_rocminfo(system, chips, root, environ)
    if machine.gpus:
        return machine
    windows = ask_windows(root, environ, ONLY_SOURCE_TIMEOUT)
    gpus = [chips.gpu(adapter.pci_id, name=adapter.name) for adapter in windows.adapters]
    # A rocminfo that is absent, hangs or crashes says nothing about the runtime that comes in the wheels.
    runtime_has_none = machine.rocminfo in ("whole", "unsupported", "no-adapter")
    # An iGPU that is alone gets its chance, since a later runtime may list it.
    listed = [place for place, gpu in enumerate(gpus) if not chips.is_left_out_under_wsl(gpu)] or range(len(gpus))
    indexes = {} if runtime_has_none else {place: index for index, place in enumerate(listed)}
    gpus = [
        replace(gpu, index=indexes.get(place), why_not="" if place in indexes else "not-in-runtime")
        for place, gpu in enumerate(gpus)
    ]
    return replace(machine, gpus=tuple(gpus), nvidia=windows.nvidia)


def select(gpus: Sequence[Gpu], targets: Mapping[str, GpuTarget], variables: Mapping[str, str]) -> tuple[Gpu, ...]:
    """Mark the best of the GPUs that the masks leave as selected, and give each of the others its reason."""
    uuids = Counter(gpu.uuid for gpu in gpus)  # the partitions of a card share one, which no mask can then use
    gpus = [gpu if uuids[gpu.uuid] == 1 else replace(gpu, uuid="") for gpu in gpus]
    visible = after_masks([gpu for gpu in gpus if gpu.index is not None], variables)
    devices = {gpu.index: device for device, gpu in enumerate(visible)}
    # A discrete card with a broken driver still counts: the iGPU would be a silent fallback. A mask is a choice.
    broken = [] if masks_in_force(variables) else [gpu for gpu in gpus if gpu.lacks_driver]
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
    """The ROCR_VISIBLE_DEVICES that leaves only these."""
    return ",".join(str(gpu.index) for gpu in gpus)
