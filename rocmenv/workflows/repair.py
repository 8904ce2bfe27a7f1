"""`doctor --fix`: replaces what is wrong in a venv, whoever made it, and leaves the rest."""

import dataclasses
import os
import shutil
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path

from msgspec.structs import replace

from rocmenv.base.errors import RocmenvError
from rocmenv.base.results import Finding
from rocmenv.base.venv import Venv
from rocmenv.builds.toolchain import best_for, system_rocms
from rocmenv.catalog.builds import Flaw
from rocmenv.catalog.catalog import Catalog
from rocmenv.contents.distributions import distributions_in
from rocmenv.contents.models import ModifiedFile
from rocmenv.contents.records import changed_files
from rocmenv.doctor.context import DoctorContext, Repairable
from rocmenv.doctor.diagnosis import Facts
from rocmenv.doctor.modified import FILES_MODIFIED, unexpected_changes
from rocmenv.doctor.packages import flaw_shown, library
from rocmenv.environment.environment import Environment
from rocmenv.environment.receipt import Receipt, Request, read_receipt, versions_in
from rocmenv.installables.adopted import packed_from
from rocmenv.installables.base import Installable, Recorded
from rocmenv.installables.installed import open_venv
from rocmenv.installables.project import open_installable
from rocmenv.installables.request import Goal
from rocmenv.plan.bitsandbytes import BITSANDBYTES, build_job, rerouted, with_flaw
from rocmenv.plan.builds import build_spec
from rocmenv.plan.models import Candidate, Reason, RequirementSet, StackRequest
from rocmenv.session import Session
from rocmenv.workflows.adopt import adopted_candidate
from rocmenv.workflows.create import (
    candidates_if_any,
    interpreters_for,
    recorded_goal,
    resolve_installable,
    resolve_recorded,
    resolve_request,
)
from rocmenv.workflows.from_lock import resolve_lock
from rocmenv.workflows.readiness import host_warnings
from rocmenv.workflows.result import SetupResult
from rocmenv.workflows.state import SetupOptions, changed_inputs, require_usable_path, select_hardware
from rocmenv.workflows.transaction import Proposal, change_environment

_BESIDE_THE_STACK = {
    "dead-interpreter", "bnb-binary-missing", "bnb-bad-build", "nan-loss", "cuda-only-package",
    "leftover-nvidia-packages",
}  # fmt: skip


@dataclasses.dataclass(frozen=True, kw_only=True)
class Repair:
    guard: bool = True
    other_release: bool = False  # the fault is in this release of torch, so installing it again would not help
    other_bitsandbytes: bool = False  # likewise for the library that bitsandbytes loads
    flaw: Flaw | None = None  # what the self-test showed of that library
    restore: frozenset[str] = frozenset()  # packages whose changed files are the fault; any other patch stays
    advised: tuple[str, ...] = ()  # torch's files that were changed on doctor's advice, and outlast a restore
    sound_stack: DoctorContext | None = None  # a stack that is no part of the fault, and that no index is known to have


def repair_for(facts: Facts, findings: Sequence[Finding], catalog: Catalog, *, guard: bool) -> Repair:
    """What those findings call for."""
    env, ids = facts.examined(catalog), {found.id for found in findings if isinstance(found, Repairable)}
    errors = {found.id for found in findings if found.severity == "error" and isinstance(found, Repairable)}
    if not (env and env.hip):
        damaged = {"torch"} if "broken-torch-install" in ids else set()
        return Repair(guard=guard, restore=frozenset(damaged))
    restore, unexpected = _to_restore(env, ids), set(unexpected_changes(env))
    if "torch" in restore:
        errors.discard("rocm-library-not-found")
    of_library = {found.summary for found in library(env) if isinstance(found, Repairable)}
    # A check that failed for another cause, such as the host's, says nothing about the library.
    flaw = flaw_shown(env, facts.checks) if "bnb-bad-build" in ids else None
    other_bitsandbytes = bool(flaw) or any(found.summary in of_library for found in findings)
    return Repair(
        guard=guard,
        other_release=any(catalog.faults[id].blames_release for id in errors),
        other_bitsandbytes=other_bitsandbytes,
        flaw=flaw,
        restore=frozenset(restore | ({BITSANDBYTES} if other_bitsandbytes else set())),
        advised=tuple(it.path for it in env.contents.modified if it.package == "torch" and it not in unexpected),
        sound_stack=env if not env.stack and ids <= _BESIDE_THE_STACK and _has_own_torch(env) else None,
    )


