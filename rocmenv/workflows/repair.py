"""`doctor --fix`: a sound venv is built beside the broken one, which is never edited, and takes over its path."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace

from rocmenv.base.errors import NetworkError, RocmenvError
from rocmenv.base.requirements import marker_applies, parse_requirements
from rocmenv.builds.toolchain import best_for, system_rocms
from rocmenv.catalog.builds import Flaw
from rocmenv.catalog.profile_schema import ProfileLimits
from rocmenv.contents.distributions import read_distributions, site_packages
from rocmenv.environment.generations import ORIGINAL, Generations
from rocmenv.environment.receipt import Receipt, Request, read_receipt, versions_in
from rocmenv.installables.base import Installable, available_pythons
from rocmenv.installables.installed import python_of
from rocmenv.installables.project import open_installable
from rocmenv.plan.bitsandbytes import BITSANDBYTES, build_job, rerouted, with_flaw
from rocmenv.plan.builds import build_spec
from rocmenv.plan.candidates import rank_candidates
from rocmenv.plan.models import Candidate, Hardware, Pythons, Reason, Release, RequirementSet, StackRequest
from rocmenv.session import Session
from rocmenv.workflows.create import Job, Recorded, carry_out, interpreters_for, ranked, rebuild, set_up_afresh
from rocmenv.workflows.readiness import host_warnings
from rocmenv.workflows.result import SetupResult
from rocmenv.workflows.state import Conduct, SetupOptions, changed_inputs, choose_hardware, require_usable_path


@dataclasses.dataclass(frozen=True, kw_only=True)
class Repair:
    guard: bool = True
    gpu: str | None = None
    other_release: bool = False  # the fault is in this release of torch, so installing it again would not help
    other_bitsandbytes: bool = False  # likewise for the library that bitsandbytes loads
    flaw: Flaw | None = None  # what the self-test showed of that library


def fix(
    venv: Path, repair: Repair, ask: Callable[[SetupResult, Repair], None], session: Session, *, verify: bool = True
) -> SetupResult:
    """Resolves once. `ask` gets that plan before anything is installed, and raises to decline it."""
    generations = Generations(venv if Generations(venv).is_managed else venv.resolve())
    if repair.flaw:
        session.catalog.bitsandbytes = with_flaw(session.catalog.bitsandbytes, repair.flaw)
    with generations.locked(session.reporter):
        if _set_up_by_rocmenv(generations):
            repair = dataclasses.replace(repair, guard=True)
        conduct = Conduct(verify=verify, force=True, announce=lambda planned: ask(planned, repair))
        return _repair(generations, repair, conduct, session)


def _set_up_by_rocmenv(generations: Generations) -> Receipt | None:
    receipt = read_receipt(generations.current) if generations.current else None
    return receipt if receipt and receipt.request.kind != "repair" else None


def _repair(generations: Generations, repair: Repair, conduct: Conduct, session: Session) -> SetupResult:
    if own := _set_up_by_rocmenv(generations):
        return _set_up_again(generations, own, repair, conduct, session)
    venv = generations.current or _foreign(generations)
    receipt = read_receipt(venv) if generations.current else None
    choice = choose_hardware(repair.gpu, receipt, session)
    require_usable_path(generations.link, on_gpu=bool(choice.hardware.targets))
    job = Job(
        request=Request(kind="repair"),
        subject=Installed(venv, session),
        hardware=choice.hardware,
        explicit_gpu=choice.explicit,
        wishes=StackRequest(),
        interpreters=interpreters_for(venv),
        guard=repair.guard,
        warnings=() if choice.explicit else host_warnings(session),
    )
    torch, python = receipt.candidate.stack.name if receipt else versions_in(venv).get("torch", ""), python_of(venv)
    candidates = _least_change_first(job, python, torch, session)
    if BITSANDBYTES in versions_in(venv):
        candidates = _ready_first(candidates, session)
    allowed = _only(candidates, lambda each: not (repair.other_release and each.stack.name == torch))
    return carry_out(job, (_with_reasons(each, torch) for each in allowed), generations, conduct, session)


def _set_up_again(
    generations: Generations, receipt: Receipt, repair: Repair, conduct: Conduct, session: Session
) -> SetupResult:
    gpu = repair.gpu or (None if receipt.hardware.targets else "cpu")
    if set(choose_hardware(gpu, receipt, session).hardware.targets) != set(receipt.hardware.targets):
        return set_up_afresh(receipt.request, generations, SetupOptions(gpu=gpu, conduct=conduct), session)
    stack = receipt.candidate.stack.name
    if repair.other_release and versions_in(generations.current).get("torch") == stack:
        summary = f"The fault is in torch {stack} itself, so rebuilding the environment would not help."
        raise RocmenvError(
            "needs-another-stack", summary, "Set it up again with --rocm or --torch; see `rocmenv matrix`."
        )
    if repair.other_bitsandbytes:
        return _with_sound_bitsandbytes(generations, receipt, conduct, session)
    if receipt.request.kind == "lock" and not changed_inputs(receipt):  # its exact files, offline too
        return set_up_afresh(receipt.request, generations, SetupOptions(gpu=gpu, conduct=conduct), session)
    return rebuild(generations, conduct, session)


def _with_sound_bitsandbytes(
    generations: Generations, receipt: Receipt, conduct: Conduct, session: Session
) -> SetupResult:
    """Another release or a build on the same stack, or else the same application on another stack."""
    made, wishes = receipt.candidate, replace(receipt.wishes, bitsandbytes="auto")
    job = Job(
        request=receipt.request,
        subject=Recorded(replace(receipt, wishes=wishes)),
        hardware=receipt.hardware,
        explicit_gpu=receipt.explicit_gpu,
        wishes=wishes,
        interpreters=interpreters_for(generations.current),
        adding=RequirementSet(requirements=(BITSANDBYTES,) if receipt.wishes != wishes else ()),
        keeps_stack=True,
        guard=receipt.guard,
    )
    same = rerouted(session.catalog, made, "auto")
    if same.bitsandbytes and not (receipt.lost_credentials or _lacks_compiler(same, session)):
        try:
            return carry_out(job, [_with_reasons(same, made.stack.name)], generations, conduct, session)
        except RocmenvError as error:
            if error.id != "unsolvable":  # as when a package pins the flawed release
                raise
    if receipt.request.kind == "lock":
        summary = f"No sound {BITSANDBYTES} suits torch {made.stack.name} and the packages of this lock."
        raise RocmenvError("needs-another-stack", summary, "Make the lock again, from a setup with a newer --rocm.")
    release = "" if receipt.checkout else made.release.version  # a checkout stays where it is anyway
    subject = open_installable(
        replace(receipt.request, specifier=f"=={release}") if release else receipt.request, session
    )
    job = dataclasses.replace(job, subject=subject, wishes=replace(wishes, rocm="", torch=""), keeps_stack=False)
    candidates = _ready_first(_least_change_first(job, made.python, made.stack.name, session), session)
    allowed = _only(candidates, lambda each: bool(each.bitsandbytes))
    return carry_out(job, (_with_reasons(each, made.stack.name) for each in allowed), generations, conduct, session)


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


def _foreign(generations: Generations) -> Path:
    link = generations.link
    if not generations.foreign:
        raise RocmenvError("not-a-venv", f"{link} is not a venv, so it can only be diagnosed.", "Try `rocmenv setup`.")
    if (generations.store / ORIGINAL / "pyvenv.cfg").exists():
        summary = f"{generations.store / ORIGINAL} still holds the venv that was here before an earlier repair."
        raise RocmenvError("original-in-the-way", summary, "Delete or move that folder.")
    return link


def _least_change_first(job: Job, python: str, torch: str, session: Session) -> Iterator[Candidate]:
    """The very stack if it is a ROCm one, then the same torch, then the same Python."""
    available = available_pythons(job.interpreters, session.config)
    torches = [torch] * ("+rocm" in torch) + [torch.partition("+")[0]] * bool(torch) + [""]
    for wanted in torches:
        try:
            yield from ranked(job.subject, job.hardware, StackRequest(python=python, torch=wanted), available, session)
        except NetworkError:
            raise  # an index that is out of reach is no reason to move to another torch
        except RocmenvError:
            continue
    yield from job.subject.candidates(job.hardware, StackRequest(), available)


class Installed(Installable):
    """The transaction carries the packages over. This tells the planner what they ask of the stack."""

    def __init__(self, venv: Path, session: Session) -> None:
        self._session, rules, python = session, session.catalog.rules, python_of(venv)
        found = read_distributions(site_packages(venv))
        staying = (each for each in found if not rules.is_family(each.name) and each.name not in rules.replaced_names)
        needs = (need for each in staying for need in parse_requirements(each.requires) if rules.is_family(need.name))
        lines = [f"{need.name}{need.specifier}" for need in needs if marker_applies(need, python)]
        lines += [each.name for each in found if each.name == BITSANDBYTES]
        self._release = Release(name="this venv", requires_dist=tuple(dict.fromkeys(lines)))

    def candidates(self, hardware: Hardware, wishes: StackRequest, pythons: Pythons) -> Iterator[Candidate]:
        return rank_candidates(self._session.catalog, [self._release], ProfileLimits(), hardware, wishes, pythons)

    def recipe(self, candidate: Candidate) -> RequirementSet:
        return RequirementSet()
