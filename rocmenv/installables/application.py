"""An application as the subject of setup: a profile, or a name on the package index."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from rocmenv.base.errors import UsageError
from rocmenv.catalog.profile_schema import Profile
from rocmenv.catalog.profiles import find_profile, reject_unknown_builds
from rocmenv.installables.base import Installable
from rocmenv.installables.origins import (
    AppOrigin,
    CheckoutOrigin,
    OwnIndexOrigin,
    PackageOrigin,
    ProjectOrigin,
    no_version,
)
from rocmenv.plan.conditions import ProfileContext, applicable, fill, hardware_context, profile_context
from rocmenv.plan.models import Candidate, Hardware, Pythons, Release, RequirementSet, StackRequest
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


def open_application(
    app: Profile | None,
    name: str,
    extras: Iterable[str],
    specifier: str,
    session: Session,
    checkout: Path | None = None,
) -> Installable:
    """Without `app`, the name is a profile's file, a profile's name or else a package's."""
    app = app or find_profile(session.catalog.profiles, name)
    return Application(app, name, extras, session, specifier=specifier, checkout=checkout)


def open_project_as(app: Profile, project: "Project", folder: Path, session: Session) -> Installable:
    """The user's clone of an application that is a package, with that application's profile."""
    return Application(app, app.name, project.release.extras, session, checkout=folder, project=project)


class Application(Installable):
    """The GPUs choose the variant, so `inputs` and `checkout` are complete only once `candidates` has been called."""

    def __init__(
        self,
        app: Profile | None,
        name: str,
        extras: Iterable[str],
        session: Session,
        *,
        specifier: str = "",
        checkout: Path | None = None,
        project: "Project | None" = None,
    ) -> None:
        self.app, self.checkout = app, checkout
        self._profile = app or Profile(name=name, summary="", package=name)
        self._extras = tuple(dict.fromkeys(canonicalize_name(extra.strip()) for extra in extras))
        self._specifier, self._own_folder, self._project, self._session = specifier, checkout, project, session
        self.inputs = tuple(map(Path, self._profile.read_from))

    def candidates(self, hardware: Hardware, wishes: StackRequest, pythons: Pythons) -> Iterator[Candidate]:
        catalog, self._hardware = self._session.catalog, hardware
        reject_unknown_builds(self._profile, lambda: catalog.builds.recipes)
        here = hardware_context(catalog, hardware, self._extras)
        self._source = source = self._open(select_variant(self._profile, here, wishes))
        self.inputs, self.checkout = (*map(Path, self._profile.read_from), *source.inputs), source.checkout
        releases = (self._completed(release, here) for release in source.releases())
        return app_candidates(catalog, source.route, releases, hardware, wishes, pythons)

    def recipe(self, candidate: Candidate) -> RequirementSet:
        now = profile_context(self._session.catalog, candidate, self._hardware, checkout=self.checkout)
        installs = applicable(self._source.route.installs, now)
        recipe = with_installs(self._source.recipe(candidate), installs, now, self._session.config.mirrored)
        if self.checkout:
            recipe = replace(recipe, env=recipe.env | {"ROCMENV_CHECKOUT": str(self.checkout)})
        return self._building(recipe, candidate.release)

    def prepare(self) -> None:
        self._source.prepare()

    def _open(self, route: ResolvedProfile) -> AppOrigin:
        known = own_extras(self._profile)
        if self._project and self._own_folder:
            return ProjectOrigin(route, self._project, self._own_folder)
        if self._own_folder and not route.checkout:
            hint = f"To install a clone of it, run: rocmenv setup {self._own_folder}"
            raise UsageError("needless-option", f"{route.name} does not run from a checkout.", hint)
        if route.package and route.index:
            return OwnIndexOrigin(route, self._specifier, known, self._session)
        if route.package:
            return PackageOrigin(route, self._specifier, known, self._session)
        self._reject_extras(route, known)
        if route.checkout:
            return CheckoutOrigin(route, route.checkout, self._specifier, self._own_folder, self._session)
        if self._specifier:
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
