"""What a project's code imports, and which versions import together."""

from datetime import datetime
from functools import cache

from rocmenv.base.requirements import glob_matches, version_matches
from rocmenv.base.text import convert, read_toml
from rocmenv.catalog.load import SHIPPED, Sourced, Table


class KnownModule(Table, frozen=True, kw_only=True):
    """A module whose package has the same name."""

    declared_as: tuple[str, ...]  # globs
    only_if_main: bool = False


class Numpy1(Sourced, frozen=True, kw_only=True):
    """The binaries that were compiled against NumPy 1."""

    uploaded_before: datetime
    releases: dict[str, str]  # a glob on the name, and a version range

    def lists(self, name: str, version: str) -> bool:
        return any(glob_matches(name, [glob]) and version_matches(version, it) for glob, it in self.releases.items())


class Companion(Sourced, frozen=True, kw_only=True):
    versions: str
    needs: str
    reason: str


class ImportFacts(Table, frozen=True, kw_only=True):
    module: dict[str, KnownModule]
    numpy_1: Numpy1
    companion: dict[str, Companion]
    provider: dict[str, str]


@cache
def import_facts() -> ImportFacts:
    path = SHIPPED / "imports.toml"
    return convert(read_toml(path), ImportFacts, path)
