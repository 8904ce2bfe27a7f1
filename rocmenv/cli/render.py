"""Plans, results and findings, as text."""

import argparse
import os
from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from rocmenv.base import shell
from rocmenv.base.errors import RocmenvError
from rocmenv.base.results import IMPORTS, Change, Check, Finding, Move
from rocmenv.base.venv import Venv
from rocmenv.cli.console import add_json_option, confirm, explain_error, show, table, tell
from rocmenv.cli.layout import printable
from rocmenv.environment.receipt import Setting
from rocmenv.session import Session
from rocmenv.workflows.result import Difference, SetupResult
from rocmenv.workflows.state import SetupOptions

_TRIED = {
    "on": "is set, since the checks have passed with it",
    "untried": "is not set until `rocmenv setup` has seen the checks pass with it",
    "failed": "is not set, since a check failed with it and not without",
}

_CONDITIONS = {"on": "", "untried": ", once the checks pass with it", "failed": " is not set: a check failed with it"}


def add_change_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="resolve and show everything; install nothing")
    parser.add_argument("--no-verify", action="store_true", help="skip the checks")
    add_json_option(parser)


def options_from(args: argparse.Namespace, session: Session, *, is_setup: bool = True) -> SetupOptions:
    return SetupOptions(
        dry_run=args.dry_run,
        verify=not args.no_verify,
        approve=lambda planned: tell(
            "\n".join([*_plan(_with_card_names(planned, session), is_setup), *_warnings(planned.cautions), ""])
        ),
        consent=partial(confirm, yes=args.yes),
    )


def show_outcome(outcome: SetupResult, args: argparse.Namespace, session: Session, *, is_setup: bool = True) -> int:
    def as_text(outcome: SetupResult) -> Iterable[str]:
        if outcome.action == "planned":
            return _dry_run_lines(_with_card_names(outcome, session), is_setup, args.verbose)
        if args.dry_run and not outcome.error:
            state = f"{outcome.environment} is up to date: {stack_text(outcome)}, {outcome.status}."
            return [state, *_notes(outcome), "This was a dry run. There is nothing to change."]
        return _result_lines(outcome, is_setup)

    if (error := outcome.error) and error.retry:  # setup has put them into its own command
        hint = f"{error.hint} For that, run its `rocmenv setup` command with {shell.join(error.retry)}."
        outcome = replace(outcome, error=replace(error, hint=hint, retry=()))
    show(outcome, as_text, as_json=args.json)
    if error := outcome.error:
        explain_error(RocmenvError(error.id, error.summary, error.hint), as_json=args.json)
    return 1 if outcome.error else 0


def _with_card_names(outcome: SetupResult, session: Session) -> SetupResult:
    """For display: each target with the names of this machine's cards that have it."""

    def named(target: str) -> str:
        names = dict.fromkeys(gpu.name for gpu in session.machine.gpus if gpu.gfx == target and gpu.name)
        return f"{target} ({', '.join(names)})" if names else target

    return replace(outcome, gpus=tuple(map(named, outcome.gpus)))


def _plan(outcome: SetupResult, is_setup: bool) -> Iterator[str]:
    return plan_lines(outcome) if is_setup else addition_lines(outcome)


def _dry_run_lines(outcome: SetupResult, is_setup: bool, verbose: bool) -> Iterator[str]:
    yield from _plan(outcome, is_setup)
    if verbose:
        yield f"{len(outcome.packages)} packages:"
        yield from table([(package.name, package.version) for package in outcome.packages], "  ")
    else:
        yield f"{len(outcome.packages)} packages. --verbose lists them."
    if is_setup and not outcome.difference and Path(outcome.path, "pyvenv.cfg").exists():
        yield "Every package's version stays the same."
    yield from _warnings(outcome.warnings)
    yield from _notes(outcome)
    yield f"This was a dry run. The environment would be {outcome.path}."


def _notes(outcome: SetupResult) -> list[str]:
    return [*held_lines(outcome.checkouts), *(f"note: {note.package}: {note.text}" for note in outcome.notes)]


def _warnings(warnings: Iterable[str]) -> list[str]:
    return [f"warning: {warning}" for warning in warnings]


def _result_lines(outcome: SetupResult, is_setup: bool) -> Iterator[str]:
    if outcome.action != "unchanged" or outcome.error:
        yield from _checks(outcome.checks)
        yield from (f"{assignments(one)} {_TRIED[one.state]}." for one in outcome.settings if one.proved_by)
        said = {*outcome.cautions, *(note.text for note in outcome.notes if not outcome.error)}
        yield from _warnings(warning for warning in outcome.warnings if warning not in said)
    if outcome.error:
        return
    name, activate = shell.quote(outcome.environment), shell.activation(Venv(Path(outcome.path)).scripts)
    state = "is up to date" if outcome.action == "unchanged" else "is ready"
    yield f"{outcome.environment} {state}: {stack_text(outcome)}, {len(outcome.packages)} packages, {outcome.status}."
    yield from _notes(outcome)
    if all(check.id == IMPORTS for check in outcome.checks):
        yield "It has no torch and no check of its own, so nothing has shown that it works."
    elif outcome.status == "unverified" and any(c.status == "not-run" and not c.unavailable for c in outcome.checks):
        where = " on a machine with the GPU" if outcome.gpus else ""
        yield f"To finish the checks, run its `rocmenv setup` command{where} without --no-verify, or run:"
        yield f"  rocmenv doctor {name}"
    if is_setup and not outcome.next_steps:
        yield f"To use it, run one of:\n  rocmenv run {name} -- python\n  {activate}"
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


