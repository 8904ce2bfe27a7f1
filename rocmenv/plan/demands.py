"""What a release's own metadata asks of the stack."""

import re
from collections.abc import Collection, Iterator
from functools import lru_cache

from packaging.requirements import InvalidRequirement, Requirement

from rocmenv.catalog.conditions import within
from rocmenv.catalog.stacks import Stack
from rocmenv.install.markers import applies
from rocmenv.names import canonical
from rocmenv.plan.values import Release

_NAME = re.compile(r"\s*([\w.-]*)")


def provided(stack: Stack) -> dict[str, str]:
    """The versions that a stack fixes."""
    return {"torch": stack.torch} | {name: version for name, version in stack.companions.items() if version}


def unmet(demands: dict[str, str], stack: Stack) -> list[str]:
    return [name for name, version in provided(stack).items() if not within(version, demands.get(name, ""))]


def spelled(demands: dict[str, str], names: Collection[str]) -> str:
    return " and ".join(name + specifier for name, specifier in demands.items() if name in names and specifier)


def demands_of(release: Release, python: str, names: Collection[str]) -> dict[str, str]:
    """The range for each of these names that it requires on this Python. Local versions are left out."""
    lines = _relevant(release.requires_dist, frozenset((*names, canonical(release.name))))
    extras = _extras(release, lines, python)
    ranges: dict[str, list[str]] = {}
    for line in _active(lines, python, extras):
        if (name := canonical(line.name)) in names:
            parts = (f"{part.operator[:2]}{part.version.partition('+')[0]}" for part in line.specifier)
            ranges.setdefault(name, []).extend(sorted(parts, reverse=True))
    return {name: ",".join(dict.fromkeys(parts)) for name, parts in ranges.items()}


@lru_cache(maxsize=4)
def _relevant(requires_dist: tuple[str, ...], names: frozenset[str]) -> tuple[Requirement, ...]:
    """A freeze has hundreds of lines, so only those that matter are parsed. uv reports a malformed one."""
    parsed = []
    for line in requires_dist:
        if (match := _NAME.match(line)) and canonical(match[1]) in names:
            try:
                parsed.append(Requirement(line))
            except InvalidRequirement:
                continue
    return tuple(parsed)


def _extras(release: Release, lines: tuple[Requirement, ...], python: str) -> set[str]:
    """Those asked for, and those that they ask for in turn, as in `all = ["app[gpu]"]`."""
    extras = {"", *map(canonical, release.extras)}
    own = tuple(line for line in lines if canonical(line.name) == canonical(release.name))
    while more := {canonical(extra) for line in _active(own, python, extras) for extra in line.extras} - extras:
        extras |= more
    return extras


def _active(lines: tuple[Requirement, ...], python: str, extras: set[str]) -> Iterator[Requirement]:
    return (line for line in lines if applies(line, python, extras))
