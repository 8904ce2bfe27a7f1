"""The host's checks, and what ROCm's wheels and Triton need from the host. setup, detect and doctor all use these."""

import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from rocmenv.base.errors import RocmenvError
from rocmenv.base.results import Finding
from rocmenv.base.system import System
from rocmenv.base.venv import Venv
from rocmenv.catalog.catalog import Catalog
from rocmenv.contents.models import Interpreter
from rocmenv.host.checks import driver, usage, windows
from rocmenv.host.checks.finding import HostContext, rocminfo_said
from rocmenv.host.facts import HostFacts
from rocmenv.host.machine import Machine

TRITON_CANNOT_BUILD = "missing-python-headers"
_WHEEL_ARCHITECTURE = "x86_64"

HostCheck = Callable[[HostContext], Iterator[Finding]]
_REACHING_A_GPU: dict[System, tuple[HostCheck, ...]] = {
    "linux": (driver.driver, driver.wsl, driver.device_access),
    "windows": (windows.driver,),
}


def _no_gpu(host: HostContext) -> Iterator[Finding]:
    machine = host.machine
    explained = (found.severity == "error" for check in _REACHING_A_GPU[machine.system] for found in check(host))
    if machine.selected or machine.usable or any(explained):
        return
    if machine.saved:
        yield host.found("no-gpu", rocminfo_said(machine), case="saved")
    else:
        places = "Neither rocminfo nor Windows lists one" if machine.wsl else "None is on the PCI bus or known to KFD"
        places = "Windows lists none among its display adapters" if machine.system == "windows" else places
        yield host.found("no-gpu", [places], case="nvidia" if machine.nvidia else "")


# Each is silent where an earlier one leaves it nothing to look at.
_ON_LINUX = (
    *_REACHING_A_GPU["linux"],
    _no_gpu,
    driver.hung_driver,
    usage.masks,
    usage.support,
    usage.overrides,
    driver.kernel_and_firmware,
    usage.integrated_gpu,
    usage.mixed_targets,
    usage.apu_memory,
    usage.library_path,
    usage.miopen,
    usage.temp_space,
)
_ON_WINDOWS = (
    *_REACHING_A_GPU["windows"],
    _no_gpu,
    windows.drivers_hip,
    windows.app_control,
    usage.masks,
    usage.support,
    usage.integrated_gpu,
    usage.mixed_targets,
)
HOST_CHECKS: dict[System, tuple[HostCheck, ...]] = {"linux": _ON_LINUX, "windows": _ON_WINDOWS}


def host_findings(facts: HostFacts, catalog: Catalog) -> list[Finding]:
    """Run every check of the host. Errors come first, and the root cause first among them."""
    host = HostContext(facts, catalog)
    findings = (found for check in HOST_CHECKS[facts.machine.system] for found in check(host))
    return sorted(findings, key=lambda found: found.severity != "error")


def why_no_gpu(facts: HostFacts, catalog: Catalog) -> RocmenvError:
    """The error that explains a machine on which no GPU is selected."""
    cause = host_findings(facts, catalog)[0]
    evidence = "".join(f" {line}." for line in cause.evidence[:3])
    return RocmenvError(cause.id, cause.summary + evidence, cause.fix)


def preflight(machine: Machine, catalog: Catalog) -> list[Finding]:
    """Stop a setup that has no GPU to build for. Return what is worth a warning, less what setup settles itself."""
    facts = HostFacts(machine=machine)
    if not machine.selected:
        error = why_no_gpu(facts, catalog)
        if machine.gpus:
            error.hint += "\n`rocmenv doctor` looks deeper. To install all the same, name the target with --gpu."
        raise error
    if machine.architecture != _WHEEL_ARCHITECTURE:
        summary = f"ROCm wheels exist for {_WHEEL_ARCHITECTURE} only, and this machine is {machine.architecture}."
        raise RocmenvError("unsupported-platform", summary, "Use your distribution's own build of torch.")
    worth_a_warning = (usage.masks, driver.kernel_and_firmware, usage.mixed_targets)
    checks = [check for check in worth_a_warning if check in HOST_CHECKS[machine.system]]
    return [found for check in checks for found in check(HostContext(facts, catalog))]


def system_libraries(catalog: Catalog) -> dict[str, str]:
    """Each library that the distribution supplies, by soname, with the fault of lacking it."""
    return {fault.looks_for["soname"]: id for id, fault in catalog.faults.items() if "soname" in fault.looks_for}


def triton_build(python: Interpreter, host: HostContext) -> Iterator[Finding]:
    """Check for the compiler and headers with which Triton builds its launcher."""
    lacking = [] if python.has_headers else [f"Python {python.version} has no Python.h"]
    if not python.has_compiler:
        lacking.append(f"CC is {python.cc}" if python.cc else "There is no gcc or clang on PATH, and CC is not set")
    if lacking:
        # The distribution may have no package for this Python, so the fix names one only if it must.
        case = "" if not python.has_headers else "variable" if python.cc else "compiler"
        yield host.found(TRITON_CANNOT_BUILD, lacking, case=case, **python_names(python.version))


def python_names(version: str) -> dict[str, str]:
    """The version as distributions spell it in the name of the headers' package."""
    plain = version.removesuffix("t")
    return {"python": plain, "tag": plain.replace(".", "")}


def has_compiler(environ: Mapping[str, str]) -> bool:
    """Whether Triton finds a compiler. It runs CC as one program, or else gcc or clang, and never `cc`."""
    names = [environ["CC"]] if environ.get("CC") else ["gcc", "clang"]
    return any(shutil.which(name, path=environ.get("PATH")) for name in names)


def has_headers(prefix: Path, version: str) -> bool:
    return any(prefix.glob(f"include/python{version}*/Python.h")) or (prefix / "include" / "Python.h").exists()


def prefix_of(interpreter: Path) -> Path:
    """The folder of the Python behind an interpreter. On Windows a venv's is a launcher, and not a link."""
    real = Path(os.path.realpath(interpreter))
    if real.suffix.lower() == ".exe":
        return Path(Venv(real.parent.parent).setting("home") or real.parent)
    return real.parent.parent
