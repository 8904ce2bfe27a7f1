"""Checks on what lets a reachable GPU fail later: masks, overrides, memory, libraries and folders."""

import shlex
from collections import Counter
from collections.abc import Iterator

from rocmenv.base.results import Finding
from rocmenv.catalog.gpus import GpuTarget, override_target
from rocmenv.host.checks.finding import HostContext, described
from rocmenv.host.detect import is_display, mask_for
from rocmenv.host.facts import PAGE_BYTES
from rocmenv.host.machine import OVERRIDE, Gpu, is_override, masks_in_force, override_variable
from rocmenv.host.system import is_network_file_system, version_numbers

_SMALL_SHARE = 1 / 4  # of all memory; the kernel's default is a half
_SUGGESTED_SHARE = 3 / 4


def masks(host: HostContext) -> Iterator[Finding]:
    machine, names = host.machine, masks_in_force(host.machine.variables)
    if not names or not machine.usable:
        return
    asked = set(filter(None, machine.variables[names[-1]].split(",")))
    if machine.visible and len(asked) <= len(machine.visible):
        return
    evidence = [*host.assignments(*names), *(f"GPU {gpu.index} is {described(gpu)}" for gpu in machine.usable)]
    case = "partial" if machine.visible else "stacked" if len(names) > 1 else ""
    yield host.found("visible-devices-mask", evidence, case=case, variables=" ".join(names), **host.where_set(*names))


def overrides(host: HostContext) -> Iterator[Finding]:
    machine = host.machine
    for name in filter(is_override, machine.variables):
        gpus = [gpu for gpu in machine.usable if override_variable(gpu, machine.variables) == name]
        asked = override_target(machine.variables[name])
        if gpus and not asked:
            yield host.wrong_override(name, "malformed")
        else:
            yield from _misnamed(host, name, [(gpu, asked) for gpu in gpus])
    if machine.saved:
        yield from _misnamed(host, OVERRIDE, [(gpu, gpu.reported_gfx) for gpu in machine.gpus if gpu.reported_gfx])


def _misnamed(host: HostContext, variable: str, pairs: list[tuple[Gpu, str]]) -> Iterator[Finding]:
    """Check that each GPU can pass for the target that it is paired with."""
    known = host.catalog.targets
    wrong = [
        (gpu, asked)
        for gpu, asked in pairs
        if gpu.device is not None and gpu.gfx in known and asked not in (gpu.gfx, *known[gpu.gfx].overrides)
    ]
    if wrong:
        near = [_generation(known[gpu.gfx]) == _generation(host.target(asked)) for gpu, asked in wrong if gpu.selected]
        evidence = (f"{described(gpu)} is made to pass for {asked}" for gpu, asked in wrong)
        yield host.wrong_override(variable, "spare" if not near else "near" if all(near) else "", *evidence)


def _generation(target: GpuTarget) -> str:
    return target.family.partition(".")[0]


def support(host: HostContext) -> Iterator[Finding]:
    machine, id = host.machine, "unsupported-gpu"
    for gpu in {gpu.gfx: gpu for gpu in machine.visible or machine.selected}.values():
        target, evidence = host.catalog.targets.get(gpu.gfx), [described(gpu)]
        if gpu.selected and target is None:
            yield host.found(id, evidence, case="unknown", gpu=gpu.gfx or described(gpu))
        elif gpu.selected and target and target.unsupported:
            yield host.found(id, evidence, gpu=gpu.gfx, instead=target.unsupported)
        elif gpu.why_not == "unsupported" and machine.selected:
            yield host.found(id, evidence, case="beside", gpu=gpu.gfx, mask=mask_for(machine.selected))


def integrated_gpu(host: HostContext) -> Iterator[Finding]:
    machine, id = host.machine, "igpu-selected"
    seen = [f"torch's device {gpu.device} is {described(gpu)}" for gpu in machine.visible]
    hidden = [gpu for gpu in machine.gpus if gpu.why_not == "masked" and host.is_good_card(gpu)]
    if machine.selected and any(gpu.why_not == "display" for gpu in machine.gpus):
        yield host.found(id, seen, mask=mask_for(machine.selected))
    elif hidden and machine.selected and all(gpu.integrated for gpu in machine.selected):
        evidence = [*host.assignments(*masks_in_force(machine.variables)), *seen]
        evidence += [f"{described(gpu)} is hidden" for gpu in hidden]
        yield host.found(id, evidence, case="only", mask=mask_for(hidden))


