"""Which ROCm libraries each bitsandbytes release holds, how its loader picks one, and which compute wrongly."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from rocmenv.catalog.load import load_entries
from rocmenv.catalog.validate import CatalogFile, Gfx, GfxGlob, Sourced, check_specifiers

Hip = Annotated[str, Meta(pattern=r"^\d{1,2}\.\d{1,2}$")]


class Loader(Sourced, frozen=True, kw_only=True):
    versions: str
    library: str  # {major}, {minor} and {sum}, which is major * 10 + minor, stand for torch's HIP
    before_hipblaslt: str = ""  # the name instead, below HIP `hipblaslt_from`
    hipblaslt_from: Hip | None = None
    falls_back: bool = False  # to the nearest library of the same major version, lower ones first

    def __post_init__(self) -> None:
        check_specifiers(self, "versions")


class Wheel(Sourced, frozen=True, kw_only=True):
    libraries: dict[Hip, tuple[Gfx, ...]]
    torch: str = ""
    python: str = ""
    flaw: str | None = None  # for all its libraries and GPUs, in place of the [flaw] tables; empty for none

    def __post_init__(self) -> None:
        check_specifiers(self, "torch", "python")


class Flaw(Sourced, frozen=True, kw_only=True):
    """Holds where every condition that it states does."""

    summary: str  # a clause that begins with "it"
    versions: str
    built_with: str = ""  # a range of the HIP whose compiler made the library
    gpus: tuple[GfxGlob, ...] = ()
    patched: bool = False  # the recipe in builds.toml mends it, so rocmenv's own builds are free of it

    def __post_init__(self) -> None:
        check_specifiers(self, "versions", "built_with")


class Route(Sourced, frozen=True, kw_only=True):
    recipe: str  # an entry of builds.toml
    releases: bool = False  # it builds any release's tag, and not only the recipe's own version


class Bitsandbytes(Struct, frozen=True):
    loaders: dict[str, Loader]
    wheels: dict[str, Wheel]  # by version
    routes: dict[str, Route]  # in the order in which `auto` tries them
    flaws: dict[str, Flaw]


def load_bitsandbytes(folders: tuple[Path, ...]) -> Bitsandbytes:
    file = CatalogFile(folders, "bitsandbytes.toml")
    file.check_tables("loader", "wheel", "route", "flaw")
    data = Bitsandbytes(
        load_entries(folders, file.name, "loader", Loader),
        load_entries(folders, file.name, "wheel", Wheel),
        load_entries(folders, file.name, "route", Route),
        load_entries(folders, file.name, "flaw", Flaw),
    )
    file.check_version_names("wheel", data.wheels)
    for name in data.routes:
        file.check_reference("route", name, "", name, ("source", "rocm_enabled"))
    return data
