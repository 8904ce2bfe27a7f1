"""Checks on what lets a reachable GPU fail later: masks, overrides, memory, libraries and folders."""

import shlex
from collections import Counter
from collections.abc import Iterator

from rocmenv.base.results import Finding
from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.gpus import GpuTarget, override_target
from rocmenv.host.checks.finding import described, finding, gib, set_in, settings, where_set
from rocmenv.host.detect import is_display, mask_for
from rocmenv.host.facts import PAGE_BYTES, HostFacts
from rocmenv.host.machine import OVERRIDE, Gpu, is_override, masks_in_force, override_variable
from rocmenv.host.system import is_network_file_system, version_numbers

_SMALL_SHARE = 1 / 4  # of all memory; the kernel's default is a half
_SUGGESTED_SHARE = 3 / 4


def masks(facts: HostFacts, catalog: Catalog) -> Iterator[Finding]:
    machine, names = facts.machine, masks_in_force(facts.machine.variables)
    usable = [gpu for gpu in machine.gpus if gpu.index is not None]
    if not names or not usable:
        return
    asked = set(filter(None, machine.variables[names[-1]].split(",")))
    if machine.visible and len(asked) <= len(machine.visible):
        return
    evidence = [*settings(facts, names), *(f"GPU {gpu.index} is {described(gpu)}" for gpu in usable)]
    case = "partial" if machine.visible else "stacked" if len(names) > 1 else ""
    values = {"variables": " ".join(names), **where_set(facts, names)}
    yield finding(catalog, "visible-devices-mask", machine, evidence, case=case, **values)


def overrides(facts: HostFacts, catalog: Catalog) -> Iterator[Finding]:
    machine = facts.machine
    for name in filter(is_override, machine.variables):
        gpus = [
            gpu for gpu in machine.gpus if gpu.index is not None and override_variable(gpu, machine.variables) == name
        ]
        asked, values = override_target(machine.variables[name]), {"variable": name, **where_set(facts, [name])}
        if gpus and not asked:
            yield finding(catalog, "wrong-gfx-override", machine, settings(facts, [name]), case="malformed", **values)
        else:
            yield from _misnamed([(gpu, asked) for gpu in gpus], settings(facts, [name]), facts, catalog, values)
    if machine.saved:
        pairs = [(gpu, gpu.reported_gfx) for gpu in machine.gpus if gpu.reported_gfx]
        yield from _misnamed(pairs, [], facts, catalog, {"variable": OVERRIDE})


def _misnamed(
    pairs: list[tuple[Gpu, str]], evidence: list[str], facts: HostFacts, catalog: Catalog, values: dict[str, str]
) -> Iterator[Finding]:
    """Each pair is a GPU and the target that it is told to be."""
    known = catalog.targets
    wrong = [
        (gpu, asked)
        for gpu, asked in pairs
        if gpu.device is not None and gpu.gfx in known and asked not in (gpu.gfx, *known[gpu.gfx].overrides)
    ]
    if wrong:
        chosen = [(known[gpu.gfx], known.get(asked, GpuTarget())) for gpu, asked in wrong if gpu.selected]
        near = all(_generation(own) == _generation(other) for own, other in chosen)
        evidence = [*evidence, *(f"{described(gpu)} is made to pass for {asked}" for gpu, asked in wrong)]
        case = "spare" if not chosen else "near" if near else ""
        yield finding(catalog, "wrong-gfx-override", facts.machine, evidence, case=case, **values)


def _generation(target: GpuTarget) -> str:
    return target.family.partition(".")[0]


def support(facts: HostFacts, catalog: Catalog) -> Iterator[Finding]:
    machine, id = facts.machine, "unsupported-gpu"
    for gpu in {gpu.gfx: gpu for gpu in machine.visible or machine.selected}.values():
        target, evidence = catalog.targets.get(gpu.gfx), [described(gpu)]
        if gpu.selected and target is None:
            yield finding(catalog, id, machine, evidence, case="unknown", gpu=gpu.gfx or described(gpu))
        elif gpu.selected and target and target.unsupported:
            yield finding(catalog, id, machine, evidence, gpu=gpu.gfx, instead=target.unsupported)
        elif gpu.why_not == "unsupported" and machine.selected:
            yield finding(catalog, id, machine, evidence, case="beside", gpu=gpu.gfx, mask=mask_for(machine.selected))


