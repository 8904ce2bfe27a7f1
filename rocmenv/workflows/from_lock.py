"""The resolution that a lock or a bundle holds, if it suits this machine and the command line."""

import hashlib
import shutil
from pathlib import Path

from msgspec.structs import replace

from rocmenv.base.errors import RocmenvError, UsageError
from rocmenv.base.files import replace_file
from rocmenv.builds.compile import glibc_allows
from rocmenv.environment.generations import Generations
from rocmenv.environment.receipt import Receipt, Request, read_receipt, versions_in
from rocmenv.install.resolution import Resolution
from rocmenv.install.resolver import reject_cuda
from rocmenv.install.search import Search
from rocmenv.locks.checkout import checkout_path, obtain_checkout, other_commit, with_checkout_at
from rocmenv.locks.entries import missing_files
from rocmenv.locks.format import Lock, LockMetadata, as_toml, resolution_of
from rocmenv.locks.portable import LAUNCHER, take_over_bundle
from rocmenv.locks.validate import checked_lock, with_mirrored_urls
from rocmenv.plan.models import Hardware, RequirementSet, StackRequest
from rocmenv.plan.stacks import unmet_options
from rocmenv.session import Session
from rocmenv.workflows.checking import report_unchanged
from rocmenv.workflows.create import rebuild, with_interpreters, with_resolution
from rocmenv.workflows.readiness import Readiness, host_warnings
from rocmenv.workflows.result import SetupResult, difference_between, result_of
from rocmenv.workflows.state import (
    Choice,
    SetupOptions,
    changed_inputs,
    choose_hardware,
    find_damage,
    require_usable_path,
    satisfies_request,
    wsl_variables,
)
from rocmenv.workflows.transaction import Order, realize


def set_up_from_lock(
    request: Request, generations: Generations, options: SetupOptions, session: Session
) -> SetupResult:
    venv = generations.current
    earlier = read_receipt(venv) if venv else None
    lock = with_mirrored_urls(checked_lock(Path(request.paths[0]), session.catalog.rules), session)
    choice = hardware_for(lock.tool, options.gpu, earlier, session)
    require_usable_path(generations.link, on_gpu=bool(lock.tool.gpus))
    bitsandbytes = options.bitsandbytes or lock.tool.bitsandbytes
    asked = StackRequest(python=options.python, rocm=options.rocm, torch=options.torch, bitsandbytes=bitsandbytes)
    wishes, interpreters = with_interpreters(asked, venv)
    require_granted(lock.tool, wishes, upgrade=options.upgrade)
    if venv and earlier and satisfies_request(earlier, request) and not changed_inputs(earlier):
        request = earlier.request
        if outcome := _same_lock_again(lock, generations, earlier, options, session):
            return outcome
    setup = _Setup(request, lock, generations, options, session)
    try:
        return setup.run(choice, wishes, interpreters)
    finally:
        if not (generations.current or options.conduct.dry_run):
            shutil.rmtree(generations.brought, ignore_errors=True)


def _same_lock_again(
    lock: Lock, generations: Generations, earlier: Receipt, options: SetupOptions, session: Session
) -> SetupResult | None:
    """None where installing the lock once more is the repair. That would lose whatever the user has added."""
    venv, rules = generations.current, session.catalog.rules
    assert venv is not None
    damage = find_damage(venv, earlier)
    if not (damage or options.conduct.force or "/" in options.python):
        return report_unchanged(generations.link, venv, earlier, options.conduct, session)
    others = versions_in(venv).keys() - {entry["name"] for entry in lock.packages} - {*earlier.guarded, *earlier.banned}
    if damage:
        session.reporter.note(f"Repairing the environment: {'; '.join(damage)}.")
    has_additions = any(not (rules.is_family(name) or rules.is_cuda_runtime(name)) for name in others)
    if has_additions and "/" not in options.python and Path(earlier.checkout or "/").exists():
        return rebuild(generations, options.conduct, session)
    return None


