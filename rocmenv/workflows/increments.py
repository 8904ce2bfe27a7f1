"""Changes that leave every other package as it is, and so need no resolution of the whole environment.

Each gives None where the package rules have a say, or where the environment is not as its receipt and lock describe.
"""

from collections.abc import Collection, Mapping

from msgspec.structs import replace
from packaging import pylock

from rocmenv.base.errors import CandidateError, RocmenvError
from rocmenv.base.requirements import parse_requirements, same_version, version_matches
from rocmenv.builds.jobs import with_own_wheels
from rocmenv.catalog.catalog import Catalog
from rocmenv.contents.distributions import Distribution, distributions_in
from rocmenv.contents.records import is_own_build
from rocmenv.environment.environment import LOCK_NAME, Environment
from rocmenv.environment.locate import own_receipt
from rocmenv.environment.receipt import Receipt, versions_in
from rocmenv.indexes.wheel_cache import store_folder
from rocmenv.install.compatible import unfit_for_numpy
from rocmenv.install.compile import Inputs, compile_lock
from rocmenv.install.lockfile import needs_build, version_of
from rocmenv.install.resolution import Resolution, TargetPython
from rocmenv.install.resolver import reject_cuda
from rocmenv.installables.additions import is_by_name, names_in, with_additions, without
from rocmenv.locks.format import read_lock, resolution_of
from rocmenv.plan.bitsandbytes import BITSANDBYTES
from rocmenv.plan.models import RequirementSet, merge_requirements
from rocmenv.plan.packages import translate_extras
from rocmenv.session import Session
from rocmenv.uv.failures import own_lines
from rocmenv.uv.pythons import base_interpreter
from rocmenv.workflows.checking import with_catalog_settings
from rocmenv.workflows.state import find_damage
from rocmenv.workflows.transaction import Proposal


def propose_addition(adding: RequirementSet, environment: Environment, session: Session) -> Proposal | None:
    """Resolve the new requirements alone, and take the result if it agrees with every installed version."""
    receipt, rules = own_receipt(environment), session.catalog.rules
    if not is_by_name(adding) or any(translate_extras(session.catalog, line)[1] for line in adding.requirements):
        return None
    if not (present := _as_locked(environment, receipt)) or receipt.lost_credentials:
        return None
    versions, needs = present.left_alone, list(parse_requirements(adding.requirements))
    if any(it.name in versions and not version_matches(versions[it.name], str(it.specifier)) for it in needs):
        return None
    added, installed = with_additions(receipt.added, adding), {it.name: it for it in distributions_in(environment.path)}
    recipe = with_own_wheels(merge_requirements(receipt.recipe, added), receipt.candidate, session.reporter)
    new = _new_packages(adding, replace(present, recipe=recipe), installed, receipt, session)
    names = {package.name for package in new}
    if not new or any(rules.alternatives_to(name) & {*names, *versions} for name in names | names_in(adding)):
        return None
    if unfit_for_numpy(replace(present, locked=(*present.locked, *new)), names, session.index):
        return None
    whole = replace(present, locked=(*present.locked, *new), recipe=replace(recipe, projects=present.recipe.projects))
    kept = tuple(name for name in receipt.kept if name not in names_in(adding))
    return _proposal(whole, replace(receipt, added=added, kept=kept), session)


def _new_packages(
    adding: RequirementSet,
    present: Resolution,
    installed: Mapping[str, Distribution],
    receipt: Receipt,
    session: Session,
) -> list[pylock.Package]:
    """The wheels that the requirements add to the installed packages. Empty if anything else would change."""
    rules, versions = session.catalog.rules, present.left_alone
    pinned = tuple(
        replace(file, requires=tuple(line for line in installed[file.name].requires if "extra" in line))
        for file in present.stack
        if rules.is_family(file.name) and file.name in installed
    )
    stubs = {file.name for file in pinned}
    ruled = {*rules.kept_from_builds, *receipt.banned, *receipt.guarded, *present.recipe.drop} - stubs
    inputs = Inputs(
        requirements=adding.requirements,
        pinned=pinned,
        overrides=(),
        excluded=tuple(sorted(ruled)),
        preferences={name: version for name, version in versions.items() if name not in stubs},
    )
    session.reporter.step(f"Resolving {', '.join(sorted(names_in(adding)))}")
    try:
        found = compile_lock(
            TargetPython(session.uv, present.candidate, present.python), present, inputs, session.index
        )
    except RocmenvError as error:
        # A build may need a wheel of the stack that the cache lacks, which only the whole resolution fetches.
        if isinstance(error, CandidateError) or store_folder().as_uri() in own_lines(error.output):
            return []
        raise

    def fits(package: pylock.Package) -> bool:
        if own := installed.get(package.name):
            # The user's own build may need other packages than the index's release does.
            is_as_published = own.origin is not None or not is_own_build(own)
            return is_as_published and package.name not in ruled and same_version(own.version, version_of(package))
        is_wheel = not (package.is_direct or needs_build(package) or package.name in present.recipe.hashes)
        return is_wheel and package.name not in ruled and not _has_rule(package.name, session.catalog)

    found = [package for package in found if package.name not in stubs]
    new = [package for package in found if package.name not in installed] if all(map(fits, found)) else []
    reject_cuda(new, rules)
    return new


def propose_removal(leaving: Collection[str], environment: Environment, session: Session) -> Proposal | None:
    receipt, rules = own_receipt(environment), session.catalog.rules
    adapted = {
        *receipt.guarded,
        *(name for change in receipt.changes for name in (change.package, *change.required_by)),
    }
    if any(name in adapted or _has_rule(name, session.catalog) or rules.alternatives_to(name) for name in leaving):
        return None
    if not (present := _as_locked(environment, receipt, leaving)):
        return None
    rest = replace(
        present,
        locked=tuple(package for package in present.locked if package.name not in leaving),
        recipe=without(present.recipe, leaving),
    )
    added = without(receipt.added, leaving, {found.name: found for found in distributions_in(environment.path)})
    kept = tuple(name for name in receipt.kept if name not in leaving)
    return _proposal(rest, replace(receipt, added=added, kept=kept), session)


def _has_rule(name: str, catalog: Catalog) -> bool:
    rules = catalog.rules
    return name in (BITSANDBYTES, *rules.packages) or rules.could_bring_cuda(name) or catalog.frameworks.concerns(name)


def _as_locked(environment: Environment, receipt: Receipt, leaving: Collection[str] = ()) -> Resolution | None:
    """The environment as its lock has it, with every package but those that are leaving left alone."""
    venv, python = environment.path, base_interpreter(environment.venv.python)
    now = {name: version for name, version in versions_in(venv).items() if name not in leaving}
    then = {package.name: package.version for package in receipt.packages if package.name not in leaving}
    if now != then or not python or not (venv / LOCK_NAME).exists() or find_damage(venv, receipt):
        return None
    locked = resolution_of(read_lock(venv / LOCK_NAME))
    if not now.keys() >= {package.name for package in locked.packages} - {*leaving}:
        return None
    return replace(locked, candidate=receipt.candidate, python=python, left_alone=now)


def _proposal(resolution: Resolution, receipt: Receipt, session: Session) -> Proposal:
    draft = replace(receipt, packages=resolution.packages, checks=(), status="unverified")
    return Proposal(
        resolution=resolution,
        receipt=with_catalog_settings(draft, session.catalog, receipt.settings),
        warnings=(),
        prepare=lambda: None,
        refresh=False,
    )