def mixed_targets(host: HostContext) -> Iterator[Finding]:
    selected = host.machine.selected
    if len({gpu.gfx for gpu in selected}) > 1:
        largest = max(selected, key=lambda gpu: gpu.memory_bytes)
        mask = mask_for([gpu for gpu in selected if gpu.gfx == largest.gfx])
        yield host.found("mixed-gpu-archs", map(described, selected), mask=mask)


def apu_memory(host: HostContext) -> Iterator[Finding]:
    facts, machine, id = host.facts, host.machine, "apu-memory-limit"
    can_share = version_numbers(machine.kernel) >= version_numbers(host.catalog.faults[id].defaults["kernel"])
    for gpu in machine.selected:
        card = facts.cards.get(gpu.address)
        if not card or not card.vram_bytes or not is_display(gpu, host.catalog.targets):
            continue
        shared = min(card.gtt_bytes, facts.ttm_limit_bytes or card.gtt_bytes) if can_share else 0
        # Where KFD reports more than the carve-out, or far less, it has chosen the pool itself.
        chosen = gpu.memory_bytes and not card.vram_bytes / 2 < gpu.memory_bytes <= card.vram_bytes
        pool = gpu.memory_bytes if chosen else max(card.vram_bytes, shared)
        total = facts.ram_bytes + card.vram_bytes
        if pool < total * _SMALL_SHARE:
            evidence = [
                f"{described(gpu)} can use {gib(pool)} of {gib(total)}",
                f"Its carve-out is {gib(card.vram_bytes)} and its GTT {gib(card.gtt_bytes)}, on Linux {machine.kernel}",
            ]
            case = "" if can_share and pool >= card.vram_bytes / 2 else "kernel"
            pages = int(facts.ram_bytes * _SUGGESTED_SHARE) // PAGE_BYTES
            module = "amdttm" if facts.driver.dkms_running else "ttm"
            yield host.found(id, evidence, case=case, pages=str(pages), module=module)


def library_path(host: HostContext) -> Iterator[Finding]:
    copies = Counter(runtime for each in host.facts.rocm_libraries for runtime in each.runtimes)
    versions = {each.version for each in host.facts.rocm_libraries} - {""}
    if host.machine.selected and (len(versions) > 1 or any(count > 1 for count in copies.values())):
        evidence = [f"{each.folder} holds ROCm {each.version}".rstrip() for each in host.facts.rocm_libraries]
        evidence.append(f"All are on LD_LIBRARY_PATH{host.set_in('LD_LIBRARY_PATH')}")
        yield host.found("mixed-rocm-libraries", evidence, **host.where_set("LD_LIBRARY_PATH"))


def miopen(host: HostContext) -> Iterator[Finding]:
    machine, gcc = host.machine, host.facts.gcc_without_headers
    if not machine.selected:
        return
    if gcc:
        evidence = [f"The newest GCC is {gcc}, and /usr/include/c++/{gcc}/limits does not exist"]
        yield host.found("miopen-missing-cxx-headers", evidence, gcc=shlex.quote(gcc.partition(".")[0]))
    if closed := [f"{folder.path} is not writable" for folder in host.facts.miopen_folders if not folder.writable]:
        yield host.found("miopen-database", closed)
    elif remote := [folder for folder in host.facts.miopen_folders if is_network_file_system(folder.file_system)]:
        evidence = [f"{folder.path} is on {folder.file_system}" for folder in remote]
        yield host.found("miopen-database", evidence, case="network")


def temp_space(host: HostContext) -> Iterator[Finding]:
    folder, id = host.facts.temp_folder, "tmp-no-space"
    if folder and folder.free_bytes < int(host.catalog.faults[id].defaults["needed_gib"]) << 30:
        yield host.found(id, [f"{folder.path} has {gib(folder.free_bytes)} free"])


def gib(size: int) -> str:
    return f"{size / (1 << 30):.1f} GiB"
