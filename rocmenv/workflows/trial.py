"""Runs the checks with the settings that must be proved, and keeps those that do no harm."""

from collections.abc import Callable, Collection
from pathlib import Path

from msgspec.structs import replace

from rocmenv.catalog.conditions import among
from rocmenv.environment.receipt import Receipt, Setting, SettingState
from rocmenv.progress import Progress
from rocmenv.results import Check
from rocmenv.workflows.run_settings import with_settings, write_variables
from rocmenv.workflows.unchanged import settings_to_try


def tried(
    venv: Path,
    receipt: Receipt,
    run: Callable[[Receipt], tuple[Check, ...]],
    app_checks: Collection[str],
    progress: Progress,
) -> Receipt:
    """The receipt with its checks' results. The hook gets a setting only once that is proved."""
    trying = settings_to_try(venv, receipt)
    on = _in_state(receipt, trying, "on")
    on = replace(on, checks=run(on))
    proof = [glob for setting in trying for glob in setting.proved_by]
    if not any(among(check.id, proof) and check.status != "not-run" for check in on.checks):
        return replace(receipt, checks=on.checks)
    result = on
    if suspects := {id for id in _failed(on) if among(id, proof) or id in app_checks}:
        progress.step(f"Checking again without {', '.join(name for setting in trying for name in setting.env)}")
        untried, off = _in_state(receipt, trying, "untried"), _in_state(receipt, trying, "failed")
        write_variables(venv, untried)
        off = replace(off, checks=run(off))
        if suspects & {check.id for check in off.checks if check.status == "passed" or check.unavailable}:
            result = off
        elif any(among(id, proof) for id in suspects):  # something else is at fault, so nothing is known yet
            result = replace(untried, checks=off.checks)
    write_variables(venv, result)
    return result


def _in_state(receipt: Receipt, which: Collection[Setting], state: SettingState) -> Receipt:
    return with_settings(receipt, (replace(one, state=state) if one in which else one for one in receipt.settings))


def _failed(receipt: Receipt) -> list[str]:
    return [check.id for check in receipt.checks if check.status == "failed"]
