"""Which names belong to the ROCm stack, which are CUDA, and what becomes of each in a project's files."""

import fnmatch
import re
from collections.abc import Iterable
from functools import cache, cached_property
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from msgspec import Struct, field
from packaging.utils import canonicalize_name

from rocmenv.base.text import convert, read_toml
from rocmenv.catalog.builds import load_builds
from rocmenv.catalog.load import (
    SHIPPED,
    CatalogFile,
    GfxGlob,
    Name,
    Sourced,
    Url,
    Variable,
    check_requirements,
    check_specifiers,
    load_entries,
)

Action = Literal["keep", "swap", "drop", "build"]
GROUPS = ("family", "triton", "cuda_runtime", "cuda_library", "harmless_cuda_binary", "cuda_url")


class NameGroup(Sourced, frozen=True, kw_only=True):
    names: tuple[str, ...] = ()
    stems: tuple[str, ...] = ()  # each of these with each suffix is a name too
    suffixes: tuple[str, ...] = ()
    globs: tuple[str, ...] = ()
    but: tuple[str, ...] = ()  # globs
    reason: str = ""

    @property
    def exact(self) -> tuple[str, ...]:
        return (*self.names, *(stem + suffix for stem in self.stems for suffix in self.suffixes))


class RuleAction(Sourced, frozen=True, kw_only=True):
    action: Action
    reason: str
    loses: str = ""
    instead: str = ""
    replacement: str = ""  # a requirement, for "swap"
    from_stack_index: bool = False
    index: Url | None = None  # another index that alone may serve it
    constraint: str = ""  # a version range, for "keep"
    recipe: str = ""  # an entry of builds.toml, for "build"
    env: dict[Variable, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        check_specifiers(self, "constraint")
        check_requirements(self, "replacement")
        for action, key in (("swap", "replacement"), ("build", "recipe")):
            if self.action == action and not getattr(self, key):
                raise ValueError(f'`{key}` is needed with action = "{action}"')


class RuleCase(RuleAction, frozen=True, kw_only=True):
    """Takes the place of its rule where every `when_` key holds. The first such case wins."""

    when_asked: bool = False  # named by the user, and not only by another package
    when_gpus: tuple[GfxGlob, ...] = ()  # every GPU is among these
    when_layouts: tuple[Literal["bundled", "all-devices", "per-gpu"], ...] = ()
    when_torch: str = ""
    when_hip: str = ""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_specifiers(self, "when_torch", "when_hip")


class PackageRule(RuleAction, frozen=True, kw_only=True):
    also: tuple[Name, ...] = ()  # other names that get the same treatment
    unbuilt: str = ""  # in place of `instead`, where a build was wanted and the stack or the GPU rules it out
    cases: tuple[RuleCase, ...] = ()


class ExtraRule(Sourced, frozen=True, kw_only=True):
    """The extras of a package that exist to bring CUDA."""

    extras: tuple[str, ...]  # globs
    reason: str
    instead: str = ""


class _Matcher(Struct, frozen=True):
    exact: frozenset[str]
    globs: re.Pattern[str]
    but: re.Pattern[str]

    def __contains__(self, name: str) -> bool:
        return (name in self.exact or bool(self.globs.match(name))) and not self.but.match(name)


def _any_of(globs: Iterable[str]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, globs)) or "(?!)")


