"""Verifies a generation, and records in its receipt what came of that."""

import shlex
from pathlib import Path

from msgspec.structs import replace

from rocmenv.catalog.apps import App, find_app
from rocmenv.environment.locate import name_of
from rocmenv.environment.receipt import Receipt, Status
from rocmenv.environment.variables import run_environ
from rocmenv.errors import RocmenvError
from rocmenv.plan.app_situation import Situation, situation_of
from rocmenv.plan.app_steps import next_steps
from rocmenv.results import Check
from rocmenv.verify.runner import Verification, not_run, verify
from rocmenv.workflows.context import Context
from rocmenv.workflows.hardware import present_gpus
from rocmenv.workflows.run_settings import with_warnings
from rocmenv.workflows.trial import tried
from rocmenv.workflows.unchanged import GPU_ABSENT


def app_of(receipt: Receipt, context: Context) -> App | None:
    """A profile's file may have been deleted since."""
    is_gone = receipt.app.startswith("/") and not Path(receipt.app).exists()
    return find_app(context.catalog.apps, receipt.app) if receipt.app and not is_gone else None


def situation(link: Path, venv: Path, receipt: Receipt, context: Context) -> Situation:
    return situation_of(
        context.catalog,
        receipt.candidate,
        receipt.hardware,
        env=name_of(link),
        venv=venv,
        checkout=Path(receipt.checkout) if receipt.checkout else None,
        checks=receipt.checks,
        packages=[package.name for package in receipt.packages],
    )


def checked(link: Path, venv: Path, receipt: Receipt, context: Context, *, run: bool) -> Receipt:
    app = app_of(receipt, context)

    def run_checks(variant: Receipt) -> tuple[Check, ...]:
        return verify(_verification(venv, variant, app, context), context.progress)

    if run:
        context.progress.step("Checking that it works")
        receipt = tried(venv, receipt, run_checks, [check.id for check in app.checks] if app else (), context.progress)
    else:
        receipt = replace(receipt, checks=not_run(_verification(venv, receipt, app, context), "--no-verify"))
    receipt = with_warnings(replace(receipt, status=_status(receipt.checks)), context.catalog)
    steps = next_steps(app, situation(link, link, receipt, context)) if app else ()
    return replace(receipt, next_steps=steps)


def _verification(venv: Path, receipt: Receipt, app: App | None, context: Context) -> Verification:
    candidate, targets = receipt.candidate, receipt.hardware.targets
    present = present_gpus(targets, context.machine) if targets else []
    return Verification(
        venv,
        stack_name=candidate.stack.name if candidate.stack.torch else "",
        kernel_targets=candidate.kernel_targets,
        gpu_count=len(present) or 1,
        app_checks=app.checks if app else (),
        env=run_environ(venv, receipt),
        gpu_absent=GPU_ABSENT if receipt.explicit_gpu and not present else "",
    )


def _status(checks: tuple[Check, ...]) -> Status:
    if any(check.status == "failed" for check in checks):
        return "failed"
    statuses = {check.status for check in checks if not check.unavailable}
    return "verified" if statuses == {"passed"} else "unverified"


def failure(link: Path, receipt: Receipt, *, replaced: bool, next_stack: str = "") -> RocmenvError | None:
    failed = [check.id for check in receipt.checks if check.status == "failed"]
    if not failed:
        return None
    if replaced:
        hint = f"The environment is kept, so `rocmenv doctor {shlex.quote(name_of(link))}` can look for the cause."
    else:
        hint = "The earlier environment is unchanged. With --no-verify, the new one would replace it all the same."
    summary = f"{'This check' if len(failed) == 1 else 'These checks'} failed: {', '.join(failed)}."
    return RocmenvError("check-failed", summary, f"{hint} {next_stack}".strip())
