"""How setup and add report."""

import argparse
import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from rocmenv.cli.output import add_json_option, show, table, tell
from rocmenv.cli.plan_text import addition_lines, assignments, plan_lines, stack_text
from rocmenv.environment.generations import link_of
from rocmenv.results import Check
from rocmenv.workflows.outcome import Outcome
from rocmenv.workflows.setup import Conduct

_TRIED = {
    "on": "is set, since the checks have passed with it",
    "untried": "is not set until `rocmenv setup` has seen the checks pass with it",
    "failed": "is not set, since a check failed with it and not without",
}


def add_conduct_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="resolve and show everything; install nothing")
    parser.add_argument("--no-verify", action="store_true", help="skip the checks")
    add_json_option(parser)


def conduct_from(args: argparse.Namespace, *, is_setup: bool = True) -> Conduct:
    return Conduct(
        dry_run=args.dry_run,
        verify=not args.no_verify,
        announce=lambda planned: tell("\n".join([*_plan(planned, is_setup), ""])),
    )


def show_outcome(outcome: Outcome, *, as_json: bool, is_setup: bool = True) -> int:
    lines = _dry_run_lines if outcome.action == "planned" else _result_lines
    show(outcome, lambda _: lines(outcome, is_setup), as_json=as_json)
    if outcome.error and not as_json:
        tell(f"error: {outcome.error.summary}\nhint: {outcome.error.hint}")
    return 1 if outcome.error else 0


def _plan(outcome: Outcome, is_setup: bool) -> Iterator[str]:
    return plan_lines(outcome) if is_setup else addition_lines(outcome)


def _dry_run_lines(outcome: Outcome, is_setup: bool) -> Iterator[str]:
    yield from _plan(outcome, is_setup)
    yield f"{len(outcome.packages)} packages:"
    yield from table([(package.name, package.version) for package in outcome.packages], "  ")
    yield from (f"warning: {warning}" for warning in outcome.warnings)
    yield f"This was a dry run. The environment would be {outcome.path}."


def _result_lines(outcome: Outcome, is_setup: bool) -> Iterator[str]:
    if outcome.action != "unchanged" or outcome.error:
        yield from _checks(outcome.checks)
        yield from (f"{assignments(one)} {_TRIED[one.state]}." for one in outcome.settings if one.proved_by)
        yield from (f"warning: {warning}" for warning in outcome.warnings)
    if outcome.error:
        return
    name, activate = shlex.quote(outcome.environment), shlex.quote(f"{outcome.path}/bin/activate")
    state = "is up to date" if outcome.action == "unchanged" else "is ready"
    yield f"{outcome.environment} {state}: {stack_text(outcome)}, {len(outcome.packages)} packages, {outcome.status}."
    if not outcome.checks:
        yield "It has no torch and no check of its own, so nothing has shown that it works."
    elif outcome.status == "unverified" and any(c.status == "not-run" and not c.unavailable for c in outcome.checks):
        where = " on a machine with the GPU" if outcome.gpus else ""
        yield f"To finish the checks, run its `rocmenv setup` command{where} without --no-verify, or run:"
        yield f"  rocmenv doctor {name}"
    if outcome.action == "installed" and link_of(Path(os.environ.get("VIRTUAL_ENV", ""))) == Path(outcome.path):
        yield f"This shell still has the environment as it was. Activate it again:\n  source {activate}"
    elif is_setup and not outcome.next_steps:
        yield f"To use it, run one of:\n  rocmenv run {name} -- python\n  source {activate}"
    yield from outcome.next_steps if is_setup else ()


def _checks(checks: tuple[Check, ...]) -> Iterator[str]:
    """Only a failure needs a line of its own."""
    groups: dict[str, list[str]] = {}
    for check in checks:
        reason = check.detail.partition("\n")[0]
        if check.status != "failed":
            label = "unavailable" if check.unavailable else "not run"
            groups.setdefault("passed" if check.status == "passed" else f"{label} ({reason})", []).append(check.id)
    for label, ids in groups.items():
        yield f"{label}: {f'all {len(ids)} checks' if len(ids) == len(checks) > 3 else ', '.join(ids)}"
    for check in checks:
        if check.status == "failed":
            yield f"FAILED {check.id}: " + check.detail.replace("\n", "\n    ")
