"""An application's plug-ins: folders in its checkout, each with requirements of its own."""

from collections.abc import Collection, Iterable, Mapping
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from rocmenv.base.errors import UsageError
from rocmenv.base.requirements import name_of
from rocmenv.catalog.profile_schema import Checkout, Plugins
from rocmenv.installables.additions import names_in
from rocmenv.plan.models import RequirementSet, merge_requirements
from rocmenv.plan.profile import loosened, loosening
from rocmenv.projects.reader import read_requirement_lines
from rocmenv.session import Session


class PluginNeeds(Struct, frozen=True, kw_only=True):
    name: str  # of its folder
    recipe: RequirementSet = RequirementSet()
    inputs: tuple[Path, ...]
    problem: str = ""  # why its file cannot be read


def read_plugins(
    checkout: Checkout, plugins: Plugins, home: Path, drafts: Mapping[Path, Path], session: Session
) -> tuple[PluginNeeds, ...]:
    """Those that are enabled and list requirements. One that an upgrade will move is read from its draft."""
    # The application chooses the stack, as it does when a plug-in manager installs these lines.
    rules = replace(checkout, unpin=(*checkout.unpin, *session.catalog.rules.family_names))
    places = ((folder, drafts.get(folder, folder)) for folder in plugins.enabled_in(home))
    return tuple(
        _read(folder, source, plugins.requirements, rules, session)
        for folder, source in places
        if (source / plugins.requirements).is_file()
    )


def _read(folder: Path, source: Path, file: str, checkout: Checkout, session: Session) -> PluginNeeds:
    def at_home(path: Path) -> Path:
        return folder / path.relative_to(source) if path.is_relative_to(source) else path

    try:
        project = read_requirement_lines((), session, files=[source / file], base=source, name=folder.name)
    except (UsageError, OSError) as error:
        return PluginNeeds(name=folder.name, inputs=(folder / file,), problem=str(error))
    recipe = project.recipe
    changes = (*recipe.changes, *loosening(recipe.requirements, checkout))
    recipe = replace(
        recipe,
        requirements=loosened(recipe.requirements, checkout),
        constraints=loosened(recipe.constraints, checkout),
        projects=tuple(replace(one, location=str(at_home(Path(one.location)))) for one in recipe.projects),
        changes=tuple(replace(change, required_by=(folder.name,)) for change in changes),
    )
    return PluginNeeds(name=folder.name, recipe=recipe, inputs=tuple(map(at_home, project.inputs)))


def with_plugins(own: RequirementSet, plugins: Iterable[PluginNeeds]) -> RequirementSet:
    """A package that only a plug-in lists does not count as asked for by the user, which could start a long build."""
    theirs = merge_requirements(*(plugin.recipe for plugin in plugins))
    return merge_requirements(replace(theirs, carried=tuple(sorted(names_in(theirs) - names_in(own)))), own)


def asking_for(package: str, plugins: Collection[PluginNeeds]) -> list[str]:
    return [plugin.name for plugin in plugins if package in map(name_of, plugin.recipe.requirements)]
