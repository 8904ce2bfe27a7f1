"""The packages that a user put into a venv, and how the venv that replaces it gets them too."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace
from packaging.requirements import Requirement

from rocmenv.base.credentials import without_credentials
from rocmenv.base.files import url_path
from rocmenv.base.platform import PLATFORM
from rocmenv.base.requirements import parse_requirements, version_matches
from rocmenv.base.venv import Venv
from rocmenv.catalog.stacks import COMPANIONS
from rocmenv.contents.code_objects import gpu_targets
from rocmenv.contents.distributions import Distribution, read_distributions
from rocmenv.contents.packages import cuda_linked
from rocmenv.contents.wheels import repack
from rocmenv.environment.receipt import Receipt, relocate_paths
from rocmenv.installables.base import Installable
from rocmenv.installables.request import Goal
from rocmenv.plan.bitsandbytes import BITSANDBYTES
from rocmenv.plan.models import LocalProject, Release, RequirementSet, merge_requirements
from rocmenv.session import Session


class Kept(Struct, frozen=True):
    """The user's packages, as requirements of the next venv."""

    added: RequirementSet = RequirementSet()  # by `add`, less what has been uninstalled or is being added anew
    recipe: RequirementSet = RequirementSet()  # for those that were installed in any other way
    names: tuple[str, ...] = ()  # of the latter


def users_packages(
    venv: Path, receipt: Receipt | None, adding: RequirementSet, session: Session, *, upgrade: bool
) -> Kept:
    """Find what the user has installed. Without a receipt, that is every package."""
    installed = {found.name: found for found in read_distributions(Venv(venv).site_packages)}
    theirs, added, asked = set(installed), RequirementSet(), RequirementSet()
    if receipt:
        as_installed = {*_replaced(receipt, installed), *_unrepeatable(receipt)}
        ours = {package.name for package in receipt.packages}
        added = _without(receipt.added, as_installed | (ours - theirs) | _names_in(adding))
        theirs, asked = theirs - ours | {*receipt.kept, *as_installed}, receipt.recipe
    theirs -= _names_in(added) | _names_in(adding)
    chosen = [found for name, found in installed.items() if name in theirs and not _is_of_a_stack(name, session)]
    companions = tuple(name for name in COMPANIONS if name in theirs and name in installed)
    recipe = RequirementSet()
    if chosen:
        others = [
            *(line for name in installed.keys() - theirs for line in installed[name].requires),
            *asked.requirements,
        ]
        built_at = Path(receipt.path) if receipt else venv
        recipe = _requirements_for(chosen, others, built_at, Venv(venv).python_version, session, upgrade=upgrade)
    recipe = merge_requirements(recipe, RequirementSet(requirements=companions))
    return Kept(added, recipe, (*(found.name for found in chosen), *companions))


def has_credentials(recipe: RequirementSet) -> bool:
    return without_credentials(repr(recipe)) != repr(recipe)


def record_additions(receipt: Receipt, kept: Kept, adding: RequirementSet, before: dict[str, str]) -> Receipt:
    """The receipt with the additions. No password is stored, so what needed one is kept as if pip installed it."""
    if not has_credentials(adding):
        return replace(receipt, added=merge_requirements(kept.added, adding), kept=kept.names)
    new = {package.name for package in receipt.packages} - before.keys() | _names_in(adding)
    return replace(receipt, added=kept.added, kept=tuple(sorted({*kept.names, *new})))


def _names_in(recipe: RequirementSet) -> set[str]:
    return {*(need.name for need in parse_requirements(recipe.requirements)), *(it.name for it in recipe.projects)}


def _without(recipe: RequirementSet, names: Collection[str]) -> RequirementSet:
    lines = (line for line in recipe.requirements if not any(it.name in names for it in parse_requirements([line])))
    return replace(
        recipe,
        requirements=tuple(lines),
        projects=tuple(project for project in recipe.projects if project.name not in names),
        hashes={name: hashes for name, hashes in recipe.hashes.items() if name not in names},
    )


def _replaced(receipt: Receipt, installed: Mapping[str, Distribution]) -> Iterator[str]:
    """The packages that setup installed, and that have since been replaced from a clone, a URL or a file."""
    spared = {*receipt.guarded, *(project.name for project in (*receipt.recipe.projects, *receipt.added.projects))}
    for package in receipt.packages:
        found = installed.get(package.name)
        if not found or found.name in spared or not found.direct_url:
            continue
        if found.version != package.version or found.installer != "uv" or _editable_path(found):
            yield found.name


def _unrepeatable(receipt: Receipt) -> Iterator[str]:
    """The additions whose URL or folder may be gone by now, so that the installed copy must serve."""
    yield from (need.name for need in parse_requirements(receipt.added.requirements) if need.url)
    yield from (project.name for project in receipt.added.projects if not Path(project.location).exists())


def _is_of_a_stack(name: str, session: Session) -> bool:
    rules = session.catalog.rules
    return rules.is_family(name) or name in rules.triton_names or rules.is_cuda_runtime(name)


