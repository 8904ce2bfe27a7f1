"""Chooses an environment's run-time settings, verifies it, and records both in its receipt."""

import contextlib
import os
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from rocmenv.base import shell
from rocmenv.base.files import replace_file
from rocmenv.base.requirements import glob_matches
from rocmenv.base.results import IMPORTS, Check, Problem, Reporter
from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.profile_schema import Profile
from rocmenv.catalog.profiles import recorded_profile
from rocmenv.catalog.settings import RunSetting
from rocmenv.environment.environment import LOCK_NAME
from rocmenv.environment.locate import name_of
from rocmenv.environment.receipt import Receipt, Setting, SettingState, Status, write_receipt
from rocmenv.environment.variables import run_environ, write_hook
from rocmenv.locks.format import as_text, read_lock, with_variables
from rocmenv.plan.conditions import ProfileContext, holds, next_steps, profile_context
from rocmenv.session import Session
from rocmenv.verify.runner import Verification, not_run, verify
from rocmenv.verify.selection import Affected, framework_checks, still_valid
from rocmenv.workflows.import_advice import import_advice, lacks_only_modules
from rocmenv.workflows.project_check import has_import_check, import_job
from rocmenv.workflows.result import SetupResult, result_of
from rocmenv.workflows.starts import filled_start, receipt_context
from rocmenv.workflows.state import (
    GPU_ABSENT,
    SetupOptions,
    has_checks_left,
    present_gpus,
    settings_digest,
    settings_to_try,
)


def run_checks(
    path: Path, venv: Path, receipt: Receipt, session: Session, *, run: bool, which: Affected = "all"
) -> Receipt:
    """The receipt with its checks, status and next steps. Without `run`, each check is recorded as not run.

    Checks other than `which` keep the results that the receipt has.
    """
    app = recorded_profile(session.catalog.profiles, receipt.app)
    known = still_valid(receipt.checks, which, app.checks if app else ())
    if which == "application":
        known.pop(IMPORTS, None)

    def run_with(variant: Receipt) -> tuple[Check, ...]:
        return verify(replace(_verification(venv, variant, app, session), known=known), session.reporter)

    if run and which != "all":
        receipt = replace(receipt, checks=run_with(receipt))
    elif run:
        session.reporter.step("Checking that it works")
        app_checks = [check.id for check in app.checks] if app else []
        receipt = try_settings(venv, receipt, run_with, app_checks, session.reporter)
    else:
        receipt = replace(receipt, checks=not_run(_verification(venv, receipt, app, session), "--no-verify"))
    receipt = with_warnings(replace(receipt, status=_status(receipt)), session.catalog)
    context = receipt_context(path, path, receipt, session.catalog)
    steps = next_steps(app, context) if app else ()
    return replace(receipt, next_steps=steps, start=filled_start(app, context))


def _verification(venv: Path, receipt: Receipt, app: Profile | None, session: Session) -> Verification:
    candidate, targets = receipt.candidate, receipt.hardware.targets
    present = present_gpus(targets, session.machine) if targets else []
    return Verification(
        venv,
        stack_name="" if candidate.stack.adopted else candidate.stack.label,  # AMD's wheels have two spellings
        kernel_targets=candidate.kernel_targets,
        gpu_count=len(present) or 1,
        app_checks=(*framework_checks(receipt.frameworks, session.catalog), *(app.checks if app else ())),
        imports=partial(import_job, venv, receipt) if has_import_check(receipt) else None,
        env=run_environ(venv, receipt),
        gpu_absent=GPU_ABSENT if receipt.explicit_gpu and not present else "",
    )


def _status(receipt: Receipt) -> Status:
    checks = receipt.checks
    if any(check.status == "failed" for check in checks):
        return "failed"
    statuses = {check.status for check in checks if not check.unavailable}
    # That a project imports says nothing of the GPU. A profile's own check may have the same id.
    computes = not has_import_check(receipt) or any(check.id != IMPORTS for check in checks)
    return "verified" if computes and statuses == {"passed"} else "unverified"


def is_acceptable(receipt: Receipt, previous: Receipt | None) -> bool:
    """Whether a change may be made. A project that is mended step by step must not have its steps refused."""
    if not _only_imports_fail(receipt):
        return receipt.status != "failed"
    did_import = previous and any(check.id == IMPORTS and check.status == "passed" for check in previous.checks)
    return not did_import or lacks_only_modules(_import_check(receipt))


def _only_imports_fail(receipt: Receipt) -> bool:
    return has_import_check(receipt) and _failed(receipt) == [IMPORTS]


def _import_check(receipt: Receipt) -> Check:
    return next(check for check in receipt.checks if check.id == IMPORTS)


def check_failure(
    path: Path, receipt: Receipt, session: Session, *, replaced: bool, next_stack: Callable[[], str] = str
) -> Problem | None:
    """The error for a receipt's failed checks; None if none failed."""
    failed = _failed(receipt)
    if not failed:
        return None
    advice, retry = (
        import_advice(path, receipt, _import_check(receipt), session)
        if _only_imports_fail(receipt)
        else (next_stack(), ())
    )
    if replaced and _only_imports_fail(receipt):
        hint = "The environment is kept."
    elif replaced:
        hint = f"The environment is kept, so `rocmenv doctor {shell.quote(name_of(path))}` can look for the cause."
    else:
        hint = "The earlier environment is unchanged. With --no-verify, the new one would replace it all the same."
    summary = f"{'This check' if len(failed) == 1 else 'These checks'} failed: {', '.join(failed)}."
    return Problem("check-failed", summary, f"{hint} {advice}".strip(), retry)


