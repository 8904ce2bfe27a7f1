"""Where an application comes from: a package index, an index of its own, a git checkout, or its profile alone."""

import difflib
import glob
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from msgspec.structs import replace
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from rocmenv.base.credentials import without_credentials
from rocmenv.base.errors import RocmenvError, UsageError
from rocmenv.base.files import cache_dir, data_dir
from rocmenv.base.platform import PLATFORM
from rocmenv.base.requirements import parse_requirements
from rocmenv.catalog.gpus import GFX
from rocmenv.catalog.profile_schema import EXTRA, Checkout
from rocmenv.indexes.git import fetch_commit
from rocmenv.indexes.metadata import MetadataUnavailableError
from rocmenv.indexes.pages import IndexFile
from rocmenv.indexes.releases import ReleaseMetadata, choose_releases, parse_specifier, read_release, releases
from rocmenv.plan.conditions import ProfileContext, fill
from rocmenv.plan.models import Candidate, Release, RequirementSet
from rocmenv.plan.profile import ResolvedProfile, loosened, loosening, unknown_extra, with_mirrors
from rocmenv.projects.project import Project
from rocmenv.projects.reader import read_requirement_lines
from rocmenv.session import Session


class AppOrigin:
    """A profile that only lists requirements."""

    inputs: tuple[Path, ...] = ()
    checkout: Path | None = None

    def __init__(self, route: ResolvedProfile) -> None:
        self.route = route

    def releases(self) -> Iterable[Release]:
        return [Release(name=self.route.name)]

    def recipe(self, candidate: Candidate) -> RequirementSet:
        return RequirementSet()

    def prepare(self) -> None:
        pass


class ProjectOrigin(AppOrigin):
    """The user's own clone of an application."""

    def __init__(self, route: ResolvedProfile, project: "Project", folder: Path) -> None:
        super().__init__(route)
        self._project = project
        self.inputs, self.checkout = project.inputs, folder

    def releases(self) -> Iterable[Release]:
        return [self._project.release]

    def recipe(self, candidate: Candidate) -> RequirementSet:
        return self._project.recipe


class PackageOrigin(AppOrigin):
    def __init__(self, route: ResolvedProfile, specifier: str, own_extras: Iterable[str], session: Session) -> None:
        super().__init__(route)
        self._wanted = ",".join(filter(None, (specifier, route.versions)))
        self._own_extras, self._session = tuple(own_extras), session

    def releases(self) -> Iterator[Release]:
        try:
            yield from self._with_extras()
        except MetadataUnavailableError:
            yield Release(name=self.route.package)  # a large sdist, which uv will read

    def _with_extras(self) -> Iterator[Release]:
        """Those with every extra that was asked for, which the newest must have."""
        for place, found in enumerate(self._published()):
            lacking = [extra for extra in self.route.package_extras if extra not in found.provides_extra]
            if lacking and not place:
                raise unknown_extra(
                    f"{found.name} {found.version}", lacking[0], found.provides_extra + self._own_extras
                )
            if not lacking:
                yield Release(
                    name=found.name,
                    version=found.version,
                    requires_python=found.requires_python,
                    requires_dist=found.requires_dist,
                )

    def recipe(self, candidate: Candidate) -> RequirementSet:
        version = candidate.release.version
        return RequirementSet(requirements=(self._named() + (f"=={version}" if version else self._wanted),))

    def _named(self) -> str:
        extras = self.route.package_extras
        return f"{self.route.package}[{','.join(extras)}]" if extras else self.route.package

    def _published(self) -> Iterator[ReleaseMetadata]:
        try:
            return releases(self._session.index, self.route.package, self._wanted)
        except UsageError as error:
            close = difflib.get_close_matches(self.route.package.lower(), list(self._session.catalog.profiles), n=1)
            if error.id == "unknown-application" and close and close != [self.route.name]:
                error.hint = f"Did you mean {close[0]}? `rocmenv profiles` lists the applications with a profile."
            raise


def exact_version(name: str, specifier: str) -> str:
    version = specifier.strip().removeprefix("==").strip()
    if specifier and (not specifier.strip().startswith("==") or not version.replace(".", "").isalnum()):
        raise UsageError("invalid-version", f"{name} takes one exact version, not {specifier}.", "Write it as ==1.2.3.")
    return version


def no_version(name: str) -> UsageError:
    hint = "Leave the version out. --torch and --rocm choose the stack."
    return UsageError("invalid-version", f"{name} has no versions to choose from.", hint)


class OwnIndexOrigin(PackageOrigin):
    """Its wheel is bound by URL, so the ordinary index's CUDA build is never a fallback."""

    def __init__(self, route: ResolvedProfile, specifier: str, own_extras: Iterable[str], session: Session) -> None:
        if specifier and route.version_index:
            version = exact_version(route.name, specifier)
            route = replace(route, index=fill(route.version_index, ProfileContext(version=version)))
        self._url = session.config.mirrored(route.index)
        files = choose_releases(session.index.files(self._url, route.package), parse_specifier(specifier))
        if not files:
            summary = f"{without_credentials(self._url)} has no {route.package}{specifier}."
            raise UsageError("unknown-version", summary, "Ask for a release that has a ROCm wheel there.")
        self._file, self._release = files[0], read_release(session.index, route.package, files[0])
        if stacks := _torch_builds(self._release.requires_dist):
            route = replace(route, needs=replace(route.needs, stacks=stacks))
        super().__init__(route, specifier, own_extras, session)

    def _published(self) -> Iterator[ReleaseMetadata]:
        yield self._release

    def recipe(self, candidate: Candidate) -> RequirementSet:
        rules = self._session.catalog.rules
        needs = parse_requirements(self._release.requires_dist)
        pins = [
            need
            for need in needs
            if _is_pin(need) and PLATFORM.applies(need, candidate.python, candidate.release.extras)
        ]
        own = [pin for pin in pins if not rules.is_family(pin.name) and pin.name not in rules.triton_names]
        others = [pin for pin in pins if rules.is_family(pin.name) and _is_for_another(pin, candidate)]
        return RequirementSet(
            requirements=(f"{self._named()} @ {_link(self._file)}",),
            from_stack_index=tuple(f"{pin.name}{pin.specifier}" for pin in own if self._serves(pin)),
            drop={canonicalize_name(pin.name): "It holds another GPU's kernels." for pin in others},
        )

    def _serves(self, pin: Requirement) -> bool:
        files = self._session.index.files(self._url, pin.name)
        return any(pin.specifier.contains(file.version, prereleases=True) for file in files)


