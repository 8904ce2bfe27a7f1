"""Resolves a request, or an environment's recorded one with more packages."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from rocmenv.base.errors import NetworkError, RocmenvError
from rocmenv.builds.jobs import with_own_wheels
from rocmenv.catalog.catalog import Catalog
from rocmenv.environment.generations import Generations
from rocmenv.environment.locate import own_receipt
from rocmenv.environment.receipt import Receipt, Request, read_receipt, versions_in
from rocmenv.indexes.releases import torch_builds
from rocmenv.install.resolution import Resolution
from rocmenv.install.search import Search
from rocmenv.installables.base import Installable, available_pythons
from rocmenv.installables.installed import Kept, has_credentials, python_of, record_additions, users_packages
from rocmenv.installables.project import open_installable
from rocmenv.plan.bitsandbytes import BITSANDBYTES, rerouted
from rocmenv.plan.candidates import next_stack
from rocmenv.plan.models import Candidate, Hardware, Pythons, RequirementSet, StackRequest, merge_requirements
from rocmenv.plan.uncatalogued import uncatalogued_stacks
from rocmenv.projects.reader import read_requirement_lines
from rocmenv.session import Session
from rocmenv.uv.pythons import base_interpreter, installed_pythons, python_version
from rocmenv.workflows.checking import report_unchanged, with_catalog_settings
from rocmenv.workflows.from_lock import set_up_from_lock
from rocmenv.workflows.readiness import Readiness, host_fault, host_warnings
from rocmenv.workflows.result import SetupResult, difference_between, result_of
from rocmenv.workflows.state import (
    Conduct,
    SetupOptions,
    find_damage,
    hardware_of,
    is_as_asked,
    is_same,
    require_usable_path,
    satisfies_options,
    satisfies_request,
    wishes_of,
    wsl_variables,
)
from rocmenv.workflows.transaction import Order, realize


def set_up_afresh(request: Request, generations: Generations, options: SetupOptions, session: Session) -> SetupResult:
    venv = generations.current
    earlier = read_receipt(venv) if venv else None
    if request.kind == "lock":
        return set_up_from_lock(request, generations, options, session)
    if venv and earlier and _needs_only_repair(request, venv, earlier, options, session):
        session.reporter.note(f"Repairing the environment: {'; '.join(find_damage(venv, earlier))}.")
        return rebuild(generations, options.conduct, session)
    if earlier and satisfies_request(earlier, request):
        specifier = request.specifier if options.upgrade else request.specifier or earlier.request.specifier
        request = replace(earlier.request, specifier=specifier)
    subject = open_installable(request, session)
    choice = hardware_of(request, options, earlier, session)
    require_usable_path(generations.link, on_gpu=bool(choice.hardware.targets))
    warnings = () if choice.explicit else host_warnings(session)
    if earlier and set(earlier.hardware.targets) != set(choice.hardware.targets):
        was, now = (", ".join(each.targets) or "the CPU" for each in (earlier.hardware, choice.hardware))
        session.reporter.note(f"The environment was built for {was}, so it is planned anew for {now}.")
    wishes, interpreters = with_interpreters(wishes_of(options, earlier), venv)
    job = Job(
        request=request,
        subject=subject,
        hardware=choice.hardware,
        explicit_gpu=choice.explicit,
        wishes=wishes,
        interpreters=interpreters,
        upgrade=options.upgrade,
        warnings=warnings,
    )
    available = available_pythons(interpreters, session.config)
    staying = earlier if earlier and not options.upgrade and satisfies_options(earlier, wishes) else None
    candidates = _candidates(subject, choice.hardware, wishes, available, staying, session)
    return carry_out(job, candidates, generations, options.conduct, session)


def _needs_only_repair(request: Request, venv: Path, earlier: Receipt, options: SetupOptions, session: Session) -> bool:
    is_whole = (venv / "bin" / "python").exists() and Path(earlier.checkout or "/").exists()
    return is_whole and is_as_asked(request, venv, earlier, options, session)


def with_interpreters(wishes: StackRequest, venv: Path | None) -> tuple[StackRequest, dict[str, Path]]:
    interpreters = interpreters_for(venv)
    if "/" not in wishes.python:
        return wishes, interpreters
    path = Path(os.path.expanduser(wishes.python)).absolute()
    version = python_version(path)
    return replace(wishes, python=version), {version: path}


def _candidates(
    subject: Installable,
    hardware: Hardware,
    wishes: StackRequest,
    available: Pythons,
    staying: Receipt | None,
    session: Session,
) -> Iterator[Candidate]:
    """Only an upgrade moves to another stack while the present one will still do."""
    if staying and set(staying.hardware.targets) == set(hardware.targets) and staying.candidate.stack.torch:
        same = replace(wishes, python=staying.candidate.python, torch=staying.candidate.stack.name)
        try:
            yield next(ranked(subject, hardware, same, available, session))
        except NetworkError:
            raise
        except RocmenvError:
            pass
    yield from ranked(subject, hardware, wishes, available, session)


def ranked(
    subject: Installable, hardware: Hardware, wishes: StackRequest, available: Pythons, session: Session
) -> Iterator[Candidate]:
    if wishes.rocm or wishes.torch:
        session.catalog.stacks += uncatalogued_stacks(
            session.catalog,
            wishes,
            lambda url: torch_builds(session.index, session.config.mirrored(url)),
            cpu=not hardware.targets,
        )
    return subject.candidates(hardware, wishes, available)


def add(link: Path, lines: Sequence[str], files: Sequence[Path], conduct: Conduct, session: Session) -> SetupResult:
    generations = Generations(link)
    own_receipt(generations)
    new = read_requirement_lines(lines, session, files=files).recipe
    with contextlib.nullcontext() if conduct.dry_run else generations.locked(session.reporter):
        return rebuild(generations, conduct, session, adding=new)


@dataclass(frozen=True, kw_only=True)
class Job:
    request: Request
    subject: Installable
    hardware: Hardware
    explicit_gpu: bool
    wishes: StackRequest
    interpreters: dict[str, Path]
    adding: RequirementSet = field(default_factory=RequirementSet)
    upgrade: bool = False
    keeps_stack: bool = False
    guard: bool = True
    warnings: tuple[str, ...] = ()


class Recorded(Installable):
    """The subject as the receipt has it: nothing is chosen again, and its files are not needed."""

    def __init__(self, receipt: Receipt) -> None:
        self.receipt = receipt

    def candidates(self, hardware: Hardware, wishes: StackRequest, pythons: Pythons) -> Iterator[Candidate]:
        yield self.receipt.candidate

    def recipe(self, candidate: Candidate) -> RequirementSet:
        return self.receipt.recipe


def interpreters_for(venv: Path | None) -> dict[str, Path]:
    """The Python that an environment has comes before any other of its version."""
    found = installed_pythons()
    if venv and versions_in(venv) and (own := base_interpreter(venv / "bin" / "python")):
        found[python_of(venv)] = own
    return found


def rebuild(
    generations: Generations, conduct: Conduct, session: Session, adding: RequirementSet | None = None
) -> SetupResult:
    """The same application, on the same stack."""
    earlier = own_receipt(generations)
    subject: Installable = Recorded(earlier)
    if earlier.lost_credentials and earlier.request.kind in ("folder", "requirements"):
        subject = open_installable(earlier.request, session)
        subject.candidates(earlier.hardware, earlier.wishes, Pythons((earlier.candidate.python,), can_fetch=False))
    job = Job(
        request=earlier.request,
        subject=subject,
        hardware=earlier.hardware,
        explicit_gpu=earlier.explicit_gpu,
        wishes=earlier.wishes,
        interpreters=interpreters_for(generations.current),
        adding=adding or RequirementSet(),
        keeps_stack=True,
        guard=earlier.guard,
    )
    candidate = earlier.candidate
    if BITSANDBYTES not in versions_in(generations.current):  # one that is installed is doctor's to replace
        candidate = rerouted(session.catalog, candidate, earlier.wishes.bitsandbytes)
    return carry_out(job, [candidate], generations, conduct, session)


def carry_out(
    job: Job, candidates: Iterable[Candidate], generations: Generations, conduct: Conduct, session: Session
) -> SetupResult:
    venv = generations.current or generations.foreign
    earlier = read_receipt(venv) if venv else None
    before = versions_in(venv)
    kept = users_packages(venv, earlier, job.adding, session, upgrade=job.upgrade) if before and venv else Kept()
    asks_first = conduct.force and not conduct.dry_run  # a repair fetches nothing until the user has agreed
    attempts = Search(session, job.interpreters, {} if job.upgrade else before, conduct.dry_run or asks_first)
    readiness = Readiness(job.hardware, conduct, session)
    session.refresh = job.upgrade
    session.before_download = readiness.require
    recipes: dict[int, RequirementSet] = {}

    def recipe_of(candidate: Candidate) -> RequirementSet:
        own = job.subject.recipe(candidate)
        asked = RequirementSet(requirements=("bitsandbytes",) * (job.wishes.bitsandbytes != "auto"))
        whole = with_own_wheels(
            merge_requirements(own, kept.added, job.adding, kept.recipe, asked), candidate, session.reporter
        )
        recipes[id(whole)] = own
        return whole

    def with_torch(wanted: str) -> Iterator[Candidate]:
        available = available_pythons(job.interpreters, session.config)
        return job.subject.candidates(job.hardware, replace(job.wishes, torch=wanted), available)

    is_settled = job.keeps_stack or job.wishes.torch
    plan, installer = attempts.resolve_first(candidates, recipe_of, None if is_settled else with_torch)
    receipt = record_additions(_receipt(job, plan, recipes[id(plan.recipe)], session), kept, job.adding, before)
    difference = difference_between(before, plan.packages) if before else ()
    if venv and earlier and not (difference or conduct.force) and is_same(venv, earlier, receipt):
        return report_unchanged(generations.link, venv, earlier, conduct, session)
    warnings = (*job.warnings, *readiness.warnings(plan, installer.target.python))
    planned = result_of("planned", generations.link, receipt, session.config, difference=difference, warnings=warnings)
    shown = earlier.changes if earlier else receipt.changes
    planned = replace(planned, new_changes=tuple(change for change in receipt.changes if change not in shown))
    if asks_first:
        if conduct.announce:
            conduct.announce(planned)
        conduct, attempts.dry_run = replace(conduct, announce=None), False
        installer = attempts.installer_for(plan.candidate)
    order = Order(plan, receipt, planned, installer, job.subject.prepare, partial(_next_stack, job, session))
    return realize(order, generations, conduct, session)


def _receipt(job: Job, plan: Resolution, recipe: RequirementSet, session: Session) -> Receipt:
    subject = job.subject
    if isinstance(subject, Recorded):
        return with_resolution(subject.receipt, plan, session.catalog)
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
        wsl_env=wsl_variables(job.hardware, plan.candidate.override, session.machine),
        app=job.request.paths[0] if from_file else subject.app.name if subject.app else "",
        checkout=str(subject.checkout or ""),
        inputs=dict.fromkeys(map(str, subject.inputs), ""),
        lost_credentials=has_credentials(recipe),
    )
    return with_resolution(receipt, plan, session.catalog)


def _next_stack(job: Job, session: Session, failed: Receipt) -> str:
    """What to try after a failed check. No other stack mends a fault of the host, so that gets its own fix."""
    if not job.hardware.targets:
        return ""
    if fault := host_fault(failed, session):
        return fault
    available = available_pythons(job.interpreters, session.config)
    try:
        others = job.subject.candidates(job.hardware, replace(job.wishes, rocm="", torch=""), available)
    except RocmenvError:
        return ""
    return next_stack(failed.candidate, others)


def with_resolution(receipt: Receipt, plan: Resolution, catalog: Catalog) -> Receipt:
    is_same_stack = receipt.candidate.stack == plan.candidate.stack
    draft = replace(
        receipt,
        candidate=plan.candidate,
        packages=plan.packages,
        guarded=(*plan.stack_names, *plan.builds),
        banned=plan.banned,
        changes=plan.changes,
        env=plan.env,
        settings=(),
        checks=(),
        status="unverified",
        next_steps=(),
    )
    return with_catalog_settings(draft, catalog, receipt.settings if is_same_stack else ())
