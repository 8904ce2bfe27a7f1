"""rocmenv doctor --fix: show the plan, ask, and repair."""

import argparse
import shlex
from collections.abc import Sequence
from pathlib import Path

from msgspec import structs

from rocmenv.checks.bitsandbytes import flaw_shown, library
from rocmenv.checks.diagnosis import Facts
from rocmenv.checks.examined import Repairable
from rocmenv.cli.findings import finding_lines
from rocmenv.cli.options import context_from
from rocmenv.cli.output import confirm, tell
from rocmenv.cli.plan_text import plan_lines
from rocmenv.errors import RocmenvError
from rocmenv.results import Finding
from rocmenv.workflows.context import Context
from rocmenv.workflows.fix import Repair, fix
from rocmenv.workflows.outcome import Outcome

_GUARD = {
    True: "A guard will stop later pip and uv installs from replacing ROCm's packages. --no-guard leaves it out.",
    False: "There will be no guard, so a later install can bring CUDA back.",
}


def repair(args: argparse.Namespace, venv: Path, facts: Facts, findings: Sequence[Finding]) -> None:
    for found in findings:
        tell("\n".join(finding_lines(structs.replace(found, fix=""), f"{found.severity}:")))
    context = context_from(args)

    def ask(planned: Outcome, settled: Repair) -> None:
        undo = f"`rocmenv rollback {shlex.quote(planned.environment)}` undoes the repair."
        warnings = (f"warning: {warning}" for warning in planned.warnings)
        tell("\n".join([*plan_lines(planned), *warnings, _GUARD[settled.guard], undo]))
        confirm(f"Repair {venv}?", yes=args.yes)

    outcome = fix(venv, _wanted(args, facts, findings, context), ask, context, verify=not args.quick)
    if outcome.error:
        for check in outcome.checks:
            if check.status == "failed":
                tell(f"FAILED {check.id}: {check.detail}")
        raise RocmenvError(outcome.error.id, outcome.error.summary, outcome.error.hint)
    tell("Repaired. Any shell in which it is active needs activating again.")


def _wanted(args: argparse.Namespace, facts: Facts, findings: Sequence[Finding], context: Context) -> Repair:
    faults = (context.catalog.faults.get(found.id) for found in findings if found.severity == "error")
    env = facts.examined(context.catalog)
    of_library = {found.summary for found in library(env) if isinstance(found, Repairable)} if env and env.hip else ()
    # A check that failed for another cause, such as the host's, says nothing about the library.
    is_blamed = any(found.id == "bnb-bad-build" and isinstance(found, Repairable) for found in findings)
    flaw = flaw_shown(env, facts.checks) if env and is_blamed else None
    return Repair(
        guard=not args.no_guard,
        gpu=args.gpu,
        other_release=any(fault and fault.blames_release for fault in faults),
        other_bitsandbytes=bool(flaw) or any(found.summary in of_library for found in findings),
        flaw=flaw,
    )
