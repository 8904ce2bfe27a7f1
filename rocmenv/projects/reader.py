"""Follows requirement files and project folders through each other, into one project."""

import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from rocmenv.base.credentials import hide_tokens_of, without_credentials
from rocmenv.base.errors import UsageError
from rocmenv.base.text import read_text
from rocmenv.catalog.rules import Rules, is_build_folder
from rocmenv.plan.models import LocalProject
from rocmenv.projects.backend import builds_in_isolation, inspector
from rocmenv.projects.entries import ParsedRequirement, both, can_apply, for_extras, negated, parse_entry
from rocmenv.projects.metadata import (
    DependencySource,
    Index,
    Inspect,
    Need,
    ProjectMetadata,
    Scope,
    bases_for,
    choices,
    shown,
)
from rocmenv.projects.project import Project, ProjectBuilder
from rocmenv.projects.pyproject import REQUIREMENTS_FILE, is_project, read_declared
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


class Reader:
    def __init__(self, rules: Rules, inspect: Inspect) -> None:
        self._rules, self._inspect = rules, inspect
        self._draft = ProjectBuilder()
        self._declared: dict[Path, ProjectMetadata] = {}
        self._registered: set[Path] = set()
        self._visited: set[tuple[object, ...]] = set()
        self._characters = self._entries = 0

    def read_file(self, path: Path, base: Path | None = None) -> None:
        path = path.absolute()
        self._file(path, shown(path), Scope(bases=(base,) if base else bases_for(path)))

    def read_lines(self, lines: Iterable[str], source: str, base: Path) -> None:
        self._text("\n".join(lines), source, base, Scope(bases=(base,)))

    def declared(self, folder: Path) -> ProjectMetadata:
        if folder not in self._declared:
            declared = read_declared(folder)
            self._declared[folder] = self._inspect(declared) if declared.dynamic else declared
        return self._declared[folder]

    def read_folder(self, folder: Path, extras: tuple[str, ...]) -> None:
        declared, listed = self.declared(folder), folder / REQUIREMENTS_FILE
        declared.check_extras(extras)
        self._folder(
            folder, ParsedRequirement(where=shown(folder), extras=extras, editable=True), Scope(bases=(folder,))
        )
        if listed.is_file() and not declared.states_dependencies:
            self.read_file(listed, folder)

    def finish(self, name: str, extras: tuple[str, ...] = ()) -> Project:
        # The list grows as it is walked. A local project may be asked for by name, with extras, before its own line.
        for entry in self._draft.requirements:
            if entry.extras and (folder := self._draft.folders.get(entry.name)):
                self._folder(folder, entry, Scope(bases=()))
        return self._draft.finish(name, extras, self._rules)

    def _enter(self, path: Path, where: str, scope: Scope, *key: object) -> Scope | None:
        """None where it has been read already, which also ends a circle of files."""
        path = path.resolve()
        if path in scope.trail or (path, scope.role, scope.marker, *key) in self._visited:
            return None
        self._visited.add((path, scope.role, scope.marker, *key))
        if len(scope.trail) >= MAX_DEPTH:
            raise _too_much(where, f"{MAX_DEPTH} files inside one another")
        if len(self._visited) > MAX_FILES:
            raise _too_much(where, f"{MAX_FILES} files")
        return replace(scope, trail=(*scope.trail, path))

    def _file(self, path: Path, where: str, scope: Scope) -> None:
        if inner := self._enter(path, where, scope):
            self._draft.inputs.append(path)
            self._text(read_text(path), shown(path), path.parent, inner)

    def _text(self, text: str, source: str, folder: Path, scope: Scope) -> None:
        self._characters += len(text)
        if self._characters > MAX_CHARACTERS:
            raise _too_much(source, f"{MAX_CHARACTERS >> 20} MiB of requirement files")
        for line in parse_lines(text.splitlines(), source):
            self._line(line, folder, scope)

    def _line(self, line: Line, folder: Path, scope: Scope) -> None:
        apply_options(line, scope, self._draft, self._rules)
        if package := conda_package(line.requirement):
            self._conda(package, line.where, scope)
        elif line.requirement:
            self._entry(replace(parse_entry(line.requirement, line.where), hashes=hashes_of(line)), scope)
        for name, value in line.options:
            if name == "--editable":
                self._entry(parse_entry(value, line.where, editable=True), scope)
            elif name in ("--requirement", "--constraint"):
                inner = replace(scope, role="constraints") if name == "--constraint" else scope
                self._file(_nested_file(value, line.where, (folder, *scope.bases)), line.where, inner)

    def _conda(self, package: CondaPackage, where: str, scope: Scope) -> None:
        if package.name == "python":
            self._draft.require_python(f"=={'.'.join(package.version.split('.')[:2])}.*", where)
        elif package.is_python_package:
            self._draft.note(package.name, f"conda's pin is read as =={package.version}", where)
            self._entry(parse_entry(f"{package.name}=={package.version}", where), scope)
        else:
            self._draft.leave_out(package.name, "a conda package that is not a Python one", where)

    def _entry(self, entry: ParsedRequirement, scope: Scope) -> None:
        self._entries += 1
        if self._entries > MAX_REQUIREMENTS:
            raise _too_much(entry.where, f"{MAX_REQUIREMENTS} requirements")
        entry = replace(entry, marker=both(scope.marker, for_extras(entry.marker, scope.extras)))
        if not can_apply(entry.marker):
            return
        for sourced, index in with_sources(entry, scope):
            if index:
                add_index(index, entry.where, scope, self._draft, self._rules)
            translated, changes = translate(sourced, self._rules)
            self._draft.changes += changes
            if translated and translated.path:
                self._path(translated, scope)
            elif translated:
                self._draft.add(translated, scope.role)

    def _path(self, entry: ParsedRequirement, scope: Scope) -> None:
        found = choices(entry.path, scope.bases)
        usable = next((path for path in found if not path.is_dir() or is_project(path)), None)
        if usable is None and entry.name and is_build_folder(entry.path):
            self._draft.note(entry.name, "its folder was on another machine, so it goes by name", entry.where)
            self._entry(entry.without_location(), Scope(bases=(), role=scope.role))
        elif usable is None:
            problem = "has no pyproject.toml or setup.py" if found else "does not exist"
            hint = "Correct the path. If it is a git submodule, run: git submodule update --init --recursive"
            raise invalid(entry.where, f"{excerpt(entry.written)} {problem}", hint)
        elif usable.is_dir() and scope.role == "requirements":
            self._folder(usable.resolve(), entry, scope)
        else:
            self._draft.inputs += [usable] if usable.is_file() else []
            self._draft.add(replace(entry, path="", url=usable.as_uri()), scope.role)

    def _folder(self, folder: Path, entry: ParsedRequirement, scope: Scope) -> None:
        declared = self.declared(folder)
        extras = tuple(extra for extra in entry.extras if extra in declared.extras)
        for extra in sorted({*entry.extras} - {*extras}):
            self._draft.leave_out(f"{declared.name}[{extra}]", "the project has no such extra", entry.where)
        inner = Scope(bases=(folder,), marker=entry.marker, owner=declared, extras=extras, trail=scope.trail)
        if entered := self._enter(folder, entry.where, inner, extras):
            if folder not in self._registered:
                self._registered.add(folder)
                self._register(declared, entry, entered)
            needs = (*declared.dependencies, *(need for extra in extras for need in declared.extras[extra]))
            self._needs(needs, declared, entered)

    def _register(self, declared: ProjectMetadata, entry: ParsedRequirement, scope: Scope) -> None:
        """All that a project asks for whichever extras are chosen."""
        draft, where = self._draft, shown(declared.file)
        draft.inputs += declared.inputs
        if declared.name:
            draft.folders.setdefault(declared.name, declared.folder)
        draft.require_python(declared.requires_python, where)
        for index in declared.indexes:
            if not index.explicit:
                add_index(index, where, scope, draft, self._rules)
        self._needs(declared.constraints, declared, replace(scope, role="constraints"))
        self._needs(declared.overrides, declared, replace(scope, role="overrides"))
        draft.excludes |= {parse_entry(name, where).name: f"{where} excludes it" for name in declared.excludes}
        if declared.build_system:
            isolated = builds_in_isolation(declared, self._rules)
            location = str(declared.folder)
            project = LocalProject(name=declared.name, location=location, editable=entry.editable, isolated=isolated)
            draft.projects.setdefault(declared.name, project)
            if not isolated:
                draft.note(declared.name, "it is built inside the environment, against what is installed there", where)
                self._needs(declared.build_system.requires, declared, scope)

    def _needs(self, needs: Iterable[Need], declared: ProjectMetadata, scope: Scope) -> None:
        where = shown(declared.file)
        for need in needs:
            if isinstance(need, Path):
                self._file(need, where, scope)
            else:
                self._entry(parse_entry(declared.expanded(need), where), scope)


