"""Works out where the loader would find the ROCm libraries of a package other than torch."""

import re
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

from rocmenv.base.requirements import glob_matches
from rocmenv.contents.distributions import Distribution
from rocmenv.contents.elf import read_elf, read_section
from rocmenv.contents.loader import Loader, runpath_of
from rocmenv.contents.models import RocmNeeds

_BUILT_ON = re.compile(r"/opt/rocm-(\d+\.\d+)")


class RocmFinder:
    def __init__(self, loader: Loader, installed: Iterable[Distribution], rocm_libraries: Sequence[str]) -> None:
        """`rocm_libraries` are globs on sonames."""
        self._loader, self._installed, self._globs = loader, installed, rocm_libraries

    def is_rocm_library(self, soname: str) -> bool:
        return glob_matches(soname, self._globs)

    def needs_of(self, package: Distribution) -> RocmNeeds:
        libraries = package.libraries
        own, built_on = {path.name for path in libraries}, ""
        missing: dict[str, str] = {}
        in_wheels: dict[str, str] = {}
        for path, elf in ((path, elf) for path in libraries if (elf := read_elf(path))):
            built_on = built_on or next(iter(_BUILT_ON.findall(":".join(elf.runpath))), "")
            for soname in filter(self.is_rocm_library, elf.needed):
                if soname in (*own, *missing, *in_wheels) or self._loader.find_alone(soname, runpath_of(path, elf)):
                    continue
                if found := self._in_wheels(soname):
                    in_wheels[soname] = str(found.parent)
                else:
                    missing[soname] = path.name
        return RocmNeeds(missing=missing, in_wheels=in_wheels, built_on=built_on)

    def _in_wheels(self, soname: str) -> Path | None:
        if found := self._wheels_files.get(soname):
            return found
        # pytorch.org's wheels drop the number from a file's name, and keep it in the soname.
        renamed = self._wheels_files.get(f"{soname.partition('.so')[0]}.so")
        return renamed if renamed and f"\0{soname}\0".encode() in read_section(renamed, ".dynstr") else None

    @cached_property
    def _wheels_files(self) -> dict[str, Path]:
        paths = (path for package in self._installed for path in package.libraries)
        return {path.name: path for path in paths if self.is_rocm_library(path.name)}
