"""The libraries that programs compute with, and the ROCm builds of those other than torch."""

from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta

from rocmenv.base.requirements import glob_matches, is_specifier, name_of
from rocmenv.catalog.load import CatalogFile, GfxGlob, Number, Sourced, Url, Variable
from rocmenv.catalog.stacks import Layout

InSite = Annotated[str, Meta(pattern=r"^\w[^:\\]*$")]  # a path or a glob, from site-packages


class TorchNeeds(Sourced, frozen=True, kw_only=True):
    asked_by: tuple[str, ...]
    implied_by: tuple[str, ...]  # only where no other framework is asked for


class FrameworkEntry(Sourced, frozen=True, kw_only=True):
    title: str
    packages: Annotated[tuple[str, ...], Meta(min_length=1)]  # each holds it; the first is the ordinary one
    asked_by: tuple[str, ...]  # globs on the packages that ask for it on the GPU
    rocm_names: tuple[str, ...] = ()  # ROCm builds that ask for it too, and give way to the one that suits the stack
    own_names: tuple[str, ...] = ()  # ROCm builds that are left as they are
    has_cpu_build: bool = True
    on_cpu: str = ""  # what to know where it stays on the CPU
    instead: str = ""  # where it has no ROCm build, setup stops with this hint unless something else has the GPU

    def is_asked_by(self, names: Iterable[str]) -> bool:
        return any(name in self.rocm_names or glob_matches(name, self.asked_by) for name in names)


class FrameworkBuild(Sourced, frozen=True, kw_only=True):
    """Where a ROCm build runs, and what installs it. `${version}` is its release, and `${local}` the stack's tag."""

    framework: str
    like: str = ""  # another build, from which it takes every key that it does not set
    system: Literal["linux", "windows"] = "linux"
    rocm: str
    layouts: tuple[Layout, ...]
    gpus: tuple[GfxGlob, ...] = ()  # empty: all that the stack has
    versions: dict[Number, str]  # each release, with its range of Pythons
    requirements: tuple[str, ...] = ()  # from the ordinary index
    from_index: dict[str, Url] = {}  # requirement -> the index that alone serves it
    archive: Url | None = None  # a zip of wheels, which have the names and metadata of the ordinary index's
    stands_for: tuple[str, ...] = ()  # packages whose files it holds under another name
    preload: dict[str, tuple[InSite, ...]] = {}  # module -> the libraries to load before it is imported
    folders: dict[Variable, InSite] = {}  # variables that are set then, each to a folder; PATH is extended
    note: str = ""

    def __post_init__(self) -> None:
        self.check_specifiers("rocm")
        for version, pythons in self.versions.items():
            if not is_specifier(pythons):
                raise ValueError(f'`versions` gives "{pythons}" for {version}, not a range such as ">=3.12"')
        lines = (*self.requirements, *self.from_index)
        self.check_requirements("requirements", *(filled(line, "1", "rocm") for line in lines))


class Limit(Sourced, frozen=True, kw_only=True):
    """Constraints that hold wherever one of `packages` is installed at one of these versions."""

    packages: tuple[str, ...]
    versions: str
    constraints: tuple[str, ...]

    def __post_init__(self) -> None:
        self.check_specifiers("versions")
        self.check_requirements("constraints", *self.constraints)


def filled(text: str, version: str, local: str) -> str:
    return text.replace("${version}", version).replace("${local}", local)


class Frameworks:
    def __init__(self, folders: tuple[Path, ...]) -> None:
        file = CatalogFile(folders, "frameworks.toml", "torch", "framework", "build", "limit")
        self._folders = folders
        self.torch = file.entries("torch", TorchNeeds)["needs"]
        self.entries = file.entries("framework", FrameworkEntry)
        self.builds = file.entries("build", FrameworkBuild)
        self.limits = tuple(file.entries("limit", Limit).values())
        for name, build in self.builds.items():
            file.check_reference("build", name, "framework", build.framework, self.entries)
        for name in self.entries:
            if not self._check_files(name):
                raise file.error("framework", name, "", "It has no check", f"Write one as frameworks/{name}.py.")

    def asked_for(self, requirements: Iterable[str]) -> list[str]:
        """The frameworks that these requirements or names ask for on the GPU."""
        names = set(map(name_of, requirements))
        return [name for name, entry in self.entries.items() if entry.is_asked_by(names)]

    def concerns(self, package: str) -> bool:
        """Whether a package has a part in the choice of frameworks."""
        held = (name for entry in self.entries.values() for name in entry.packages)
        limited = (name for limit in self.limits for name in limit.packages)
        return package in (*held, *limited, *self.torch.implied_by) or bool(self.asked_for([package]))

    def check_file(self, name: str) -> Path:
        return self._check_files(name)[-1]

    def _check_files(self, name: str) -> list[Path]:
        return [path for folder in self._folders if (path := folder / "frameworks" / f"{name}.py").is_file()]