def _nested_file(written: str, where: str, bases: tuple[Path, ...]) -> Path:
    if written.startswith(("http://", "https://")):
        raise invalid(where, f"{excerpt(written)} is not a local file", "Download it, and give its path there.")
    found = choices(expand_variables(written, where).removeprefix("file://"), bases)
    if not found or not found[0].is_file():
        raise invalid(where, f"there is no file {excerpt(written)}", "Its path starts from the file that names it.")
    return found[0]


def _too_much(where: str, limit: str) -> UsageError:
    return UsageError("input-too-large", f"{where}: over the limit of {limit}.", "Is it the right file?")


def hashes_of(line: Line) -> tuple[str, ...]:
    hashes = tuple(value.lower() for name, value in line.options if name == "--hash")
    for value in hashes:
        if not _HASH.fullmatch(value):
            raise invalid(line.where, f"{excerpt(value)} is not a hash", "Write it as sha256: and 64 hex digits.")
    return hashes


def apply_options(line: Line, scope: Scope, draft: ProjectBuilder, rules: Rules) -> None:
    for name, value in line.options:
        if name in _FORMATS:
            add_index(Index(url=value, format=_FORMATS[name]), line.where, scope, draft, rules)
        elif name not in _NEEDS_NO_ACTION:
            draft.leave_out(name, "this option is not applied" + _INSTEAD.get(name, ""), line.where)


