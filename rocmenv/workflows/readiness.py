"""Whether this machine can run a plan, asked before the stack is downloaded and again after a failed check."""

import io
import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from rocmenv.catalog.signs import load_signs
from rocmenv.checks import host_needs, host_selection
from rocmenv.checks.contents import Interpreter
from rocmenv.checks.finding import finding
from rocmenv.checks.host import host_findings
from rocmenv.checks.log_causes import LIKELY, log_scores
from rocmenv.checks.log_scan import scan
from rocmenv.environment.receipt import Receipt
from rocmenv.errors import RocmenvError
from rocmenv.host.detect import ROOT
from rocmenv.host.facts import HostFacts, gather_around
from rocmenv.host.triton_needs import has_compiler, has_headers, prefix_of
from rocmenv.host.user_facts import UserFiles
from rocmenv.install import pythons
from rocmenv.install.plan import Plan
from rocmenv.plan.values import Hardware
from rocmenv.results import Finding
from rocmenv.workflows.context import Context
from rocmenv.workflows.doctor_libraries import Loader
from rocmenv.workflows.hardware import present_gpus
from rocmenv.workflows.setup import Conduct

_CLEAR_LEAD = 2  # times the likeliest cause inside the environment
_OTHER_PYTHON = "Or choose a Python that has its headers, with --python. Those that uv fetches have them."
_ALL_THE_SAME = "To install all the same, skip the checks: --no-verify, or --quick with `doctor --fix`."


class Readiness:
    """In each method, `python` is None where uv has yet to fetch it."""

    def __init__(self, hardware: Hardware, conduct: Conduct, context: Context) -> None:
        self._hardware, self._context = hardware, context
        self._gpus = present_gpus(hardware.targets, context.machine) if hardware.targets else []
        self._will_verify = bool(self._gpus) and conduct.verify and not conduct.dry_run

    def require(self, plan: Plan, python: Path | None) -> None:
        """Stops a setup whose checks would fail, and names every cause at once."""
        found = self._findings(plan, python) if self._will_verify and plan.stack else []
        if faults := [each for each in found if each.severity == "error"]:
            hint = "\n".join([*(each.fix for each in faults), _ALL_THE_SAME])
            raise RocmenvError(faults[0].id, "\n".join(map(_described, faults)), hint)

    def warnings(self, plan: Plan, python: Path | None) -> tuple[str, ...]:
        where = "" if self._gpus else "If it is to run on this machine: "
        return tuple(f"{where}{_described(found)} {found.fix}" for found in self._findings(plan, python))

    def _findings(self, plan: Plan, python: Path | None) -> list[Finding]:
        if not self._hardware.targets:
            return []
        found = list(self._overrides(plan))
        if plan.stack:
            found += self._libraries(plan, python)
        if any(file.name in self._context.catalog.rules.triton_names for file in plan.stack):
            found += self._triton(plan.candidate.python, python)
        return found

    @cached_property
    def _facts(self) -> HostFacts:
        machine = self._context.machine
        return HostFacts(machine=machine, setters=UserFiles(ROOT, os.environ).setters(machine.variables))

    def _overrides(self, plan: Plan) -> list[Finding]:
        catalog, targets = self._context.catalog, plan.candidate.kernel_targets
        if plan.stack and (found := list(host_needs.unserved_overrides(targets, self._gpus, self._facts, catalog))):
            return found
        # With GPUs of two kinds, the kernels of one are installed and still wrong for the other.
        return list(host_selection.overrides(self._facts, catalog)) if self._gpus else []

    def _libraries(self, plan: Plan, python: Path | None) -> Iterator[Finding]:
        catalog, stack = self._context.catalog, plan.candidate.stack
        loader = Loader(Path(os.devnull), [prefix_of(python)] if python else [], os.environ)
        for soname, id in host_needs.libraries_for(stack, catalog).items():
            if not loader.find(soname):
                yield finding(catalog, id, self._context.machine, [f"torch {stack.name} needs it"])

    def _triton(self, version: str, python: Path | None) -> Iterator[Finding]:
        # A wrapper script lies outside its Python's prefix, so a "no" is confirmed by asking.
        headers = (
            not python or has_headers(prefix_of(python), version) or has_headers(pythons.base_prefix(python), version)
        )
        interpreter = Interpreter(
            version=version.removesuffix("t"),
            has_headers=headers,
            has_compiler=has_compiler(os.environ),
            cc=os.environ.get("CC", ""),
        )
        for found in host_needs.triton_build(interpreter, self._context.machine, self._context.catalog):
            yield replace(found, severity="error", fix=found.fix if headers else f"{found.fix} {_OTHER_PYTHON}")


def host_fault(failed: Receipt, context: Context) -> str:
    """The fault of this machine that accounts for a failed check, with its fix; empty if there is none."""
    catalog, machine = context.catalog, context.machine
    seen = host_findings(gather_around(machine), catalog) if present_gpus(failed.hardware.targets, machine) else []
    found = [each for each in seen if each.severity == "error"]
    signs = load_signs(catalog.folders, catalog.faults)
    for detail in (check.detail for check in failed.checks if check.status == "failed"):
        scores = log_scores(scan(io.StringIO(f"ROCm\n{detail}"), signs), signs)
        rival = max((score for id, score in scores.items() if not host_needs.is_of_host(id, catalog)), default=0)
        id = max(scores, key=scores.__getitem__, default="")
        if id and scores[id] >= max(LIKELY, _CLEAR_LEAD * rival):
            found.append(finding(catalog, id, machine, (), **host_needs.python_names(failed.candidate.python)))
    return f"The cause seems to lie in this machine. {_described(found[0])} {found[0].fix}" if found else ""


def _described(found: Finding) -> str:
    return " ".join([found.summary, *(f"{line}." for line in found.evidence)])