def _to_restore(env: DoctorContext, ids: set[str]) -> set[str]:
    """The packages whose changed files account for a finding. A patch is no fault while there is another to repair."""

    def is_at_fault(file: ModifiedFile) -> bool:
        if file.package in env.catalog.rules.triton_names:
            return "triton-conflict" in ids
        is_library = "rocm-library-not-found" in ids and ".so" in file.path
        return is_library or ("broken-torch-install" in ids and (file.is_gone or file.path == "torch/version.py"))

    return {file.package for file in unexpected_changes(env) if ids == {FILES_MODIFIED} or is_at_fault(file)}


def _has_own_torch(env: DoctorContext) -> bool:
    """A venv may also see its base Python's."""
    return "torch" in versions_in(Path(env.contents.path))


def repair_venv(venv: Path, repair: Repair, options: SetupOptions, session: Session) -> SetupResult:
    """Resolve once, and install that resolution if `options.approve` agrees."""
    if repair.flaw:
        catalog = session.catalog.with_parts(bitsandbytes=with_flaw(session.catalog.bitsandbytes, repair.flaw))
        session = Session(catalog, session.config, session.reporter)
    environment = Environment(venv if Environment(venv).is_link else venv.resolve())
    return change_environment(environment, partial(_resolve, repair), replace(options, repair=True), session)


def setup_receipt(venv: Path) -> Receipt | None:
    """The receipt of an environment that setup made, whose guard a repair always keeps."""
    receipt = read_receipt(venv)
    return receipt if receipt and receipt.request.kind not in ("repair", "adopt") else None


def _resolve(repair: Repair, environment: Environment, options: SetupOptions, session: Session) -> Proposal | None:
    if own := setup_receipt(environment.path):
        proposal = _resolve_own(own, repair, environment, options, session)
    else:
        proposal = _resolve_foreign(repair, environment, options, session)
    if not (proposal and repair.restore):
        return proposal
    prepare = partial(_prepare, proposal.prepare, _shared_with_cache(environment.path, repair.restore), session)
    amend = partial(_carry_over, repair.advised, environment.path)
    return replace(proposal, again=proposal.again | repair.restore, prepare=prepare, amend=amend)


def _carry_over(names: Iterable[str], venv: Path, stage: Path) -> None:
    """Where the same torch is installed again, make those files as the venv has them, or lacks them."""
    if versions_in(stage).get("torch") != versions_in(venv).get("torch", ""):
        return
    for name in names:
        own, new = Venv(venv).site_packages / name, Venv(stage).site_packages / name
        new.unlink(missing_ok=True)  # it may be a hard link into the cache
        if os.path.lexists(own):
            new.parent.mkdir(exist_ok=True)
            shutil.copy2(own, new, follow_symlinks=False)


def _shared_with_cache(venv: Path, names: Collection[str]) -> list[str]:
    """The packages with a changed file that is a hard link, so that uv's cache has the change too."""
    chosen = (found for found in distributions_in(venv) if found.name in names)
    return [
        it.name for it in chosen if any(os.path.exists(at) and os.stat(at).st_nlink > 1 for at in changed_files(it))
    ]


def _prepare(usual: Callable[[], None], spoiled: list[str], session: Session) -> None:
    usual()
    if spoiled:
        session.uv.run(["cache", "clean", "--", *spoiled], doing=f"clearing the changed copy of {', '.join(spoiled)}")


def _resolve_foreign(
    repair: Repair, environment: Environment, options: SetupOptions, session: Session
) -> Proposal | None:
    if not (venv := environment.present):
        summary = f"{environment.path} is not a venv, so it can only be diagnosed."
        raise RocmenvError("not-a-venv", summary, "Try `rocmenv setup`.")
    receipt = read_receipt(venv)
    hardware, explicit = select_hardware(options.gpu, receipt, session)
    require_usable_path(environment.path, on_gpu=bool(hardware.targets))
    warnings = () if explicit else host_warnings(session)
    goal = Goal(
        request=Request(kind="repair"),
        hardware=hardware,
        explicit_gpu=explicit,
        wishes=StackRequest(),
        interpreters=interpreters_for(venv),
        guard=repair.guard,
    )
    installable = open_venv(venv, goal, session)
    torch = receipt.candidate.stack.name if receipt else versions_in(venv).get("torch", "")
    candidates = _least_change_first(installable, Venv(venv).python_version, torch)
    if BITSANDBYTES in versions_in(venv):
        candidates = _ready_first(candidates, session)
    allowed = _only(candidates, lambda each: not (repair.other_release and each.stack.name == torch))
    explained: Iterable[Candidate] = (_with_reasons(each, torch) for each in allowed)
    if repair.sound_stack:
        session.downloads.pack = partial(packed_from, venv)
        explained = chain([adopted_candidate(repair.sound_stack, hardware, session)], explained)
    return resolve_installable(installable, explained, environment, options, session, warnings)