def _requirements_for(
    distributions: Sequence[Distribution],
    other_needs: Iterable[str],
    built_at: Path,
    python: str,
    session: Session,
    *,
    upgrade: bool,
) -> RequirementSet:
    """Ask for each package by name, as a clone or as a repacked copy. `other_needs` are the rest of the venv's."""
    rules = session.catalog.rules
    needs = {
        found.name: [need for need in parse_requirements(found.requires) if PLATFORM.applies(need, python)]
        for found in distributions
    }
    roots = _roots({name: {need.name for need in its} for name, its in needs.items()})
    ruled = {*rules.packages, BITSANDBYTES}
    for_cuda = cuda_linked(distributions[0].path.parent, rules) if ruled & needs.keys() else {}

    def carry(found: Distribution) -> RequirementSet:
        by_name = RequirementSet(requirements=(found.name,) if found.name in roots else (), carried=(found.name,))
        if folder := _clone_path(found, built_at):
            project = LocalProject(name=found.name, location=folder)
            return RequirementSet(requirements=tuple(map(str, needs[found.name])), projects=(project,))
        if found.name in ruled and (upgrade or found.name in for_cuda or not _has_rocm_code(found)):
            return by_name
        if found.name in rules.replaced_names or found.direct_url or not _is_on_index(found, session):
            return RequirementSet(requirements=(f"{found.name} @ {repack(found).as_uri()}",))
        return by_name

    with ThreadPoolExecutor(16) as pool:
        recipe = merge_requirements(*pool.map(carry, distributions))
    own_needs = [need for its in needs.values() for need in its]
    every_need = [*own_needs, *(need for need in parse_requirements(other_needs) if PLATFORM.applies(need, python))]
    versions = {found.name: found.version for found in distributions}
    overrides = (
        *_conflict_overrides(recipe, own_needs, versions, ruled),
        *_copy_overrides(recipe, every_need, versions),
    )
    return replace(recipe, overrides=tuple(dict.fromkeys(overrides)))


def _conflict_overrides(
    recipe: RequirementSet, needs: list[Requirement], versions: dict[str, str], ruled: set[str]
) -> Iterator[str]:
    """Overrides for the conflicts that the user already lives with, and for any pin on bitsandbytes."""
    for need in (need for need in needs if need.name in recipe.carried):
        if need.name == BITSANDBYTES:
            yield need.name
        elif need.name not in ruled and not version_matches(versions[need.name], str(need.specifier)):
            yield f"{need.name}=={versions[need.name]}"


def _copy_overrides(recipe: RequirementSet, needs: list[Requirement], versions: dict[str, str]) -> Iterator[str]:
    """Overrides that let a copy take the place of any other version or address asked for, as it does now."""
    copies = {need.name: str(need) for need in parse_requirements(recipe.requirements) if need.url}
    for need in (need for need in needs if need.name in copies and need.name in versions):
        if need.url or not version_matches(versions[need.name], str(need.specifier)):
            yield copies[need.name]


def _roots(needs: dict[str, set[str]]) -> set[str]:
    """The packages that no other one needs. The rest follow, so what only a dropped package needed goes with it."""
    roots = needs.keys() - set().union(*needs.values())
    reached, waiting = set(roots), list(roots)
    while waiting:
        new = needs.get(waiting.pop(), set()) - reached
        reached |= new
        waiting += new
    return roots | (needs.keys() - reached)  # packages that need each other


def _has_rocm_code(found: Distribution) -> bool:
    """Whether the installed copy has AMD GPU code. Of bitsandbytes, the planner knows better."""
    return found.name != BITSANDBYTES and any(map(gpu_targets, found.libraries))


def _editable_path(found: Distribution) -> str:
    """The folder from which it runs; empty for an ordinary install."""
    origin = found.direct_url
    return str(url_path(origin.url)) if origin and origin.dir_info and origin.dir_info.editable else ""


def _clone_path(found: Distribution, built_at: Path) -> str:
    folder = str(relocate_paths(_editable_path(found), built_at, found.path.parents[3].resolve()))
    return folder if folder and Path(folder).is_dir() else ""


def _is_on_index(found: Distribution, session: Session) -> bool:
    return any(file.version == found.version and not file.yanked for file in session.index.ordinary_files(found.name))


def open_venv(venv: Path, goal: Goal, session: Session) -> Installable:
    """A venv as the planner sees it: what its packages ask of the stack. They themselves are carried over."""
    rules, layout = session.catalog.rules, Venv(venv)
    found, python = read_distributions(layout.site_packages), layout.python_version
    staying = (each for each in found if not rules.is_family(each.name) and each.name not in rules.replaced_names)
    needs = (need for each in staying for need in parse_requirements(each.requires) if rules.is_family(need.name))
    lines = [f"{need.name}{need.specifier}" for need in needs if PLATFORM.applies(need, python)]
    lines += [each.name for each in found if each.name == BITSANDBYTES]
    release = Release(name="this venv", requires_dist=tuple(dict.fromkeys(lines)))
    return Installable(goal, session, release, RequirementSet())
