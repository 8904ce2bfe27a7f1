"""What a project's code imports, and which versions import together."""

from functools import cache

from rocmenv.base.text import convert, read_toml
from rocmenv.catalog.load import SHIPPED, Table


class KnownModule(Table, frozen=True, kw_only=True):
    """A module whose package has the same name."""

    declared_as: tuple[str, ...]  # globs
    only_if_main: bool = False


class ImportFacts(Table, frozen=True, kw_only=True):
    module: dict[str, KnownModule]


@cache
def import_facts() -> ImportFacts:
    path = SHIPPED / "imports.toml"
    return convert(read_toml(path), ImportFacts, path)
