"""The [[packages]] of a pylock.toml, as packaging's types.

They are read and written here without packaging's validation, since uv and an environment's own lock may lack a
hash or a commit that the standard requires. `rocmenv lock` adds those, and `locks.validate` checks a user's lock.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any, Literal

import tomli_w
from packaging.markers import Marker
from packaging.pylock import Package, PackageArchive, PackageDirectory, PackageSdist, PackageVcs, PackageWheel
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from rocmenv.base.files import url_path
from rocmenv.indexes.pages import IndexFile
from rocmenv.indexes.wheel_cache import StackFile, stored_name

File = PackageWheel | PackageSdist | PackageArchive

_SOURCES = {"vcs": PackageVcs, "directory": PackageDirectory, "archive": PackageArchive, "sdist": PackageSdist}
_PARSED = {"version": Version, "marker": Marker, "requires_python": SpecifierSet}
_WRITTEN_LAST = ("upload_time", "size", "hashes")  # as uv does


def from_table(table: Mapping[str, Any], kind: Any = Package) -> Any:
    """A package from its TOML table, or with `kind`, one of its parts."""
    values: dict[str, Any] = {}
    for key in (field.name for field in fields(kind)):
        value = table.get(key.replace("_", "-"), {} if key == "hashes" else None)
        if value and key == "wheels":
            value = [from_table(wheel, PackageWheel) for wheel in value]
        elif value and key in _SOURCES:
            value = from_table(value, _SOURCES[key])
        elif value and key in _PARSED:
            value = _PARSED[key](value)
        values[key] = value
    return kind(**values)


def to_table(value: Any) -> Any:
    """A package, or any part of one, as data for TOML."""
    if is_dataclass(value):
        keys = sorted((field.name for field in fields(value)), key=lambda key: key in _WRITTEN_LAST)
        return {key.replace("_", "-"): to_table(item) for key in keys if (item := getattr(value, key)) is not None}
    if isinstance(value, list | tuple):
        return list(map(to_table, value))
    if isinstance(value, Marker) and "'" not in str(value):
        return str(value).replace('"', "'")  # as uv does, which spares TOML the backslashes
    return str(value) if isinstance(value, Version | Marker | SpecifierSet) else value


def lock_text(tables: Iterable[Mapping[str, Any]], requires_python: str = "") -> str:
    python = {"requires-python": requires_python} if requires_python else {}
    return tomli_w.dumps({"lock-version": "1.0", "created-by": "rocmenv", **python, "packages": list(tables)})


def version_of(package: Package) -> str:
    return str(package.version or "")


def files_of(package: Package) -> list[File]:
    """Its wheels, then its sdist or archive."""
    return [file for file in (*(package.wheels or ()), package.sdist, package.archive) if file]


def address_of(file: File) -> str:
    return file.url or file.path or ""


def needs_build(package: Package) -> bool:
    is_wheel_archive = package.archive and address_of(package.archive).split("?")[0].endswith(".whl")
    return not (package.wheels or is_wheel_archive)


def index_file(package: Package, file: File) -> IndexFile:
    url = file.url or Path(address_of(file)).as_uri()
    return IndexFile(
        filename=Path(getattr(file, "name", None) or url_path(url)).name,
        url=url,
        version=version_of(package),
        sha256=file.hashes.get("sha256", ""),
        size=file.size or 0,
    )


def cached_file(name: str, file: IndexFile) -> StackFile:
    """A package's file, with its place in the wheel cache."""
    stored, version, size = stored_name(file.url, file.sha256), file.version, file.size
    return StackFile(
        name=name, version=version, filename=file.filename, url=file.url, sha256=file.sha256, size=size, stored=stored
    )


def map_files(package: Package, change: Callable[[Any], Any], kinds: Iterable[str] = ("sdist", "archive")) -> Package:
    """The package with `change` applied to each of its files. A file that becomes None is left out."""
    changed = {kind: change(source) for kind in kinds if (source := getattr(package, kind))}
    return replace(package, wheels=list(filter(None, map(change, package.wheels or ()))) or None, **changed)


def map_addresses(package: Package, key: Literal["path", "url"], change: Callable[[str], str]) -> Package:
    """The package with `change` applied to every path or every URL, those of a folder or a repository too."""

    def changed(source: Any) -> Any:
        address = getattr(source, key, None)
        return source if address is None else replace(source, **{key: change(address)})

    return map_files(package, changed, _SOURCES)
