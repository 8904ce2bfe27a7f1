"""Reads a catalog file with the user's laid over it, and reports mistakes by file and key."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from msgspec import Meta, Struct

from rocmenv.base.errors import UsageError
from rocmenv.base.requirements import glob_matches, is_requirement, is_specifier, version_matches
from rocmenv.base.text import convert, read_toml

T = TypeVar("T")
_PACKAGE = Path(__file__).parent.parent
# A wheel has the catalog inside the package, and a checkout beside it.
SHIPPED = _PACKAGE / "profiles" if (_PACKAGE / "profiles").is_dir() else _PACKAGE.parent / "profiles"
SHIPPED_FOR = {"linux": (SHIPPED,), "windows": (SHIPPED, SHIPPED / "windows")}

_NUMBER = r"\d{1,4}(\.\d{1,4}){1,3}"
Number = Annotated[str, Meta(pattern=rf"^{_NUMBER}$")]
Gfx = Annotated[str, Meta(pattern=r"^gfx[0-9a-f]{3,4}$")]
Url = Annotated[str, Meta(pattern=r"^(https?|file)://\S+$")]
Variable = Annotated[str, Meta(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
GfxGlob = Annotated[str, Meta(pattern=r"^gfx[0-9a-f*?\[\]-]+$")]


class Table(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A TOML table of the catalog. Its checks are for `__post_init__`, where msgspec adds the place to a ValueError."""

    def matches(self, **facts: str | bool | Collection[str]) -> bool:
        """Evaluates this table as a condition: whether each key holds for the fact of the same name.

        A version must be in the key's range, a flag must equal it, and one of several names must match its globs.
        A key that the table leaves out always holds.
        """
        return all(_key_holds(getattr(self, key), fact) for key, fact in facts.items())

    def check_specifiers(self, *keys: str) -> None:
        for key in keys:
            if (text := getattr(self, key)) and not (is_specifier(text) and text.strip(", ")):
                raise ValueError(f'`{key}` is "{text}", not a version range such as ">=6.4,<7"')

    def check_requirements(self, key: str, *lines: str) -> None:
        for line in lines:
            if not is_requirement(line):
                raise ValueError(f'`{key}` is "{line}", not a requirement such as "name[extra]>=1.2"')


def _key_holds(wanted: Any, fact: str | bool | Collection[str]) -> bool:
    if isinstance(fact, bool):
        return wanted in (None, fact)
    if isinstance(fact, str):
        return version_matches(fact, wanted)
    return not wanted or any(glob_matches(name, wanted) for name in fact)


class Sourced(Table, frozen=True, kw_only=True):
    """An entry that says where its facts come from."""

    source: str = ""
    checked: Literal["measured", "owner", "third-party", "inferred"] = "inferred"


class CatalogFile:
    """One file of the catalog, read from each folder that has it. If `tables` are named, it may hold no others."""

    def __init__(self, folders: tuple[Path, ...], name: str, *tables: str) -> None:
        self.layers = {path: read_toml(path) for folder in folders if (path := folder / name).is_file()}
        for path, document in self.layers.items():
            if tables and (unknown := document.keys() - set(tables)):
                hint = f"Its tables are {', '.join(tables)}."
                raise UsageError("invalid-entry", f"{path}: {min(unknown)}: There is no such table.", hint)

    def entries(self, table: str, kind: type[T]) -> dict[str, T]:
        """Every `[table.NAME]`. A later folder adds entries, or replaces single keys of an earlier one.

        Where `kind` has the key `like`, an entry takes the keys that it does not set from the earlier one of that name.
        """
        raw: dict[str, dict[str, Any]] = {}
        entries: dict[str, T] = {}
        for path, document in self.layers.items():
            for name, keys in convert(document.get(table, {}), dict[str, Any], path, table).items():
                key = f"{table}.{name}"
                raw[name] = raw.get(name, {}) | convert(keys, dict[str, Any], path, key)
                model = raw.get(str(raw[name].get("like")), {})
                entries[name] = convert(model | raw[name], kind, path, key)
        return entries

    def error(self, table: str, entry: str, key: str, problem: str, hint: str) -> UsageError:
        """An error that names the last file to set the key or, where the key is empty, the entry."""
        for path in reversed(self.layers):
            keys = self.layers[path].get(table, {}).get(entry)
            if keys is not None and (not key or key in keys):
                break
        where = ".".join(filter(None, (table, entry, key)))
        return UsageError("invalid-entry", f"{path}: {where}: {problem}.", hint)

    def check_reference(self, table: str, entry: str, key: str, value: str, known: Collection[str]) -> None:
        if value not in known:
            raise self.error(table, entry, key, f'"{value}" is not defined', f"Use one of: {', '.join(known)}.")

    def check_version_names(self, table: str, names: Collection[str]) -> None:
        for name in names:
            if not re.fullmatch(_NUMBER, name):
                hint = f'Name it by its version, in quotes: [{table}."1.2.3"].'
                raise self.error(table, name, "", "This is not a version", hint)


def load_entries(folders: tuple[Path, ...], filename: str, table: str, kind: type[T]) -> dict[str, T]:
    return CatalogFile(folders, filename).entries(table, kind)
