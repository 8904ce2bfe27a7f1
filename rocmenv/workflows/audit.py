"""Resolves one candidate, and applies the package rules to whatever turns out to be asked for."""

from collections.abc import Iterable, Mapping
from functools import partial

from msgspec.structs import replace

from rocmenv.catalog.rules import Rules
from rocmenv.environment.receipt import Package
from rocmenv.errors import RocmenvError
from rocmenv.indexes.cache import remembered
from rocmenv.install.conflicts import pinned_to_cuda
from rocmenv.install.disk import require_space
from rocmenv.install.failures import UnsolvableError
from rocmenv.install.hashes import with_hashes
from rocmenv.install.installer import Installer
from rocmenv.install.plan import SHIM_LOCAL, Locked, Plan, files_of
from rocmenv.install.requesters import confirmed
from rocmenv.install.resolve import DIRECT, Inputs, requesters, resolve
from rocmenv.install.stack import StackIndex
from rocmenv.install.target import Target
from rocmenv.install.wheel_store import StackFile, store_folder
from rocmenv.plan.recipe import Recipe
from rocmenv.results import Change
from rocmenv.workflows.context import Context
from rocmenv.workflows.demands import Demands


def audited_plan(
    recipe: Recipe, preferences: Mapping[str, str], installer: Installer, context: Context, *, prefetch: bool
) -> Plan:
    target, rules = installer.target, context.catalog.rules
    index = StackIndex(context.index, rules, target, refresh=context.refresh)
    demands = Demands(recipe, target, index, context)
    plan = Plan(candidate=target.candidate, recipe=recipe)
    while True:
        plan = _with_stack(plan, demands, index, context)
        context.before_download(plan, target.python)
        if prefetch and not plan.builds:
            require_space(plan, store_folder())
            installer.prefetch(plan.stack)
        inputs = _inputs(plan, demands, preferences, context)
        try:
            entries, plan = installer.with_builds(plan, partial(resolve, target, inputs=inputs))
        except UnsolvableError as error:
            if not demands.take_cuda_pins(pinned_to_cuda(error, plan.candidate.stack)):
                raise
            continue
        names = {entry["name"] for entry in entries}
        if demands.take_strangers(names - {file.name for file in plan.stack}):
            continue
        key = (entries, inputs, recipe, plan.candidate.python)
        asking = remembered(
            "asking", key, dict[str, set[str]], partial(_asking, target, plan, inputs, entries, context)
        )
        if not demands.take(asking):
            return _finished(plan, demands, entries, inputs, asking, context)


def _asking(target: Target, plan: Plan, inputs: Inputs, entries: list[Locked], context: Context) -> dict[str, set[str]]:
    """For each package that a stand-in replaced, who wants it."""
    stood_in = {entry["name"] for entry in entries} & {*inputs.absent, *(file.name for file in inputs.imposed)}
    claimed = requesters(target, plan, inputs, entries) if stood_in else {}
    wanting = {name: claimed.get(name, {DIRECT}) for name in stood_in}
    return confirmed(wanting, entries, plan.candidate.python, context.index)


def _with_stack(plan: Plan, demands: Demands, index: StackIndex, context: Context) -> Plan:
    files, spare = index.files(demands.from_stack)
    plain = context.catalog.rules.triton_names[0]
    triton = next((file for file in files if file.name in context.catalog.rules.triton_names), None)
    shim = (
        Package(plain, f"{triton.version.partition('+')[0]}+{SHIM_LOCAL}") if triton and triton.name != plain else None
    )
    present = {file.name for file in (*files, *spare)} | ({plain} if shim else set())
    return replace(
        plan,
        stack=files,
        spare=spare,
        shim=shim,
        builds=dict(demands.builds),
        built_versions=dict(demands.built_versions),
        banned=tuple(sorted(demands.unwelcome - present)),
        limits=demands.limits,
        env=dict(demands.env),
    )


def _inputs(plan: Plan, demands: Demands, preferences: Mapping[str, str], context: Context) -> Inputs:
    rules = context.catalog.rules
    pinned = tuple(file for file in plan.stack if rules.is_family(file.name) and file.name not in demands.unpinned)
    imposed = tuple(file for file in plan.stack if file not in pinned)
    # Triton is not asked for by name here, so that its presence shows that a package wants it.
    roots = [line for file in plan.stack for line in _root(file, file.name in rules.triton_names)]
    return Inputs(
        requirements=(*roots, *demands.requirements, "pip"),
        pinned=pinned,
        imposed=imposed,
        absent=tuple(sorted(demands.absent - {file.name for file in plan.stack})),
        preferences=preferences,
    )


def _root(file: StackFile, is_triton: bool) -> Iterable[str]:
    return file.requires if is_triton else [file.name] * bool(file.requires)


def _finished(
    plan: Plan, demands: Demands, entries: list[Locked], inputs: Inputs, asking: dict[str, set[str]], context: Context
) -> Plan:
    not_real = {*inputs.absent, *(file.name for file in plan.stack)}
    locked = tuple(with_hashes(entry, plan.recipe.hashes) for entry in entries if entry["name"] not in not_real)
    reject_cuda(replace(plan, locked=locked), context.catalog.rules)
    names = {entry["name"] for entry in locked}
    changes = [*plan.recipe.changes, *demands.changes, *_changes(plan, demands, asking)]
    kept_env = {key: value for name in sorted(names) for key, value in demands.env_of(name).items()}
    return replace(plan, locked=locked, changes=tuple(dict.fromkeys(changes)), env=kept_env | plan.env)


def _changes(plan: Plan, demands: Demands, asking: dict[str, set[str]]) -> Iterable[Change]:
    bound = {file.name: file for file in plan.stack}
    for name in sorted({*asking, *plan.builds}):
        decision = demands.decisions.get(name)
        who = tuple(sorted({each or demands.origin(name) for each in asking.get(name, {DIRECT})}))
        if name in demands.unpinned:
            yield Change(name, "translate", f"A CUDA build was pinned. {bound[name].version} takes its place.", who)
        elif decision is None or (decision.action == "keep" and name not in bound):
            continue
        elif decision.action == "keep":
            yield Change(name, "swap", f"{bound[name].version} takes the place of PyPI's. {decision.reason}", who)
        else:
            instead = f"{decision.replacement} takes its place. " if decision.replacement else ""
            yield Change(name, decision.action, instead + decision.reason, who)


def reject_cuda(plan: Plan, rules: Rules) -> None:
    """The last line of defence: a dependency or an edited lock may name a CUDA build, or an index may offer one."""
    for entry in plan.locked:
        name, urls = entry["name"], [place.get("url", place.get("path", "")) for place in files_of(entry)[:1]]
        by_file = any(rules.is_cuda_url(url.rpartition("/")[2].partition("-")[2]) for url in urls)
        if by_file or rules.is_family(name) or rules.is_cuda_runtime(name):
            summary = f"{name} resolves to a CUDA build: {' '.join(urls)}"
            raise RocmenvError("cuda-build", summary, "Remove the requirement or the index that brings it.")
