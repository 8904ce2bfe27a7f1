"""Adds the frameworks that a project's code imports and its files leave out, as READMEs do with torch."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace

from rocmenv.base.requirements import glob_matches, name_of
from rocmenv.base.results import Change
from rocmenv.catalog.imports import import_facts
from rocmenv.plan.models import RequirementSet, merge_requirements
from rocmenv.projects.code import files_by_import, needed_modules, python_files
from rocmenv.projects.metadata import display_path
from rocmenv.projects.project import Project

_MAX_PARSED = 30  # files for each module


def with_undeclared(project: Project, places: Iterable[Path]) -> Project:
    """The project with a requirement, and a change that says so, for each framework that only its code names."""
    recipe, release = project.recipe, project.release
    declared = {*map(name_of, recipe.requirements), *recipe.drop, *(local.name for local in recipe.projects)}
    found = dict(_undeclared([path for place in places for path in python_files(place)], declared))
    reason = "the code imports it, and the project does not declare it, so it is added"
    changes = tuple(Change(name, "translate", reason, (display_path(path),)) for name, path in found.items())
    return replace(
        project,
        release=replace(release, requires_dist=(*release.requires_dist, *found)),
        recipe=merge_requirements(recipe, RequirementSet(requirements=tuple(found), changes=changes)),
    )


def _undeclared(files: list[Path], declared: Collection[str]) -> Iterator[tuple[str, Path]]:
    """Each such module, with a file that imports it."""
    known, importers = import_facts().module, files_by_import(files)
    for name, module in known.items():
        users = importers.get(name, [])
        if any(glob_matches(each, module.declared_as) for each in declared):
            continue
        if module.only_if_main and any(len(importers.get(other, ())) >= len(users) for other in known.keys() - {name}):
            continue
        if first := next((path for path in users[:_MAX_PARSED] if name in needed_modules(path)), None):
            yield name, first
