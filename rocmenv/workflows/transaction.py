"""Every change to an environment: resolve, install, verify, commit."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from rocmenv.base import process
from rocmenv.base.cache import cached
from rocmenv.base.errors import RocmenvError
from rocmenv.base.files import replace_file
from rocmenv.base.process import in_background
from rocmenv.builds.jobs import build_wheel, check_toolchain
from rocmenv.catalog.profile_schema import Profile, Run
from rocmenv.contents.packages import cuda_linked
from rocmenv.environment.cleanup import clean_up, on_network
from rocmenv.environment.generations import ORIGINAL, Generations
from rocmenv.environment.guard import write_guard
from rocmenv.environment.locate import register
from rocmenv.environment.receipt import LOCK_NAME, Package, Receipt, installed_versions, site_of, write_receipt
from rocmenv.environment.user_files import carry_over
from rocmenv.environment.variables import link_dxg_library, write_hook
from rocmenv.host.detect import read_machine
from rocmenv.install.installer import Installer, require_space
from rocmenv.install.resolution import Resolution, bans, files_of
from rocmenv.install.stack import built_as_wheel
from rocmenv.locks.format import as_text, lock_of
from rocmenv.locks.portable import link_launcher
from rocmenv.plan.conditions import ProfileContext, applicable, fill
from rocmenv.session import Session
from rocmenv.workflows.checking import check_failure, profile_of, receipt_context, run_checks
from rocmenv.workflows.result import Action, SetupResult, result_of
from rocmenv.workflows.state import Conduct, file_digests, wsl_variables

_RUN_SECONDS = 600


@dataclass(frozen=True)
class Order:
    plan: Resolution
    receipt: Receipt
    planned: SetupResult
    installer: Installer
    prepare: Callable[[], None] = lambda: None
    next_stack: Callable[[Receipt], str] = lambda failed: ""


def realize(order: Order, generations: Generations, conduct: Conduct, session: Session) -> SetupResult:
    """Unless this is a dry run, the caller holds the environment's lock."""
    if conduct.dry_run:
        return order.planned
    if conduct.announce:
        conduct.announce(order.planned)
    _require_toolchains(order, session)
    link, earlier = generations.link, generations.current or generations.foreign
    venv = generations.begin()
    try:
        clean_up(generations, sparing=venv)
        require_space(order.plan, venv)
        order.prepare()
        receipt = _build(order, link, venv, session)
        scan = in_background(_cuda_warnings, venv, order.plan, session)
        receipt = run_checks(link, venv, receipt, session, run=conduct.verify)
        warnings = (*order.planned.warnings[len(receipt.candidate.warnings) :], *scan.result())
        replaces = receipt.status != "failed" or not earlier
        if replaces:
            _commit(generations, venv, receipt)
    finally:
        if generations.current != venv:
            generations.discard(venv)
    next_stack = order.next_stack(receipt) if receipt.status == "failed" else ""
    error = check_failure(link, receipt, replaced=replaces, next_stack=next_stack)
    action: Action = "installed" if replaces else "rejected"
    difference = order.planned.difference
    return result_of(action, link, receipt, session.config, difference=difference, warnings=warnings, error=error)


def _require_toolchains(order: Order, session: Session) -> None:
    for job in order.plan.builds.values():
        check_toolchain(job, order.plan.candidate, session, order.installer.target.python)


def _build(order: Order, link: Path, venv: Path, session: Session) -> Receipt:
    plan = _install(order.plan, order.installer, link, venv, session)
    site = site_of(venv, plan.candidate.python)
    receipt = replace(
        order.receipt,
        path=str(venv.resolve()),
        packages=tuple(Package(*item) for item in sorted(installed_versions(site).items())),
        inputs=file_digests(map(Path, order.receipt.inputs)),
        node_caches=bool(order.receipt.hardware.targets) and (order.receipt.explicit_gpu or on_network(venv)),
    )
    replace_file(venv / LOCK_NAME, as_text(lock_of(plan, receipt, session.config.mirrors)))
    if receipt.guard:
        _guard(venv, plan, receipt)
    receipt = with_runtimes_order(receipt, venv, session)
    write_hook(venv, site, receipt)
    if app := profile_of(receipt, session):
        situation = receipt_context(link, venv, receipt, session)
        write_profile_files(app, situation)
        inside = (file.path for file in applicable(app.files, situation) if file.path.startswith("${venv}/"))
        receipt = replace(receipt, written=tuple(fill(path.removeprefix("${venv}/"), situation) for path in inside))
    return replace(receipt, written=(*receipt.written, *link_launcher(Generations(link).brought, venv)))


