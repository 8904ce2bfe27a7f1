"""Setup from a lock or a bundle: nothing is resolved."""

import hashlib
import shutil
from pathlib import Path

from msgspec.structs import replace

from rocmenv.environment.drift import versions_in
from rocmenv.environment.generations import Generations
from rocmenv.environment.receipt import Receipt, Request, read_receipt
from rocmenv.errors import UsageError
from rocmenv.files import replace_file
from rocmenv.install import adoption
from rocmenv.install.lock_checks import checked_lock
from rocmenv.install.lock_entries import missing_files
from rocmenv.install.lock_table import as_toml
from rocmenv.install.locks import Lock, plan_of
from rocmenv.install.plan import Plan
from rocmenv.plan.recipe import Recipe
from rocmenv.plan.values import Wishes
from rocmenv.workflows import lock_checkout, unchanged
from rocmenv.workflows.attempts import Attempts
from rocmenv.workflows.audit import reject_cuda
from rocmenv.workflows.context import Context
from rocmenv.workflows.drafting import drafted
from rocmenv.workflows.fresh import host_warnings, with_interpreters
from rocmenv.workflows.generation import Order, realize
from rocmenv.workflows.hardware import Choice, wsl_variables
from rocmenv.workflows.lock_mirrors import mirrored
from rocmenv.workflows.lock_suits import hardware_for, require_granted
from rocmenv.workflows.outcome import Outcome, difference_between, outcome_of
from rocmenv.workflows.readiness import Readiness
from rocmenv.workflows.setup import Options, left_as_it_is, require_usable_path
from rocmenv.workflows.transaction import rebuild


def set_up_from_lock(request: Request, generations: Generations, options: Options, context: Context) -> Outcome:
    venv = generations.current
    earlier = read_receipt(venv) if venv else None
    lock = mirrored(checked_lock(Path(request.paths[0]), context.catalog.rules), context)
    choice = hardware_for(lock.tool, options.gpu, earlier, context)
    require_usable_path(generations.link, on_gpu=bool(lock.tool.gpus))
    bitsandbytes = options.bitsandbytes or lock.tool.bitsandbytes
    asked = Wishes(python=options.python, rocm=options.rocm, torch=options.torch, bitsandbytes=bitsandbytes)
    wishes, interpreters = with_interpreters(asked, venv)
    require_granted(lock.tool, wishes, upgrade=options.upgrade)
    if venv and earlier and unchanged.covers(earlier, request) and not unchanged.changed_inputs(earlier):
        request = earlier.request
        if outcome := _same_lock_again(lock, generations, earlier, options, context):
            return outcome
    setup = _Setup(request, lock, generations, options, context)
    try:
        return setup.run(choice, wishes, interpreters)
    finally:
        if not (generations.current or options.conduct.dry_run):
            shutil.rmtree(generations.brought, ignore_errors=True)


def _same_lock_again(
    lock: Lock, generations: Generations, earlier: Receipt, options: Options, context: Context
) -> Outcome | None:
    """None where installing the lock once more is the repair. That would lose whatever the user has added."""
    venv, rules = generations.current, context.catalog.rules
    assert venv is not None
    damage = unchanged.damage(venv, earlier)
    if not (damage or options.conduct.force or "/" in options.python):
        return left_as_it_is(generations.link, venv, earlier, options.conduct, context)
    others = versions_in(venv).keys() - {entry["name"] for entry in lock.packages} - {*earlier.guarded, *earlier.banned}
    if damage:
        context.progress.note(f"Repairing the environment: {'; '.join(damage)}.")
    has_additions = any(not (rules.is_family(name) or rules.is_cuda_runtime(name)) for name in others)
    if has_additions and "/" not in options.python and Path(earlier.checkout or "/").exists():
        return rebuild(generations, options.conduct, context)
    return None


class _Setup:
    def __init__(
        self, request: Request, lock: Lock, generations: Generations, options: Options, context: Context
    ) -> None:
        self._request, self._generations, self._options, self._context = request, generations, options, context
        self._path, self._tool = Path(request.paths[0]), lock.tool
        self._checkout = lock_checkout.place_for(lock, request.checkout)
        self._plan = plan_of(lock_checkout.moved_to(lock, self._checkout) if self._checkout else lock)
        self._profile = as_toml(lock.tool.profile) if lock.tool.profile else ""
        self._require_files(lock)
        reject_cuda(self._plan, context.catalog.rules)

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

    def run(self, choice: Choice, wishes: Wishes, interpreters: dict[str, Path]) -> Outcome:
        generations, conduct, context, plan = self._generations, self._options.conduct, self._context, self._plan
        python = interpreters.get(plan.candidate.python)
        if self._tool.python and "/" not in self._options.python:
            python = self._path.parent / self._tool.python  # the copy is made only later
            interpreters[plan.candidate.python] = generations.brought / self._tool.python
        readiness = Readiness(choice.hardware, conduct, context)
        readiness.require(plan, python)
        receipt, before = self._receipt(choice, wishes), versions_in(generations.current)
        difference = difference_between(before, plan.packages) if before else ()
        warnings = (*(() if choice.explicit else host_warnings(context)), *self._warnings())
        warnings += readiness.warnings(plan, python)
        planned = outcome_of(
            "planned", generations.link, receipt, context.sources, difference=difference, warnings=warnings
        )
        installer = Attempts(context, interpreters, {}, conduct.dry_run).installer_for(plan.candidate)
        return realize(Order(plan, receipt, planned, installer, self._prepare), generations, conduct, context)

    def _warnings(self) -> list[str]:
        tool = self._tool
        found = lock_checkout.other_commit(tool.checkout, self._checkout) if tool.checkout and self._checkout else []
        if tool.app and not tool.profile and not self._context.catalog.apps.get(tool.app):
            found.append(f"This rocmenv has no profile {tool.app}, so its files and checks are left out.")
        return found

    def _receipt(self, choice: Choice, wishes: Wishes) -> Receipt:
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
            wsl_env=wsl_variables(choice.hardware, plan.candidate.override, self._context.machine),
            app=str(self._profile_path) if self._profile else tool.app,
            checkout=str(self._checkout or ""),
            inputs={str(self._path): ""},
        )
        return replace(drafted(receipt, plan, self._context.catalog), guarded=(*plan.stack_names, *tool.guarded))

    @property
    def _profile_path(self) -> Path:
        """Named by its content, since the generation that `rollback` returns to may have another."""
        return (
            self._generations.brought / "profiles" / f"{hashlib.sha256(self._profile.encode()).hexdigest()[:12]}.toml"
        )

    def _prepare(self) -> None:
        tool, generations = self._tool, self._generations
        if tool.checkout and self._checkout:
            lock_checkout.obtain(tool.checkout, self._checkout, self._context)
        if self._profile:
            replace_file(self._profile_path, self._profile)
        if tool.python:
            adoption.adopt(self._path.parent, generations.brought)
            self._context.progress.note(f"rocmenv itself will be {generations.link / 'bin' / adoption.LAUNCHER}.")


def _build_file(project: Path) -> Path:
    """The folder alone proves nothing, since it is often the lock's own."""
    return project / ("setup.py" if (project / "setup.py").exists() else "pyproject.toml")


def _with_projects(recipe: Recipe, plan: Plan) -> Recipe:
    """A project that came as a wheel has no place any more, and is among the kept packages."""
    here = {project.name: project for project in plan.recipe.projects}
    projects = (here.get(project.name, project) for project in recipe.projects)
    return replace(recipe, projects=tuple(project for project in projects if project.location))
