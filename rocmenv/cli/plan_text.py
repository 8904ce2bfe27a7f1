"""What is about to be installed, in words."""

import os
from collections.abc import Iterable, Iterator

from rocmenv.cli.output import table
from rocmenv.environment.receipt import Setting
from rocmenv.results import Change
from rocmenv.workflows.outcome import Difference, Outcome

_CONDITIONS = {"on": "", "untried": ", once the checks pass with it", "failed": " is not set: a check failed with it"}


def plan_lines(outcome: Outcome) -> Iterator[str]:
    yield f"Plan: {stack_text(outcome)}"
    yield from (f"  {reason.text}" for reason in outcome.reasons)
    yield from _section("Adapted for ROCm:", list(_changes(outcome.changes)))
    yield from _section("Different from the present environment:", difference_lines(outcome.difference))
    yield from _section("Variables:", list(_variables(outcome)))


def _variables(outcome: Outcome) -> Iterator[str]:
    explained = {name for setting in outcome.settings for name in setting.in_force}
    yield from (f"  {name}={value}" for name, value in outcome.env.items() if name not in explained)
    for setting in outcome.settings:
        yield f"  {assignments(setting)}{_CONDITIONS[setting.state]}"
        yield f"    {setting.why}."
        if own := [name for name, value in setting.env.items() if os.environ.get(name, value) != value]:
            yield f"    Your own value of {' and '.join(own)} wins in this shell."


def assignments(setting: Setting) -> str:
    return " ".join(f"{name}={value}" for name, value in setting.env.items())


def addition_lines(outcome: Outcome) -> Iterator[str]:
    """The stack stays, and setup has said why it was chosen."""
    yield f"Plan for {outcome.environment}:"
    yield from difference_lines(outcome.difference) or ["  every version stays the same"]
    yield from _section("Adapted for ROCm:", list(_changes(outcome.new_changes)))


def difference_lines(difference: Iterable[Difference]) -> list[str]:
    return list(table([(it.name, it.before or "(new)", "->", _after(it)) for it in difference], "  "))


def _after(difference: Difference) -> str:
    return "(removed)" if difference.after is None else difference.after or "(from its folder)"


def stack_text(outcome: Outcome) -> str:
    torch = f"torch {outcome.stack.name}, " if outcome.stack.name else ""
    return f"{torch}Python {outcome.stack.python}, for {', '.join(outcome.gpus) or 'the CPU'}"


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
