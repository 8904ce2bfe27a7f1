"""`[tool.uv]`: sources, indexes and workspaces. uv itself is never shown this table."""

import glob
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import replace
from packaging.utils import canonicalize_name

from rocmenv.base.text import convert, read_toml
from rocmenv.config.config import with_index_login
from rocmenv.projects.metadata import DependencySource, Index
from rocmenv.projects.requirements_txt import invalid


class _Workspace(Struct, frozen=True):
    members: tuple[str, ...] = ()


class UvTable(Struct, frozen=True, kw_only=True, rename="kebab"):
    sources: dict[str, DependencySource | tuple[DependencySource, ...]] = {}
    index: tuple[Index, ...] = ()
    index_url: str = ""
    extra_index_url: tuple[str, ...] = ()
    find_links: tuple[str, ...] = ()
    constraint_dependencies: tuple[str, ...] = ()
    override_dependencies: tuple[str | dict[str, Any], ...] = ()
    exclude_dependencies: tuple[str | dict[str, Any], ...] = ()
    dev_dependencies: tuple[str, ...] = ()
    package: bool | None = None
    workspace: _Workspace | None = None

    def indexes(self) -> tuple[Index, ...]:
        return (
            *(replace(index, url=with_index_login(index.url, index.name)) for index in self.index),
            *(Index(url=url) for url in (*self.extra_index_url, self.index_url) if url),
            *(Index(url=url, format="flat") for url in self.find_links),
        )


def strings(items: Iterable[object]) -> tuple[str, ...]:
    return tuple(item for item in items if isinstance(item, str))


class _Name(Struct, frozen=True):
    name: str = ""


class _Tools(Struct, frozen=True):
    uv: UvTable = UvTable()


class _Neighbour(Struct, frozen=True):
    """Another pyproject.toml of the workspace."""

    project: _Name = _Name()
    tool: _Tools = _Tools()


def sources_and_indexes(
    folder: Path, table: UvTable
) -> tuple[dict[str, tuple[DependencySource, ...]], tuple[Index, ...]]:
    """The project's own, over those of the workspace that it belongs to."""
    root, root_table = _workspace_root(folder, table)
    members = _members(root, root_table)
    sources = own_sources(root, root_table, members) | own_sources(folder, table, members)
    return sources, tuple(dict.fromkeys(table.indexes() + root_table.indexes()))


def workspace_of(folder: Path) -> Path:
    """The root of the workspace that a project belongs to, or else its own folder."""
    return _workspace_root(folder, _neighbour(folder).tool.uv)[0]


def _neighbour(folder: Path) -> _Neighbour:
    path = folder / "pyproject.toml"
    return convert(read_toml(path), _Neighbour, path)


def _workspace_root(folder: Path, table: UvTable) -> tuple[Path, UvTable]:
    parent = next((parent for parent in folder.parents if os.path.isfile(parent / "pyproject.toml")), None)
    if table.workspace is None and parent:
        parent_table = _neighbour(parent).tool.uv
        if folder in _member_folders(parent, parent_table):
            return parent, parent_table
    return folder, table


def _member_folders(root: Path, table: UvTable) -> list[Path]:
    patterns = table.workspace.members if table.workspace else ()
    found = (match for pattern in patterns for match in glob.glob(f"{pattern}/pyproject.toml", root_dir=root))
    return [(root / match).parent.resolve() for match in found]


def _members(root: Path, table: UvTable) -> dict[str, Path]:
    folders = [root, *_member_folders(root, table)] if table.workspace else []
    return {canonicalize_name(_neighbour(folder).project.name): folder for folder in folders}


def own_sources(folder: Path, table: UvTable, members: dict[str, Path]) -> dict[str, tuple[DependencySource, ...]]:
    def anchored(name: str, source: DependencySource) -> DependencySource:
        if not source.workspace:
            return replace(source, path=source.path and str(folder / source.path))
        if name not in members:
            where = str(folder / "pyproject.toml")
            raise invalid(where, f"{name} is not a member of the workspace", "Check tool.uv.workspace.members.")
        return replace(source, path=str(members[name]), editable=True)

    listed = {canonicalize_name(key): v if isinstance(v, tuple) else (v,) for key, v in table.sources.items()}
    return {name: tuple(anchored(name, source) for source in sources) for name, sources in listed.items()}
