"""`rocmenv setup`: decides how much there is to do."""

import contextlib
import os
from collections.abc import Callable
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from rocmenv.environment.generations import Generations
from rocmenv.environment.receipt import Receipt, Request, read_receipt
from rocmenv.errors import UsageError
from rocmenv.plan.values import BitsandbytesChoice, Wishes
from rocmenv.workflows import unchanged
from rocmenv.workflows.context import Context
from rocmenv.workflows.hardware import Choice, choose_hardware
from rocmenv.workflows.outcome import Outcome, outcome_of


class Conduct(Struct, frozen=True, kw_only=True):
    dry_run: bool = False
    verify: bool = True
    force: bool = False  # rebuild even if every version would stay the same
    announce: Callable[[Outcome], None] | None = None  # gets the plan, before anything is installed


class Options(Struct, frozen=True, kw_only=True):
    python: str = ""  # a version or a path
    gpu: str | None = None
    rocm: str = ""
    torch: str = ""
    bitsandbytes: BitsandbytesChoice | None = None
    upgrade: bool = False
    conduct: Conduct = Conduct()


def setup(request: Request, link: Path, options: Options, context: Context) -> Outcome:
    generations = Generations(link)
    generations.require_free()
    # Without the lock, so that this also works on a read-only file system.
    if outcome := _if_unchanged(request, generations, options, context):
        return outcome
    from rocmenv.workflows.fresh import set_up_afresh

    with contextlib.nullcontext() if options.conduct.dry_run else generations.locked(context.progress):
        generations.require_free()
        return _if_unchanged(request, generations, options, context) or set_up_afresh(
            request, generations, options, context
        )


def wishes_of(options: Options, earlier: Receipt | None) -> Wishes:
    """What is not said stays as it was, but an upgrade frees the stack."""
    made = earlier.wishes if earlier else Wishes()
    wishes = replace(made, bitsandbytes=options.bitsandbytes or made.bitsandbytes, python=options.python or made.python)
    if options.upgrade or options.rocm or options.torch:
        return replace(wishes, rocm=options.rocm, torch=options.torch)
    return wishes


def hardware_of(request: Request, options: Options, earlier: Receipt | None, context: Context) -> Choice:
    is_cpu_lock = request.kind == "lock" and earlier and not earlier.hardware.targets
    if earlier and is_cpu_lock and options.gpu is None and not context.machine.selected:
        return Choice(earlier.hardware, explicit=True)
    return choose_hardware(options.gpu, earlier, context)


def is_as_asked(request: Request, venv: Path, receipt: Receipt, options: Options, context: Context) -> bool:
    wishes = wishes_of(options, receipt)
    if "/" in wishes.python and os.path.realpath(wishes.python) == os.path.realpath(venv / "bin" / "python"):
        wishes = replace(wishes, python="")
    return (
        not options.upgrade
        and unchanged.covers(receipt, request)
        and unchanged.granted(receipt, wishes)
        and set(hardware_of(request, options, receipt, context).hardware.targets) == set(receipt.hardware.targets)
        and not unchanged.changed_inputs(receipt)
    )


def _if_unchanged(request: Request, generations: Generations, options: Options, context: Context) -> Outcome | None:
    venv = generations.current
    receipt = read_receipt(venv) if venv else None
    if not venv or not receipt or not is_as_asked(request, venv, receipt, options, context):
        return None
    return (
        None
        if unchanged.damage(venv, receipt)
        else left_as_it_is(generations.link, venv, receipt, options.conduct, context)
    )


def left_as_it_is(link: Path, venv: Path, receipt: Receipt, conduct: Conduct, context: Context) -> Outcome:
    can_check = conduct.verify and not conduct.dry_run
    if unchanged.has_old_settings(receipt, context) or (
        can_check and unchanged.has_checks_left(receipt, context, venv)
    ):
        from rocmenv.workflows.revisit import revisited

        return revisited(link, venv, receipt, conduct, context)
    if receipt.status != "failed" or conduct.dry_run:
        return outcome_of("unchanged", link, receipt, context.sources)
    from rocmenv.workflows.checking import failure

    return outcome_of("unchanged", link, receipt, context.sources, error=failure(link, receipt, replaced=True))


def require_usable_path(link: Path, *, on_gpu: bool) -> None:
    text = str(link)
    hint = "Choose another path with --venv, or for an application set ROCMENV_HOME."
    if on_gpu and " " in text:
        raise UsageError("space-in-path", f"ROCm cannot load its kernels from a path with a space: {link}", hint)
    if os.pathsep in text or not text.isprintable():
        raise UsageError("unusable-path", f"A venv's path cannot hold a colon or a control character: {text!r}", hint)
