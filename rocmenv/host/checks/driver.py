"""Checks that a driver offers a GPU for compute, and that this process can reach it."""

import re
import shlex
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from rocmenv.base.results import Finding
from rocmenv.host.checks.finding import HostContext, described, rocminfo_said
from rocmenv.host.machine import Blocked, Gpu
from rocmenv.host.system import NOT_GIVEN, version_numbers

_UNMAPPED_GID, _UNMAPPED_GROUPS = 65534, ("nogroup", "nobody")
_GROUP_READ_WRITE = 0o060


def driver(host: HostContext) -> Iterator[Finding]:
    machine = host.machine
    if machine.saved and not machine.driver_loaded and not machine.wsl:
        yield host.found("amdgpu-not-loaded", rocminfo_said(machine))
    for why_not, diagnose in (("no-driver", _without_driver), ("not-in-kfd", _without_compute)):
        cards = [gpu for gpu in machine.gpus if gpu.why_not == why_not]
        if not machine.selected and cards:
            yield diagnose(cards, host)
        # Beside a working GPU, nobody misses a server's console chip or a disabled iGPU.
        elif useful := [gpu for gpu in cards if gpu.gfx in host.catalog.targets and host.is_good_card(gpu)]:
            yield replace(diagnose(useful, host), severity="warning")
    if machine.gpus and all(gpu.why_not == "other-driver" for gpu in machine.gpus):
        evidence = [f"{described(gpu)} is bound to {gpu.driver}" for gpu in machine.gpus]
        yield host.found("amdgpu-not-loaded", evidence, case="other-driver")


def _without_driver(cards: Sequence[Gpu], host: HostContext) -> Finding:
    machine, state = host.machine, host.facts.driver
    evidence = [f"{described(gpu)} has no driver" for gpu in cards]
    if machine.driver_loaded:
        # Other devices lack BAR space on healthy machines too.
        addresses = "|".join(re.escape(gpu.address) for gpu in cards)
        if no_space := _logged(host, rf"({addresses}).*(BAR |error -12\b)"):
            return host.found("pci-bar-space", evidence + no_space)
        return _too_new(cards, host) or host.found("amdgpu-not-loaded", [*evidence, *state.log], case="unbound")
    if state.dkms_installed and not state.dkms_built:
        evidence += [f"DKMS has no amdgpu module for Linux {machine.kernel}", *state.blockers]
        return host.found("amdgpu-dkms-build-failed", evidence)
    if state.blockers:
        return host.found("amdgpu-not-loaded", [*evidence, *state.blockers], case="blocked")
    if state.secure_boot and state.dkms_built:
        evidence += ["Secure Boot is on, and amdgpu is a DKMS module", *_logged(host, "rejected")]
        return host.found("secure-boot", evidence)
    evidence.append("The amdgpu module is not loaded")
    return _too_new(cards, host) or host.found("amdgpu-not-loaded", evidence)


def _without_compute(cards: Sequence[Gpu], host: HostContext) -> Finding:
    target = host.target(cards[0].gfx)
    evidence = [f"{described(gpu)} has the amdgpu driver but no KFD node" for gpu in cards]
    if rejected := _logged(host, "rejects atomics"):
        return host.found("pcie-atomics", evidence + rejected)
    if target.unsupported:
        return host.found("unsupported-gpu", evidence, gpu=cards[0].gfx, instead=target.unsupported)
    if too_new := _too_new(cards, host):
        return too_new
    if target.needs_pcie_atomics and not host.facts.driver.log:
        return host.found("pcie-atomics", evidence, case="unconfirmed")
    return host.found("amdgpu-not-loaded", [*evidence, *host.facts.driver.log], case="no-compute")


def _too_new(cards: Sequence[Gpu], host: HostContext) -> Finding | None:
    machine = host.machine
    for gpu in cards if machine.kernel and not host.facts.driver.dkms_built else ():
        needed = host.target(gpu.gfx).kernel
        if needed and version_numbers(machine.kernel) < version_numbers(needed):
            evidence = [f"{described(gpu)} cannot be used", f"The kernel is {machine.kernel}"]
            return host.found("amdgpu-not-loaded", evidence, case="old-kernel", kernel=needed)
    return None


def _logged(host: HostContext, pattern: str) -> list[str]:
    return [line for line in host.facts.driver.log if re.search(pattern, line)]


def kernel_and_firmware(host: HostContext) -> Iterator[Finding]:
    machine, id = host.machine, "kernel-firmware-mismatch"
    for gpu in {gpu.gfx: gpu for gpu in machine.selected if not machine.wsl}.values():
        target, state = host.target(gpu.gfx), host.facts.cards.get(gpu.address)
        if state and state.mes_firmware in target.bad_mes_firmware:
            evidence = [f"{described(gpu)} runs MES firmware {state.mes_firmware:#x}"]
            yield host.found(id, evidence, case="firmware")
        if not target.fixed_kernels:
            continue
        if host.facts.driver.dkms_running:
            yield host.found(id, [f"{described(gpu)} runs on the DKMS amdgpu"], case="dkms")
        elif machine.kernel and not _has_fixes(machine.kernel, target.fixed_kernels):
            evidence = [f"{described(gpu)} runs on Linux {machine.kernel}"]
            yield host.found(id, evidence, case="kernel", kernels=", ".join(target.fixed_kernels))


