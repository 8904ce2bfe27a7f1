"""A project that names an application, such as vLLM, whose ROCm build comes with a torch of its own."""

from msgspec.structs import replace
from packaging.requirements import Requirement

from rocmenv.base.errors import RocmenvError, UsageError
from rocmenv.base.platform import PLATFORM
from rocmenv.base.requirements import glob_matches, name_of, parse_requirements, version_matches
from rocmenv.base.results import Change
from rocmenv.catalog.profile_schema import Profile
from rocmenv.environment.receipt import Request
from rocmenv.installables.additions import without
from rocmenv.installables.application import Application
from rocmenv.installables.overrides import Overrides
from rocmenv.installables.request import Goal
from rocmenv.plan.conditions import applicable, hardware_context
from rocmenv.plan.models import Candidate, RequirementSet, merge_requirements
from rocmenv.projects.project import Project
from rocmenv.projects.pyproject import package_profile
from rocmenv.session import Session


def on_own_stack(project: Project, goal: Goal, session: Session) -> Application | None:
    """The project on the stack of such an application. None if it names none that runs on these GPUs."""
    catalog = session.catalog
    overrides = {need.name: need for need in parse_requirements(goal.wishes.overrides)}
    for need in parse_requirements(project.recipe.requirements):
        profile = package_profile(need.name, catalog.profiles) if need.name in catalog.rules.replaced_names else None
        if not (profile and profile.index) or need.url or not PLATFORM.applies(need, "3.12"):
            continue
        targets = profile.needs.targets if profile.needs and profile.needs.targets else ("*",)
        is_refused = applicable(profile.refusals, hardware_context(catalog, goal.hardware))
        if not is_refused and all(glob_matches(target, targets) for target in goal.hardware.targets):
            return _ProjectOnOwnStack(profile, overrides.get(need.name, need), project, goal, session)
    return None


class _ProjectOnOwnStack(Application):
    def __init__(self, profile: Profile, need: Requirement, project: Project, goal: Goal, session: Session) -> None:
        wanted = str(need.specifier)
        is_exact = wanted.startswith("==") and wanted[2:].replace(".", "").isalnum()
        request = Request(kind="application", name=profile.name, specifier=wanted if is_exact else "")
        try:
            super().__init__(profile, replace(goal, request=request), session, None)
        except UsageError as error:
            raise _no_build(need, error.summary) from error
        newest = next(iter(self._origin.releases()))
        if not version_matches(newest.version, wanted):
            raise _no_build(need, f"Its index has {newest.version}.")
        others = tuple(line for line in goal.wishes.overrides if name_of(line) != need.name)
        # uv would take PyPI's CUDA build for an override of the application itself.
        self.overrides = Overrides(replace(goal.wishes, overrides=others), torch_wins=False)
        self.goal, self.inputs = goal, (*self.inputs, *project.inputs)
        self._rest = _without_stack_pins(project.recipe, need.name, session)

    def requirements(self, candidate: Candidate) -> RequirementSet:
        return merge_requirements(self._rest, super().requirements(candidate))


def _no_build(need: Requirement, why: str) -> RocmenvError:
    summary = f"No ROCm build of {need.name}{need.specifier} was found. {why}"
    error = RocmenvError("no-rocm-build", summary, "Its newest release can take the place of the pin.")
    error.retry = ("--override", need.name)
    return error


def _without_stack_pins(recipe: RequirementSet, application: str, session: Session) -> RequirementSet:
    """The project's requirements less the application, and less the versions that its stack decides."""
    pins = {
        need.name: need.specifier
        for need in parse_requirements(recipe.requirements)
        if session.catalog.rules.is_family(need.name) and need.specifier
    }
    rest, gone = without(recipe, {application, *pins}), {application, *pins}
    why = f"is let go, since {application}'s ROCm build brings its own"
    return replace(
        rest,
        requirements=(*rest.requirements, *pins),
        constraints=tuple(line for line in rest.constraints if name_of(line) not in gone),
        overrides=tuple(line for line in rest.overrides if name_of(line) not in gone),
        changes=(*rest.changes, *(Change(name, "translate", f"{pin} {why}") for name, pin in pins.items())),
    )