def plan_lines(outcome: SetupResult) -> Iterator[str]:
    yield f"Plan: {stack_text(outcome)}"
    yield from (f"  {reason.text}" for reason in outcome.reasons)
    yield from _section("Adapted for ROCm:", list(_changes(outcome.changes)))
    yield from _section("Newer commits:", move_lines(outcome.checkouts))
    yield from _section("Different from the present environment:", difference_lines(outcome.difference))
    yield from _source_builds(outcome)
    yield from _section("Variables:", list(_variables(outcome)))


def _variables(outcome: SetupResult) -> Iterator[str]:
    explained = {name for setting in outcome.settings for name in setting.in_force}
    yield from (f"  {name}={value}" for name, value in outcome.env.items() if name not in explained)
    for setting in outcome.settings:
        yield from (f"  {name}={value}{_CONDITIONS[setting.state]}" for name, value in setting.env.items())
        yield f"    {setting.why}."
        if own := [name for name, value in setting.env.items() if os.environ.get(name, value) != value]:
            yield f"    Your own value of {' and '.join(own)} wins in this shell."


def assignments(setting: Setting) -> str:
    return " ".join(f"{name}={value}" for name, value in setting.env.items())


def addition_lines(outcome: SetupResult) -> Iterator[str]:
    """The stack stays, and setup has said why it was chosen."""
    yield f"Plan for {outcome.environment}:"
    yield from difference_lines(outcome.difference) or ["  every version stays the same"]
    yield from _section("Adapted for ROCm:", list(_changes(outcome.new_changes)))
    yield from _source_builds(outcome)


def _source_builds(outcome: SetupResult) -> list[str]:
    names = ", ".join(outcome.source_builds)
    return [f"Built from source, which can take long: {names}"] if names else []


def difference_lines(difference: Iterable[Difference]) -> list[str]:
    return list(table([(it.name, it.before or "(new)", "->", _after(it)) for it in difference], "  "))


def move_lines(moves: Iterable[Move]) -> list[str]:
    return list(table([(it.name, it.before[:12], "->", it.after[:12]) for it in moves if it.before != it.after], "  "))


def held_lines(moves: Iterable[Move]) -> list[str]:
    """A plug-in manager may install dozens that are no clones."""
    groups: dict[str, list[str]] = {}
    for move in moves:
        groups.setdefault(move.held, []).append(move.name)
    return [printable(f"note: {', '.join(names)}: left as it is: {why}.") for why, names in groups.items() if why]


def _after(difference: Difference) -> str:
    return "(removed)" if difference.after is None else difference.after or "(from its folder)"


def stack_text(outcome: SetupResult) -> str:
    torch = f"torch {outcome.stack.name}, " if outcome.stack.name else ""
    on_gpu = "".join(
        f"{it.name} {it.version}, " for it in outcome.frameworks if it.device == "gpu" and it.name != "torch"
    )
    return f"{torch}{on_gpu}Python {outcome.stack.python}, for {', '.join(outcome.gpus) or 'the CPU'}"


def _section(heading: str, lines: list[str]) -> list[str]:
    return [heading, *lines] if lines else []


def _changes(changes: Iterable[Change]) -> Iterator[str]:
    """A `pip freeze` can give twenty packages the same fate."""
    groups: dict[tuple[str, str], list[Change]] = {}
    for change in changes:
        groups.setdefault((change.action, change.reason), []).append(change)
    for (action, reason), group in groups.items():
        askers = dict.fromkeys(who for change in group for who in change.required_by)
        wanted = f" (from {', '.join(askers)})" if askers else ""
        yield f"  {action} {', '.join(change.package for change in group)}{wanted}: {reason}"


def finding_lines(found: Finding, heading: str, confirm: str = "") -> Iterator[str]:
    yield printable(f"{heading} {found.summary} [{found.id}]")
    yield from (printable(f"  - {line}") for line in found.evidence)
    yield from _labelled("to tell:", confirm)
    yield from _labelled("fix:", found.fix)
    yield ""


def _labelled(label: str, text: str) -> Iterator[str]:
    for number, line in enumerate(text.splitlines()):
        yield printable(f"  {' ' * len(label) if number else label} {line}")


def exit_code(findings: Iterable[Finding]) -> int:
    return int(any(found.severity == "error" for found in findings))
