"""Every change to an environment: resolve, install, verify, commit."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from rocmenv.base.errors import RocmenvError
from rocmenv.base.process import in_background
from rocmenv.base.results import Note
from rocmenv.contents.distributions import Distribution, distributions_in
from rocmenv.environment.environment import Environment
from rocmenv.environment.locate import own_receipt, register
from rocmenv.environment.receipt import Receipt, read_receipt, versions_in
from rocmenv.environment.stage import Stage, new_stage
from rocmenv.environment.undo import expire
from rocmenv.install.delta import Delta, delta_between, origins_of
from rocmenv.install.resolution import Resolution
from rocmenv.locks.origins import installed_origins, with_other_files
from rocmenv.plan.candidates import next_stack
from rocmenv.plan.models import Candidate
from rocmenv.session import Session
from rocmenv.workflows import effects
from rocmenv.workflows.checking import check_failure, is_acceptable, report_unchanged, run_checks
from rocmenv.workflows.installing import configure, install, outdated_files
from rocmenv.workflows.notes import BUILT_FOR_CUDA, foreseen_notes, installed_notes
from rocmenv.workflows.readiness import host_fault
from rocmenv.workflows.result import Action, SetupResult, difference_between, result_of
from rocmenv.workflows.settling import announce_move, settled
from rocmenv.workflows.state import SetupOptions
from rocmenv.workflows.users import others_warnings, stack_question


class Proposal(Struct, frozen=True, kw_only=True):
    """A change that is resolved, and not yet installed."""

    resolution: Resolution
    receipt: Receipt  # as far as it can be known
    warnings: tuple[str, ...]
    prepare: Callable[[], None]  # puts a checkout or a bundle's Python in place
    again: frozenset[str] = frozenset()  # packages to install even if they are there
    refresh: bool = True  # install the projects and write the profile's files anew
    amend: Callable[[Path], None] = lambda stage: None  # edits the newly installed files, before the checks
    other_candidates: Callable[[], Iterable[Candidate]] = tuple  # to suggest after a failed check


# Gives None where the environment already is as it should be.
Resolver = Callable[[Environment, SetupOptions, Session], Proposal | None]


def change_environment(
    environment: Environment, resolve: Resolver, options: SetupOptions, session: Session
) -> SetupResult:
    """Resolve, install, verify, commit. setup, add, a repair and a lock differ only in `resolve`."""
    path = environment.path
    with contextlib.ExitStack() as held:
        if not options.dry_run:
            held.enter_context(environment.locked(session.reporter))
        # A repair changes nothing before its plan is approved.
        if has_moved := not (options.dry_run or options.repair) and announce_move(environment, session.reporter):
            environment = held.enter_context(settled(environment, session.reporter))
        proposal = resolve(environment, options, session)
        if proposal is None:
            result = report_unchanged(path, own_receipt(environment), options, session)
            return replace(result, action="installed") if has_moved else result
        delta, plan = _plan(proposal, environment, options, session)
        if options.dry_run:
            return plan
        options.approve(plan)
        is_agreed = _ask_about_processes(environment, delta, options, session)
        environment = held.enter_context(settled(environment, session.reporter))

        is_first, previous = not environment.present, read_receipt(path)
        outdated = outdated_files(path, previous) if previous and proposal.refresh else ()
        with new_stage(environment, delta.names, outdated) as stage:
            resolution = install(proposal.resolution, delta, proposal.prepare, stage, session)
            proposal.amend(stage.path)
            receipt = configure(resolution, proposal.receipt, delta, stage, session, refresh=proposal.refresh)
            receipt, cuda_warnings = _verify(stage, resolution, previous, receipt, delta, options, session)
            warnings = [*proposal.warnings, *cuda_warnings]
            # A first environment is kept even if it fails, for doctor to examine.
            accepted = is_first or is_acceptable(receipt, previous)
            if accepted:
                if not is_agreed:  # one may have started meanwhile
                    _ask_about_processes(environment, delta, options, session)
                warnings += _commit(stage, resolution, previous, receipt)

    receipt = own_receipt(environment) if accepted else receipt
    advice = partial(_advice, receipt, proposal, session)
    error = check_failure(path, receipt, session, replaced=accepted, next_stack=advice)
    action: Action = "installed" if accepted else "rejected"
    result = result_of(action, path, receipt, session.config, warnings=warnings, cautions=plan.cautions, error=error)
    return replace(result, difference=plan.difference)


def _ask_about_processes(environment: Environment, delta: Delta, options: SetupOptions, session: Session) -> bool:
    """Get consent before the stack is replaced under a running process. False if none was needed."""
    if question := stack_question(environment, [found.name for found in delta.outgoing], session.catalog):
        options.consent(question)
    return bool(question)


def _plan(
    proposal: Proposal, environment: Environment, options: SetupOptions, session: Session
) -> tuple[Delta, SetupResult]:
    """The packages that come and go, and the plan that tells the user."""
    receipt, venv = proposal.receipt, environment.present
    installed, previous = distributions_in(venv) if venv else (), read_receipt(environment.path)
    ours = installed_origins(environment.path, previous, installed)
    is_same_python = bool(installed) and environment.venv.python_version == receipt.candidate.python
    again = {found.name for found in installed}
    if is_same_python:
        again = _again(proposal, environment.path, installed, ours, options)
    delta = delta_between(installed, ours, proposal.resolution, again)
    receipt = _with_file_notes(receipt, previous, delta, foreseen_notes(proposal.resolution.only(delta.incoming)))
    cautions = (
        *effects.users_files_warnings(environment, delta, ours),
        *effects.stale_build_warnings(installed, delta, ours),
        *others_warnings(environment, [found.name for found in delta.outgoing]),
    )
    before = versions_in(venv)
    difference = difference_between(before, receipt.packages, delta.names) if before else ()
    plan = result_of(
        "planned", environment.path, receipt, session.config, warnings=proposal.warnings, cautions=cautions
    )
    new_changes = tuple(new for new in receipt.changes if previous and new not in previous.changes)
    builds = effects.source_builds(proposal.resolution, delta)
    return delta, replace(plan, difference=difference, new_changes=new_changes, source_builds=builds)


def _again(
    proposal: Proposal, venv: Path, installed: Sequence[Distribution], ours: Collection[str], options: SetupOptions
) -> set[str]:
    """The packages to install even though their version is there."""
    resolution = proposal.resolution
    if options.repair or not proposal.refresh:
        return set(proposal.again)
    # A folder's code may have changed, and nothing says where the user's own copy of a URL's package came from.
    direct = (it.name for it in resolution.locked if it.directory or (it.is_direct and it.name not in ours))
    projects = (project.name for project in resolution.recipe.projects)
    return {*proposal.again, *direct, *projects, *with_other_files(venv, resolution)}


def _verify(
    stage: Stage,
    resolution: Resolution,
    previous: Receipt | None,
    receipt: Receipt,
    delta: Delta,
    options: SetupOptions,
    session: Session,
) -> tuple[Receipt, list[str]]:
    """The receipt with its checks and notes, and a warning for each new package that is built for CUDA."""
    rules = session.catalog.rules
    scan = in_background(installed_notes, distributions_in(stage.path), resolution.only(delta.incoming), rules)
    live, checked = stage.environment.path, None if options.repair else previous
    affected = effects.affected_checks(live, stage.path, checked, receipt, delta, rules)
    receipt = replace(receipt, checks=previous.checks if previous else ())
    with contextlib.nullcontext() if affected == "none" else stage.as_venv():
        venv = live if affected == "none" else stage.path
        receipt = run_checks(live, venv, receipt, session, run=options.verify, which=affected)
    notes = scan.result()
    return _with_file_notes(receipt, previous, delta, notes), [it.text for it in notes if BUILT_FOR_CUDA in it.text]


def _with_file_notes(receipt: Receipt, previous: Receipt | None, delta: Delta, new: Iterable[Note]) -> Receipt:
    """What was read from the files of a package holds for as long as that package stays."""
    staying = {package.name for package in receipt.packages} - delta.names
    kept = (note for note in (previous.file_notes if previous else ()) if note.package in staying)
    return replace(receipt, file_notes=(*kept, *new))


def _commit(stage: Stage, resolution: Resolution, previous: Receipt | None, receipt: Receipt) -> list[str]:
    """Make the change. Gives a warning if it overwrote files that none of the plan's packages owned."""
    environment = stage.environment
    register(environment.path)
    in_the_way = stage.commit(
        replace(receipt, own_files=previous.own_files if previous else {}), origins_of(resolution)
    )
    expire(environment)
    names = ", ".join(in_the_way[:5])
    return [f"The change has replaced your {names}. What was there is kept in {environment.store}."] if names else []


def _advice(failed: Receipt, proposal: Proposal, session: Session) -> str:
    """What to try after a failed check. No other stack mends a fault of the host, so that gets its own fix."""
    if not failed.hardware.targets:
        return ""
    try:
        return host_fault(failed, session) or next_stack(failed.candidate, proposal.other_candidates())
    except RocmenvError:
        return ""
