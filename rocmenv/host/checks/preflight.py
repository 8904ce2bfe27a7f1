"""The host's checks, and what ROCm's wheels and Triton need from the host. setup, detect and doctor all use these."""

import os
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

from rocmenv.base.errors import RocmenvError
from rocmenv.base.results import Finding
from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.faults import HOST_LAYERS
from rocmenv.catalog.gpus import override_target
from rocmenv.catalog.stacks import Stack
from rocmenv.contents.models import Interpreter
from rocmenv.host.checks.driver import device_access, driver, hung_driver, kernel_and_firmware, wsl
from rocmenv.host.checks.finding import finding, rocminfo_said, settings, where_set
from rocmenv.host.checks.usage import (
    apu_memory,
    integrated_gpu,
    library_path,
    masks,
    miopen,
    mixed_targets,
    overrides,
    support,
    temp_space,
)
from rocmenv.host.facts import HostFacts
from rocmenv.host.machine import OVERRIDE, Gpu, Machine, override_variable

HostCheck = Callable[[HostFacts, Catalog], Iterator[Finding]]
_REACHING_A_GPU: tuple[HostCheck, ...] = (driver, wsl, device_access)
_WHEEL_ARCHITECTURE = "x86_64"

_TRITON_CANNOT_BUILD = "missing-python-headers"


def _no_gpu(facts: HostFacts, catalog: Catalog) -> Iterator[Finding]:
    machine = facts.machine
    explained = (found.severity == "error" for check in _REACHING_A_GPU for found in check(facts, catalog))
    if machine.selected or any(gpu.index is not None for gpu in machine.gpus) or any(explained):
        return
    if machine.saved:
        yield finding(catalog, "no-gpu", machine, rocminfo_said(machine), case="saved")
    else:
        places = "Neither rocminfo nor Windows lists one" if machine.wsl else "None is on the PCI bus or known to KFD"
        yield finding(catalog, "no-gpu", machine, [places], case="nvidia" if machine.nvidia else "")


# Each is silent where an earlier one leaves it nothing to look at.
HOST_CHECKS: tuple[HostCheck, ...] = (
    *_REACHING_A_GPU,
    _no_gpu,
    hung_driver,
    masks,
    support,
    overrides,
    kernel_and_firmware,
    integrated_gpu,
    mixed_targets,
    apu_memory,
    library_path,
    miopen,
    temp_space,
)


def host_findings(facts: HostFacts, catalog: Catalog) -> list[Finding]:
    """Errors first, and the root cause first among them."""
    found = (each for check in HOST_CHECKS for each in check(facts, catalog))
    return sorted(found, key=lambda each: each.severity != "error")


def why_no_gpu(facts: HostFacts, catalog: Catalog) -> RocmenvError:
    """For a machine on which no GPU is selected."""
    cause = host_findings(facts, catalog)[0]
    evidence = "".join(f" {line}." for line in cause.evidence[:3])
    return RocmenvError(cause.id, cause.summary + evidence, cause.fix)


def preflight(machine: Machine, catalog: Catalog) -> list[Finding]:
    """Stops a setup that has no GPU to build for. Returns what is worth a warning, less what setup settles itself."""
    facts = HostFacts(machine=machine)
    if not machine.selected:
        error = why_no_gpu(facts, catalog)
        if machine.gpus:
            error.hint += "\n`rocmenv doctor` looks deeper. To install all the same, name the target with --gpu."
        raise error
    if machine.architecture != _WHEEL_ARCHITECTURE:
        summary = f"ROCm wheels exist for {_WHEEL_ARCHITECTURE} only, and this machine is {machine.architecture}."
        raise RocmenvError("unsupported-platform", summary, "Use your distribution's own build of torch.")
    checks = (masks, kernel_and_firmware, mixed_targets)
    return [each for check in checks for each in check(facts, catalog)]


def is_of_host(id: str, catalog: Catalog) -> bool:
    """Whether the fault is mended on the machine, and not in the environment."""
    return catalog.faults[id].layer in HOST_LAYERS or id == _TRITON_CANNOT_BUILD


def system_libraries(catalog: Catalog) -> dict[str, str]:
    """Each library that the distribution supplies, by soname, with the fault of lacking it."""
    return {fault.looks_for["soname"]: id for id, fault in catalog.faults.items() if "soname" in fault.looks_for}


def libraries_for(stack: Stack, catalog: Catalog) -> dict[str, str]:
    """Those without which this stack's torch cannot be imported."""
    return {
        soname: id
        for soname, id in system_libraries(catalog).items()
        if stack.layout in catalog.faults[id].looks_for.get("layouts", "").split()
    }


def triton_build(python: Interpreter, machine: Machine, catalog: Catalog) -> Iterator[Finding]:
    lacking = [] if python.has_headers else [f"Python {python.version} has no Python.h"]
    if not python.has_compiler:
        lacking.append(f"CC is {python.cc}" if python.cc else "There is no gcc or clang on PATH, and CC is not set")
    if lacking:
        # The distribution may have no package for this Python, so the fix names one only if it must.
        case = "" if not python.has_headers else "variable" if python.cc else "compiler"
        yield finding(catalog, _TRITON_CANNOT_BUILD, machine, lacking, case=case, **python_names(python.version))


def python_names(version: str) -> dict[str, str]:
    """The version as distributions spell it in the name of the headers' package."""
    plain = version.removesuffix("t")
    return {"python": plain, "tag": plain.replace(".", "")}


def unserved_overrides(
    targets: Sequence[str], gpus: Sequence[Gpu], facts: HostFacts, catalog: Catalog
) -> Iterator[Finding]:
    """`targets` are the planned kernels, and `gpus` those here that will run them: none for another machine."""
    variables = facts.machine.variables
    for name in dict.fromkeys([override_variable(gpu, variables) for gpu in gpus] or [OVERRIDE]):
        if name in variables and (asked := override_target(variables[name])) not in targets:
            evidence = [*settings(facts, [name]), f"The environment is for the kernels of {' and '.join(targets)}"]
            case, values = "planned" if asked else "malformed", {"variable": name, **where_set(facts, [name])}
            yield finding(catalog, "wrong-gfx-override", facts.machine, evidence, case=case, **values)


def has_compiler(environ: Mapping[str, str]) -> bool:
    """Triton runs CC as one program, and otherwise looks for these two, never for `cc`."""
    names = [environ["CC"]] if environ.get("CC") else ["gcc", "clang"]
    return any(shutil.which(name, path=environ.get("PATH")) for name in names)


def has_headers(prefix: Path, version: str) -> bool:
    return any(prefix.glob(f"include/python{version}*/Python.h"))


def prefix_of(interpreter: Path) -> Path:
    return Path(os.path.realpath(interpreter)).parent.parent