def report_unchanged(path: Path, previous: Receipt, options: SetupOptions, session: Session) -> SetupResult:
    """Where every package stays, bring the settings up to date and run the checks that are left."""
    venv, receipt, warnings = path.resolve(), with_catalog_settings(previous, session.catalog, previous.settings), []
    is_changed = receipt.env != previous.env
    if options.dry_run:
        return result_of("planned" if is_changed else "unchanged", path, receipt, session.config)
    if is_changed and not os.access(venv, os.W_OK):  # a compute node may only read it
        warnings.append("Its run-time settings are out of date. Run this setup where the environment can be written.")
        session.reporter.note(f"warning: {warnings[0]}")
        receipt, is_changed = previous, False
    if is_changed:
        options.approve(result_of("planned", path, receipt, session.config))
        _write_variables(venv, receipt)
        receipt = run_checks(path, venv, receipt, session, run=False)
        write_receipt(venv, receipt)
    if options.verify and has_checks_left(receipt, session, venv):
        receipt = run_checks(path, venv, receipt, session, run=True)
    receipt = with_warnings(receipt, session.catalog)
    with contextlib.suppress(OSError):
        write_receipt(venv, receipt)
    error = check_failure(path, receipt, session, replaced=True)
    return result_of(
        "installed" if is_changed else "unchanged", path, receipt, session.config, warnings=warnings, error=error
    )


def try_settings(
    venv: Path,
    receipt: Receipt,
    run: Callable[[Receipt], tuple[Check, ...]],
    app_checks: Collection[str],
    reporter: Reporter,
) -> Receipt:
    """Run the checks with the untried settings on, and again without them if one fails. Only proved ones stay on."""
    trying = settings_to_try(venv, receipt)
    on = _in_state(receipt, trying, "on")
    on = replace(on, checks=run(on))
    proof = [glob for setting in trying for glob in setting.proved_by]
    if not any(glob_matches(check.id, proof) and check.status != "not-run" for check in on.checks):
        return replace(receipt, checks=on.checks)
    result = on
    if suspects := {id for id in _failed(on) if glob_matches(id, proof) or id in app_checks}:
        reporter.step(f"Checking again without {', '.join(name for setting in trying for name in setting.env)}")
        untried, off = _in_state(receipt, trying, "untried"), _in_state(receipt, trying, "failed")
        _write_variables(venv, untried)
        off = replace(off, checks=run(off))
        if suspects & {check.id for check in off.checks if check.status == "passed" or check.unavailable}:
            result = off
        elif any(glob_matches(id, proof) for id in suspects):  # something else is at fault, so nothing is known yet
            result = replace(untried, checks=off.checks)
    _write_variables(venv, result)
    return result


def _in_state(receipt: Receipt, which: Collection[Setting], state: SettingState) -> Receipt:
    return _with_settings(receipt, (replace(one, state=state) if one in which else one for one in receipt.settings))


def _failed(receipt: Receipt) -> list[str]:
    return [check.id for check in receipt.checks if check.status == "failed"]


def with_catalog_settings(receipt: Receipt, catalog: Catalog, previous: Sequence[Setting]) -> Receipt:
    """The receipt, with the settings that the catalog has for it now. What the checks found of `previous` is kept."""
    chosen: list[Setting] = []
    taken = set(receipt.own_env)
    now = _settings_context(receipt, catalog)
    # Of two entries for one variable the later wins, and so the user's over a shipped one.
    for id, entry in reversed(catalog.run_settings.items()):
        applies = any((not when.apps or receipt.app in when.apps) and holds(when, now) for when in entry.conditions)
        if applies and taken.isdisjoint(entry.env):
            chosen.insert(0, _setting(id, entry, previous))
            taken.update(entry.env)
    return replace(_with_settings(receipt, chosen), settings_digest=settings_digest(catalog))


def _setting(id: str, entry: RunSetting, previous: Iterable[Setting]) -> Setting:
    new = Setting(id=id, env=entry.env, why=entry.why, proved_by=entry.proved_by, env_if_failed=entry.env_if_failed)
    if not entry.proved_by:
        return new
    states = (old.state for old in previous if (old.id, old.env, old.proved_by) == (id, new.env, new.proved_by))
    return replace(new, state=next(states, "untried"))


def _with_settings(receipt: Receipt, settings: Iterable[Setting]) -> Receipt:
    changed = replace(receipt, settings=tuple(settings))
    return replace(changed, env=receipt.own_env | changed.settings_env)


def with_warnings(receipt: Receipt, catalog: Catalog) -> Receipt:
    """The receipt, with what its settings have to say about the results of its checks."""
    now = _settings_context(receipt, catalog)
    said = {id: entry.warning for id, entry in catalog.run_settings.items() if holds(entry.warn_when, now)}
    return replace(receipt, settings=tuple(replace(one, warning=said.get(one.id, "")) for one in receipt.settings))


def _settings_context(receipt: Receipt, catalog: Catalog) -> ProfileContext:
    names = [package.name for package in receipt.packages]
    return profile_context(catalog, receipt.candidate, receipt.hardware, packages=names, checks=receipt.checks)


def _write_variables(venv: Path, receipt: Receipt) -> None:
    """Makes the hook and the environment's lock agree with the receipt."""
    write_hook(venv, receipt)
    if (path := venv / LOCK_NAME).exists():
        lock = read_lock(path)
        replace_file(path, as_text(replace(lock, tool=with_variables(lock.tool, receipt))))
