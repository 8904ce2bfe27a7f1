"""Follows requirement files and project folders through each other, into one project."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from importlib import import_module
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace
from packaging.utils import canonicalize_name

from rocmenv.base.credentials import hide_tokens_of, without_credentials
from rocmenv.base.errors import UsageError
from rocmenv.base.text import read_text
from rocmenv.catalog.rules import is_build_folder
from rocmenv.plan.models import LocalProject
from rocmenv.projects.backend import ask_backend, builds_in_isolation
from rocmenv.projects.entries import ParsedRequirement, both, can_apply, for_extras, negated, parse_entry
from rocmenv.projects.formats import format_of
from rocmenv.projects.listing import Listing
from rocmenv.projects.metadata import (
    DependencySource,
    Index,
    Need,
    ProjectMetadata,
    display_path,
    unknown_extra_warning,
)
from rocmenv.projects.project import Project, ProjectBuilder
from rocmenv.projects.pyproject import is_project, read_metadata
from rocmenv.projects.requirements_txt import (
    CondaPackage,
    Line,
    conda_package,
    excerpt,
    expand_variables,
    invalid,
    parse_lines,
)
from rocmenv.projects.translate import serves_other_builds, translate
from rocmenv.session import Session
from rocmenv.uv.runner import default_index

MAX_DEPTH = 32
MAX_FILES = 2000
MAX_CHARACTERS = 16 << 20
MAX_REQUIREMENTS = 25_000

_HASH = re.compile(r"sha256:[0-9a-f]{64}|sha384:[0-9a-f]{96}|sha512:[0-9a-f]{128}")
_ADDRESS = re.compile(r"https?://[^\s/?#]+\S*|file:///\S*")
_FORMATS = {"--index-url": "simple", "--extra-index-url": "simple", "--find-links": "flat"}
_NEEDS_NO_ACTION = ("--requirement", "--constraint", "--editable", "--hash", "--require-hashes")
_INSTEAD = {
    "--pre": "; to get a pre-release, name it in the requirement",
    "--trusted-host": "; to trust that host, set UV_INSECURE_HOST",
    "--no-index": "; to use one index alone, pass --index-url",
}


class _Scope(Struct, frozen=True, kw_only=True):
    bases: tuple[Path, ...]  # the folders that a relative path may start from, likeliest first
    role: Literal["requirements", "constraints", "overrides"] = "requirements"
    marker: str = ""  # the condition under which this file or project was asked for
    owner: ProjectMetadata | None = None  # the project whose sources apply
    extras: tuple[str, ...] = ()  # those asked of the owner
    trail: tuple[Path, ...] = ()  # the files and folders that led here


class Reader:
    """Collects requirements from files, lines and folders. `finish` gives the result."""

    def __init__(self, session: Session) -> None:
        self._session, self._rules = session, session.catalog.rules
        self._builder = ProjectBuilder()
        self._metadata: dict[Path, ProjectMetadata] = {}
        self._registered: set[Path] = set()
        self._visited: set[tuple[object, ...]] = set()
        self._characters = self._entries = 0

    def read_file(self, path: Path, base: Path | None = None) -> None:
        path = path.absolute()
        kind, scope = format_of(path), _Scope(bases=(base,) if base else _bases_for(path))
        if kind.module and (base or kind.role == "list"):
            self._builder.inputs.append(path)
            self._add_listing(import_module(f"rocmenv.projects.{kind.module}").read(path, self._session), path, scope)
        elif kind.role == "project":
            raise invalid(display_path(path), "this is not a list of requirements", "Give its project's folder.")
        else:
            self._read_file(path, display_path(path), scope)

    def read_lines(self, lines: Iterable[str], source: str, base: Path) -> None:
        self._read_text("\n".join(lines), source, base, _Scope(bases=(base,)))

    def metadata(self, folder: Path) -> ProjectMetadata:
        if folder not in self._metadata:
            metadata = read_metadata(folder)
            self._metadata[folder] = ask_backend(metadata, self._session) if metadata.dynamic else metadata
        return self._metadata[folder]

    def read_folder(self, folder: Path, extras: tuple[str, ...]) -> None:
        entry = ParsedRequirement(where=display_path(folder), extras=extras, editable=True)
        self._add_folder(folder, entry, _Scope(bases=(folder,)))

    def warn(self, text: str) -> None:
        self._builder.warnings.append(text)

    @property
    def inputs(self) -> list[Path]:
        return self._builder.inputs

    @property
    def names(self) -> set[str]:
        return {entry.name for entry in self._builder.requirements}

    def finish(self, name: str, extras: tuple[str, ...] = ()) -> Project:
        # The list grows as it is walked. A local project may be asked for by name, with extras, before its own line.
        for entry in self._builder.requirements:
            if entry.extras and (folder := self._builder.folders.get(entry.name)):
                self._add_folder(folder, entry, _Scope(bases=()))
        return self._builder.finish(name, extras, self._rules)

    def _enter(self, path: Path, where: str, scope: _Scope, *key: object) -> _Scope | None:
        """The scope inside a file or folder. None where it has been read already, which also ends a circle."""
        path = path.resolve()
        if path in scope.trail or (path, scope.role, scope.marker, *key) in self._visited:
            return None
        self._visited.add((path, scope.role, scope.marker, *key))
        if len(scope.trail) >= MAX_DEPTH:
            raise _too_much(where, f"{MAX_DEPTH} files inside one another")
        if len(self._visited) > MAX_FILES:
            raise _too_much(where, f"{MAX_FILES} files")
        return replace(scope, trail=(*scope.trail, path))

    def _read_file(self, path: Path, where: str, scope: _Scope) -> None:
        if inner := self._enter(path, where, scope):
            self._builder.inputs.append(path)
            self._read_text(read_text(path), display_path(path), path.parent, inner)

    def _add_listing(self, listing: Listing, path: Path, scope: _Scope) -> None:
        builder, where = self._builder, display_path(path)
        builder.changes += listing.changes
        builder.warnings += listing.warnings
        builder.commits |= listing.commits
        if listing.python:
            named = f"{where}'s {listing.python.removeprefix('==').removesuffix('.*')}"
            builder.preferences = replace(builder.preferences, python=listing.python, python_from=named)
        if listing.versions:
            builder.preferences = replace(builder.preferences, versions=listing.versions, lock=where)
        scope = replace(scope, bases=(path.parent, *scope.bases), owner=listing.metadata, trail=(path,))
        if metadata := listing.metadata:
            self._register(metadata, ParsedRequirement(where=where), scope)
            self._add_needs(metadata.dependencies, metadata, scope)
        for line in listing.lines:
            self._read_line(line, path.parent, scope)

    def _read_text(self, text: str, source: str, folder: Path, scope: _Scope) -> None:
        self._characters += len(text)
        if self._characters > MAX_CHARACTERS:
            raise _too_much(source, f"{MAX_CHARACTERS >> 20} MiB of requirement files")
        for line in parse_lines(text.splitlines(), source):
            self._read_line(line, folder, scope)

    def _read_line(self, line: Line, folder: Path, scope: _Scope) -> None:
        for name, value in line.options:
            if name in _FORMATS:
                self._add_index(Index(url=value, format=_FORMATS[name]), line.where, scope)
            elif name not in _NEEDS_NO_ACTION:
                self._builder.leave_out(name, "this option is not applied" + _INSTEAD.get(name, ""), line.where)
        if package := conda_package(line.requirement):
            self._add_conda(package, line.where, scope)
        elif line.requirement:
            self._add(replace(parse_entry(line.requirement, line.where), hashes=_hashes_of(line)), scope)
        for name, value in line.options:
            if name == "--editable":
                self._add(parse_entry(value, line.where, editable=True), scope)
            elif name in ("--requirement", "--constraint"):
                inner = replace(scope, role="constraints") if name == "--constraint" else scope
                path = _nested_file(value, line.where, (folder, *scope.bases))
                if scope.trail or name == "--constraint":
                    self._read_file(path, line.where, inner)
                else:  # on the command line, it may have any format
                    self.read_file(path)

    def _add_index(self, index: Index, where: str, scope: _Scope) -> None:
        # One that is left out anyway needs no token.
        url = index.url if serves_other_builds(index.url, self._rules) else expand_variables(index.url, where)
        hide_tokens_of(url)
        if serves_other_builds(url, self._rules):
            self._builder.leave_out(index.url, "it serves builds for another GPU or another torch", where)
        elif not _is_default_index(url):
            _require_host(url, where)
            if not (_ADDRESS.fullmatch(url) and url.isprintable()):
                url = _folder_url(url, index.url, where, scope)
            (self._builder.find_links if index.format == "flat" else self._builder.index_urls).append(url)

    def _add_conda(self, package: CondaPackage, where: str, scope: _Scope) -> None:
        if package.name == "python":
            self._builder.require_python(f"=={'.'.join(package.version.split('.')[:2])}.*", where)
        elif package.is_python_package:
            self._builder.note(package.name, f"conda's pin is read as =={package.version}", where)
            self._add(parse_entry(f"{package.name}=={package.version}", where), scope)
        else:
            self._builder.leave_out(package.name, "a conda package that is not a Python one", where)

    def _add(self, entry: ParsedRequirement, scope: _Scope) -> None:
        self._entries += 1
        if self._entries > MAX_REQUIREMENTS:
            raise _too_much(entry.where, f"{MAX_REQUIREMENTS} requirements")
        entry = replace(entry, marker=both(scope.marker, for_extras(entry.marker, scope.extras)))
        if not can_apply(entry.marker):
            return
        for sourced, index in _with_sources(entry, scope):
            if index:
                self._add_index(index, entry.where, scope)
            translated, changes = translate(sourced, self._rules)
            self._builder.changes += changes
            if translated and translated.path:
                self._add_path(translated, scope)
            elif translated:
                self._builder.add(translated, scope.role)

    def _add_path(self, entry: ParsedRequirement, scope: _Scope) -> None:
        found = _existing_paths(entry.path, scope.bases)
        usable = next((path for path in found if not path.is_dir() or is_project(path)), None)
        if usable is None and entry.name and is_build_folder(entry.path):
            self._builder.note(entry.name, "its folder was on another machine, so it goes by name", entry.where)
            self._add(entry.without_location(), _Scope(bases=(), role=scope.role))
        elif usable is None:
            problem = "has no pyproject.toml or setup.py" if found else "does not exist"
            hint = "Correct the path. If it is a git submodule, run: git submodule update --init --recursive"
            raise invalid(entry.where, f"{excerpt(entry.written)} {problem}", hint)
        elif usable.is_dir() and scope.role == "requirements":
            self._add_folder(usable.resolve(), entry, scope)
        else:
            self._builder.inputs += [usable] if usable.is_file() else []
            self._builder.add(replace(entry, path="", url=usable.as_uri()), scope.role)

    def _add_folder(self, folder: Path, entry: ParsedRequirement, scope: _Scope) -> None:
        metadata = self.metadata(folder)
        extras = tuple(extra for extra in entry.extras if extra in metadata.extras)
        for extra in sorted({*entry.extras} - {*extras}):
            self._builder.leave_out(f"{metadata.name}[{extra}]", "the project has no such extra", entry.where)
            self.warn(unknown_extra_warning(metadata.name or folder.name, extra, metadata.extras))
        inner = _Scope(bases=(folder,), marker=entry.marker, owner=metadata, extras=extras, trail=scope.trail)
        if entered := self._enter(folder, entry.where, inner, extras):
            if folder not in self._registered:
                self._registered.add(folder)
                self._register(metadata, entry, entered)
            needs = (*metadata.dependencies, *(need for extra in extras for need in metadata.extras[extra]))
            self._add_needs(needs, metadata, entered)

    def _register(self, metadata: ProjectMetadata, entry: ParsedRequirement, scope: _Scope) -> None:
        """Add all that a project asks for whichever extras are chosen."""
        builder, where = self._builder, display_path(metadata.file)
        builder.inputs += metadata.inputs
        if metadata.name:
            builder.folders.setdefault(metadata.name, metadata.folder)
        builder.require_python(metadata.requires_python, where)
        for index in metadata.indexes:
            if not index.explicit:
                self._add_index(index, where, scope)
        self._add_needs(metadata.constraints, metadata, replace(scope, role="constraints"))
        self._add_needs(metadata.overrides, metadata, replace(scope, role="overrides"))
        builder.excludes |= {parse_entry(name, where).name: f"{where} excludes it" for name in metadata.excludes}
        if metadata.build_system:
            isolated = builds_in_isolation(metadata, self._rules)
            location = str(metadata.folder)
            project = LocalProject(name=metadata.name, location=location, editable=entry.editable, isolated=isolated)
            builder.projects.setdefault(metadata.name, project)
            if not isolated:
                reason = "it is built inside the environment, against what is installed there"
                builder.note(metadata.name, reason, where)
                self._add_needs(metadata.build_system.requires, metadata, scope)

    def _add_needs(self, needs: Iterable[Need], metadata: ProjectMetadata, scope: _Scope) -> None:
        where = display_path(metadata.file)
        for need in needs:
            if isinstance(need, Path):
                self._read_file(need, where, scope)
            else:
                self._add(parse_entry(metadata.expanded(need), where), scope)


def _bases_for(file: Path) -> tuple[Path, ...]:
    """The folders that a file's relative paths may start from. Authors take pip's to be their project's top."""
    here = Path.cwd()
    nearby = (file.parent, file.parent.parent)
    return (here, *nearby) if file.is_relative_to(here) else (*nearby, here)


