"""Checks of native Windows: its driver and policy, and what ROCm's wheels and Triton need from it."""

from collections.abc import Collection, Iterator
from pathlib import Path

from rocmenv.base.requirements import minor_of
from rocmenv.base.results import Finding
from rocmenv.host.checks.finding import HostContext, described
from rocmenv.host.registry import NO_DRIVER, VC_RUNTIME
from rocmenv.host.system import version_numbers

_DISABLED = 22  # Device Manager's code
_APP_CONTROL_ON = 1


def driver(host: HostContext) -> Iterator[Finding]:
    """Beside a working GPU, nobody misses an iGPU that was disabled."""
    machine = host.machine
    problems = {adapter.pci_id: adapter.problem for adapter in host.facts.windows.adapters if adapter.problem}
    stopped = [gpu for gpu in machine.gpus if gpu.lacks_driver]
    for gpu in list(filter(host.is_good_card, stopped)) or ([] if machine.selected else stopped):
        problem = problems.get(gpu.pci_id, NO_DRIVER)
        state = "has no working driver" if problem == NO_DRIVER else f"has code {problem} in Device Manager"
        case = "spare" if machine.selected else "disabled" if problem == _DISABLED else ""
        yield host.found("windows-driver", [f"{described(gpu)} {state}"], case=case)


def drivers_hip(host: HostContext) -> Iterator[Finding]:
    """A driver's HIP that merely fails to load is no fault, since the wheels bring their own."""
    machine = host.machine
    if machine.selected and machine.rocminfo in ("timeout", "no-adapter"):
        yield host.found("windows-driver", [machine.rocminfo_said], case="silent")


def app_control(host: HostContext) -> Iterator[Finding]:
    if host.facts.windows.app_control == _APP_CONTROL_ON:
        yield host.found("windows-app-control", ["Smart App Control is on"])


def driver_age(host: HostContext, rocm: str) -> Iterator[Finding]:
    """Only a release's year and month are compared: its other numbers do not sort by age."""
    id = "windows-driver-mismatch"
    named = host.catalog.faults[id].looks_for.get(minor_of(rocm), "") if rocm else ""
    ours = {gpu.pci_id for gpu in host.machine.selected}
    for release in {adapter.release for adapter in host.facts.windows.adapters if adapter.pci_id in ours}:
        if () < version_numbers(release)[:2] < version_numbers(named)[:2]:
            evidence = f"The driver is Adrenalin {release}, and AMD names {named} for ROCm {minor_of(rocm)}"
            yield host.found(id, [evidence], case="older", release=named)


def runtime_in(folder: Path) -> tuple[str, ...]:
    """The DLLs of the Visual C++ runtime that a Python brings in its own folder."""
    return tuple(name for name in VC_RUNTIME if (folder / name).exists())


def vc_runtime(host: HostContext, brought: Collection[str]) -> Iterator[Finding]:
    if lacking := [name for name in host.facts.windows.lacking_runtime if name not in brought]:
        yield host.found("vc-runtime-missing", [f"torch needs {' and '.join(lacking)}"])


def triton_build(host: HostContext, brought: Collection[str]) -> Iterator[Finding]:
    """Check for the headers with which Triton builds its launcher, and for a runtime that Triton can load."""
    windows, id = host.facts.windows, "vc-runtime-missing"
    if windows.lacking_build_tools:
        yield host.found("msvc-missing", [f"Not installed: {' and '.join(windows.lacking_build_tools)}"])
    floor = host.catalog.faults[id].defaults["for_triton"]
    if set(brought) != set(VC_RUNTIME) and () < version_numbers(windows.runtime_version) < version_numbers(floor):
        yield host.found(id, [f"Its version is {windows.runtime_version}"], case="old")


def path_length(host: HostContext, length: int) -> Iterator[Finding]:
    """`length` is that of a venv's real path."""
    if length > int(host.catalog.faults["path-too-long"].defaults["limit"]):
        yield host.found("path-too-long", [f"It has {length} characters"])
