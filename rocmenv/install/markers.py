"""Requirements, judged for the environment's Python and not for the one that runs rocmenv."""

from collections.abc import Iterable, Iterator

from packaging.markers import UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import InvalidRequirement, Requirement

from rocmenv.names import canonical

_LINUX = {
    "os_name": "posix",
    "sys_platform": "linux",
    "platform_system": "Linux",
    "platform_machine": "x86_64",
    "implementation_name": "cpython",
    "platform_python_implementation": "CPython",
}


def parsed(lines: Iterable[str]) -> Iterator[Requirement]:
    """With canonical names. A bare URL has no name, and is passed over."""
    for line in lines:
        try:
            requirement = Requirement(line)
        except InvalidRequirement:
            continue
        requirement.name = canonical(requirement.name)
        yield requirement


def applies(requirement: Requirement, python: str, extras: Iterable[str] = ()) -> bool:
    if requirement.marker is None:
        return True
    minor = python.removesuffix("t")
    facts = {"python_version": minor, "python_full_version": f"{minor}.99", "implementation_version": f"{minor}.99"}
    try:
        return any(requirement.marker.evaluate(_LINUX | facts | {"extra": extra}) for extra in ("", *extras))
    except (UndefinedComparison, UndefinedEnvironmentName):
        return True  # uv passes over a comparison that means nothing, and installs the package
