"""From everything that doctor gathered to its findings, root cause first."""

from collections.abc import Sequence
from typing import get_args

from msgspec import Struct

from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.faults import Layer
from rocmenv.checks import bitsandbytes, packages, torch_build, torch_kernels, torch_libraries
from rocmenv.checks.contents import Contents
from rocmenv.checks.crashes import Crashes
from rocmenv.checks.examined import Examined
from rocmenv.checks.finding import finding
from rocmenv.checks.host import HOST_CHECKS
from rocmenv.host.facts import HostFacts
from rocmenv.host.machine import Machine
from rocmenv.results import Check, Finding, Severity

_ROCM_CHECKS = (*torch_kernels.CHECKS, *torch_libraries.CHECKS, *bitsandbytes.CHECKS, *packages.CHECKS)


class Facts(Struct, frozen=True, kw_only=True):
    host: HostFacts | None = None
    contents: Contents | None = None
    checks: tuple[Check, ...] = ()  # the self-test
    config: tuple[Finding, ...] = ()  # the config file itself is not kept
    crashes: tuple[str, ...] = ()  # what could not be gathered, and why

    @property
    def machine(self) -> Machine:
        return self.host.machine if self.host else Machine()

    def examined(self, catalog: Catalog) -> Examined | None:
        return Examined(self.contents, self.host or HostFacts(machine=Machine()), catalog) if self.contents else None


def diagnose(facts: Facts, catalog: Catalog) -> tuple[Finding, ...]:
    if nvidia := nvidia_machine(facts, catalog):
        return (nvidia,)
    crashes = Crashes(facts.crashes)
    findings = _host_findings(facts, catalog, crashes)
    if env := facts.examined(catalog):
        blamed = {found.id for found in findings if found.severity == "error"}
        findings += (found for found in _environment_findings(env, crashes) if found.id not in blamed)
        if facts.checks:
            from rocmenv.checks.probes import with_self_test

            findings = with_self_test(_root_causes(findings, catalog), facts.checks, env)
    if crashes:
        findings.append(finding(catalog, "check-crashed", facts.machine, crashes))
    findings = [*_root_causes(findings, catalog), *facts.config]
    return tuple(sorted(findings, key=lambda found: get_args(Severity).index(found.severity)))


def nvidia_machine(facts: Facts, catalog: Catalog) -> Finding | None:
    """Beside an AMD iGPU, it takes a CUDA torch to show that the NVIDIA card is the one that is meant."""
    machine, torch = facts.machine, facts.contents.torch if facts.contents else None
    if not machine.nvidia or not all(gpu.integrated for gpu in machine.gpus):
        return None
    if (facts.contents and facts.contents.recorded) or (machine.gpus and not (torch and torch.cuda)):
        return None
    evidence = ["There is an NVIDIA GPU, and no discrete AMD one", *([f"torch is {torch.version}"] if torch else [])]
    case = "rocm-torch" if torch and torch.hip else ""
    return finding(catalog, "not-env-nvidia-machine", machine, evidence, case=case)


def _host_findings(facts: Facts, catalog: Catalog, crashes: Crashes) -> list[Finding]:
    recorded = facts.contents.recorded if facts.contents else None
    findings: list[Finding] = []
    if facts.host and not (recorded and recorded.for_cpu):
        for check in HOST_CHECKS:
            with crashes.noted(check.__name__):
                findings += check(facts.host, catalog)
    if facts.contents and facts.contents.libraries.preloaded:
        findings = [found for found in findings if found.id != "mixed-rocm-libraries"]
    # An environment without torch may be a Vulkan build, which is the way out for just these GPUs.
    return [found for found in findings if not (recorded and not recorded.torch and found.id == "unsupported-gpu")]


def _environment_findings(env: Examined, crashes: Crashes) -> list[Finding]:
    findings: list[Finding] = []
    for check in (*torch_build.CHECKS, *(_ROCM_CHECKS if env.torch.hip else ())):
        with crashes.noted(check.__name__):
            findings += check(env)
    return findings


def _root_causes(findings: Sequence[Finding], catalog: Catalog) -> list[Finding]:
    """In the order of their layers, without those that merely follow from an error."""
    following = {id for found in findings if found.severity == "error" for id in catalog.faults[found.id].causes}
    kept = (found for found in findings if found.id not in following)
    return sorted(kept, key=lambda found: get_args(Layer).index(catalog.faults[found.id].layer))
