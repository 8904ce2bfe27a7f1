"""Packages with GPU code: the recipes that compile them, and the libraries in bitsandbytes' wheels."""

import re
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct

from rocmenv.base.errors import UsageError
from rocmenv.base.requirements import numbers
from rocmenv.catalog.load import CatalogFile, Gfx, GfxGlob, Sourced, Table

Backend = Literal["hip", "vulkan", "triton"]
VERSION = r"\d+(\.\d+)*((a|b|rc)\d+)?(\.post\d+)?(\.dev\d+)?"
_Version = Annotated[str, Meta(pattern=rf"^({VERSION})?\Z")]
_Inside = Annotated[str, Meta(pattern=r"^(?!/|(.*/)?\.\.(/|\Z))")]  # a relative glob that cannot leave its folder
Hip = Annotated[str, Meta(pattern=r"^\d{1,2}\.\d{1,2}$")]


class Edit(Table, frozen=True, kw_only=True):
    """A replacement in one file of the source. A source that lacks the file or the text is left as it is."""

    file: _Inside
    old: str  # a regular expression
    new: str  # may name its groups

    def __post_init__(self) -> None:
        try:
            re.sub(self.old, self.new, "")
        except (re.error, IndexError) as error:
            raise ValueError(f"`old` and `new` are not a regular expression and its replacement: {error}") from None


class BuildCase(Table, frozen=True, kw_only=True):
    """Changes a recipe where all of its `when_` keys hold. Lists and tables are added to the recipe's."""

    when_library: str = "*"  # a glob for the file that the loader wants
    when_torch: str = ""
    when_hip: str = ""  # the stack's, whose major version the compiler shares
    when_version: str = ""  # the package's
    unless_targets: tuple[GfxGlob, ...] = ()  # holds if some GPU is not among these
    backend: Backend | None = None
    hip: str | None = None
    why: str = ""  # replaces the recipe's
    edits: tuple[Edit, ...] = ()
    system: tuple[str, ...] | None = None  # replaces the recipe's
    tools: tuple[str, ...] = ()
    cmake: tuple[str, ...] = ()
    env: dict[str, str] = {}
    run_env: dict[str, str] = {}

    def __post_init__(self) -> None:
        self.check_specifiers("when_torch", "when_hip", "when_version", "hip")
        self.check_requirements("tools", *self.tools)


class BuildRecipe(Sourced, frozen=True, kw_only=True):
    """How to compile a package. `cmake` and `env` may hold ${targets} (gfx90a;gfx942) and ${targets_csv}."""

    package: str = ""  # empty: a recipe for whatever source it is given
    version: _Version = ""
    git: str = ""  # empty: the package's sdist
    ref: str = "v${version}"
    pins: dict[str, str] = {}  # version -> its commit, or its sdist's sha256

    backend: Backend = "hip"
    uses_torch: bool = True  # if so, torch loads the ROCm libraries, and the wheel's version names it
    torch: str = ""  # version specifiers; `hip` holds for torch and for the compiler
    hip: str = ""
    targets: tuple[GfxGlob, ...] = ("gfx*",)
    why: str = ""  # shown when those limits are not met

    system: tuple[str, ...] = ()  # names of parts
    tools: tuple[str, ...] = ()  # from PyPI, beside the source's own build requirements
    cmake: tuple[str, ...] = ()  # if set, CMake runs with these before the wheel is packed
    env: dict[str, str] = {}
    library: _Inside = ""  # a glob for what CMake makes, to be renamed for the package's loader
    holds: _Inside = ""  # a glob for a file without which the wheel is no GPU build

    requires: tuple[str, ...] = ()  # at run time
    without: tuple[str, ...] = ()  # CUDA-only requirements to take out of the wheel's metadata
    run_env: dict[str, str] = {}
    cases: tuple[BuildCase, ...] = ()

    def __post_init__(self) -> None:
        self.check_specifiers("torch", "hip")
        self.check_requirements("tools", *self.tools)
        self.check_requirements("requires", *self.requires)
        if self.package and not self.version:
            raise ValueError("a recipe that names a package needs a `version`")


class Part(Table, frozen=True, kw_only=True):
    """A program or a header that no wheel provides."""

    program: str = ""
    variable: str = ""  # names another program to use in its place
    header: str = ""
    contains: str = ""  # text that shows the header to be new enough
    in_rocm: bool = False  # belongs to the ROCm installation, and comes with the SDK's wheels
    in_python: bool = False  # among the interpreter's own headers
    packages: dict[str, str] = {}  # an os-release ID -> the distribution's own package
    otherwise: str = ""  # for where that package is too old


