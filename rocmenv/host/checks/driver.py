"""Checks that a driver offers a GPU for compute, and that this process can reach it."""

import re
import shlex
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from rocmenv.base.results import Finding
from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.gpus import GpuTarget
from rocmenv.host.checks.finding import described, finding, rocminfo_said
from rocmenv.host.facts import HostFacts
from rocmenv.host.machine import Blocked, Gpu, Machine
from rocmenv.host.system import NOT_GIVEN, version_numbers

_UNMAPPED_GID, _UNMAPPED_GROUPS = 65534, ("nogroup", "nobody")
_GROUP_READ_WRITE = 0o060


def driver(facts: HostFacts, catalog: Catalog) -> Iterator[Finding]:
    machine = facts.machine
    if machine.saved and not machine.driver_loaded and not machine.wsl:
        yield finding(catalog, "amdgpu-not-loaded", machine, rocminfo_said(machine))
    for why_not, diagnose in (("no-driver", _without_driver), ("not-in-kfd", _without_compute)):
        cards = [gpu for gpu in machine.gpus if gpu.why_not == why_not]
        if not machine.selected and cards:
            yield diagnose(cards, facts, catalog)
        elif useful := [gpu for gpu in cards if _worth_having(gpu, catalog)]:
            yield replace(diagnose(useful, facts, catalog), severity="warning")
    if machine.gpus and all(gpu.why_not == "other-driver" for gpu in machine.gpus):
        evidence = [f"{described(gpu)} is bound to {gpu.driver}" for gpu in machine.gpus]
        yield finding(catalog, "amdgpu-not-loaded", machine, evidence, case="other-driver")


def _worth_having(gpu: Gpu, catalog: Catalog) -> bool:
    """Beside a working GPU, nobody misses a server's console chip or a disabled iGPU."""
    return gpu.gfx in catalog.targets and not gpu.integrated and not catalog.targets[gpu.gfx].unsupported


def _without_driver(cards: Sequence[Gpu], facts: HostFacts, catalog: Catalog) -> Finding:
    machine, state = facts.machine, facts.driver
    evidence = [f"{described(gpu)} has no driver" for gpu in cards]
    if machine.driver_loaded:
        # Other devices lack BAR space on healthy machines too.
        addresses = "|".join(re.escape(gpu.address) for gpu in cards)
        if no_space := _logged(facts, rf"({addresses}).*(BAR |error -12\b)"):
            return finding(catalog, "pci-bar-space", machine, evidence + no_space)
        return _too_new(cards, facts, catalog) or finding(
            catalog, "amdgpu-not-loaded", machine, [*evidence, *state.log], case="unbound"
        )
    if state.dkms_installed and not state.dkms_built:
        evidence += [f"DKMS has no amdgpu module for Linux {machine.kernel}", *state.blockers]
        return finding(catalog, "amdgpu-dkms-build-failed", machine, evidence)
    if state.blockers:
        return finding(catalog, "amdgpu-not-loaded", machine, [*evidence, *state.blockers], case="blocked")
    if state.secure_boot and state.dkms_built:
        evidence += ["Secure Boot is on, and amdgpu is a DKMS module", *_logged(facts, "rejected")]
        return finding(catalog, "secure-boot", machine, evidence)
    evidence.append("The amdgpu module is not loaded")
    return _too_new(cards, facts, catalog) or finding(catalog, "amdgpu-not-loaded", machine, evidence)


def _without_compute(cards: Sequence[Gpu], facts: HostFacts, catalog: Catalog) -> Finding:
    machine, target = facts.machine, catalog.targets.get(cards[0].gfx, GpuTarget())
    evidence = [f"{described(gpu)} has the amdgpu driver but no KFD node" for gpu in cards]
    if rejected := _logged(facts, "rejects atomics"):
        return finding(catalog, "pcie-atomics", machine, evidence + rejected)
    if target.unsupported:
        return finding(catalog, "unsupported-gpu", machine, evidence, gpu=cards[0].gfx, instead=target.unsupported)
    if too_new := _too_new(cards, facts, catalog):
        return too_new
    if target.needs_pcie_atomics and not facts.driver.log:
        return finding(catalog, "pcie-atomics", machine, evidence, case="unconfirmed")
    return finding(catalog, "amdgpu-not-loaded", machine, [*evidence, *facts.driver.log], case="no-compute")


def _too_new(cards: Sequence[Gpu], facts: HostFacts, catalog: Catalog) -> Finding | None:
    machine = facts.machine
    for gpu in cards if machine.kernel and not facts.driver.dkms_built else ():
        needed = catalog.targets.get(gpu.gfx, GpuTarget()).kernel
        if needed and version_numbers(machine.kernel) < version_numbers(needed):
            evidence = [f"{described(gpu)} cannot be used", f"The kernel is {machine.kernel}"]
            return finding(catalog, "amdgpu-not-loaded", machine, evidence, case="old-kernel", kernel=needed)
    return None


def _logged(facts: HostFacts, pattern: str) -> list[str]:
    return [line for line in facts.driver.log if re.search(pattern, line)]