class _Setup:
    def __init__(
        self, request: Request, lock: Lock, generations: Generations, options: SetupOptions, session: Session
    ) -> None:
        self._request, self._generations, self._options, self._session = request, generations, options, session
        self._path, self._tool = Path(request.paths[0]), lock.tool
        self._checkout = checkout_path(lock, request.checkout)
        self._plan = resolution_of(with_checkout_at(lock, self._checkout) if self._checkout else lock)
        self._profile = as_toml(lock.tool.profile) if lock.tool.profile else ""
        self._require_files(lock)
        reject_cuda(self._plan, session.catalog.rules)

    def _require_files(self, lock: Lock) -> None:
        plan = self._plan
        needed = (*plan.locked, *(entry for entry in lock.packages if entry["name"] in lock.tool.stack))
        paths = [path for entry in needed for path in missing_files(entry)]
        paths += [
            self._path.parent / lock.tool.python,
            *(_build_file(Path(one.location)) for one in plan.recipe.projects),
        ]
        to_come = self._checkout if self._checkout and not self._checkout.exists() else None
        for path in paths:
            if not (path.exists() or (to_come and path.is_relative_to(to_come))):
                hint = "Copy the lock together with the wheels and folders that it names."
                raise UsageError("missing-file", f"{self._path} names {path}, which is not there.", hint)

    def run(self, choice: Choice, wishes: StackRequest, interpreters: dict[str, Path]) -> SetupResult:
        generations, conduct, session, plan = self._generations, self._options.conduct, self._session, self._plan
        python = interpreters.get(plan.candidate.python)
        if self._tool.python and "/" not in self._options.python:
            python = self._path.parent / self._tool.python  # the copy is made only later
            interpreters[plan.candidate.python] = generations.brought / self._tool.python
        readiness = Readiness(choice.hardware, conduct, session)
        readiness.require(plan, python)
        receipt, before = self._receipt(choice, wishes), versions_in(generations.current)
        difference = difference_between(before, plan.packages) if before else ()
        warnings = (*(() if choice.explicit else host_warnings(session)), *self._warnings())
        warnings += readiness.warnings(plan, python)
        planned = result_of(
            "planned", generations.link, receipt, session.config, difference=difference, warnings=warnings
        )
        installer = Search(session, interpreters, {}, conduct.dry_run).installer_for(plan.candidate)
        return realize(Order(plan, receipt, planned, installer, self._prepare), generations, conduct, session)

    def _warnings(self) -> list[str]:
        tool = self._tool
        found = other_commit(tool.checkout, self._checkout) if tool.checkout and self._checkout else []
        if tool.app and not tool.profile and not self._session.catalog.profiles.get(tool.app):
            found.append(f"This rocmenv has no profile {tool.app}, so its files and checks are left out.")
        return found

    def _receipt(self, choice: Choice, wishes: StackRequest) -> Receipt:
        tool, plan = self._tool, self._plan
        receipt = Receipt(
            request=self._request,
            wishes=wishes,
            hardware=choice.hardware,
            explicit_gpu=choice.explicit,
            candidate=plan.candidate,
            recipe=replace(_with_projects(tool.recipe, plan), env=plan.env),
            added=_with_projects(tool.added, plan),
            kept=tool.kept,
            packages=(),
            guard=tool.guard,
            wsl_env=wsl_variables(choice.hardware, plan.candidate.override, self._session.machine),
            app=str(self._profile_path) if self._profile else tool.app,
            checkout=str(self._checkout or ""),
            inputs={str(self._path): ""},
        )
        return replace(
            with_resolution(receipt, plan, self._session.catalog), guarded=(*plan.stack_names, *tool.guarded)
        )

    @property
    def _profile_path(self) -> Path:
        """Named by its content, since the generation that `rollback` returns to may have another."""
        return (
            self._generations.brought / "profiles" / f"{hashlib.sha256(self._profile.encode()).hexdigest()[:12]}.toml"
        )

    def _prepare(self) -> None:
        tool, generations = self._tool, self._generations
        if tool.checkout and self._checkout:
            obtain_checkout(tool.checkout, self._checkout, self._session)
        if self._profile:
            replace_file(self._profile_path, self._profile)
        if tool.python:
            take_over_bundle(self._path.parent, generations.brought)
            self._session.reporter.note(f"rocmenv itself will be {generations.link / 'bin' / LAUNCHER}.")


