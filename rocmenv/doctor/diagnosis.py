"""From everything that doctor gathered to its findings, root cause first."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TypeVar, get_args

from msgspec import Struct
from msgspec.structs import replace

from rocmenv.base.requirements import glob_matches
from rocmenv.base.results import Check, Finding, Severity
from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.faults import HOST_LAYERS, Layer, LogPattern, load_log_patterns
from rocmenv.contents.models import Contents
from rocmenv.doctor.context import Crashes, DoctorContext, quoted
from rocmenv.doctor.frameworks import FRAMEWORK_CHECKS, SLOW_ATTENTION, on_cpu
from rocmenv.doctor.logs import CERTAIN, LIKELY, check_scores
from rocmenv.doctor.modified import modified_files
from rocmenv.doctor.packages import PACKAGE_CHECKS, extensions
from rocmenv.doctor.plugins import plugin_requirements
from rocmenv.doctor.torch import KERNEL_CHECKS, LIBRARY_CHECKS, TORCH_CHECKS, found_by_loader
from rocmenv.doctor.windows import WINDOWS_CHECKS, workaround
from rocmenv.host.checks.finding import HostContext
from rocmenv.host.checks.preflight import HOST_CHECKS
from rocmenv.host.facts import HostFacts
from rocmenv.host.machine import Machine

_ROCM_CHECKS = {
    "linux": (*KERNEL_CHECKS, *LIBRARY_CHECKS, *PACKAGE_CHECKS, modified_files),
    "windows": (*WINDOWS_CHECKS, *KERNEL_CHECKS, found_by_loader, *PACKAGE_CHECKS, modified_files),
}
_OUTPUT_LINES = 4

C = TypeVar("C", bound=HostContext)


class Facts(Struct, frozen=True, kw_only=True):
    """All that doctor gathers. The fields' names are the format of a report."""

    host: HostFacts | None = None
    contents: Contents | None = None
    checks: tuple[Check, ...] = ()  # the self-test
    config: tuple[Finding, ...] = ()  # the config file itself is not kept
    crashes: tuple[str, ...] = ()  # what could not be gathered, and why

    @property
    def machine(self) -> Machine:
        return self.host_facts.machine

    @property
    def host_facts(self) -> HostFacts:
        """The host's facts, or blank ones if they could not be read."""
        return self.host or HostFacts(machine=Machine())

    def examined(self, catalog: Catalog) -> DoctorContext | None:
        """What the checks of the environment are given; None if only the host was examined."""
        return DoctorContext(self.contents, self.host_facts, catalog) if self.contents else None


def diagnose(facts: Facts, catalog: Catalog) -> tuple[Finding, ...]:
    if nvidia := nvidia_machine(facts, catalog):
        return (nvidia,)
    host, crashes = HostContext(facts.host_facts, catalog), Crashes(facts.crashes)
    findings = _host_findings(facts, host, crashes)
    if env := facts.examined(catalog):
        blamed = {found.id for found in findings if found.severity == "error"}
        findings += (found for found in _run_each(_checks_for(env), env, crashes) if found.id not in blamed)
        if checks := (*facts.checks, *_earlier_failures(facts)):
            findings = _with_self_test(_root_causes(findings, catalog), checks, env)
    if crashes:
        findings.append(host.found("check-crashed", crashes))
    findings = [*_root_causes(findings, catalog), *facts.config]
    return tuple(sorted(findings, key=lambda found: get_args(Severity).index(found.severity)))


def _checks_for(env: DoctorContext) -> Iterator[Callable[[DoctorContext], Iterable[Finding]]]:
    recorded = env.contents.recorded
    yield from TORCH_CHECKS
    yield from _ROCM_CHECKS[env.machine.system] if env.torch.hip else (workaround,)
    yield from (*FRAMEWORK_CHECKS, plugin_requirements)
    # Beside an NVIDIA GPU, a framework's CUDA build may be just what is wanted.
    if env.targets and not env.machine.nvidia and not (recorded and recorded.for_cpu):
        yield from (on_cpu,) if env.contents.torch else (on_cpu, extensions)


def _earlier_failures(facts: Facts) -> Iterator[Check]:
    """The checks that failed when the environment was last changed, and have not run since."""
    recorded = facts.contents.recorded if facts.contents else None
    ran = {check.id for check in facts.checks if check.status != "not-run" or check.unavailable}
    for check in recorded.failed if recorded else ():
        if check.id not in ran:
            yield replace(check, detail=f"at the last setup, {check.detail}")


