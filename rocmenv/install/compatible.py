"""Mends a resolution whose versions meet every stated requirement, and still would not import together."""

import contextlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from functools import partial

from msgspec.structs import replace
from packaging.pylock import Package
from packaging.requirements import Requirement
from packaging.version import Version

from rocmenv.base.errors import CandidateError, RocmenvError
from rocmenv.base.platform import PLATFORM
from rocmenv.base.requirements import is_specifier, name_of, numbers, parse_requirements, version_matches
from rocmenv.base.results import Change
from rocmenv.catalog.imports import import_facts
from rocmenv.indexes.client import IndexClient
from rocmenv.install.lockfile import files_of, index_file, needs_build, version_of
from rocmenv.install.resolution import Resolution
from rocmenv.plan.models import Candidate, RequirementSet, merge_requirements

_NUMPY_1 = "numpy<2"
_FAR_MINORS = 10
_OLD = timedelta(days=365)  # a younger release has not fallen far back, and its index page need not be read
_MAX_RAISED = 3
_THREADS = 8


@dataclass
class Mender:
    """Resolves a candidate, and again with more requirements wherever the first answer would not work."""

    resolve: Callable[[RequirementSet], Resolution]
    recipe: RequirementSet  # grows by each addition that resolves
    index: IndexClient
    installed: Mapping[str, str]  # what is there already is taken to be as its user wants it
    preferences: Mapping[str, str]
    wants_newest: bool = True

    def mended(self, candidate: Candidate) -> Resolution:
        asked = {*map(name_of, self.recipe.requirements)}
        expected = {name: version for name, version in candidate.stack.companions.items() if name in asked}
        self.recipe = merge_requirements(self.recipe, *self._companions(expected))  # this saves a resolution
        found = self.resolve(self.recipe)
        for more in list(self._companions(_versions(found))):
            found = self._try(more) or found
        return self._with_suitable_numpy(self._with_new_releases(found) if self.wants_newest else found)

    def _try(self, more: RequirementSet, accepts: Callable[[Resolution], bool] = bool) -> Resolution | None:
        recipe = merge_requirements(self.recipe, more)
        with contextlib.suppress(CandidateError):
            if accepts(found := self.resolve(recipe)):
                self.recipe = recipe
                return found
        return None

    def _companions(self, versions: Mapping[str, str]) -> Iterator[RequirementSet]:
        """What these packages need and do not declare."""
        settled = {*versions, *map(name_of, self.recipe.requirements), *self.recipe.drop}
        for name, companion in import_facts().companion.items():
            version, needed = versions.get(name, ""), companion.needs
            is_new = self.installed.get(name, "").partition("+")[0] != version.partition("+")[0]
            is_needed = version_matches(version, companion.versions) and needed not in settled
            if is_needed and (is_new or needed in self.installed):
                change = Change(needed, "translate", f"{companion.reason}, so it is added", (name,))
                yield RequirementSet(requirements=(needed,), changes=(change,))

    def _with_suitable_numpy(self, found: Resolution) -> Resolution:
        versions = _versions(found)
        new = {name for name, version in versions.items() if self.installed.get(name) != version}
        if not (old := unfit_for_numpy(found, new, self.index)):
            return found
        change = Change("numpy", "translate", "held below 2, for binaries that were built for NumPy 1", tuple(old))
        held = self._try(RequirementSet(constraints=(_NUMPY_1,), changes=(change,)))
        names = ", ".join(f"{name} {versions[name]}" for name in old)
        return held or _warned(
            found, f"{names} may not import: it was built for NumPy 1, and another requirement needs NumPy 2."
        )

    def _with_new_releases(self, found: Resolution) -> Resolution:
        """uv keeps a library at its newest by taking an old release of what uses it, from before that had a cap."""
        fallen = self._fallen(found)
        for name in list(fallen)[:_MAX_RAISED]:
            if name not in fallen:
                continue
            major, minor, _ = numbers(fallen[name])
            floor = f"{name}>={major}" if major > numbers(_versions(found)[name])[0] else f"{name}>={major}.{minor}"
            reason = f"kept new; the newest of the other packages would take it back to {_versions(found)[name]}"
            more = RequirementSet(constraints=(floor,), changes=(Change(name, "translate", reason),))
            if raised := self._try(more, partial(self._has_fewer_fallen, fallen)):
                found, fallen = raised, self._fallen(raised)
        for name, newest in fallen.items():
            fell = f"{name} fell back to {_versions(found)[name]}, since {newest} does not suit the other requirements."
            found = _warned(found, f"{fell} So old a release may not work with today's versions of what it needs.")
        return found

    def _has_fewer_fallen(self, before: Mapping[str, str], found: Resolution) -> bool:
        return self._fallen(found).keys() < before.keys()

    def _fallen(self, found: Resolution) -> dict[str, str]:
        """The direct requirements that are far below their newest allowed release, though no package caps them."""
        recipe, python, now = self.recipe, found.candidate.python, datetime.now(timezone.utc)
        ranges = _ranges(_applying((*recipe.requirements, *recipe.constraints, *found.limits), python))
        direct = {*map(name_of, recipe.requirements)} - {*map(name_of, recipe.overrides), *recipe.hashes}
        suspects = [
            package
            for package in found.locked
            if package.name in direct
            and not (package.is_direct or _is_pin(ranges.get(package.name, "")))
            and version_of(package) not in (self.installed.get(package.name), self.preferences.get(package.name))
            and ((uploaded := _uploaded(package)) is None or now - uploaded > _OLD)
        ]
        with ThreadPoolExecutor(_THREADS) as pool:
            newest = pool.map(lambda it: self._newest(it.name, ranges.get(it.name, ""), python), suspects)
            far = {str(it.name): top for it, top in zip(suspects, newest, strict=True) if _is_far(version_of(it), top)}
        needs = _needs(found.locked, self.index, python).values() if far else ()
        stack = _applying((line for file in found.stack for line in file.requires), python)
        caps = _ranges(need for listed in (*needs, stack) for need in listed)
        return {name: top for name, top in far.items() if version_matches(top, caps.get(name, ""))}

    def _newest(self, name: str, allowed: str, python: str) -> str:
        with contextlib.suppress(RocmenvError):
            usable = {
                Version(file.version)
                for file in self.index.ordinary_files(name)
                if not file.yanked
                and version_matches(file.version, allowed)
                and (not file.is_wheel or PLATFORM.supports(file.wheel_tags, python))
                and _allows_python(file.requires_python, python)
            }
            return str(max((version for version in usable if not version.is_prerelease), default=""))
        return ""