def kernel_and_firmware(facts: HostFacts, catalog: Catalog) -> Iterator[Finding]:
    machine, id = facts.machine, "kernel-firmware-mismatch"
    for gpu in {gpu.gfx: gpu for gpu in machine.selected if not machine.wsl}.values():
        target, state = catalog.targets.get(gpu.gfx, GpuTarget()), facts.cards.get(gpu.address)
        if state and state.mes_firmware in target.bad_mes_firmware:
            evidence = [f"{described(gpu)} runs MES firmware {state.mes_firmware:#x}"]
            yield finding(catalog, id, machine, evidence, case="firmware")
        if not target.fixed_kernels:
            continue
        if facts.driver.dkms_running:
            yield finding(catalog, id, machine, [f"{described(gpu)} runs on the DKMS amdgpu"], case="dkms")
        elif machine.kernel and not _has_fixes(machine.kernel, target.fixed_kernels):
            evidence = [f"{described(gpu)} runs on Linux {machine.kernel}"]
            yield finding(catalog, id, machine, evidence, case="kernel", kernels=", ".join(target.fixed_kernels))


def _has_fixes(kernel: str, fixed: Sequence[str]) -> bool:
    """A backport counts for later builds of its own series and flavour only."""
    mainline, *backports = fixed
    running = version_numbers(kernel)
    return running >= version_numbers(mainline) or any(
        _series(kernel) == _series(backport) and running >= version_numbers(backport) for backport in backports
    )


def _series(kernel: str) -> tuple[str, str]:
    return kernel.partition("-")[0], kernel.rpartition("-")[2]


def device_access(facts: HostFacts, catalog: Catalog) -> Iterator[Finding]:
    machine = facts.machine
    offered = [gpu for gpu in machine.gpus if gpu.why_not in ("no-access", "withheld")]
    if machine.wsl or any(gpu.index is not None for gpu in machine.gpus):
        return
    if denied := [device for device in machine.blocked if device.error == "EACCES"]:
        if offered or not machine.gpus:
            yield _denied(denied, machine, catalog)
    elif refused := [device for device in machine.blocked if device.error not in NOT_GIVEN]:
        others = [f"{described(gpu)} is not bound to amdgpu" for gpu in machine.gpus if gpu.driver != "amdgpu"]
        yield finding(catalog, "kfd-invalid-argument", machine, [*map(_evidence, refused), *others])
    elif offered or (machine.saved and machine.blocked):
        evidence = [*map(_evidence, machine.blocked), *(f"The host has {described(gpu)}" for gpu in offered)]
        case = "" if machine.container or machine.saved else "job"
        yield finding(catalog, "container-no-devices", machine, evidence, case=case)
    elif machine.container and "linuxkit" in machine.kernel:
        evidence = [f"The kernel, {machine.kernel}, is that of Docker Desktop's virtual machine"]
        yield finding(catalog, "container-no-devices", machine, evidence, case="desktop")


def _denied(devices: Sequence[Blocked], machine: Machine, catalog: Catalog) -> Finding:
    evidence = list(map(_evidence, devices))
    if any(device.gid == _UNMAPPED_GID or device.group in _UNMAPPED_GROUPS for device in devices):
        return finding(catalog, "container-device-permission", machine, evidence, case="unmapped")
    if any(map(_no_group_helps, devices)):
        return finding(catalog, "kfd-permission", machine, evidence, case="mode")
    if machine.container:
        flags = " ".join(dict.fromkeys(f"--group-add {device.gid}" for device in devices))
        return finding(catalog, "container-device-permission", machine, evidence, flags=flags)
    if all(device.listed for device in devices):
        return finding(catalog, "kfd-permission", machine, evidence, case="login")
    groups = ",".join(sorted({device.group for device in devices} - {""}))
    return finding(catalog, "kfd-permission", machine, evidence, **({"groups": shlex.quote(groups)} if groups else {}))


def _no_group_helps(device: Blocked) -> bool:
    closed = device.mode is not None and device.mode & _GROUP_READ_WRITE != _GROUP_READ_WRITE
    return closed or device.member or device.gid == 0


def _evidence(device: Blocked) -> str:
    if device.error == "ENOENT":
        return f"{device.path} does not exist"
    details = [f"group {device.group}"] if device.group else []
    if device.mode is not None:
        details += [f"GID {device.gid}", f"mode {device.mode:03o}"]
    if device.listed and device.error == "EACCES":
        details.append("which lists this user")
    return f"Opening {device.path} fails with {device.error}" + (f" ({', '.join(details)})" if details else "")


def hung_driver(facts: HostFacts, catalog: Catalog) -> Iterator[Finding]:
    machine = facts.machine
    if machine.rocminfo == "timeout" and not machine.wsl:
        yield finding(catalog, "kfd-invalid-argument", machine, rocminfo_said(machine), case="hang")


def wsl(facts: HostFacts, catalog: Catalog) -> Iterator[Finding]:
    machine, windows = facts.machine, facts.windows
    if not machine.wsl or (machine.nvidia and not machine.gpus):
        return
    drivers = [f"Windows has {adapter.name}, driver {adapter.driver_version}" for adapter in windows.adapters]
    evidence = [*map(_evidence, machine.blocked), *rocminfo_said(machine), *drivers]
    id, unusable = "wsl-driver-mismatch", all(gpu.index is None for gpu in machine.gpus)
    if machine.blocked and machine.container:
        yield finding(catalog, "container-no-devices", machine, evidence, case="wsl")
    elif machine.blocked:
        yield finding(catalog, id, machine, evidence, case="no-dxg")
    elif 0 < windows.build < int(catalog.faults[id].defaults["first_build"]):
        case = "windows-10" if unusable else "windows-10-works"
        yield finding(catalog, id, machine, [f"Windows is build {windows.build}", *evidence], case=case)
    elif unusable and machine.rocminfo in ("unsupported", "whole"):
        yield finding(catalog, "wsl-unsupported-gpu", machine, ["rocminfo lists no GPU", *evidence])
    elif unusable and machine.rocminfo in ("no-adapter", "failed", "timeout"):
        yield finding(catalog, id, machine, evidence)