def _install(plan: Resolution, installer: Installer, link: Path, venv: Path, session: Session) -> Resolution:
    session.reporter.step(f"Installing {len(plan.packages)} packages")
    installer.prefetch(plan.stack)
    installer.create(venv, link.parent.name if link.name.lstrip(".") == "venv" else link.name)
    # With the stack at hand, one call of uv does it all. Otherwise the rest goes in while the stack arrives.
    is_at_hand = all(file.wheel.exists() for file in plan.stack)
    if not is_at_hand:
        _, plan = installer.with_builds(plan, lambda tried: installer.install_locked(tried, venv))
    files = installer.downloads.finish(plan.stack)
    plan = replace(plan, stack=tuple(built_as_wheel(file, session.catalog.rules, installer.target) for file in files))
    wheels = plan.stack_wheels.values()
    if is_at_hand:
        _, plan = installer.with_builds(plan, lambda tried: installer.install_locked(tried, venv, wheels))
    else:
        installer.install_wheels(wheels, venv)
    for name, job in plan.builds.items():
        wheel = build_wheel(job, plan.candidate, venv, session)
        installer.install_wheels([wheel], venv)
        plan = replace(plan, built_wheels=plan.built_wheels | {name: str(wheel)})
    return installer.with_builds(plan, lambda tried: installer.install_projects(tried, venv))[1]


def _guard(venv: Path, plan: Resolution, receipt: Receipt) -> None:
    """A build's isolated environment starts empty, so it needs addresses where an install needs only versions."""
    pins = {package.name: f"{package.name}=={package.version}" for package in receipt.packages}
    addresses = {file.name: f"{file.name} @ {file.url}" for file in (*plan.stack, *plan.spare)}
    installs = addresses | {name: pins[name] for name in receipt.guarded}
    builds = {name: pins[name] for name in plan.stack_names} | addresses
    rest = [*bans(plan.banned), *plan.limits]
    write_guard(venv, [*installs.values(), *rest], [*builds.values(), *rest])


def _cuda_warnings(venv: Path, plan: Resolution, session: Session) -> list[str]:
    rules = session.catalog.rules
    scan = partial(cuda_linked, site_of(venv, plan.candidate.python), rules)
    files = (plan.locked, plan.stack, rules.groups, plan.candidate.python)
    is_fixed = not (plan.builds or plan.recipe.projects) and all(map(files_of, plan.locked))
    linked = cached("cuda-links", files, dict[str, tuple[str, ...]], scan) if is_fixed else scan()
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
    register(generations.link)
    generations.switch(venv)
    clean_up(generations)


def write_profile_files(app: Profile, situation: ProfileContext) -> None:
    contents: dict[str, str] = {}
    for file in applicable(app.files, situation):
        contents[file.path] = contents.get(file.path, "") + fill(file.content, situation)
    for written, content in contents.items():
        path = Path(fill(written, situation))
        if written.startswith("${venv}") or (situation.checkout and not os.path.lexists(path)):
            replace_file(path, content)
    for run in applicable(app.runs, situation):
        _run(run, situation)


def _run(run: Run, situation: ProfileContext) -> None:
    venv = Path(situation.venv)
    command = [str(venv / "bin" / "python"), "-I", *(fill(argument, situation) for argument in run.python)]
    done = process.run(command, cwd=venv, timeout=_RUN_SECONDS)
    if done.returncode:
        said = "\n".join(f"  {line}" for line in (done.stderr or done.stdout).splitlines()[-8:])
        cause = f"  It did not end within {_RUN_SECONDS} s." if done.timed_out else said
        hint = "The profile's [[run]] entry may not suit this version of the application."
        raise RocmenvError("profile-run-failed", f"Could not {run.why}:\n{cause}", hint)


def with_runtimes_order(receipt: Receipt, venv: Path, session: Session) -> Receipt:
    """Under WSL, takes the mask from the venv's own rocminfo. Call it before the hook is written.

    Which adapters a runtime lists depends on its version, and their order is not the one that Windows gives.
    """
    if not (receipt.hardware.wsl and receipt.hardware.other_targets and (venv / "bin/rocminfo").exists()):
        return receipt
    link_dxg_library(site_of(venv, receipt.candidate.python))
    path = os.pathsep.join([str(venv / "bin"), *os.get_exec_path()])
    machine = read_machine(session.catalog, environ=os.environ | {"PATH": path})
    if machine.rocminfo != "whole" or all(gpu.index is None for gpu in machine.gpus):
        return receipt
    return replace(receipt, wsl_env=wsl_variables(receipt.hardware, receipt.candidate.override, machine))
