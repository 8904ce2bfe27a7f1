"""An application to set up: a profile, or a name on the package index."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace

from rocmenv.base.errors import UsageError
from rocmenv.base.requirements import name_of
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
from rocmenv.installables.plugins import read_plugins, with_plugins
from rocmenv.installables.request import Goal
from rocmenv.plan.conditions import applicable, fill, hardware_context, profile_context
from rocmenv.plan.models import Candidate, Pythons, Release, RequirementSet, StackRequest
from rocmenv.plan.profile import (
    ResolvedProfile,
    app_candidates,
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
        self._context = hardware_context(catalog, goal.hardware, self._extras)
        self._origin = self._open_origin(select_variant(self._profile, self._context, goal.wishes), clone, project)
        self.inputs = (*map(Path, self._profile.read_from), *self._origin.inputs)
        if isinstance(self._origin, PackageOrigin):
            self._origin.as_of, self.has_releases = goal.wishes.as_of, True
        self.warnings = project.warnings if project else ()
        self.checkout, checkout = self._origin.checkout, self._origin.variant.checkout
        if self.checkout and checkout and (plugins := checkout.plugins):
            self.plugins = read_plugins(checkout, plugins, self.checkout, goal.drafts, session)
            self.plugin_files = f"{plugins.folder}/*/{plugins.requirements}"
            self.inputs += tuple(path for plugin in self.plugins for path in plugin.inputs)

    def releases(self) -> Iterable[Release]:
        return map(self._with_profile_needs, self._origin.releases())

    def _rank(
        self, catalog: Catalog, releases: Iterable[Release], wishes: StackRequest, pythons: Pythons
    ) -> Iterator[Candidate]:
        return app_candidates(catalog, self._origin.variant, releases, self.goal.hardware, wishes, pythons)

    def requirements(self, candidate: Candidate) -> RequirementSet:
        now = profile_context(self._session.catalog, candidate, self.goal.hardware, checkout=self.checkout)
        installs = applicable(self._origin.variant.installs, now)
        wanted = with_installs(self._origin.requirements(candidate), installs, now, self._session.config.mirrored)
        if self.checkout:
            wanted = replace(wanted, env=wanted.env | {"ROCMENV_CHECKOUT": str(self.checkout)})
        if self._chosen_plugins:
            wanted = with_plugins(wanted, self._chosen_plugins)
        return self._with_own_build(wanted, candidate.release)

    def prepare(self) -> None:
        self._origin.prepare()

    def _open_origin(self, variant: ResolvedProfile, clone: Path | None, project: Project | None) -> AppOrigin:
        known, specifier = own_extras(self._profile), self.goal.pin or self.goal.request.specifier
        if project and clone:
            return ProjectOrigin(variant, project, clone)
        if clone and not variant.checkout:
            hint = f"To install a clone of it, run: rocmenv setup {clone}"
            raise UsageError("needless-option", f"{variant.name} does not run from a checkout.", hint)
        if variant.package and variant.index:
            return OwnIndexOrigin(variant, specifier, known, self._session)
        if variant.package:
            return PackageOrigin(variant, specifier, known, self._session)
        self._reject_extras(variant, known)
        if variant.checkout:
            return CheckoutOrigin(variant, variant.checkout, specifier, clone, self.goal.drafts, self._session)
        if specifier:
            raise no_version(variant.name)
        return AppOrigin(variant)

    def _reject_extras(self, variant: ResolvedProfile, known: list[str]) -> None:
        if variant.checkout and variant.checkout.takes_extra:
            if len(self._extras) > 1:
                summary = f"{variant.name} takes one name in brackets."
                raise UsageError("conflicting-extras", summary, "Set up each with its own --venv.")
        elif variant.package_extras:
            raise unknown_extra(variant.name, variant.package_extras[0], known)

    def _with_profile_needs(self, release: Release) -> Release:
        """Add what the profile asks for whatever the stack, since that can limit torch or need bitsandbytes."""
        variant, rules = self._origin.variant, self._session.catalog.rules
        now = replace(self._context, version=release.version, extras=variant.extras)
        installs = applicable(variant.installs, now)
        limits = [line for install in installs for line in install.constraints if rules.is_family(name_of(line))]
        asked = [fill(line, now) for install in installs for line in install.requirements if "://" not in line]
        return replace(release, requires_dist=(*release.requires_dist, *asked, *limits), extras=variant.extras)

    def _with_own_build(self, wanted: RequirementSet, release: Release) -> RequirementSet:
        """Let a build of the application itself be of the chosen release, in place of its published wheel."""
        own = [job for job in wanted.builds if self._session.catalog.builds.recipe(job.recipe).package == release.name]
        if not own:
            return wanted
        return replace(
            wanted,
            requirements=tuple(line for line in wanted.requirements if name_of(line) != release.name),
            builds=tuple(replace(job, version=release.version) if job in own else job for job in wanted.builds),
        )
