"""What a release's own metadata asks of the stack and of Python."""

from collections.abc import Collection
from functools import lru_cache

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier
from packaging.utils import canonicalize_name

from rocmenv.base.platform import PLATFORM
from rocmenv.base.requirements import minor_of, name_of, parse_requirements, version_matches
from rocmenv.catalog.profile_schema import ProfileLimits
from rocmenv.catalog.stacks import Stack
from rocmenv.plan.models import Pythons, Release

_PATCHES = range(40)


def unmet(ranges: dict[str, str], stack: Stack) -> list[str]:
    """The names among torch and its companions whose versions in this stack are outside the ranges."""
    return [name for name, version in stack.versions.items() if not version_matches(version, ranges.get(name, ""))]


def format_ranges(ranges: dict[str, str], names: Collection[str]) -> str:
    """The ranges for these names, as in "torch>=2.4 and torchvision<0.20"."""
    return " and ".join(name + specifier for name, specifier in ranges.items() if name in names and specifier)


def stack_requirements(release: Release, python: str, names: Collection[str]) -> dict[str, str]:
    """The range for each of these names that it requires on this Python. Local versions are left out."""
    lines = _relevant(release.requires_dist, frozenset((*names, canonicalize_name(release.name))))
    extras = _extras(release, lines, python)
    ranges: dict[str, list[str]] = {}
    for line in lines:
        if line.name in names and PLATFORM.applies(line, python, extras):
            parts = (f"{part.operator[:2]}{part.version.partition('+')[0]}" for part in line.specifier)
            ranges.setdefault(line.name, []).extend(sorted(parts, reverse=True))
    return {name: ",".join(dict.fromkeys(parts)) for name, parts in ranges.items()}


@lru_cache(maxsize=4)
def _relevant(requires_dist: tuple[str, ...], names: frozenset[str]) -> tuple[Requirement, ...]:
    """Parses only the lines for these names, since a frozen list has hundreds. uv reports a malformed one."""
    return tuple(parse_requirements(line for line in requires_dist if name_of(line) in names))


def _extras(release: Release, lines: tuple[Requirement, ...], python: str) -> set[str]:
    """The extras that were asked for, and those that they ask for in turn, as in `all = ["app[gpu]"]`."""
    extras = {"", *map(canonicalize_name, release.extras)}
    own = [line for line in lines if line.name == canonicalize_name(release.name)]
    while True:
        named = {canonicalize_name(e) for line in own if PLATFORM.applies(line, python, extras) for e in line.extras}
        if named <= extras:
            return extras
        extras |= named


def by_preference(stack: Stack, limits: ProfileLimits, pythons: Pythons, requested: str) -> list[str]:
    """The stack's Pythons, best first. A free-threaded one is used only on request."""
    if requested:
        return [requested] if requested in (*stack.pythons, *stack.free_threaded) else []
    order = (*limits.prefer_python, *stack.python_preference, *stack.pythons)

    def rank(python: str) -> tuple[bool, bool, int]:
        installed = installed_version(python, pythons)
        return not installed, installed in pythons.without_headers, order.index(python)

    return sorted(stack.pythons, key=rank)


def installed_version(python: str, pythons: Pythons) -> str:
    return next((version for version in pythons.installed if minor_of(version) == python), "")


def is_available(python: str, pythons: Pythons) -> bool:
    return pythons.can_fetch or bool(installed_version(python, pythons))


def accepts_python(specifier: str, python: str, pythons: Pythons) -> bool:
    """Whether a range holds this Python: its installed patch release if no other can be fetched, or else any."""
    installed = installed_version(python, pythons)
    exact = installed.count(".") > 1 and not pythons.can_fetch
    return _accepts(specifier, installed if exact else python.removesuffix("t"))


@lru_cache(maxsize=256)
def _accepts(specifier: str, version: str) -> bool:
    versions = [version] if version.count(".") > 1 else [f"{version}.{patch}" for patch in _PATCHES]
    try:
        return any(version_matches(full, specifier) for full in versions)
    except InvalidSpecifier:
        return True  # as pip does with old metadata such as ">=3.6.*"