def _build_file(project: Path) -> Path:
    """The folder alone proves nothing, since it is often the lock's own."""
    return project / ("setup.py" if (project / "setup.py").exists() else "pyproject.toml")


def _with_projects(recipe: RequirementSet, plan: Resolution) -> RequirementSet:
    """A project that came as a wheel has no place any more, and is among the kept packages."""
    here = {project.name: project for project in plan.recipe.projects}
    projects = (here.get(project.name, project) for project in recipe.projects)
    return replace(recipe, projects=tuple(project for project in projects if project.location))


def hardware_for(tool: LockMetadata, typed: str | None, earlier: Receipt | None, session: Session) -> Choice:
    """The environment serves all of the lock's GPUs, whichever of them this machine has."""
    if typed is None and not session.machine.selected:
        was_named = earlier and earlier.explicit_gpu and set(earlier.hardware.targets) == set(tool.gpus)
        if not tool.gpus or was_named:
            return Choice(Hardware(targets=tool.gpus, gpu_count=len(tool.gpus) or 1), explicit=True)
        _explain_no_gpu(tool, session)
    choice = choose_hardware(typed, None, session)
    here, stack = choice.hardware, tool.candidate.stack
    if not set(here.targets) <= set(tool.gpus) or bool(here.targets) != bool(tool.gpus):
        raise _other_gpus(here.targets, tool.gpus)
    if stack.torch and not glibc_allows(here.glibc, stack.glibc):
        summary = f"The lock's torch {stack.name} needs glibc {stack.glibc}, and this machine has {here.glibc}."
        raise RocmenvError(
            "lock-for-other-system", summary, "Set up on this machine and lock that, or use a container."
        )
    return Choice(replace(here, targets=tool.gpus), explicit=choice.explicit or set(here.targets) != set(tool.gpus))


def _explain_no_gpu(tool: LockMetadata, session: Session) -> None:
    try:
        host_warnings(session)
    except RocmenvError as error:
        hint = f"{error.hint}\nTo install this lock for another machine, add `--gpu {','.join(tool.gpus)}`."
        raise RocmenvError(error.id, error.summary, hint) from error


def _other_gpus(here: tuple[str, ...], made_for: tuple[str, ...]) -> RocmenvError:
    ours, theirs = (", ".join(targets) or "the CPU" for targets in (here, made_for))
    wanted = ",".join(dict.fromkeys((*made_for, *here))) if here else "cpu"
    anyway = f"To install this one all the same, add `--gpu {','.join(made_for) or 'cpu'}`."
    summary = f"The lock is for {theirs}, and its wheels were not chosen for {ours}."
    return RocmenvError("lock-for-other-gpus", summary, f"Set up with `--gpu {wanted}` and lock that. {anyway}")


def require_granted(tool: LockMetadata, wishes: StackRequest, *, upgrade: bool) -> None:
    candidate, stack = tool.candidate, tool.candidate.stack
    agrees = {"--bitsandbytes": wishes.bitsandbytes == tool.bitsandbytes, "--upgrade": not upgrade}
    if against := [*unmet_options(candidate, wishes), *(option for option, holds in agrees.items() if not holds)]:
        torch = f"torch {stack.name}, " if stack.torch else ""
        summary = f"The lock fixes {torch}Python {candidate.python} and every other version."
        hint = f"Leave out {' and '.join(against)}, or set up from the requirements and lock that."
        raise UsageError("usage", summary, hint)
