"""Requirements, version ranges and globs, matched in one way everywhere."""

import re
from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from functools import lru_cache

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from rocmenv.base.errors import UsageError

_PREFIX = re.compile(r"\d{1,4}(?:\.\d{1,4}){0,3}", re.ASCII)
_SPAN = re.compile(rf"({_PREFIX.pattern}) *(?:-|\.\.) *({_PREFIX.pattern})", re.ASCII)
_MINORS_IN_A_MAJOR = 20


def parse_requirements(lines: Iterable[str]) -> Iterator[Requirement]:
    """With canonical names. A bare URL has no name, and is passed over."""
    for line in lines:
        try:
            requirement = Requirement(line)
        except InvalidRequirement:
            continue
        requirement.name = canonicalize_name(requirement.name)
        yield requirement


@lru_cache(maxsize=4096)
def version_matches(version: str, specifier: str) -> bool:
    """An empty range holds anything. Any other holds only versions, so never "cpu" or an unknown one."""
    try:
        return not specifier or SpecifierSet(specifier).contains(Version(version), prereleases=True)
    except InvalidVersion:
        return False


def glob_matches(name: str, globs: Iterable[str]) -> bool:
    return any(fnmatchcase(name, glob) for glob in globs)


def numbers(version: str) -> tuple[int, ...]:
    """Major, minor and patch. "cpu" gives zeros."""
    match = re.match(r"(\d+)\.?(\d*)\.?(\d*)", version)
    return tuple(int(part or 0) for part in match.groups()) if match else (0, 0, 0)


def minor_of(version: str) -> str:
    return ".".join(version.split(".")[:2])


def distance(first: str, second: str) -> tuple[int, int]:
    """In minor releases; then, within one of them, in patch releases."""
    (major, minor, patch), (other_major, other_minor, other_patch) = numbers(first), numbers(second)
    apart = abs((major - other_major) * _MINORS_IN_A_MAJOR + minor - other_minor)
    return apart, 0 if apart else abs(patch - other_patch)


def named_version(specifier: str) -> str:
    """The highest version that a range mentions: where to look for the nearest thing to it."""
    return max(re.findall(r"\d+(?:\.\d+)*", specifier), key=numbers, default="")


@lru_cache(maxsize=256)
def typed_range(text: str, option: str) -> str:
    """What follows --torch or --rocm: "2.13" is any 2.13.x, "2.8-2.10" includes both ends, and a range stays one."""
    text = text.strip().lower().removeprefix(option).removeprefix("v")
    if _PREFIX.fullmatch(text):
        return f"=={text}.*"
    if span := _SPAN.fullmatch(text):
        *head, last = span[2].split(".")
        return f">={span[1]},<{'.'.join([*head, str(int(last) + 1)])}"
    try:
        return str(SpecifierSet(f"=={text}" if text[:1].isdigit() else text))
    except InvalidSpecifier:
        hint = f"Give a version such as 1.2, or a range such as '>=1.2,<2'. `rocmenv matrix` lists those of {option}."
        raise UsageError("invalid-version", f"--{option} {text!r} is not a version.", hint) from None
