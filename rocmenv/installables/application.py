"""An application to set up: a profile, or a name on the package index."""

from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from rocmenv.base.errors import UsageError
from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.profile_schema import Profile
from rocmenv.catalog.profiles import reject_unknown_builds
from rocmenv.installables.base import Installable
from rocmenv.installables.origins import (
    AppOrigin,
    CheckoutOrigin,
    OwnIndexOrigin,
    PackageOrigin,
    ProjectOrigin,
    no_version,
)
from rocmenv.installables.request import Goal
from rocmenv.plan.conditions import ProfileContext, applicable, fill, hardware_context, profile_context
from rocmenv.plan.models import Candidate, Pythons, Release, RequirementSet, StackRequest
from rocmenv.plan.profile import (
    ResolvedProfile,
    app_candidates,
    name_of,
    own_extras,
    select_variant,
    unknown_extra,
    with_installs,
)
from rocmenv.projects.project import Project
from rocmenv.session import Session


class Application(Installable):
    """A profile, or with none a name on the package index. The GPUs and --rocm choose the profile's variant."""

    def __init__(
        self, profile: Profile | None, goal: Goal, session: Session, clone: Path | None, project: Project | None = None
    ) -> None:
        """`clone` is the user's own copy of the application, and `project` its files if it is a package."""
        request, catalog = goal.request, session.catalog
        self.profile, self.goal, self._session = profile, goal, session
        self._profile = profile or Profile(name=request.name, summary="", package=request.name)
        self._extras = project.release.extras if project else request.extras
        reject_unknown_builds(self._profile, lambda: catalog.builds.recipes)
        self._here = hardware_context(catalog, goal.hardware, self._extras)
        self._source = self._open(select_variant(self._profile, self._here, goal.wishes), clone, project)
        self.inputs = (*map(Path, self._profile.read_from), *self._source.inputs)
        self.checkout = self._source.checkout

    def _rank(self, catalog: Catalog, wishes: StackRequest, pythons: Pythons) -> Iterator[Candidate]:
        releases = (self._completed(release, self._here) for release in self._source.releases())
        return app_candidates(catalog, self._source.route, releases, self.goal.hardware, wishes, pythons)

    def requirements(self, candidate: Candidate) -> RequirementSet:
        now = profile_context(self._session.catalog, candidate, self.goal.hardware, checkout=self.checkout)
        installs = applicable(self._source.route.installs, now)
        recipe = with_installs(self._source.recipe(candidate), installs, now, self._session.config.mirrored)
        if self.checkout:
            recipe = replace(recipe, env=recipe.env | {"ROCMENV_CHECKOUT": str(self.checkout)})
        return self._building(recipe, candidate.release)

    def prepare(self) -> None:
        self._source.prepare()

    def _open(self, route: ResolvedProfile, clone: Path | None, project: Project | None) -> AppOrigin:
        known, specifier = own_extras(self._profile), self.goal.pin or self.goal.request.specifier
        if project and clone:
            return ProjectOrigin(route, project, clone)
        if clone and not route.checkout:
            hint = f"To install a clone of it, run: rocmenv setup {clone}"
            raise UsageError("needless-option", f"{route.name} does not run from a checkout.", hint)
        if route.package and route.index:
            return OwnIndexOrigin(route, specifier, known, self._session)
        if route.package:
            return PackageOrigin(route, specifier, known, self._session)
        self._reject_extras(route, known)
        if route.checkout:
            return CheckoutOrigin(route, route.checkout, specifier, clone, self._session)
        if specifier:
            raise no_version(route.name)
        return AppOrigin(route)

    def _reject_extras(self, route: ResolvedProfile, known: list[str]) -> None:
        if route.checkout and route.checkout.takes_extra:
            if len(self._extras) > 1:
                summary = f"{route.name} takes one name in brackets."
                raise UsageError("conflicting-extras", summary, "Set up each with its own --venv.")
        elif route.package_extras:
            raise unknown_extra(route.name, route.package_extras[0], known)

    def _completed(self, release: Release, here: ProfileContext) -> Release:
        """With what the profile asks for whatever the stack, since that can limit torch or need bitsandbytes."""
        route, rules = self._source.route, self._session.catalog.rules
        now = replace(here, version=release.version, extras=route.extras)
        installs = applicable(route.installs, now)
        limits = [line for install in installs for line in install.constraints if rules.is_family(name_of(line))]
        asked = [fill(line, now) for install in installs for line in install.requirements if "://" not in line]
        return replace(release, requires_dist=(*release.requires_dist, *asked, *limits), extras=route.extras)

    def _building(self, recipe: RequirementSet, release: Release) -> RequirementSet:
        """A build of the application itself is of the chosen release, and takes the place of its published wheel."""
        own = [job for job in recipe.builds if self._session.catalog.builds.recipe(job.recipe).package == release.name]
        if not own:
            return recipe
        return replace(
            recipe,
            requirements=tuple(line for line in recipe.requirements if name_of(line) != release.name),
            builds=tuple(replace(job, version=release.version) if job in own else job for job in recipe.builds),
        )