def add_index(index: Index, where: str, scope: Scope, draft: ProjectBuilder, rules: Rules) -> None:
    # One that is left out anyway needs no token.
    url = index.url if serves_other_builds(index.url, rules) else expand_variables(index.url, where)
    hide_tokens_of(url)
    if serves_other_builds(url, rules):
        draft.leave_out(index.url, "it serves builds for another GPU or another torch", where)
    elif not is_default_index(url):
        _require_host(url, where)
        found = draft.find_links if index.format == "flat" else draft.index_urls
        found.append(
            url if _ADDRESS.fullmatch(url) and url.isprintable() else _folder_url(url, index.url, where, scope)
        )


def _require_host(url: str, where: str) -> None:
    """Stop at a login that ends early, since its first part would be looked up as a host, and be shown."""
    if "://" in url and "@" in url.split("/", 3)[-1] and "@" not in without_credentials(url):
        hint = "In a user name or password, write / as %2F."
        raise invalid(where, f"the login for {excerpt(url)} holds a slash", hint)


def _folder_url(path: str, written: str, where: str, scope: Scope) -> str:
    found = choices(path, scope.bases) if path else []
    if not found:
        raise invalid(where, f"{excerpt(written)} is neither a URL nor a folder that exists")
    return found[0].as_uri()


def with_sources(entry: ParsedRequirement, scope: Scope) -> Iterator[tuple[ParsedRequirement, Index | None]]:
    """The requirement once for each source that can apply, and as it was written for wherever none does."""
    owner, elsewhere = scope.owner, entry.marker
    if owner and not (entry.url or entry.path):
        for source in filter(lambda source: _is_chosen(source, scope), owner.sources.get(entry.name, ())):
            located = parse_entry(
                f"{source.location or entry.name}{source.marker and f' ; {source.marker}'}", entry.where
            )
            own = for_extras(located.marker, scope.extras)
            if not can_apply(both(elsewhere, own)):
                continue
            index = next((index for index in owner.indexes if source.index and index.name == source.index), None)
            yield _moved(replace(entry, marker=both(elsewhere, own)), located, source), index
            elsewhere = both(elsewhere, negated(own))
    if can_apply(elsewhere):
        yield replace(entry, marker=elsewhere), None


def _is_chosen(source: DependencySource, scope: Scope) -> bool:
    condition = source.extra or source.group
    return not condition or canonicalize_name(condition) in scope.extras


def _moved(entry: ParsedRequirement, located: ParsedRequirement, source: DependencySource) -> ParsedRequirement:
    if not source.location:
        return entry
    # The version stays with a repository, in case it has to go by name after all.
    return replace(entry, url=located.url, path=located.path, editable=source.editable)


def is_default_index(url: str) -> bool:
    """Naming it must not take the user off their own mirror."""
    return url.lower().rstrip("/").partition("://")[2] == default_index().rstrip("/").partition("://")[2]


def read_requirement_lines(
    lines: Iterable[str], session: Session, *, files: Sequence[Path] = (), base: Path | None = None, name: str = ""
) -> Project:
    """`lines` are what a user typed. Relative paths start from `base`, or else from where pip's user would stand."""
    reader = Reader(session.catalog.rules, inspector(session))
    for path in files:
        reader.read_file(path, base)
    reader.read_lines(lines, name or "the command line", base or Path.cwd())
    return reader.finish(name or " and ".join(path.name for path in files) or "the command line")