def _existing_paths(written: str, bases: tuple[Path, ...]) -> list[Path]:
    """What a written path may mean, likeliest first. A file written on Windows may have backslashes."""
    spellings = dict.fromkeys((written, written.replace("\\", "/")))
    paths = (os.path.abspath(base / os.path.expanduser(spelling)) for spelling in spellings for base in bases)
    return [Path(path) for path in dict.fromkeys(paths) if os.path.exists(path)]


def _nested_file(written: str, where: str, bases: tuple[Path, ...]) -> Path:
    if written.startswith(("http://", "https://")):
        raise invalid(where, f"{excerpt(written)} is not a local file", "Download it, and give its path there.")
    found = _existing_paths(re.sub("^file:(//)?", "", expand_variables(written, where)), bases)
    if not found or not found[0].is_file():
        raise invalid(where, f"there is no file {excerpt(written)}", "Its path starts from the file that names it.")
    return found[0]


def _too_much(where: str, limit: str) -> UsageError:
    return UsageError("input-too-large", f"{where}: over the limit of {limit}.", "Is it the right file?")


def _hashes_of(line: Line) -> tuple[str, ...]:
    hashes = tuple(value.lower() for name, value in line.options if name == "--hash")
    for value in hashes:
        if not _HASH.fullmatch(value):
            raise invalid(line.where, f"{excerpt(value)} is not a hash", "Write it as sha256: and 64 hex digits.")
    return hashes


