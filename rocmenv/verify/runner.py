"""Prove an environment by running it. docs/verification.md describes each check."""

import tempfile
from collections.abc import Collection, Sequence
from pathlib import Path

from msgspec import Struct

from rocmenv.catalog.app_format import AppCheck
from rocmenv.contents.distributions import read_distributions, site_packages
from rocmenv.environment.variables import environ_for
from rocmenv.progress import Progress
from rocmenv.results import Check
from rocmenv.verify.child import Launcher
from rocmenv.verify.lanes import ProbeLane, ScriptLane, run_side_by_side
from rocmenv.verify.selection import Expected, Probe, app_probes, stack_probes


class Verification(Struct, frozen=True):
    venv: Path
    stack_name: str = ""  # such as "2.13.0+rocm7.2"; empty accepts any version
    kernel_targets: tuple[str, ...] = ()  # whose kernels will run; empty for the CPU stack
    gpu_count: int = 1  # how many such GPUs torch must see
    app_checks: tuple[AppCheck, ...] = ()
    env: dict[str, str] = {}  # laid over this process's environment
    gpu_absent: str = ""  # why the checks that need a GPU cannot run here; if empty, a missing GPU fails them
    leave_bytecode: bool = True  # of all that the checks import, which is what the application's first start needs


def verify(verification: Verification, progress: Progress) -> tuple[Check, ...]:
    """A check's detail has its reason on the first line. For a failure, the end of the output may follow."""
    probes = probes_for(verification)
    lacks_gpu = bool(verification.kernel_targets and verification.gpu_absent)
    results = run_probes(verification, [probe for probe in probes if not (lacks_gpu and probe.needs_gpu)], progress)
    return tuple(results.get(probe.id) or Check(probe.id, "not-run", verification.gpu_absent) for probe in probes)


def not_run(verification: Verification, why: str) -> tuple[Check, ...]:
    """The checks that `verify` would report, none of them run."""
    return tuple(Check(probe.id, "not-run", why) for probe in probes_for(verification))


def run_probes(verification: Verification, probes: Sequence[Probe], progress: Progress) -> dict[str, Check]:
    stack, app = [probe for probe in probes if probe.call], [probe for probe in probes if not probe.call]
    expected = Expected(verification.stack_name, verification.kernel_targets, verification.gpu_count)
    with tempfile.TemporaryDirectory(prefix="rocmenv-verify-", ignore_cleanup_errors=True) as scratch:
        launcher = Launcher(verification.venv.absolute() / "bin" / "python", _environ(verification), Path(scratch))
        return run_side_by_side([ProbeLane(stack, launcher, expected), ScriptLane(app, launcher)], progress)


def probes_for(verification: Verification) -> list[Probe]:
    gpu_count = verification.gpu_count if verification.kernel_targets else 0
    stack = stack_probes(_installed(verification.venv), gpu_count)
    return stack + app_probes(verification.app_checks, stack)


def _installed(venv: Path) -> Collection[str]:
    """Import names count too: Triton goes by three names, and a conda package may have no metadata."""
    site = site_packages(venv)
    return {found.name for found in read_distributions(site)} | {p.parent.name for p in site.glob("*/__init__.py")}


def _environ(verification: Verification) -> dict[str, str]:
    """What the user's program gets, and nothing more that a GPU library reads."""
    environ = environ_for(verification.venv.absolute(), None) | verification.env
    on_gpu = verification.kernel_targets and not verification.gpu_absent
    return environ | {
        "PYTHONDONTWRITEBYTECODE": "" if verification.leave_bytecode else "1",
        "PYTHONUNBUFFERED": "1",
        "PYTHONFAULTHANDLER": "1",  # a crash, or the signal sent at the time limit, then prints where it was
        "ROCMENV_DEVICE": "cuda" if on_gpu else "cpu",
        "ROCMENV_TARGETS": ",".join(verification.kernel_targets),
    }
