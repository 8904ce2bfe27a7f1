"""Every change to an environment: resolve, install, verify, commit."""

import contextlib
import os
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from rocmenv.base import process
from rocmenv.base.cache import cached
from rocmenv.base.errors import RocmenvError
from rocmenv.base.files import replace_file
from rocmenv.base.process import in_background
from rocmenv.base.venv import Venv
from rocmenv.builds.jobs import build_wheel, check_toolchain
from rocmenv.catalog.profile_schema import Profile, Run
from rocmenv.catalog.profiles import recorded_profile
from rocmenv.contents.packages import cuda_linked
from rocmenv.environment.cleanup import clean_up, new_generation
from rocmenv.environment.generations import ORIGINAL, Generations
from rocmenv.environment.guard import write_guard
from rocmenv.environment.locate import own_receipt, register
from rocmenv.environment.receipt import (
    LOCK_NAME,
    Package,
    Receipt,
    installed_versions,
    read_receipt,
    versions_in,
    write_receipt,
)
from rocmenv.environment.user_files import carry_over
from rocmenv.environment.variables import link_dxg_library, write_hook
from rocmenv.host.detect import read_machine
from rocmenv.host.system import on_network
from rocmenv.install.installer import Installer, require_space
from rocmenv.install.lockfile import files_of
from rocmenv.install.resolution import Resolution, bans
from rocmenv.install.stack import built_as_wheel
from rocmenv.locks.format import as_text, lock_of
from rocmenv.locks.portable import link_launcher
from rocmenv.plan.candidates import next_stack
from rocmenv.plan.conditions import ProfileContext, applicable, fill
from rocmenv.plan.models import Candidate
from rocmenv.session import Session
from rocmenv.uv.pythons import fetch_python
from rocmenv.workflows.checking import check_failure, receipt_context, report_unchanged, run_checks
from rocmenv.workflows.readiness import host_fault
from rocmenv.workflows.result import Action, SetupResult, difference_between, result_of
from rocmenv.workflows.state import SetupOptions, file_digests, wsl_variables

_RUN_SECONDS = 600


class Proposal(Struct, frozen=True, kw_only=True):
    """A change that is resolved, and not yet installed."""

    resolution: Resolution
    receipt: Receipt  # as far as it can be known
    warnings: tuple[str, ...]
    prepare: Callable[[], None]  # puts a checkout or a bundle's Python in place
    other_candidates: Callable[[], Iterable[Candidate]] = tuple  # to suggest after a failed check


# Gives None where the environment already is as it should be.
Resolver = Callable[[Generations, SetupOptions, Session], Proposal | None]


def change_environment(
    generations: Generations, resolve: Resolver, options: SetupOptions, session: Session
) -> SetupResult:
    """Resolve, install, verify, commit. setup, add, a repair and a lock differ only in `resolve`."""
    link = generations.link
    with contextlib.nullcontext() if options.dry_run else generations.locked(session.reporter):
        proposal = resolve(generations, options, session)
        if proposal is None:
            return report_unchanged(link, link.resolve(), own_receipt(generations), options, session)
        plan = _describe(proposal, generations, session)
        if options.dry_run:
            return plan
        options.approve(plan)

        is_first = not (generations.current or generations.foreign)
        with new_generation(generations) as venv:
            resolution = _install(proposal, link, venv, session)
            receipt = _configure(resolution, proposal.receipt, link, venv, session)
            cuda_scan = in_background(_cuda_warnings, venv, resolution, session)
            receipt = run_checks(link, venv, receipt, session, run=options.verify)
            warnings = (*proposal.warnings, *cuda_scan.result())
            # A first environment is kept even if it fails, for doctor to examine.
            accepted = is_first or receipt.status != "failed"
            if accepted:
                _commit(generations, venv, receipt)

    advice = _advice(receipt, proposal, session) if receipt.status == "failed" else ""
    error = check_failure(link, receipt, replaced=accepted, next_stack=advice)
    action: Action = "installed" if accepted else "rejected"
    return result_of(action, link, receipt, session.config, difference=plan.difference, warnings=warnings, error=error)


def _describe(proposal: Proposal, generations: Generations, session: Session) -> SetupResult:
    venv, receipt = generations.current or generations.foreign, proposal.receipt
    before, previous = versions_in(venv), read_receipt(venv) if venv else None
    difference = difference_between(before, receipt.packages) if before else ()
    plan = result_of(
        "planned", generations.link, receipt, session.config, difference=difference, warnings=proposal.warnings
    )
    return replace(plan, new_changes=tuple(new for new in receipt.changes if previous and new not in previous.changes))


