"""The record of what the user has added to an environment."""

from collections.abc import Collection, Mapping

from msgspec.structs import replace

from rocmenv.base.requirements import parse_requirements
from rocmenv.contents.distributions import Distribution
from rocmenv.plan.models import RequirementSet, merge_requirements


def names_in(recipe: RequirementSet) -> set[str]:
    return {*(need.name for need in parse_requirements(recipe.requirements)), *(it.name for it in recipe.projects)}


def without(
    recipe: RequirementSet, names: Collection[str], installed: Mapping[str, Distribution] | None = None
) -> RequirementSet:
    """The recipe less these packages. With `installed`, also less the bare URLs from which they came."""
    origins = (found.direct_url for name, found in (installed or {}).items() if name in names)
    urls = {origin.url for origin in origins if origin}

    def is_named(line: str) -> bool:
        if need := next(parse_requirements([line]), None):
            return need.name in names
        address = line.removeprefix("git+").partition("#")[0]
        return address in urls or address.rpartition("@")[0] in urls

    return replace(
        recipe,
        requirements=tuple(line for line in recipe.requirements if not is_named(line)),
        projects=tuple(project for project in recipe.projects if project.name not in names),
        hashes={name: hashes for name, hashes in recipe.hashes.items() if name not in names},
    )


def with_additions(added: RequirementSet, adding: RequirementSet) -> RequirementSet:
    """A new requirement takes the place of an earlier one for the same package."""
    return merge_requirements(without(added, names_in(adding)), adding)


def is_by_name(recipe: RequirementSet) -> bool:
    """Whether it only asks for packages by name, with no address, index, hash or constraint."""
    named = [need for need in parse_requirements(recipe.requirements) if not need.url]
    return len(named) == len(recipe.requirements) and recipe == RequirementSet(requirements=recipe.requirements)
