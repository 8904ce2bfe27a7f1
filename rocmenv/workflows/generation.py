"""Builds the generation that a plan describes."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from rocmenv.background import in_background
from rocmenv.contents.cuda_links import cuda_linked
from rocmenv.environment import registry
from rocmenv.environment.belongings import carry_over
from rocmenv.environment.drift import installed_versions, site_of
from rocmenv.environment.generations import ORIGINAL, Generations
from rocmenv.environment.guard import write_guard
from rocmenv.environment.receipt import LOCK_NAME, Package, Receipt, write_receipt
from rocmenv.environment.tidy import on_network, tidy
from rocmenv.environment.variables import write_hook
from rocmenv.files import replace_file
from rocmenv.indexes.cache import remembered
from rocmenv.install.adoption import link_launcher
from rocmenv.install.disk import require_space
from rocmenv.install.installer import Installer
from rocmenv.install.isolation import bans
from rocmenv.install.locks import as_text, lock_of
from rocmenv.install.plan import Plan, files_of
from rocmenv.install.stack_metadata import as_wheel
from rocmenv.plan.app_situation import applicable, fill
from rocmenv.workflows import checking, unchanged
from rocmenv.workflows.application_files import write_profile_files
from rocmenv.workflows.context import Context
from rocmenv.workflows.hardware import with_runtimes_order
from rocmenv.workflows.outcome import Action, Outcome, outcome_of
from rocmenv.workflows.setup import Conduct


@dataclass(frozen=True)
class Order:
    plan: Plan
    receipt: Receipt
    planned: Outcome
    installer: Installer
    prepare: Callable[[], None] = lambda: None
    next_stack: Callable[[Receipt], str] = lambda failed: ""


def realize(order: Order, generations: Generations, conduct: Conduct, context: Context) -> Outcome:
    """Unless this is a dry run, the caller holds the environment's lock."""
    if conduct.dry_run:
        return order.planned
    if conduct.announce:
        conduct.announce(order.planned)
    _require_toolchains(order, context)
    link, earlier = generations.link, generations.current or generations.foreign
    venv = generations.begin()
    try:
        tidy(generations, sparing=venv)
        require_space(order.plan, venv)
        order.prepare()
        receipt = _build(order, link, venv, context)
        scan = in_background(_cuda_warnings, venv, order.plan, context)
        receipt = checking.checked(link, venv, receipt, context, run=conduct.verify)
        warnings = (*order.planned.warnings[len(receipt.candidate.warnings) :], *scan.result())
        replaces = receipt.status != "failed" or not earlier
        if replaces:
            _commit(generations, venv, receipt)
    finally:
        if generations.current != venv:
            generations.discard(venv)
    next_stack = order.next_stack(receipt) if receipt.status == "failed" else ""
    error = checking.failure(link, receipt, replaced=replaces, next_stack=next_stack)
    action: Action = "installed" if replaces else "rejected"
    difference = order.planned.difference
    return outcome_of(action, link, receipt, context.sources, difference=difference, warnings=warnings, error=error)


def _require_toolchains(order: Order, context: Context) -> None:
    for job in order.plan.builds.values():
        from rocmenv.builds.jobs import check_toolchain

        check_toolchain(job, order.plan.candidate, context, order.installer.target.python)


def _build(order: Order, link: Path, venv: Path, context: Context) -> Receipt:
    plan = _install(order.plan, order.installer, link, venv, context)
    site = site_of(venv, plan.candidate.python)
    receipt = replace(
        order.receipt,
        path=str(venv.resolve()),
        packages=tuple(Package(*item) for item in sorted(installed_versions(site).items())),
        inputs=unchanged.digests(map(Path, order.receipt.inputs)),
        node_caches=bool(order.receipt.hardware.targets) and (order.receipt.explicit_gpu or on_network(venv)),
    )
    replace_file(venv / LOCK_NAME, as_text(lock_of(plan, receipt, context.sources.mirrors)))
    if receipt.guard:
        _guard(venv, plan, receipt)
    receipt = with_runtimes_order(receipt, venv, context)
    write_hook(venv, site, receipt)
    if app := checking.app_of(receipt, context):
        situation = checking.situation(link, venv, receipt, context)
        write_profile_files(app, situation)
        inside = (file.path for file in applicable(app.files, situation) if file.path.startswith("${venv}/"))
        receipt = replace(receipt, written=tuple(fill(path.removeprefix("${venv}/"), situation) for path in inside))
    return replace(receipt, written=(*receipt.written, *link_launcher(Generations(link).brought, venv)))


def _install(plan: Plan, installer: Installer, link: Path, venv: Path, context: Context) -> Plan:
    context.progress.step(f"Installing {len(plan.packages)} packages")
    installer.prefetch(plan.stack)
    installer.create(venv, link.parent.name if link.name.lstrip(".") == "venv" else link.name)
    # With the stack at hand, one call of uv does it all. Otherwise the rest goes in while the stack arrives.
    is_at_hand = all(file.wheel.exists() for file in plan.stack)
    if not is_at_hand:
        _, plan = installer.with_builds(plan, lambda tried: installer.install_locked(tried, venv))
    files = installer.downloads.finish(plan.stack)
    plan = replace(plan, stack=tuple(as_wheel(file, context.catalog.rules, installer.target) for file in files))
    wheels = plan.stack_wheels.values()
    if is_at_hand:
        _, plan = installer.with_builds(plan, lambda tried: installer.install_locked(tried, venv, wheels))
    else:
        installer.install_wheels(wheels, venv)
    for name, job in plan.builds.items():
        from rocmenv.builds.jobs import build_wheel

        wheel = build_wheel(job, plan.candidate, venv, context)
        installer.install_wheels([wheel], venv)
        plan = replace(plan, built_wheels=plan.built_wheels | {name: str(wheel)})
    return installer.with_builds(plan, lambda tried: installer.install_projects(tried, venv))[1]


def _guard(venv: Path, plan: Plan, receipt: Receipt) -> None:
    """A build's isolated environment starts empty, so it needs addresses where an install needs only versions."""
    pins = {package.name: f"{package.name}=={package.version}" for package in receipt.packages}
    addresses = {file.name: f"{file.name} @ {file.url}" for file in (*plan.stack, *plan.spare)}
    installs = addresses | {name: pins[name] for name in receipt.guarded}
    builds = {name: pins[name] for name in plan.stack_names} | addresses
    rest = [*bans(plan.banned), *plan.limits]
    write_guard(venv, [*installs.values(), *rest], [*builds.values(), *rest])


def _cuda_warnings(venv: Path, plan: Plan, context: Context) -> list[str]:
    rules = context.catalog.rules
    scan = partial(cuda_linked, site_of(venv, plan.candidate.python), rules)
    files = (plan.locked, plan.stack, rules.groups, plan.candidate.python)
    is_fixed = not (plan.builds or plan.recipe.projects) and all(map(files_of, plan.locked))
    linked = remembered("cuda-links", files, dict[str, tuple[str, ...]], scan) if is_fixed else scan()
    return [
        f"{name} is built for CUDA: it needs {', '.join(needs)}. Its GPU code cannot run here."
        for name, needs in linked.items()
    ]


def _commit(generations: Generations, venv: Path, receipt: Receipt) -> None:
    earlier = generations.current or generations.foreign
    previous = earlier.name if generations.current and earlier else ORIGINAL if earlier else ""
    if earlier:
        carry_over(earlier, venv, previous, receipt.written)
    write_receipt(venv, replace(receipt, previous=previous))
    registry.register(generations.link)
    generations.switch(venv)
    tidy(generations)