def _advice(failed: Receipt, proposal: Proposal, session: Session) -> str:
    """What to try after a failed check. No other stack mends a fault of the host, so that gets its own fix."""
    if not failed.hardware.targets:
        return ""
    try:
        return host_fault(failed, session) or next_stack(failed.candidate, proposal.other_candidates())
    except RocmenvError:
        return ""


def _install(proposal: Proposal, link: Path, venv: Path, session: Session) -> Resolution:
    """Make the venv and install the packages. The result has the stack's hashes and the built wheels."""
    plan, candidate = proposal.resolution, proposal.resolution.candidate
    python = plan.python or fetch_python(candidate.python, session.uv)
    for job in plan.builds.values():
        check_toolchain(job, candidate, session, python)
    require_space(plan, venv)
    proposal.prepare()

    session.reporter.step(f"Installing {len(plan.packages)} packages")
    installer = Installer(session, candidate, python)
    installer.prefetch(plan.stack)
    installer.create(venv, link.parent.name if link.name.lstrip(".") == "venv" else link.name)
    # With the stack at hand, one call of uv does it all. Otherwise the rest goes in while the stack arrives.
    is_at_hand = all(file.wheel.exists() for file in plan.stack)
    if not is_at_hand:
        _, plan = installer.with_builds(plan, partial(installer.install_locked, venv=venv))
    files = session.downloads.finish(plan.stack)
    plan = replace(plan, stack=tuple(built_as_wheel(file, session.catalog.rules, installer.target) for file in files))
    wheels = plan.stack_wheels.values()
    if is_at_hand:
        _, plan = installer.with_builds(plan, partial(installer.install_locked, venv=venv, wheels=wheels))
    else:
        installer.install_wheels(wheels, venv)
    for name, job in plan.builds.items():
        wheel = build_wheel(job, candidate, venv, session)
        installer.install_wheels([wheel], venv)
        plan = replace(plan, built_wheels=plan.built_wheels | {name: str(wheel)})
    return installer.with_builds(plan, partial(installer.install_projects, venv=venv))[1]


def _configure(resolution: Resolution, draft: Receipt, link: Path, venv: Path, session: Session) -> Receipt:
    """Write the lock, the guard, the start-up hook and the profile's files."""
    site = Venv(venv).site_for(resolution.candidate.python)
    receipt = replace(
        draft,
        path=str(venv.resolve()),
        packages=tuple(Package(*item) for item in sorted(installed_versions(site).items())),
        inputs=file_digests(map(Path, draft.inputs)),
        node_caches=bool(draft.hardware.targets) and (draft.explicit_gpu or on_network(venv)),
    )
    replace_file(venv / LOCK_NAME, as_text(lock_of(resolution, receipt, session.config.mirrors)))
    if receipt.guard:
        _guard(venv, resolution, receipt)
    receipt = with_runtimes_order(receipt, venv, session)
    write_hook(venv, site, receipt)
    written: list[str] = []
    if profile := recorded_profile(session.catalog.profiles, receipt.app):
        context = receipt_context(link, venv, receipt, session)
        write_profile_files(profile, context)
        inside = (file.path for file in applicable(profile.files, context) if file.path.startswith("${venv}/"))
        written = [fill(path.removeprefix("${venv}/"), context) for path in inside]
    return replace(receipt, written=(*written, *link_launcher(Generations(link).brought, venv)))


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
    scan = partial(cuda_linked, Venv(venv).site_for(plan.candidate.python), rules)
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


def write_profile_files(profile: Profile, context: ProfileContext) -> None:
    contents: dict[str, str] = {}
    for file in applicable(profile.files, context):
        contents[file.path] = contents.get(file.path, "") + fill(file.content, context)
    for written, content in contents.items():
        path = Path(fill(written, context))
        if written.startswith("${venv}") or (context.checkout and not os.path.lexists(path)):
            replace_file(path, content)
    for run in applicable(profile.runs, context):
        _run(run, context)


def _run(run: Run, context: ProfileContext) -> None:
    venv = Path(context.venv)
    command = [str(Venv(venv).python), "-I", *(fill(argument, context) for argument in run.python)]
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
    link_dxg_library(Venv(venv).site_for(receipt.candidate.python))
    path = os.pathsep.join([str(venv / "bin"), *os.get_exec_path()])
    machine = read_machine(session.catalog, environ=os.environ | {"PATH": path})
    if machine.rocminfo != "whole" or all(gpu.index is None for gpu in machine.gpus):
        return receipt
    return replace(receipt, wsl_env=wsl_variables(receipt.hardware, receipt.candidate.override, machine))