def _torch_builds(requires_dist: Iterable[str]) -> tuple[str, ...]:
    pins = (need for need in parse_requirements(requires_dist) if need.name == "torch")
    return tuple(part.version for pin in pins for part in pin.specifier if "+" in part.version)


def _is_pin(need: Requirement) -> bool:
    return any(part.operator == "==" for part in need.specifier)


def _is_for_another(pin: Requirement, candidate: Candidate) -> bool:
    target = canonicalize_name(pin.name).rpartition("-")[2]
    return bool(GFX.fullmatch(target)) and target not in candidate.kernel_targets


def _link(file: IndexFile) -> str:
    return f"{file.url}#sha256={file.sha256}" if file.sha256 else file.url


class CheckoutOrigin(AppOrigin):
    """A new checkout is fetched into the cache, and moved to its place only by a run that installs."""

    def __init__(
        self, route: ResolvedProfile, checkout: Checkout, specifier: str, own: Path | None, session: Session
    ) -> None:
        super().__init__(route)
        if specifier and (own or not checkout.tag):
            raise no_version(f"The checkout {own}" if own else route.name)
        if own and not own.is_dir():
            raise UsageError("no-checkout", f"{own} is not a folder.", f"Give the top of a clone of {checkout.url}.")
        self._spec, self._session = checkout, session
        self._now = ProfileContext(version=exact_version(route.name, specifier), extras=route.extras)
        name = "-".join(filter(None, (route.folder_name, self._now.version)))
        self.checkout = self._home = (own or data_dir() / "checkouts" / name).resolve()
        self._read_from = self._home if self._home.exists() else self._fetched()
        files = list(self._requirement_files())
        self._project = read_requirement_lines((), session, files=files, base=self._read_from, name=route.name)
        self.inputs = tuple(self._at_home(path) for path in self._project.inputs)

    def releases(self) -> Iterable[Release]:
        release = self._project.release
        return [replace(release, version=self._now.version, requires_dist=loosened(release.requires_dist, self._spec))]

    def recipe(self, candidate: Candidate) -> RequirementSet:
        recipe = self._project.recipe
        return replace(
            recipe,
            requirements=with_mirrors(loosened(recipe.requirements, self._spec), self._session.config.mirrored),
            constraints=loosened(recipe.constraints, self._spec),
            projects=tuple(replace(one, location=str(self._at_home(Path(one.location)))) for one in recipe.projects),
            changes=recipe.changes + loosening(recipe.requirements, self._spec),
        )

    def prepare(self) -> None:
        if self._home.exists():
            return
        self._home.parent.mkdir(parents=True, exist_ok=True)
        # The cache may be on another disk, and half a copy must never pass for a checkout.
        with tempfile.TemporaryDirectory(prefix=".", dir=self._home.parent) as landing:
            Path(shutil.move(self._read_from, landing)).rename(self._home)

    def _fetched(self) -> Path:
        sources, reporter = self._session.config, self._session.reporter
        cache_dir().mkdir(parents=True, exist_ok=True)
        self._staging = tempfile.TemporaryDirectory(prefix="checkout-", dir=cache_dir())
        folder = Path(self._staging.name).resolve() / self._home.name
        ref = fill(self._spec.tag, self._now) if self._now.version else self._spec.ref
        reporter.step(f"Fetching {without_credentials(self._spec.url)}")
        fetch_commit(sources.mirrored(self._spec.url), ref, folder, reporter, mirrors=sources.mirrors)
        return folder

    def _requirement_files(self) -> Iterator[Path]:
        for written in self._spec.requirements:
            if not self._path(written).is_file():
                raise self._missing(written)
        paths = map(self._path, (*self._spec.requirements, *self._spec.optional_requirements))
        return (path for path in paths if path.is_file())

    def _path(self, written: str) -> Path:
        return self._read_from / fill(written, self._now)

    def _missing(self, written: str) -> RocmenvError:
        before, is_choice, after = written.partition(EXTRA)
        found = self._read_from.glob(f"{glob.escape(before)}*{glob.escape(after)}") if is_choice else ()
        if names := [str(path.relative_to(self._read_from)).removeprefix(before).removesuffix(after) for path in found]:
            return unknown_extra(self.route.name, fill(EXTRA, self._now), names)
        where = self._home if self._read_from == self._home else without_credentials(self._spec.url)
        hint = f"It must be a checkout of {self.route.name}, at a version that has this file."
        return UsageError("no-checkout", f"{where} has no {fill(written, self._now)}.", hint)

    def _at_home(self, path: Path) -> Path:
        return self._home / path.relative_to(self._read_from) if path.is_relative_to(self._read_from) else path
