"""What a project folder says about itself, whichever file or tool it uses."""

from collections.abc import Iterable
from pathlib import Path

from msgspec import Struct

Need = str | Path  # a requirement, or a file of them


class Index(Struct, frozen=True, kw_only=True):
    name: str = ""
    url: str = ""
    explicit: bool = False  # serves only the packages that name it
    format: str = "simple"  # or "flat": a find-links page


class DependencySource(Struct, frozen=True, kw_only=True):
    """Where one dependency comes from, in the keys of `[tool.uv.sources]`."""

    git: str = ""
    rev: str = ""
    tag: str = ""
    branch: str = ""
    subdirectory: str = ""
    url: str = ""
    path: str = ""
    editable: bool = False
    workspace: bool = False
    index: str = ""
    marker: str = ""
    extra: str = ""
    group: str = ""

    @property
    def location(self) -> str:
        """In a requirement's spelling; empty for an index."""
        fragment = f"#subdirectory={self.subdirectory}" if self.subdirectory else ""
        if self.git:
            revision = self.rev or self.tag or self.branch
            return "git+" + self.git.removeprefix("git+") + (revision and f"@{revision}") + fragment
        return self.url + fragment if self.url else self.path and Path(self.path).as_uri()


class BuildSystem(Struct, frozen=True, kw_only=True, rename="kebab"):
    requires: tuple[str, ...] = ("setuptools", "wheel")
    build_backend: str = "setuptools.build_meta:__legacy__"
    backend_path: tuple[str, ...] = ()


class ProjectMetadata(Struct, frozen=True, kw_only=True):
    folder: Path
    file: Path  # the one that messages name
    name: str = ""
    requires_python: str = ""
    dependencies: tuple[Need, ...] = ()
    extras: dict[str, tuple[Need, ...]] = {}  # dependency groups too
    sources: dict[str, tuple[DependencySource, ...]] = {}
    indexes: tuple[Index, ...] = ()
    constraints: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    excludes: tuple[str, ...] = ()
    build_system: BuildSystem | None = None  # None: not a package, so only its dependencies are installed
    dynamic: bool = False  # only its build backend knows its dependencies
    isolated: bool = True  # false: its build imports what it does not declare
    inputs: tuple[Path, ...] = ()

    @property
    def states_dependencies(self) -> bool:
        """Whether it has dependencies beyond its extras, which a backend's answer lists among the rest."""
        return any("extra ==" not in str(need) for need in self.dependencies)

    def expanded(self, requirement: str) -> str:
        """With Hatch's and PDM's names for the project's folder filled in."""
        uri = self.folder.as_uri()
        return requirement.replace("{root:uri}", uri).replace("file:///${PROJECT_ROOT}", uri)


def unknown_extra_warning(package: str, extra: str, known: Iterable[str]) -> str:
    listed = ", ".join(sorted(known))
    return f"{package} has no extra [{extra}], so that adds nothing. It has {listed or 'none'}."


def display_path(path: Path) -> str:
    here = Path.cwd()
    return str(path.relative_to(here) if path.is_relative_to(here) else path)
