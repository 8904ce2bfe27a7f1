"""Requirements, version ranges and globs, matched in one way everywhere."""

import re
from collections.abc import Iterable, Iterator
from fnmatch import translate
from functools import lru_cache

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import InvalidName, canonicalize_name
from packaging.version import InvalidVersion, Version

from rocmenv.base.errors import UsageError

_PREFIX = re.compile(r"\d{1,4}(?:\.\d{1,4}){0,3}", re.ASCII)
_SPAN = re.compile(rf"({_PREFIX.pattern}) *(?:-|\.\.) *({_PREFIX.pattern})", re.ASCII)
_MINORS_IN_A_MAJOR = 20


def parse_requirements(lines: Iterable[str]) -> Iterator[Requirement]:
    """Parses each line, and makes its name canonical. A bare URL has no name, and is passed over."""
    for line in lines:
        try:
            requirement = Requirement(line)
        except InvalidRequirement:
            continue
        requirement.name = canonicalize_name(requirement.name)
        yield requirement


def name_of(requirement: str) -> str:
    """The canonical name that a line begins with. The rest is not parsed, so it may hold placeholders."""
    return canonicalize_name(re.split(r"[^\w.-]", requirement.strip(), maxsplit=1)[0])


def is_requirement(text: str) -> bool:
    """Whether the text is a PEP 508 requirement that can stand as one line of a requirements file."""
    return len(text.splitlines()) == 1 and any(parse_requirements([text]))


def is_package_name(text: str) -> bool:
    try:
        return bool(canonicalize_name(text, validate=True))
    except InvalidName:
        return False


def is_specifier(text: str) -> bool:
    try:
        SpecifierSet(text)
    except InvalidSpecifier:
        return False
    return True


@lru_cache(maxsize=4096)
def version_matches(version: str, specifier: str) -> bool:
    """Whether a version is in a range. Text that is no version, such as "cpu", is only in the empty range."""
    try:
        return not specifier or SpecifierSet(specifier).contains(Version(version), prereleases=True)
    except InvalidVersion:
        return False


def glob_matches(name: str, globs: Iterable[str]) -> bool:
    return bool(_glob_pattern(tuple(globs)).match(name))


@lru_cache(maxsize=1024)
def _glob_pattern(globs: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(translate, globs)) or "(?!)")


def numbers(version: str) -> tuple[int, ...]:
    """Major, minor and patch. "cpu" gives zeros."""
    match = re.match(r"(\d+)\.?(\d*)\.?(\d*)", version)
    return tuple(int(part or 0) for part in match.groups()) if match else (0, 0, 0)


def minor_of(version: str) -> str:
    return ".".join(version.split(".")[:2])


def distance(first: str, second: str) -> tuple[int, int]:
    """How far apart two versions are: in minor releases and, within one of those, in patch releases."""
    (major, minor, patch), (other_major, other_minor, other_patch) = numbers(first), numbers(second)
    apart = abs((major - other_major) * _MINORS_IN_A_MAJOR + minor - other_minor)
    return apart, 0 if apart else abs(patch - other_patch)


def named_version(specifier: str) -> str:
    """The highest version that a range mentions: where to look for the nearest thing to it."""
    return max(re.findall(r"\d+(?:\.\d+)*", specifier), key=numbers, default="")


@lru_cache(maxsize=256)
def typed_range(text: str, option: str) -> str:
    """The range that --torch or --rocm means: "2.13" is any 2.13.x, and "2.8-2.10" includes both ends."""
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
