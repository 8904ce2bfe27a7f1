"""Whether this machine can run a resolution, asked before the stack is downloaded and after a failed check."""

import io
import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from rocmenv.base.errors import RocmenvError
from rocmenv.base.results import Finding
from rocmenv.catalog.faults import load_log_patterns
from rocmenv.contents.loader import Loader
from rocmenv.contents.models import Interpreter
from rocmenv.doctor.logs import LIKELY, log_scores, scan
from rocmenv.environment.receipt import Receipt
from rocmenv.host.checks.finding import finding
from rocmenv.host.checks.preflight import (
    has_compiler,
    has_headers,
    host_findings,
    is_of_host,
    libraries_for,
    prefix_of,
    preflight,
    python_names,
    triton_build,
    unserved_overrides,
)
from rocmenv.host.checks.usage import overrides
from rocmenv.host.facts import HostFacts, UserFiles, gather_around
from rocmenv.host.system import ROOT
from rocmenv.install.resolution import Resolution
from rocmenv.plan.models import Hardware
from rocmenv.session import Session
from rocmenv.uv.pythons import base_prefix
from rocmenv.workflows.state import SetupOptions, present_gpus

_CLEAR_LEAD = 2  # times the likeliest cause inside the environment
_OTHER_PYTHON = "Or choose a Python that has its headers, with --python. Those that uv fetches have them."
_ALL_THE_SAME = "To install all the same, skip the checks: --no-verify, or --quick with `doctor --fix`."


class Readiness:
    """What a resolution needs from this machine."""

    def __init__(self, hardware: Hardware, options: SetupOptions, session: Session) -> None:
        self._hardware, self._session = hardware, session
        self._gpus = present_gpus(hardware.targets, session.machine) if hardware.targets else []
        self._will_verify = bool(self._gpus) and options.verify and not options.dry_run

    def require(self, plan: Resolution) -> None:
        """Stops a setup whose checks would fail, and names every cause at once."""
        found = self._findings(plan) if self._will_verify and plan.stack else []
        if faults := [each for each in found if each.severity == "error"]:
            hint = "\n".join([*(each.fix for each in faults), _ALL_THE_SAME])
            raise RocmenvError(faults[0].id, "\n".join(map(_described, faults)), hint)

    def warnings(self, plan: Resolution) -> tuple[str, ...]:
        where = "" if self._gpus else "If it is to run on this machine: "
        return tuple(f"{where}{_described(found)} {found.fix}" for found in self._findings(plan))

    def _findings(self, plan: Resolution) -> list[Finding]:
        if not self._hardware.targets:
            return []
        found = list(self._overrides(plan))
        if plan.stack:
            found += self._libraries(plan)
        if any(file.name in self._session.catalog.rules.triton_names for file in plan.stack):
            found += self._triton(plan.candidate.python, plan.python)
        return found

    @cached_property
    def _facts(self) -> HostFacts:
        machine = self._session.machine
        return HostFacts(machine=machine, setters=UserFiles(ROOT, os.environ).setters(machine.variables))

    def _overrides(self, plan: Resolution) -> list[Finding]:
        catalog, targets = self._session.catalog, plan.candidate.kernel_targets
        if plan.stack and (found := list(unserved_overrides(targets, self._gpus, self._facts, catalog))):
            return found
        # With GPUs of two kinds, the kernels of one are installed and still wrong for the other.
        return list(overrides(self._facts, catalog)) if self._gpus else []

    def _libraries(self, plan: Resolution) -> Iterator[Finding]:
        catalog, stack = self._session.catalog, plan.candidate.stack
        loader = Loader(Path(os.devnull), [prefix_of(plan.python)] if plan.python else [], os.environ)
        for soname, id in libraries_for(stack, catalog).items():
            if not loader.find(soname):
                yield finding(catalog, id, self._session.machine, [f"torch {stack.name} needs it"])

    def _triton(self, version: str, python: Path | None) -> Iterator[Finding]:
        # A wrapper script lies outside its Python's prefix, so a "no" is confirmed by asking.
        headers = not python or has_headers(prefix_of(python), version) or has_headers(base_prefix(python), version)
        interpreter = Interpreter(
            version=version.removesuffix("t"),
            has_headers=headers,
            has_compiler=has_compiler(os.environ),
            cc=os.environ.get("CC", ""),
        )
        for found in triton_build(interpreter, self._session.machine, self._session.catalog):
            yield replace(found, severity="error", fix=found.fix if headers else f"{found.fix} {_OTHER_PYTHON}")


def host_fault(failed: Receipt, session: Session) -> str:
    """The fault of this machine that accounts for a failed check, with its fix; empty if there is none."""
    catalog, machine = session.catalog, session.machine
    seen = host_findings(gather_around(machine), catalog) if present_gpus(failed.hardware.targets, machine) else []
    found = [each for each in seen if each.severity == "error"]
    signs = load_log_patterns(catalog.folders, catalog.faults)
    for detail in (check.detail for check in failed.checks if check.status == "failed"):
        scores = log_scores(scan(io.StringIO(f"ROCm\n{detail}"), signs), signs)
        rival = max((score for id, score in scores.items() if not is_of_host(id, catalog)), default=0)
        id = max(scores, key=scores.__getitem__, default="")
        if id and scores[id] >= max(LIKELY, _CLEAR_LEAD * rival):
            found.append(finding(catalog, id, machine, (), **python_names(failed.candidate.python)))
    return f"The cause seems to lie in this machine. {_described(found[0])} {found[0].fix}" if found else ""


def _described(found: Finding) -> str:
    return " ".join([found.summary, *(f"{line}." for line in found.evidence)])


def host_warnings(session: Session) -> tuple[str, ...]:
    return tuple(f"{found.summary} {found.fix}".strip() for found in preflight(session.machine, session.catalog))