def nvidia_machine(facts: Facts, catalog: Catalog) -> Finding | None:
    """The finding for a machine that computes on NVIDIA. Beside an AMD iGPU, it takes a CUDA torch to show that."""
    machine, torch = facts.machine, facts.contents.torch if facts.contents else None
    if not machine.nvidia or not all(gpu.integrated for gpu in machine.gpus):
        return None
    if (facts.contents and facts.contents.recorded) or (machine.gpus and not (torch and torch.cuda)):
        return None
    evidence = ["There is an NVIDIA GPU, and no discrete AMD one", *([f"torch is {torch.version}"] if torch else [])]
    case = "rocm-torch" if torch and torch.hip else ""
    return HostContext(facts.host_facts, catalog).found("not-env-nvidia-machine", evidence, case=case)


def _host_findings(facts: Facts, host: HostContext, crashes: Crashes) -> list[Finding]:
    recorded = facts.contents.recorded if facts.contents else None
    if not facts.host or (recorded and recorded.for_cpu):
        return []
    findings = _run_each(HOST_CHECKS[host.machine.system], host, crashes)
    if facts.contents and facts.contents.libraries.preloaded:
        findings = [found for found in findings if found.id != "mixed-rocm-libraries"]
    # An environment without torch may be a Vulkan build, which is the way out for just these GPUs.
    return [found for found in findings if not (recorded and not recorded.torch and found.id == "unsupported-gpu")]


def _run_each(checks: Iterable[Callable[[C], Iterable[Finding]]], context: C, crashes: Crashes) -> list[Finding]:
    findings: list[Finding] = []
    for check in checks:
        with crashes.catch(check.__name__):
            findings += check(context)
    return findings


def _root_causes(findings: Sequence[Finding], catalog: Catalog) -> list[Finding]:
    """The findings in the order of their layers, without those that merely follow from an error."""
    following = {id for found in findings if found.severity == "error" for id in catalog.faults[found.id].causes}
    kept = (found for found in findings if found.id not in following)
    return sorted(kept, key=lambda found: get_args(Layer).index(catalog.faults[found.id].layer))


def _with_self_test(findings: Sequence[Finding], checks: Sequence[Check], env: DoctorContext) -> list[Finding]:
    """Add the self-test's failures. One that an earlier finding accounts for becomes evidence for it."""
    failed = [check for check in checks if check.status == "failed"]
    if any(check.id == "attention-flash" and check.status == "passed" for check in checks):
        findings = [found for found in findings if found.id != SLOW_ATTENTION]
    if not failed:
        computed = any(check.id == "gpu-kernel" and check.status == "passed" for check in checks)
        return [_outweighed(found, env) for found in findings] if computed else list(findings)
    patterns = load_log_patterns(env.catalog.folders, env.catalog.faults)
    findings, blockers = list(findings), [found.id for found in findings if _stops_everything(found, env)]
    for check in failed:
        ids = _causes(check, patterns, env)
        first_line = check.detail.partition("\n")[0]
        line = f"The {check.id} check failed: {first_line}"
        places = (place for id in (*blockers, *ids) for place, found in enumerate(findings) if found.id == id)
        if (place := next(places, None)) is None:
            findings.append(_new_finding(ids[0], check, line, env))
        else:
            findings[place] = replace(findings[place], severity="error", evidence=(*findings[place].evidence, line))
    return findings


def _outweighed(found: Finding, env: DoctorContext) -> Finding:
    if found.severity != "error" or not env.catalog.faults[found.id].predicted:
        return found
    return replace(found, severity="warning", evidence=(*found.evidence, "The self-test passed all the same"))


def _stops_everything(found: Finding, env: DoctorContext) -> bool:
    return found.severity == "error" and env.catalog.faults[found.id].layer in (*HOST_LAYERS, "torch")


def _causes(check: Check, patterns: Mapping[str, LogPattern], env: DoctorContext) -> list[str]:
    """The faults that would account for a failed check. The first is the one to report."""
    faults = env.catalog.faults
    scores = check_scores(check.detail, patterns)
    other = check.id in env.frameworks
    possible = (id for id in scores if faults[id].layer != "look-alike" and not (other and faults[id].torch_only))
    ranked = sorted(possible, key=lambda id: -scores[id])
    by_check = [id for id, fault in faults.items() if glob_matches(check.id, fault.probes)]
    certain, likely = ([id for id in ranked if scores[id] >= floor] for floor in (CERTAIN, LIKELY))
    return [*certain, *by_check, *likely, "self-test-failed", *ranked]


def _new_finding(id: str, check: Check, line: str, env: DoctorContext) -> Finding:
    output = [text for text in check.detail.splitlines()[1:] if text.strip()][-_OUTPUT_LINES:]
    if id == "multi-gpu-p2p" and env.facts.iommu_translates:
        output.append("The IOMMU translates the GPUs' addresses: the kernel was not started with iommu=pt")
    framework = check.id if check.id in env.frameworks else ""
    found = env.found(id, [line, *output], framework=framework, check=check.id, env=quoted(env.contents.name))
    return replace(found, severity="error")