def _resolve_own(
    receipt: Receipt, repair: Repair, environment: Environment, options: SetupOptions, session: Session
) -> Proposal | None:
    options = replace(options, gpu=options.gpu or (None if receipt.hardware.targets else "cpu"))
    resolve = resolve_lock if receipt.request.kind == "lock" else resolve_request
    if set(select_hardware(options.gpu, receipt, session)[0].targets) != set(receipt.hardware.targets):
        return resolve(receipt.request, environment, options, session)
    stack = receipt.candidate.stack.name
    if repair.other_release and versions_in(environment.present).get("torch") == stack:
        summary = f"The fault is in torch {stack} itself, so rebuilding the environment would not help."
        hint = "Set it up again with --rocm or --torch; see `rocmenv matrix`."
        raise RocmenvError("needs-another-stack", summary, hint)
    if repair.other_bitsandbytes:
        return _resolve_sound_bitsandbytes(receipt, environment, options, session)
    if receipt.request.kind == "lock" and not changed_inputs(receipt):  # its exact files, offline too
        return resolve_lock(receipt.request, environment, options, session)
    return resolve_recorded(environment, options, session)


def _resolve_sound_bitsandbytes(
    receipt: Receipt, environment: Environment, options: SetupOptions, session: Session
) -> Proposal | None:
    """Resolve another release or a build on the same stack, or else the same application on another stack."""
    made, wishes = receipt.candidate, replace(receipt.wishes, bitsandbytes="auto")
    goal = replace(recorded_goal(receipt, environment), wishes=wishes)
    adding = RequirementSet(requirements=(BITSANDBYTES,) if receipt.wishes != wishes else ())
    same = _with_reasons(rerouted(session.catalog, made, "auto"), made.stack.name)
    if same.bitsandbytes and not (receipt.lost_credentials or _lacks_compiler(same, session)):
        recorded = Recorded(replace(receipt, wishes=wishes), goal, session)
        try:
            return resolve_installable(recorded, [same], environment, options, session, adding=adding, rerank=False)
        except RocmenvError as error:
            if error.id != "unsolvable":  # as when a package pins the flawed release
                raise
    if receipt.request.kind == "lock":
        summary = f"No sound {BITSANDBYTES} suits torch {made.stack.name} and the packages of this lock."
        raise RocmenvError("needs-another-stack", summary, "Make the lock again, from a setup with a newer --rocm.")
    release = "" if receipt.checkout else made.release.version  # a checkout stays where it is anyway
    goal = replace(goal, wishes=replace(wishes, rocm="", torch=""), pin=f"=={release}" if release else "")
    installable = open_installable(goal, session)
    candidates = _ready_first(_least_change_first(installable, made.python, made.stack.name), session)
    allowed = (_with_reasons(each, made.stack.name) for each in _only(candidates, lambda each: bool(each.bitsandbytes)))
    return resolve_installable(installable, allowed, environment, options, session, adding=adding)


def _least_change_first(installable: Installable, python: str, torch: str) -> Iterator[Candidate]:
    """The very stack if it is a ROCm one, then the same torch, then the same Python, then any."""
    for wanted in dict.fromkeys((*([torch] if "+rocm" in torch else ()), torch.partition("+")[0], "")):
        yield from candidates_if_any(installable, StackRequest(python=python, torch=wanted))
    yield from installable.candidates(StackRequest())


def _ready_first(candidates: Iterable[Candidate], session: Session) -> Iterator[Candidate]:
    """Those that would first need a compiler installed come last."""
    later = []
    for each in candidates:
        if _lacks_compiler(each, session):
            later.append(each)
        else:
            yield each
    yield from later


def _lacks_compiler(candidate: Candidate, session: Session) -> bool:
    route = candidate.bitsandbytes
    if not route or route.kind == "wheel":
        return False
    order = build_spec(build_job(session.catalog, route), candidate, session.catalog)
    return not (order.stack_has_sdk or best_for(order, system_rocms()))


def _only(candidates: Iterable[Candidate], suits: Callable[[Candidate], bool]) -> Iterator[Candidate]:
    suitable = filter(suits, candidates)
    if not (first := next(suitable, None)):
        summary = "No stack that suits this GPU and these packages is free of the fault."
        raise RocmenvError("needs-another-stack", summary, "Allow another torch; `rocmenv matrix` lists them.")
    yield first
    yield from suitable


def _with_reasons(candidate: Candidate, torch: str) -> Candidate:
    """The planner's own would say that the user asked for what is only being kept."""
    if candidate.stack.name == torch:
        why = f"torch {torch} suits this GPU, and is kept."
    else:
        why = f"torch {candidate.stack.name} is the least change that suits this GPU and these packages."
    kept = (reason for reason in candidate.reasons if reason.topic in ("rocm", "override", "bitsandbytes"))
    return replace(candidate, reasons=(Reason("torch", why), *kept))
