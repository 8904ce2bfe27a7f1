"""Plans a new generation, builds it beside the current one, and switches only if no check fails."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from rocmenv.builds.reuse import with_own_wheels
from rocmenv.environment.drift import versions_in
from rocmenv.environment.generations import Generations
from rocmenv.environment.receipt import Receipt, Request, read_receipt
from rocmenv.errors import RocmenvError
from rocmenv.install import pythons
from rocmenv.install.plan import Plan
from rocmenv.plan.bitsandbytes_route import NAME as BITSANDBYTES
from rocmenv.plan.bitsandbytes_route import rerouted
from rocmenv.plan.recipe import Recipe, merged
from rocmenv.plan.values import Candidate, Hardware, Pythons, Wishes
from rocmenv.workflows import unchanged
from rocmenv.workflows.attempts import Attempts
from rocmenv.workflows.context import Context
from rocmenv.workflows.drafting import drafted
from rocmenv.workflows.generation import Order, realize
from rocmenv.workflows.hardware import wsl_variables
from rocmenv.workflows.kept import Kept, has_credentials, python_of, remembering, users_packages
from rocmenv.workflows.managed import own_receipt
from rocmenv.workflows.outcome import Outcome, difference_between, outcome_of
from rocmenv.workflows.readiness import Readiness, host_fault
from rocmenv.workflows.request import open_subject
from rocmenv.workflows.setup import Conduct, left_as_it_is
from rocmenv.workflows.subject import Subject


@dataclass(frozen=True, kw_only=True)
class Job:
    request: Request
    subject: Subject
    hardware: Hardware
    explicit_gpu: bool
    wishes: Wishes
    interpreters: dict[str, Path]
    adding: Recipe = field(default_factory=Recipe)
    upgrade: bool = False
    keeps_stack: bool = False
    guard: bool = True
    warnings: tuple[str, ...] = ()


class Recorded(Subject):
    """The subject as the receipt has it: nothing is chosen again, and its files are not needed."""

    def __init__(self, receipt: Receipt) -> None:
        self.receipt = receipt

    def candidates(self, hardware: Hardware, wishes: Wishes, pythons: Pythons) -> Iterator[Candidate]:
        yield self.receipt.candidate

    def recipe(self, candidate: Candidate) -> Recipe:
        return self.receipt.recipe


def interpreters_for(venv: Path | None) -> dict[str, Path]:
    """The Python that an environment has comes before any other of its version."""
    found = pythons.installed_pythons()
    if venv and versions_in(venv) and (own := pythons.base_interpreter(venv / "bin" / "python")):
        found[python_of(venv)] = own
    return found


def rebuild(generations: Generations, conduct: Conduct, context: Context, adding: Recipe | None = None) -> Outcome:
    """The same application, on the same stack."""
    earlier = own_receipt(generations)
    subject: Subject = Recorded(earlier)
    if earlier.lost_credentials and earlier.request.kind in ("folder", "requirements"):
        subject = open_subject(earlier.request, context)
        subject.candidates(earlier.hardware, earlier.wishes, Pythons((earlier.candidate.python,), can_fetch=False))
    job = Job(
        request=earlier.request,
        subject=subject,
        hardware=earlier.hardware,
        explicit_gpu=earlier.explicit_gpu,
        wishes=earlier.wishes,
        interpreters=interpreters_for(generations.current),
        adding=adding or Recipe(),
        keeps_stack=True,
        guard=earlier.guard,
    )
    candidate = earlier.candidate
    if BITSANDBYTES not in versions_in(generations.current):  # one that is installed is doctor's to replace
        candidate = rerouted(context.catalog, candidate, earlier.wishes.bitsandbytes)
    return carry_out(job, [candidate], generations, conduct, context)


def carry_out(
    job: Job, candidates: Iterable[Candidate], generations: Generations, conduct: Conduct, context: Context
) -> Outcome:
    venv = generations.current or generations.foreign
    earlier = read_receipt(venv) if venv else None
    before = versions_in(venv)
    kept = users_packages(venv, earlier, job.adding, context, upgrade=job.upgrade) if before and venv else Kept()
    asks_first = conduct.force and not conduct.dry_run  # a repair fetches nothing until the user has agreed
    attempts = Attempts(context, job.interpreters, {} if job.upgrade else before, conduct.dry_run or asks_first)
    readiness = Readiness(job.hardware, conduct, context)
    context.refresh = job.upgrade
    context.before_download = readiness.require
    recipes: dict[int, Recipe] = {}

    def recipe_of(candidate: Candidate) -> Recipe:
        own = job.subject.recipe(candidate)
        asked = Recipe(requirements=("bitsandbytes",) * (job.wishes.bitsandbytes != "auto"))
        whole = with_own_wheels(merged(own, kept.added, job.adding, kept.recipe, asked), candidate, context.progress)
        recipes[id(whole)] = own
        return whole

    def with_torch(wanted: str) -> Iterator[Candidate]:
        available = pythons.available(job.interpreters, context.sources)
        return job.subject.candidates(job.hardware, replace(job.wishes, torch=wanted), available)

    is_settled = job.keeps_stack or job.wishes.torch
    plan, installer = attempts.first_plan(candidates, recipe_of, None if is_settled else with_torch)
    receipt = remembering(_receipt(job, plan, recipes[id(plan.recipe)], context), kept, job.adding, before)
    difference = difference_between(before, plan.packages) if before else ()
    if venv and earlier and not (difference or conduct.force) and unchanged.is_same(venv, earlier, receipt):
        return left_as_it_is(generations.link, venv, earlier, conduct, context)
    warnings = (*job.warnings, *readiness.warnings(plan, installer.target.python))
    planned = outcome_of(
        "planned", generations.link, receipt, context.sources, difference=difference, warnings=warnings
    )
    shown = earlier.changes if earlier else receipt.changes
    planned = replace(planned, new_changes=tuple(change for change in receipt.changes if change not in shown))
    if asks_first:
        if conduct.announce:
            conduct.announce(planned)
        conduct, attempts.dry_run = replace(conduct, announce=None), False
        installer = attempts.installer_for(plan.candidate)
    order = Order(plan, receipt, planned, installer, job.subject.prepare, partial(_next_stack, job, context))
    return realize(order, generations, conduct, context)


def _receipt(job: Job, plan: Plan, recipe: Recipe, context: Context) -> Receipt:
    subject = job.subject
    if isinstance(subject, Recorded):
        return drafted(subject.receipt, plan, context.catalog)
    from_file = job.request.kind == "profile"
    receipt = Receipt(
        request=job.request,
        wishes=job.wishes,
        hardware=job.hardware,
        explicit_gpu=job.explicit_gpu,
        candidate=plan.candidate,
        recipe=recipe,
        packages=(),
        guard=job.guard,
        wsl_env=wsl_variables(job.hardware, plan.candidate.override, context.machine),
        app=job.request.paths[0] if from_file else subject.app.name if subject.app else "",
        checkout=str(subject.checkout or ""),
        inputs=dict.fromkeys(map(str, subject.inputs), ""),
        lost_credentials=has_credentials(recipe),
    )
    return drafted(receipt, plan, context.catalog)


def _next_stack(job: Job, context: Context, failed: Receipt) -> str:
    """What to try after a failed check. No other stack mends a fault of the host, so that gets its own fix."""
    from rocmenv.plan.retry import next_stack

    if not job.hardware.targets:
        return ""
    if fault := host_fault(failed, context):
        return fault
    available = pythons.available(job.interpreters, context.sources)
    try:
        others = job.subject.candidates(job.hardware, replace(job.wishes, rocm="", torch=""), available)
    except RocmenvError:
        return ""
    return next_stack(failed.candidate, others)
