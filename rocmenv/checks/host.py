"""The host's checks. setup's preflight, detect and doctor all use these."""

from collections.abc import Callable, Iterator

from rocmenv.catalog.catalog import Catalog
from rocmenv.checks import host_access, host_driver, host_resources, host_selection
from rocmenv.checks.finding import finding
from rocmenv.checks.host_evidence import rocminfo_said
from rocmenv.errors import RocmenvError
from rocmenv.host.facts import HostFacts
from rocmenv.host.machine import Machine
from rocmenv.results import Finding

HostCheck = Callable[[HostFacts, Catalog], Iterator[Finding]]
_REACHING_A_GPU: tuple[HostCheck, ...] = (host_driver.driver, host_access.wsl, host_access.device_access)
_WHEEL_ARCHITECTURE = "x86_64"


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
    host_access.hung_driver,
    host_selection.masks,
    host_selection.support,
    host_selection.overrides,
    host_driver.kernel_and_firmware,
    host_selection.integrated_gpu,
    host_selection.mixed_targets,
    host_resources.apu_memory,
    host_resources.library_path,
    host_resources.miopen,
    host_resources.temp_space,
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
    checks = (host_selection.masks, host_driver.kernel_and_firmware, host_selection.mixed_targets)
    return [each for check in checks for each in check(facts, catalog)]