def integrated_gpu(facts: HostFacts, catalog: Catalog) -> Iterator[Finding]:
    machine, id = facts.machine, "igpu-selected"
    seen = [f"torch's device {gpu.device} is {described(gpu)}" for gpu in machine.visible]
    hidden = [gpu for gpu in machine.gpus if gpu.why_not == "masked" and _is_good_card(gpu, catalog)]
    if machine.selected and any(gpu.why_not == "display" for gpu in machine.gpus):
        yield finding(catalog, id, machine, seen, mask=mask_for(machine.selected))
    elif hidden and machine.selected and all(gpu.integrated for gpu in machine.selected):
        evidence = [*settings(facts, masks_in_force(machine.variables)), *seen]
        evidence += [f"{described(gpu)} is hidden" for gpu in hidden]
        yield finding(catalog, id, machine, evidence, case="only", mask=mask_for(hidden))


def _is_good_card(gpu: Gpu, catalog: Catalog) -> bool:
    return not gpu.integrated and not catalog.targets.get(gpu.gfx, GpuTarget()).unsupported


def mixed_targets(facts: HostFacts, catalog: Catalog) -> Iterator[Finding]:
    selected = facts.machine.selected
    if len({gpu.gfx for gpu in selected}) > 1:
        largest = max(selected, key=lambda gpu: gpu.memory_bytes)
        mask = mask_for([gpu for gpu in selected if gpu.gfx == largest.gfx])
        yield finding(catalog, "mixed-gpu-archs", facts.machine, map(described, selected), mask=mask)


def apu_memory(facts: HostFacts, catalog: Catalog) -> Iterator[Finding]:
    machine, id = facts.machine, "apu-memory-limit"
    can_share = version_numbers(machine.kernel) >= version_numbers(catalog.faults[id].defaults["kernel"])
    for gpu in machine.selected:
        card = facts.cards.get(gpu.address)
        if not card or not card.vram_bytes or not is_display(gpu, catalog.targets):
            continue
        shared = min(card.gtt_bytes, facts.ttm_limit_bytes or card.gtt_bytes) if can_share else 0
        # Where KFD reports more than the carve-out, or far less, it has chosen the pool itself.
        chosen = gpu.memory_bytes and not card.vram_bytes / 2 < gpu.memory_bytes <= card.vram_bytes
        pool, total = gpu.memory_bytes if chosen else max(card.vram_bytes, shared), facts.ram_bytes + card.vram_bytes
        if pool < total * _SMALL_SHARE:
            evidence = [
                f"{described(gpu)} can use {gib(pool)} of {gib(total)}",
                f"Its carve-out is {gib(card.vram_bytes)} and its GTT {gib(card.gtt_bytes)}, on Linux {machine.kernel}",
            ]
            case = "" if can_share and pool >= card.vram_bytes / 2 else "kernel"
            pages = int(facts.ram_bytes * _SUGGESTED_SHARE) // PAGE_BYTES
            module = "amdttm" if facts.driver.dkms_running else "ttm"
            yield finding(catalog, id, machine, evidence, case=case, pages=str(pages), module=module)


def library_path(facts: HostFacts, catalog: Catalog) -> Iterator[Finding]:
    copies = Counter(runtime for each in facts.rocm_libraries for runtime in each.runtimes)
    versions = {each.version for each in facts.rocm_libraries} - {""}
    if facts.machine.selected and (len(versions) > 1 or any(count > 1 for count in copies.values())):
        evidence = [f"{each.folder} holds ROCm {each.version}".rstrip() for each in facts.rocm_libraries]
        evidence.append(f"All are on LD_LIBRARY_PATH{set_in(facts, 'LD_LIBRARY_PATH')}")
        yield finding(catalog, "mixed-rocm-libraries", facts.machine, evidence, **where_set(facts, ["LD_LIBRARY_PATH"]))


def miopen(facts: HostFacts, catalog: Catalog) -> Iterator[Finding]:
    machine, gcc = facts.machine, facts.gcc_without_headers
    if not machine.selected:
        return
    if gcc:
        evidence = [f"The newest GCC is {gcc}, and /usr/include/c++/{gcc}/limits does not exist"]
        yield finding(catalog, "miopen-missing-cxx-headers", machine, evidence, gcc=shlex.quote(gcc.partition(".")[0]))
    if closed := [f"{folder.path} is not writable" for folder in facts.miopen_folders if not folder.writable]:
        yield finding(catalog, "miopen-database", machine, closed)
    elif remote := [folder for folder in facts.miopen_folders if is_network_file_system(folder.file_system)]:
        evidence = [f"{folder.path} is on {folder.file_system}" for folder in remote]
        yield finding(catalog, "miopen-database", machine, evidence, case="network")


def temp_space(facts: HostFacts, catalog: Catalog) -> Iterator[Finding]:
    folder, id = facts.temp_folder, "tmp-no-space"
    if folder and folder.free_bytes < int(catalog.faults[id].defaults["needed_gib"]) << 30:
        yield finding(catalog, id, facts.machine, [f"{folder.path} has {gib(folder.free_bytes)} free"])