class Rules:
    def __init__(
        self, groups: dict[str, NameGroup], packages: dict[str, PackageRule], extras: dict[str, ExtraRule]
    ) -> None:
        self.groups = groups
        self.entries = packages  # as written, one for each rule
        self.extras: dict[str, ExtraRule] = {canonicalize_name(name): rule for name, rule in extras.items()}
        aliases: dict[str, PackageRule] = {
            canonicalize_name(alias): rule for rule in packages.values() for alias in rule.also
        }
        self.packages: dict[str, PackageRule] = aliases | {
            canonicalize_name(name): rule for name, rule in packages.items()
        }
        self.triton_names = groups["triton"].exact
        self.family_names = groups["family"].exact
        self.harmless_cuda_binaries = frozenset(groups["harmless_cuda_binary"].exact)
        self._matchers: dict[str, _Matcher] = {}

    def is_family(self, name: str) -> bool:
        """Only the stack's index may serve it. Triton is not counted: where it comes from depends on the stack."""
        return canonicalize_name(name) in self._group("family")

    def is_cuda_runtime(self, name: str) -> bool:
        """A package's own rule has the last word, so a user's rule can let one through."""
        return canonicalize_name(name) in self._group("cuda_runtime") and canonicalize_name(name) not in self.packages

    def is_cuda_library(self, soname: str) -> bool:
        return soname in self._group("cuda_library")

    def is_cuda_url(self, url: str) -> bool:
        return url.lower().replace("%2b", "+") in self._group("cuda_url")

    @cached_property
    def cuda_runtime_names(self) -> tuple[str, ...]:
        """For constraint files, which take no globs."""
        return tuple(filter(self.is_cuda_runtime, self.groups["cuda_runtime"].exact))

    @cached_property
    def replaced_names(self) -> frozenset[str]:
        """Those that are swapped, dropped or built unless a case says otherwise."""
        return frozenset(name for name, rule in self.packages.items() if rule.action != "keep")

    @cached_property
    def kept_from_builds(self) -> frozenset[str]:
        """The names that no build may fetch from an ordinary index, since each could bring CUDA."""
        return frozenset({*self.family_names, *self.triton_names, *self.cuda_runtime_names, *self.replaced_names})

    def could_bring_cuda(self, name: str) -> bool:
        """Whether a name is kept from builds, be it spelt out or known only by a pattern."""
        return name in self.kept_from_builds or self.is_family(name) or self.is_cuda_runtime(name)

    def _group(self, name: str) -> _Matcher:
        if name not in self._matchers:
            group = self.groups[name]
            self._matchers[name] = _Matcher(frozenset(group.exact), _any_of(group.globs), _any_of(group.but))
        return self._matchers[name]


def load_rules(folders: tuple[Path, ...]) -> Rules:
    file = CatalogFile(folders, "rules.toml")
    file.check_tables("group", "package", "extra")
    groups = load_entries(folders, file.name, "group", NameGroup)
    for name in groups:
        file.check_reference("group", name, "", name, GROUPS)
    packages = load_entries(folders, file.name, "package", PackageRule)
    file.check_package_names("package", packages)
    if file.is_overridden:
        _check_recipes(file, packages)
    return Rules(groups, packages, load_entries(folders, file.name, "extra", ExtraRule))


def _check_recipes(file: CatalogFile, packages: dict[str, PackageRule]) -> None:
    recipes = load_builds(file.folders).recipes
    for name, rule in packages.items():
        for key, outcome in (("recipe", rule), *(("cases", case) for case in rule.cases)):
            if outcome.recipe:
                file.check_reference("package", name, key, outcome.recipe, recipes)


class Leftover(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    names: tuple[str, ...]
    only_pinned: bool = False
    instead: str = ""
    reason: str
    source: str


class _Patterns(Struct, frozen=True, forbid_unknown_fields=True):
    globs: tuple[str, ...]
    source: str


class _Facts(Struct, frozen=True, forbid_unknown_fields=True):
    leftover: dict[str, Leftover]
    repository: dict[str, str]
    build_import: dict[str, str]
    stack_index: _Patterns
    build_folder: _Patterns


@cache
def _facts() -> _Facts:
    path = SHIPPED / "projects.toml"
    return convert(read_toml(path), _Facts, path)


@cache
def _compiled(globs: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(map(fnmatch.translate, globs)))


def leftover(name: str, pinned: bool) -> Leftover | None:
    groups = (group for group in _facts().leftover.values() if pinned or not group.only_pinned)
    return next((group for group in groups if _compiled(group.names).match(name)), None)


def repository_package(url: str) -> str:
    """The likely name of the package at the top of a git repository."""
    path = urlsplit(url).path.partition("@")[0].strip("/").removesuffix(".git").lower()
    return _facts().repository.get(path) or path.rpartition("/")[2].replace("_", "-")


def requirement_for_import(module: str) -> str:
    """What supplies a module that build scripts import without declaring it. Never guessed: empty if unknown."""
    return _facts().build_import.get(module, "")


def is_stack_index(url: str) -> bool:
    return bool(_compiled(_facts().stack_index.globs).match(url.lower().rstrip("/") + "/"))


def is_build_folder(path: str) -> bool:
    return bool(_compiled(_facts().build_folder.globs).match(path + "/"))