def unfit_for_numpy(resolution: Resolution, new: Collection[str], index: IndexClient) -> list[str]:
    """The packages that were compiled against NumPy 1, and that the `new` ones would put beside NumPy 2."""
    facts, versions = import_facts().numpy_1, _versions(resolution)
    if numbers(versions.get("numpy", ""))[0] < 2:
        return []
    names = versions.keys() if "numpy" in new else new
    listed = {name for name in names if facts.lists(name, versions[name])}
    early = [
        package
        for package in resolution.locked
        if package.name in names
        and package.wheels
        and (uploaded := _uploaded(package))
        and uploaded < facts.uploaded_before
        and any(tag.abi != "none" for tag in index_file(package, package.wheels[0]).wheel_tags)
    ]
    needs = _needs(early, index, resolution.candidate.python)
    return sorted(listed | {name for name in needs if any(need.name == "numpy" for need in needs[name])})


def _needs(packages: Sequence[Package], index: IndexClient, python: str) -> dict[str, list[Requirement]]:
    """What each package requires, where its index says."""

    def read(package: Package) -> list[Requirement]:
        with contextlib.suppress(RocmenvError):
            if not needs_build(package):
                metadata = index.metadata(index_file(package, files_of(package)[0]))
                return _applying(metadata.get("requires_dist", ()), python)
        return []

    with ThreadPoolExecutor(_THREADS) as pool:
        return dict(zip((package.name for package in packages), pool.map(read, packages), strict=True))


def _applying(lines: Iterable[str], python: str) -> list[Requirement]:
    return [need for need in parse_requirements(lines) if PLATFORM.applies(need, python)]


def _ranges(needs: Iterable[Requirement]) -> dict[str, str]:
    ranges: dict[str, str] = {}
    for need in needs:
        ranges[need.name] = f"{ranges.get(need.name, '')},{need.specifier}".strip(",")
    return ranges


def _allows_python(requires_python: str, python: str) -> bool:
    return not is_specifier(requires_python) or version_matches(f"{python.removesuffix('t')}.99", requires_python)


def _is_pin(allowed: str) -> bool:
    return any(part.startswith("==") for part in allowed.split(","))


def _is_far(version: str, newest: str) -> bool:
    (major, minor, _), (top_major, top_minor, _) = numbers(version), numbers(newest)
    return top_major > major or (top_major == major and top_minor - minor >= _FAR_MINORS)


def _uploaded(package: Package) -> datetime | None:
    return next((file.upload_time for file in files_of(package)), None)


def _versions(resolution: Resolution) -> dict[str, str]:
    return {package.name: package.version for package in resolution.packages}


def _warned(found: Resolution, warning: str) -> Resolution:
    warnings = tuple(dict.fromkeys((*found.candidate.warnings, warning)))
    return replace(found, candidate=replace(found.candidate, warnings=warnings))
