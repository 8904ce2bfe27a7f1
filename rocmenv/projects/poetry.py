"""Poetry's tables, in the standard's terms."""

import re
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct
from packaging.utils import canonicalize_name

from rocmenv.base.requirements import numbers
from rocmenv.projects.entries import both
from rocmenv.projects.metadata import DependencySource, Index

_CLAUSE = re.compile(r"(\^|~=|~|===?|!=|<=?|>=?|=)?\s*([^\s,<>=!^~]+)")


class _Dependency(Struct, frozen=True, kw_only=True):
    version: str = "*"
    python: str = "*"
    platform: str = ""
    markers: str = ""
    extras: tuple[str, ...] = ()
    optional: bool = False
    source: str = ""
    git: str = ""
    rev: str = ""
    tag: str = ""
    branch: str = ""
    subdirectory: str = ""
    url: str = ""
    path: str = ""
    develop: bool = False

    @property
    def marker(self) -> str:
        pythons = " or ".join(filter(None, map(_python_marker, _alternatives(self.python))))
        return both(both(pythons, self.platform and f'sys_platform == "{self.platform}"'), self.markers)


_Table = dict[str, str | _Dependency | tuple[_Dependency, ...]]


class _Group(Struct, frozen=True):
    dependencies: _Table = {}


class _Repository(Struct, frozen=True):
    name: str = ""
    url: str = ""
    priority: str = ""


class Poetry(Struct, frozen=True, kw_only=True, rename="kebab"):
    name: str = ""
    package_mode: bool = True
    dependencies: _Table = {}
    dev_dependencies: _Table = {}
    group: dict[str, _Group] = {}
    extras: dict[str, tuple[str, ...]] = {}
    source: tuple[_Repository, ...] = ()

    def requires_python(self) -> str:
        python = self.dependencies.get("python", "*")
        return specifier(python) if isinstance(python, str) else ""

    def required(self) -> tuple[str, ...]:
        return tuple(_requirement(name, item) for name, item in _items(self.dependencies) if not item.optional)

    def optional(self) -> Iterator[tuple[str, tuple[str, ...]]]:
        for extra, names in self.extras.items():
            wanted = {canonicalize_name(name.partition("[")[0]) for name in names}
            yield extra, tuple(_requirement(name, item) for name, item in _items(self.dependencies) if name in wanted)

    def groups(self) -> Iterator[tuple[str, tuple[str, ...]]]:
        for group, table in self._group_tables():
            yield group, tuple(_requirement(name, item) for name, item in _items(table))

    def indexes(self) -> tuple[Index, ...]:
        return tuple(Index(name=s.name, url=s.url, explicit=s.priority == "explicit") for s in self.source)

    def sources(self, folder: Path) -> dict[str, tuple[DependencySource, ...]]:
        sources: dict[str, tuple[DependencySource, ...]] = {}
        for group, table in [("", self.dependencies), *self._group_tables()]:
            for name, item in _items(table):
                if item.git or item.url or item.path or item.source.lower() not in ("", "pypi"):
                    sources[name] = (*sources.get(name, ()), _source(item, group, folder))
        return sources

    def _group_tables(self) -> list[tuple[str, _Table]]:
        tables = [(name, group.dependencies) for name, group in self.group.items()]
        return [*tables, ("dev", self.dev_dependencies)] if self.dev_dependencies else tables


def specifier(constraint: str) -> str:
    """A constraint as a PEP 440 range. The standard has no "or", so of `^2 || ^1` the highest is taken."""
    return ",".join(operator + version for operator, version in _clauses(max(_alternatives(constraint), key=_floor)))


def _floor(constraint: str) -> tuple[int, ...]:
    lower_bounds = (version for operator, version in _clauses(constraint) if not operator.startswith(("<", "!")))
    return max(map(numbers, lower_bounds), default=())


def _alternatives(constraint: str) -> list[str]:
    return re.split(r"\|\|?", constraint)


def _clauses(constraint: str) -> Iterator[tuple[str, str]]:
    for operator, version in _CLAUSE.findall(constraint):
        release = re.match(r"\d{1,18}(\.\d{1,18})*", version)
        if operator in ("^", "~") and release:
            yield ">=", version.removesuffix(".*")
            yield "<", _ceiling(operator, [int(part) for part in release[0].split(".")])
        elif version != "*":
            yield "==" if operator in ("", "=") else operator, version


def _ceiling(operator: str, release: list[int]) -> str:
    last = len(release) - 1
    fixed = min(1, last) if operator == "~" else next((at for at, part in enumerate(release) if part), last)
    return ".".join(map(str, [*release[:fixed], release[fixed] + 1]))


def _python_marker(constraint: str) -> str:
    return " and ".join(
        f'{"python_full_version" if version.count(".") > 1 else "python_version"} {operator} "{version}"'
        for operator, version in _clauses(constraint)
    )


def _items(table: _Table) -> Iterator[tuple[str, _Dependency]]:
    for name, value in table.items():
        if name != "python":
            for item in value if isinstance(value, tuple) else (value,):
                yield canonicalize_name(name), _Dependency(version=item) if isinstance(item, str) else item


def _requirement(name: str, item: _Dependency) -> str:
    extras = f"[{','.join(item.extras)}]" if item.extras else ""
    return name + extras + specifier(item.version) + (item.marker and f" ; {item.marker}")


def _source(item: _Dependency, group: str, folder: Path) -> DependencySource:
    return DependencySource(
        git=item.git,
        rev=item.rev or item.tag or item.branch,
        subdirectory=item.subdirectory,
        url=item.url,
        path=item.path and str(folder / item.path),
        editable=item.develop,
        index=item.source,
        marker=item.marker,
        group=group,
    )
