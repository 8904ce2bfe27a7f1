"""Where an application comes from: a package index, an index of its own, a git checkout, or its profile alone."""

import difflib
import glob
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from msgspec.structs import replace
from packaging.requirements import Requirement

from rocmenv.base.credentials import without_credentials
from rocmenv.base.errors import RocmenvError, UsageError
from rocmenv.base.files import cache_dir, data_dir
from rocmenv.base.platform import PLATFORM
from rocmenv.base.requirements import parse_requirements
from rocmenv.catalog.gpus import GFX
from rocmenv.catalog.profile_schema import EXTRA, Checkout
from rocmenv.indexes.git import fetch_commit, landing
from rocmenv.indexes.metadata import MetadataUnavailableError
from rocmenv.indexes.releases import ReleaseMetadata, choose_releases, parse_specifier, read_release, releases
from rocmenv.plan.conditions import ProfileContext, fill
from rocmenv.plan.models import Candidate, Release, RequirementSet
from rocmenv.plan.profile import ResolvedProfile, loosened, loosening, unknown_extra, with_mirrors
from rocmenv.projects.project import Project
from rocmenv.projects.reader import read_requirement_lines
from rocmenv.projects.translate import from_stack
from rocmenv.session import Session


class AppOrigin:
    """Gives an application's releases and requirements. This base serves a profile that only lists requirements."""

    inputs: tuple[Path, ...] = ()
    checkout: Path | None = None

    def __init__(self, variant: ResolvedProfile) -> None:
        self.variant = variant

    def releases(self) -> Iterable[Release]:
        return [Release(name=self.variant.name)]

    def requirements(self, candidate: Candidate) -> RequirementSet:
        return RequirementSet()

    def prepare(self) -> None:
        pass


class ProjectOrigin(AppOrigin):
    """The user's own clone of an application."""

    def __init__(self, variant: ResolvedProfile, project: Project, folder: Path) -> None:
        super().__init__(variant)
        self._project = project
        self.inputs, self.checkout = project.inputs, folder

    def releases(self) -> Iterable[Release]:
        return [self._project.release]

    def requirements(self, candidate: Candidate) -> RequirementSet:
        return self._project.recipe


class PackageOrigin(AppOrigin):
    """A package on the ordinary index."""

    as_of = ""

    def __init__(self, variant: ResolvedProfile, specifier: str, own_extras: Iterable[str], session: Session) -> None:
        super().__init__(variant)
        self._wanted = ",".join(filter(None, (specifier, variant.versions)))
        self._own_extras, self._session = tuple(own_extras), session

    def releases(self) -> Iterator[Release]:
        """Those with every extra that was asked for, which the newest must have."""
        try:
            for place, found in enumerate(self._published()):
                lacking = [extra for extra in self.variant.package_extras if extra not in found.provides_extra]
                if lacking and not place:
                    known = found.provides_extra + self._own_extras
                    raise unknown_extra(f"{found.name} {found.version}", lacking[0], known)
                if not lacking:
                    python, needs = found.requires_python, found.requires_dist
                    yield Release(name=found.name, version=found.version, requires_python=python, requires_dist=needs)
        except MetadataUnavailableError:
            yield Release(name=self.variant.package)  # a large sdist, which uv will read

    def requirements(self, candidate: Candidate) -> RequirementSet:
        version = candidate.release.version
        return RequirementSet(requirements=(self._name_with_extras() + (f"=={version}" if version else self._wanted),))

    def _name_with_extras(self) -> str:
        extras = self.variant.package_extras
        return f"{self.variant.package}[{','.join(extras)}]" if extras else self.variant.package

    def _published(self) -> Iterator[ReleaseMetadata]:
        try:
            return releases(self._session.index, self.variant.package, self._wanted, self.as_of)
        except UsageError as error:
            close = difflib.get_close_matches(self.variant.package.lower(), list(self._session.catalog.profiles), n=1)
            if error.id == "unknown-application" and close and close != [self.variant.name]:
                error.hint = f"Did you mean {close[0]}? `rocmenv profiles` lists the applications with a profile."
            raise


def _exact_version(name: str, specifier: str) -> str:
    version = specifier.strip().removeprefix("==").strip()
    if specifier and (not specifier.strip().startswith("==") or not version.replace(".", "").isalnum()):
        raise UsageError("invalid-version", f"{name} takes one exact version, not {specifier}.", "Write it as ==1.2.3.")
    return version


def no_version(name: str) -> UsageError:
    hint = "Leave the version out. --torch and --rocm choose the stack."
    return UsageError("invalid-version", f"{name} has no versions to choose from.", hint)


