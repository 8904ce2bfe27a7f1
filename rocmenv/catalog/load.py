"""Reads a catalog file with the user's laid over it, and reports mistakes by file and key."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from msgspec import Meta, Struct

from rocmenv.base.errors import UsageError
from rocmenv.base.text import convert, read_toml

T = TypeVar("T")
SHIPPED = Path(__file__).parent.parent / "profiles"

_NUMBER = r"\d{1,4}(\.\d{1,4}){1,3}"
Number = Annotated[str, Meta(pattern=rf"^{_NUMBER}$")]
Gfx = Annotated[str, Meta(pattern=r"^gfx[0-9a-f]{3,4}$")]
Url = Annotated[str, Meta(pattern=r"^(https?|file)://\S+$")]
Variable = Annotated[str, Meta(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
GfxGlob = Annotated[str, Meta(pattern=r"^gfx[0-9a-f*?\[\]-]+$")]

# The part of PEP 440 and 508 that the catalog needs. Importing packaging would double the time to read it.
_VERSION = r"\d{1,9}(\.\d{1,9})*"
_SUFFIX = r"((a|b|rc)\d+)?(\.post\d+)?(\.dev\d+)?"
_SPECIFIER = rf" *([=!]= *{_VERSION}\.\*|([=!<>]=|[<>]|~=(?= *\d+\.\d)) *{_VERSION}{_SUFFIX}) *"
_SPECIFIERS = rf"{_SPECIFIER}(,{_SPECIFIER})*"
_NAME = r"[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?"
_REQUIREMENT = rf"{_NAME}(\[{_NAME}(, *{_NAME})*\])?({_SPECIFIERS}| @ (https?|file|git\+https)://\S+)?"
Name = Annotated[str, Meta(pattern=rf"^{_NAME}$")]


def load_entries(folders: tuple[Path, ...], filename: str, table: str, kind: type[T]) -> dict[str, T]:
    """Every `[table.NAME]`. A later folder adds entries, or replaces single keys of an earlier one."""
    raw: dict[str, dict[str, Any]] = {}
    entries: dict[str, T] = {}
    for path in (folder / filename for folder in folders):
        if not path.is_file():
            continue
        for name, keys in convert(read_toml(path).get(table, {}), dict[str, Any], path, table).items():
            key = f"{table}.{name}"
            raw[name] = raw.get(name, {}) | convert(keys, dict[str, Any], path, key)
            entries[name] = convert(raw[name], kind, path, key)
    return entries


class Sourced(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    source: str = ""
    checked: Literal["measured", "owner", "third-party", "inferred"] = "inferred"


def check_specifiers(entry: Struct, *keys: str) -> None:
    """For `__post_init__`, where msgspec adds the entry's place to a ValueError."""
    _check_text(entry, keys, _SPECIFIERS, 'a version range such as ">=6.4,<7"')


def check_requirements(entry: Struct, *keys: str) -> None:
    _check_text(entry, keys, _REQUIREMENT, 'a requirement such as "name[extra]>=1.2"')


def _check_text(entry: Struct, keys: tuple[str, ...], pattern: str, expected: str) -> None:
    for key in keys:
        if (text := getattr(entry, key)) and not re.fullmatch(pattern, text):
            raise ValueError(f'`{key}` is "{text}", not {expected}')


class CatalogFile(Struct, frozen=True):
    folders: tuple[Path, ...]
    name: str

    def _paths(self) -> list[Path]:
        return [folder / self.name for folder in self.folders if (folder / self.name).is_file()]

    @property
    def is_overridden(self) -> bool:
        return len(self._paths()) > 1

    def check_tables(self, *tables: str) -> None:
        """A misspelt table would otherwise be ignored in silence."""
        for path in self._paths():
            for table in sorted(read_toml(path).keys() - set(tables)):
                hint = f"Its tables are {', '.join(tables)}."
                raise UsageError("invalid-entry", f"{path}: {table}: There is no such table.", hint)

    def mistake(self, table: str, entry: str, key: str, problem: str, hint: str) -> UsageError:
        """Blames the last file that sets the key or, where the key is empty, the entry."""
        for path in reversed(self._paths()):
            keys = read_toml(path).get(table, {}).get(entry)
            if keys is not None and (not key or key in keys):
                break
        where = ".".join(filter(None, (table, entry, key)))
        return UsageError("invalid-entry", f"{path}: {where}: {problem}.", hint)

    def check_reference(self, table: str, entry: str, key: str, value: str, known: Collection[str]) -> None:
        if value not in known:
            raise self.mistake(table, entry, key, f'"{value}" is not defined', f"Use one of: {', '.join(known)}.")

    def check_version_names(self, table: str, names: Collection[str]) -> None:
        for name in names:
            if not re.fullmatch(_NUMBER, name):
                hint = f'Name it by its version, in quotes: [{table}."1.2.3"].'
                raise self.mistake(table, name, "", "This is not a version", hint)

    def check_package_names(self, table: str, names: Collection[str]) -> None:
        for name in names:
            if not re.fullmatch(_NAME, name):
                raise self.mistake(table, name, "", "This is not a package name", "Write it as PyPI does.")