def _require_host(url: str, where: str) -> None:
    """Stop at a login that ends early, since its first part would be looked up as a host, and be shown."""
    if "://" in url and "@" in url.split("/", 3)[-1] and "@" not in without_credentials(url):
        hint = "In a user name or password, write / as %2F."
        raise invalid(where, f"the login for {excerpt(url)} holds a slash", hint)


def _folder_url(path: str, written: str, where: str, scope: _Scope) -> str:
    found = _existing_paths(path, scope.bases) if path else []
    if not found:
        raise invalid(where, f"{excerpt(written)} is neither a URL nor a folder that exists")
    return found[0].as_uri()


def _with_sources(entry: ParsedRequirement, scope: _Scope) -> Iterator[tuple[ParsedRequirement, Index | None]]:
    """The requirement once for each source that can apply, and as it was written for wherever none does."""
    owner, elsewhere = scope.owner, entry.marker
    if owner and not (entry.url or entry.path):
        for source in filter(lambda source: _is_chosen(source, scope), owner.sources.get(entry.name, ())):
            marker = f" ; {source.marker}" if source.marker else ""
            located = parse_entry((source.location or entry.name) + marker, entry.where)
            own = for_extras(located.marker, scope.extras)
            if not can_apply(both(elsewhere, own)):
                continue
            index = next((index for index in owner.indexes if source.index and index.name == source.index), None)
            sourced = replace(entry, marker=both(elsewhere, own))
            if source.location:  # the version stays, in case a repository has to go by name after all
                sourced = replace(sourced, url=located.url, path=located.path, editable=source.editable)
            yield sourced, index
            elsewhere = both(elsewhere, negated(own))
    if can_apply(elsewhere):
        yield replace(entry, marker=elsewhere), None


def _is_chosen(source: DependencySource, scope: _Scope) -> bool:
    condition = source.extra or source.group
    return not condition or canonicalize_name(condition) in scope.extras


def _is_default_index(url: str) -> bool:
    """Whether this is uv's default index. A file that names it must not take the user off their own mirror."""
    return url.lower().rstrip("/").partition("://")[2] == default_index().rstrip("/").partition("://")[2]


def read_requirement_lines(
    lines: Iterable[str], session: Session, *, files: Sequence[Path] = (), base: Path | None = None, name: str = ""
) -> Project:
    """Read requirement files and typed lines. Relative paths start from `base`, or else as for pip's user."""
    reader = Reader(session)
    for path in files:
        reader.read_file(path, base)
    reader.read_lines(lines, name or "the command line", base or Path.cwd())
    return reader.finish(name or " and ".join(path.name for path in files) or "the command line")