def _has_fixes(kernel: str, fixed: Sequence[str]) -> bool:
    """Whether a kernel is one of the fixed ones or later. A backport counts only in its own series and flavour."""
    mainline, *backports = fixed
    running = version_numbers(kernel)
    return running >= version_numbers(mainline) or any(
        _series(kernel) == _series(backport) and running >= version_numbers(backport) for backport in backports
    )


def _series(kernel: str) -> tuple[str, str]:
    return kernel.partition("-")[0], kernel.rpartition("-")[2]


def device_access(host: HostContext) -> Iterator[Finding]:
    machine = host.machine
    offered = [gpu for gpu in machine.gpus if gpu.why_not in ("no-access", "withheld")]
    if machine.wsl or machine.usable:
        return
    if denied := [device for device in machine.blocked if device.error == "EACCES"]:
        if offered or not machine.gpus:
            yield _denied(denied, host)
    elif refused := [device for device in machine.blocked if device.error not in NOT_GIVEN]:
        others = [f"{described(gpu)} is not bound to amdgpu" for gpu in machine.gpus if gpu.driver != "amdgpu"]
        yield host.found("kfd-invalid-argument", [*map(_describe_device, refused), *others])
    elif offered or (machine.saved and machine.blocked):
        evidence = [*map(_describe_device, machine.blocked), *(f"The host has {described(gpu)}" for gpu in offered)]
        case = "" if machine.container or machine.saved else "job"
        yield host.found("container-no-devices", evidence, case=case)
    elif machine.container and "linuxkit" in machine.kernel:
        evidence = [f"The kernel, {machine.kernel}, is that of Docker Desktop's virtual machine"]
        yield host.found("container-no-devices", evidence, case="desktop")


def _denied(devices: Sequence[Blocked], host: HostContext) -> Finding:
    evidence = list(map(_describe_device, devices))
    if any(device.gid == _UNMAPPED_GID or device.group in _UNMAPPED_GROUPS for device in devices):
        return host.found("container-device-permission", evidence, case="unmapped")
    if any(map(_no_group_helps, devices)):
        return host.found("kfd-permission", evidence, case="mode")
    if host.machine.container:
        flags = " ".join(dict.fromkeys(f"--group-add {device.gid}" for device in devices))
        return host.found("container-device-permission", evidence, flags=flags)
    if all(device.listed for device in devices):
        return host.found("kfd-permission", evidence, case="login")
    groups = ",".join(sorted({device.group for device in devices} - {""}))
    return host.found("kfd-permission", evidence, **({"groups": shlex.quote(groups)} if groups else {}))


def _no_group_helps(device: Blocked) -> bool:
    closed = device.mode is not None and device.mode & _GROUP_READ_WRITE != _GROUP_READ_WRITE
    return closed or device.member or device.gid == 0


def _describe_device(device: Blocked) -> str:
    if device.error == "ENOENT":
        return f"{device.path} does not exist"
    details = [f"group {device.group}"] if device.group else []
    if device.mode is not None:
        details += [f"GID {device.gid}", f"mode {device.mode:03o}"]
    if device.listed and device.error == "EACCES":
        details.append("which lists this user")
    return f"Opening {device.path} fails with {device.error}" + (f" ({', '.join(details)})" if details else "")


def hung_driver(host: HostContext) -> Iterator[Finding]:
    if host.machine.rocminfo == "timeout" and not host.machine.wsl:
        yield host.found("kfd-invalid-argument", rocminfo_said(host.machine), case="hang")


def wsl(host: HostContext) -> Iterator[Finding]:
    machine, windows = host.machine, host.facts.windows
    if not machine.wsl or (machine.nvidia and not machine.gpus):
        return
    drivers = [f"Windows has {adapter.name}, driver {adapter.driver_version}" for adapter in windows.adapters]
    evidence = [*map(_describe_device, machine.blocked), *rocminfo_said(machine), *drivers]
    id, unusable = "wsl-driver-mismatch", not machine.usable
    if machine.blocked and machine.container:
        yield host.found("container-no-devices", evidence, case="wsl")
    elif machine.blocked:
        yield host.found(id, evidence, case="no-dxg")
    elif 0 < windows.build < int(host.catalog.faults[id].defaults["first_build"]):
        case = "windows-10" if unusable else "windows-10-works"
        yield host.found(id, [f"Windows is build {windows.build}", *evidence], case=case)
    elif unusable and machine.rocminfo in ("unsupported", "whole"):
        yield host.found("wsl-unsupported-gpu", ["rocminfo lists no GPU", *evidence])
    elif unusable and machine.rocminfo in ("no-adapter", "failed", "timeout"):
        yield host.found(id, evidence)
