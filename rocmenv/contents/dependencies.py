"""Follows requirements through the installed packages."""

from collections.abc import Iterable, Iterator, Mapping

from packaging.requirements import Requirement

from rocmenv.base.platform import PLATFORM
from rocmenv.base.requirements import parse_requirements
from rocmenv.contents.distributions import Distribution


def needs_of(found: Distribution, python: str, extras: Iterable[str] = ()) -> list[Requirement]:
    """The requirements of a package that apply here."""
    extras = tuple(extras)
    lines = (line for line in found.requires if extras or "extra" not in line.partition(";")[2])
    return [need for need in parse_requirements(lines) if PLATFORM.applies(need, python, extras)]


def follow(roots: Iterable[Requirement], installed: Mapping[str, Distribution], python: str) -> Iterator[Requirement]:
    """The roots, and every requirement that they lead to. One that is not installed leads no further."""
    waiting, seen = list(roots), set()
    while waiting:
        yield (need := waiting.pop())
        if need.name in installed and (key := (need.name, frozenset(need.extras))) not in seen:
            seen.add(key)
            waiting += needs_of(installed[need.name], python, need.extras)