class LinuxDistribution(Table, frozen=True, kw_only=True):
    install: str
    rocm: str = ""  # installs ROCm ${rocm} (6.4), also spelled ${rocm_full} (6.4.0)


class Sdk(Table, frozen=True, kw_only=True):
    """ROCm as wheels."""

    package: str
    devel: str  # the package that holds the compiler and the headers
    root_command: tuple[str, ...]  # arguments to Python: unpacks `devel`, and prints where
    build_extras: tuple[str, ...]
    run_extras: tuple[str, ...]  # for a package that has no torch to bring them; one for each ${target}
    library_folders: tuple[str, ...]  # below site-packages


class Builds(Struct, frozen=True):
    recipes: dict[str, BuildRecipe]
    parts: dict[str, Part]
    distributions: dict[str, LinuxDistribution]
    sdk: Sdk

    def recipe(self, name: str) -> BuildRecipe:
        if name not in self.recipes:
            hint = f"The recipes are: {', '.join(sorted(self.recipes))}."
            raise UsageError("unknown-recipe", f"There is no build recipe named {name!r}.", hint)
        return self.recipes[name]


def load_builds(folders: tuple[Path, ...]) -> Builds:
    file = CatalogFile(folders, "builds.toml", "build", "part", "distribution", "sdk")
    builds = Builds(
        file.entries("build", BuildRecipe),
        file.entries("part", Part),
        file.entries("distribution", LinuxDistribution),
        file.entries("sdk", Sdk)["rocm"],
    )
    for name, recipe in builds.recipes.items():
        for key, parts in (("system", recipe.system), *(("cases", case.system) for case in recipe.cases)):
            for part in parts or ():
                file.check_reference("build", name, key, part, builds.parts)
    return builds


class LoaderRule(Sourced, frozen=True, kw_only=True):
    versions: str
    library: str  # {major}, {minor} and {sum}, which is major * 10 + minor, stand for torch's HIP
    before_hipblaslt: str = ""  # the name instead, below HIP `hipblaslt_from`
    hipblaslt_from: Hip | None = None
    falls_back: bool = False  # to the nearest library of the same major version, lower ones first

    def __post_init__(self) -> None:
        self.check_specifiers("versions")


class BitsandbytesWheel(Sourced, frozen=True, kw_only=True):
    libraries: dict[Hip, tuple[Gfx, ...]]
    torch: str = ""
    python: str = ""
    flaw: str | None = None  # for all its libraries and GPUs, in place of the [flaw] tables; empty for none

    def __post_init__(self) -> None:
        self.check_specifiers("torch", "python")


class Flaw(Sourced, frozen=True, kw_only=True):
    """A known fault of some bitsandbytes releases. It holds where every condition that it states does."""

    summary: str  # a clause that begins with "it"
    versions: str
    built_with: str = ""  # a range of the HIP whose compiler made the library
    gpus: tuple[GfxGlob, ...] = ()
    patched: bool = False  # the recipe in builds.toml mends it, so rocmenv's own builds are free of it

    def __post_init__(self) -> None:
        self.check_specifiers("versions", "built_with")


class BuildRoute(Sourced, frozen=True, kw_only=True):
    recipe: str  # an entry of builds.toml
    releases: bool = False  # it builds any release's tag, and not only the recipe's own version


class Bitsandbytes(Struct, frozen=True):
    loaders: dict[str, LoaderRule]
    wheels: dict[str, BitsandbytesWheel]  # by version
    routes: dict[str, BuildRoute]  # in the order in which `auto` tries them
    flaws: dict[str, Flaw]

    @property
    def newest(self) -> str:
        return max(self.wheels, key=numbers)


def load_bitsandbytes(folders: tuple[Path, ...]) -> Bitsandbytes:
    file = CatalogFile(folders, "bitsandbytes.toml", "loader", "wheel", "route", "flaw")
    data = Bitsandbytes(
        file.entries("loader", LoaderRule),
        file.entries("wheel", BitsandbytesWheel),
        file.entries("route", BuildRoute),
        file.entries("flaw", Flaw),
    )
    file.check_version_names("wheel", data.wheels)
    for name in data.routes:
        file.check_reference("route", name, "", name, ("source", "rocm_enabled"))
    return data
