"""The system that environments are built for: its markers, and the wheels that it takes."""

from collections.abc import Iterable
from functools import lru_cache

from msgspec import Struct
from packaging.markers import Marker, UndefinedComparison, UndefinedEnvironmentName
from packaging.requirements import Requirement
from packaging.tags import Tag, compatible_tags, cpython_tags

from rocmenv.base.requirements import glob_matches
from rocmenv.base.system import SYSTEM


class Platform(Struct, frozen=True):
    markers: dict[str, str]
    wheel_platforms: tuple[str, ...]  # globs on a wheel's platform tag

    def evaluate(self, marker: Marker, python: str, extra: str = "") -> bool:
        """Whether a marker holds here. `python` is a full version, or a minor one that stands for its last patch."""
        full = python if python.count(".") > 1 else f"{python.removesuffix('t')}.99"
        versions = {"python_version": full.rpartition(".")[0], "python_full_version": full}
        return marker.evaluate(self.markers | versions | {"implementation_version": full, "extra": extra})

    def applies(self, requirement: Requirement, python: str, extras: Iterable[str] = ()) -> bool:
        """Whether uv would install a requirement here. It passes over a comparison that means nothing."""
        marker = requirement.marker
        try:
            return marker is None or any(self.evaluate(marker, python, extra) for extra in ("", *extras))
        except (UndefinedComparison, UndefinedEnvironmentName):
            return True

    def supports(self, tags: Iterable[Tag], python: str = "") -> bool:
        """Whether a wheel with these tags installs here: on this version of Python, or with none given, on any."""
        here = [tag for tag in tags if glob_matches(tag.platform, self.wheel_platforms)]
        return any(not python or (tag.interpreter, tag.abi) in _interpreter_tags(python) for tag in here)


@lru_cache
def _interpreter_tags(python: str) -> set[tuple[str, str]]:
    version, abi = (3, int(python.removesuffix("t").partition(".")[2])), "cp" + python.replace(".", "")
    tags = (
        *cpython_tags(version, [abi, f"{abi}m"], ["any"]),
        *compatible_tags(version, abi.removesuffix("t"), ["any"]),
    )
    return {(tag.interpreter, tag.abi) for tag in tags}


# x86-64 with glibc, the only Linux that ROCm has wheels for.
LINUX = Platform(
    markers={
        "os_name": "posix",
        "sys_platform": "linux",
        "platform_system": "Linux",
        "platform_machine": "x86_64",
        "implementation_name": "cpython",
        "platform_python_implementation": "CPython",
    },
    wheel_platforms=("any", "linux_x86_64", "manylinux*_x86_64"),
)
WINDOWS = Platform(
    markers=LINUX.markers
    | {"os_name": "nt", "sys_platform": "win32", "platform_system": "Windows", "platform_machine": "AMD64"},
    wheel_platforms=("any", "win_amd64"),
)
PLATFORM = {"linux": LINUX, "windows": WINDOWS}[SYSTEM]