class OwnIndexOrigin(PackageOrigin):
    """A package on an index of its own. Its wheel is bound by URL, so a CUDA build is never a fallback."""

    def __init__(self, variant: ResolvedProfile, specifier: str, own_extras: Iterable[str], session: Session) -> None:
        if specifier and variant.version_index:
            version = _exact_version(variant.name, specifier)
            variant = replace(variant, index=fill(variant.version_index, ProfileContext(version=version)))
        self._url = session.config.mirrored(variant.index)
        files = choose_releases(session.index.files(self._url, variant.package), parse_specifier(specifier))
        if not files:
            summary = f"{without_credentials(self._url)} has no {variant.package}{specifier}."
            raise UsageError("unknown-version", summary, "Ask for a release that has a ROCm wheel there.")
        self._file, self._release = files[0], read_release(session.index, variant.package, files[0])
        if stacks := _torch_builds(self._release.requires_dist):
            variant = replace(variant, needs=replace(variant.needs, stacks=stacks))
        super().__init__(variant, specifier, own_extras, session)

    def _published(self) -> Iterator[ReleaseMetadata]:
        yield self._release

    def requirements(self, candidate: Candidate) -> RequirementSet:
        rules = self._session.catalog.rules
        pins = [
            need
            for need in parse_requirements(self._release.requires_dist)
            if any(part.operator == "==" for part in need.specifier)
            and PLATFORM.applies(need, candidate.python, candidate.release.extras)
        ]
        own = [pin for pin in pins if not from_stack(pin.name, rules)]
        others = [pin for pin in pins if rules.is_family(pin.name) and _is_for_another_gpu(pin, candidate)]
        url = f"{self._file.url}#sha256={self._file.sha256}" if self._file.sha256 else self._file.url
        return RequirementSet(
            requirements=(f"{self._name_with_extras()} @ {url}",),
            from_stack_index=tuple(f"{pin.name}{pin.specifier}" for pin in own if self._serves(pin)),
            drop={pin.name: "It holds another GPU's kernels." for pin in others},
        )

    def _serves(self, pin: Requirement) -> bool:
        files = self._session.index.files(self._url, pin.name)
        return any(pin.specifier.contains(file.version, prereleases=True) for file in files)


def _torch_builds(requires_dist: Iterable[str]) -> tuple[str, ...]:
    pins = (need for need in parse_requirements(requires_dist) if need.name == "torch")
    return tuple(part.version for pin in pins for part in pin.specifier if "+" in part.version)


def _is_for_another_gpu(pin: Requirement, candidate: Candidate) -> bool:
    target = pin.name.rpartition("-")[2]
    return bool(GFX.fullmatch(target)) and target not in candidate.kernel_targets


class CheckoutOrigin(AppOrigin):
    """A git checkout. A new one is fetched into the cache, and moved to its place only by a run that installs."""

    def __init__(
        self,
        variant: ResolvedProfile,
        checkout: Checkout,
        specifier: str,
        own: Path | None,
        drafts: Mapping[Path, Path],
        session: Session,
    ) -> None:
        super().__init__(variant)
        if specifier and (own or not checkout.tag):
            raise no_version(f"The checkout {own}" if own else variant.name)
        if own and not own.is_dir():
            raise UsageError("no-checkout", f"{own} is not a folder.", f"Give the top of a clone of {checkout.url}.")
        self._checkout, self._session = checkout, session
        self._context = ProfileContext(version=_exact_version(variant.name, specifier), extras=variant.extras)
        name = "-".join(filter(None, (variant.folder_name, self._context.version)))
        self.checkout = self._home = (own or data_dir() / "checkouts" / name).resolve()
        self._read_from = drafts.get(self._home, self._home) if self._home.exists() else self._fetch()
        files = self._requirement_files()
        lines = [f"-e {checkout.editable}"] if checkout.editable else []
        self._project = read_requirement_lines(lines, session, files=files, base=self._read_from, name=variant.name)
        self.inputs = tuple(self._at_home(path) for path in self._project.inputs)

    def releases(self) -> Iterable[Release]:
        release = self._project.release
        return [
            replace(
                release, version=self._context.version, requires_dist=loosened(release.requires_dist, self._checkout)
            )
        ]

    def requirements(self, candidate: Candidate) -> RequirementSet:
        recipe = self._project.recipe
        return replace(
            recipe,
            requirements=with_mirrors(loosened(recipe.requirements, self._checkout), self._session.config.mirrored),
            constraints=loosened(recipe.constraints, self._checkout),
            projects=tuple(replace(one, location=str(self._at_home(Path(one.location)))) for one in recipe.projects),
            changes=recipe.changes + loosening(recipe.requirements, self._checkout),
        )

    def prepare(self) -> None:
        if not self._home.exists():
            with landing(self._home) as draft:
                shutil.move(self._read_from, draft)  # the cache may be on another disk

    def _fetch(self) -> Path:
        config, reporter = self._session.config, self._session.reporter
        cache_dir().mkdir(parents=True, exist_ok=True)
        self._staging = tempfile.TemporaryDirectory(prefix="checkout-", dir=cache_dir())
        folder = Path(self._staging.name).resolve() / self._home.name
        ref = fill(self._checkout.tag, self._context) if self._context.version else self._checkout.ref
        reporter.step(f"Fetching {without_credentials(self._checkout.url)}")
        fetch_commit(config.mirrored(self._checkout.url), ref, folder, reporter, mirrors=config.mirrors)
        return folder

    def _requirement_files(self) -> list[Path]:
        for written in self._checkout.requirements:
            if not self._path(written).is_file():
                raise self._missing(written)
        paths = map(self._path, (*self._checkout.requirements, *self._checkout.optional_requirements))
        return [path for path in paths if path.is_file()]

    def _path(self, written: str) -> Path:
        return self._read_from / fill(written, self._context)

    def _missing(self, written: str) -> RocmenvError:
        before, is_choice, after = written.partition(EXTRA)
        found = self._read_from.glob(f"{glob.escape(before)}*{glob.escape(after)}") if is_choice else ()
        if names := [str(path.relative_to(self._read_from)).removeprefix(before).removesuffix(after) for path in found]:
            return unknown_extra(self.variant.name, fill(EXTRA, self._context), names)
        where = self._home if self._read_from == self._home else without_credentials(self._checkout.url)
        hint = f"It must be a checkout of {self.variant.name}, at a version that has this file."
        return UsageError("no-checkout", f"{where} has no {fill(written, self._context)}.", hint)

    def _at_home(self, path: Path) -> Path:
        return self._home / path.relative_to(self._read_from) if path.is_relative_to(self._read_from) else path
