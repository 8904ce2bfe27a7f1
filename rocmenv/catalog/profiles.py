"""Loads and validates application profiles: one TOML file each, under apps/ in a catalog folder."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from msgspec import Struct, structs
from msgspec.structs import replace
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from rocmenv.base.errors import UsageError
from rocmenv.base.text import convert, read_text, read_toml
from rocmenv.catalog.load import SHIPPED
from rocmenv.catalog.profile_schema import (
    Checkout,
    Conditional,
    File,
    Install,
    Profile,
    ProfileCheck,
    ProfileLimits,
    Route,
    When,
)

PLACEHOLDER = re.compile(r"\$\{([a-z_]+)\}")
PLACEHOLDERS = ("env", "venv", "checkout", "version", "python", "python_tag", "torch", "rocm", "targets", "extra")
_TARGET_GLOB = re.compile(r"cpu|\*|gfx[0-9a-f*?\[\]!-]+")

Mistakes = Iterator[tuple[str, str]]  # key, problem


def profile_name(typed: str) -> str:
    """`LLaMA-Factory`, `llama_factory` and `llama.factory` are one name."""
    return re.sub(r"[\W_]+", "-", typed.lower()).strip("-")


def load_apps(folders: tuple[Path, ...]) -> "Profiles":
    return Profiles(folders)


def load_profile_file(path: Path) -> Profile:
    return _layered([path])


def find_profile(profiles: Mapping[str, Profile], reference: str) -> Profile | None:
    """By a profile's name, or the path of its file."""
    return load_profile_file(Path(reference)) if reference.lower().endswith(".toml") else profiles.get(reference)


class Profiles(Mapping[str, Profile]):
    """A profile is parsed when it is asked for. A later folder adds profiles, or replaces top-level keys."""

    def __init__(self, folders: tuple[Path, ...]) -> None:
        self._paths: dict[str, list[Path]] = {}
        self._loaded: dict[str, Profile] = {}
        for folder in folders:
            for path in sorted(folder.glob("apps/[!.]*.toml")):
                self._paths.setdefault(profile_name(path.stem), []).append(path)

    def __getitem__(self, typed: str) -> Profile:
        name = profile_name(typed)
        if name not in self._paths:
            name = self._aliases[name]
        if name not in self._loaded:
            self._loaded[name] = _layered(self._paths[name])
        return self._loaded[name]

    def __iter__(self) -> Iterator[str]:
        return iter(sorted(self._paths))

    def __len__(self) -> int:
        return len(self._paths)

    @cached_property
    def _aliases(self) -> dict[str, str]:
        return {alias: name for name, paths in self._paths.items() for path in paths for alias in _aliases_in(path)}


def _aliases_in(path: Path) -> list[str]:
    try:
        return [profile_name(alias) for alias in convert(read_toml(path).get("aliases", []), list[str], path)]
    except UsageError:
        return []  # reported when that profile is asked for; it must not block every other name


def _layered(paths: list[Path]) -> Profile:
    keys: dict[str, Any] = {}
    read_from = [str(path.absolute()) for path in paths]
    for path in paths:
        keys |= read_toml(path)
        app = convert({"name": profile_name(path.stem)} | keys | {"read_from": read_from}, Profile, path)
        validate_profile(app, path)
    return replace(app, checks=tuple(_whole(check, place, paths) for place, check in enumerate(app.checks)))


def _whole(check: ProfileCheck, place: int, paths: list[Path]) -> ProfileCheck:
    """With its includes, each from beside the profile or else from those that are shipped."""
    folders = [*(path.parent / "include" for path in reversed(paths)), SHIPPED / "apps" / "include"]
    texts = []
    for name in check.include:
        found = next((file for folder in folders if (file := folder / f"{name}.py").is_file()), None)
        if found is None:
            raise validation_error(paths[-1], f"check[{place}].include", f"there is no {folders[0] / name}.py")
        texts.append(read_text(found))
    return replace(check, script="\n\n".join([*texts, check.script]))


def validate_profile(app: Profile, path: Path) -> None:
    for where, table in _tables(app, ""):
        for key, problem in _mistakes(table):
            raise validation_error(path, where + key, problem)


def reject_unknown_builds(app: Profile, known: Callable[[], Collection[str]]) -> None:
    """Apart from the rest, since the recipes are another file of the catalog, read only if they are needed."""
    for where, table in _tables(app, ""):
        for place, name in enumerate(table.builds if isinstance(table, Install) else ()):
            if name not in known():
                problem = f"`{name}` is not one of the recipes {', '.join(sorted(known()))}"
                raise validation_error(Path(app.read_from[-1]), f"{where}builds[{place}]", problem)


def validation_error(path: Path, key: str, problem: str) -> UsageError:
    return UsageError(
        "invalid-entry",
        f"{path}: {key}: {problem}.",
        "Correct that key. `rocmenv profiles NAME` gives the files of examples.",
    )


def _tables(table: Struct, where: str) -> Iterator[tuple[str, Struct]]:
    yield where, table
    for key, value in _items(table):
        if isinstance(value, Struct):
            yield from _tables(value, f"{where}{key}.")


def _items(table: Struct) -> Iterator[tuple[str, object]]:
    for key, value in zip(table.__struct_encode_fields__, structs.astuple(table), strict=True):
        if isinstance(value, tuple):
            yield from ((f"{key}[{place}]", item) for place, item in enumerate(value))
        elif isinstance(value, dict):
            yield from ((f"{key}.{name}", item) for name, item in value.items())
        else:
            yield key, value


def _mistakes(table: Struct) -> Mistakes:
    for key, value in _items(table):
        if isinstance(value, str) and value and (problem := _problem(table, re.split(r"[.\[]", key)[0], value)):
            yield key, problem
    if isinstance(table, Route) and table.package and table.checkout:
        yield "checkout", "give either `package` or `checkout`"
    if isinstance(table, Profile):
        yield from _app_mistakes(table)


def _app_mistakes(app: Profile) -> Mistakes:
    if app.when != When():
        yield "when", "a whole profile has no condition; use `needs`, or a variant"
    for key, names in ("variant", [v.name for v in app.variants]), ("check", [c.id for c in app.checks]):
        yield from ((f"{key}[{n}]", f"`{name}` is used twice") for n, name in enumerate(names) if name in names[:n])
    for key, value in _items(app):
        if key.endswith("[0]") and isinstance(value, Conditional) and value.otherwise:
            yield f"{key}.otherwise", "there is no entry above it"
    for place, file in enumerate(app.files):
        if file.path.startswith("${checkout}") and not any(route.checkout for route in (app, *app.variants)):
            yield f"file[{place}].path", "this profile has no checkout"


def _problem(table: Struct, key: str, text: str) -> str:
    if isinstance(table, ProfileCheck):
        return ""  # a script is run as it stands
    if unknown := [name for name in PLACEHOLDER.findall(text) if name not in PLACEHOLDERS]:
        return f"unknown placeholder ${{{unknown[0]}}}; there are {', '.join(PLACEHOLDERS)}"
    if isinstance(table, When | ProfileLimits) and key in ("version", "python", "torch", "rocm", "system_rocm"):
        return _specifier_problem(text)
    if isinstance(table, Route) and key == "versions":
        return _specifier_problem(text)
    if isinstance(table, When | ProfileLimits) and key in ("gpus", "targets") and not _TARGET_GLOB.fullmatch(text):
        return f"`{text}` is not a target or a glob, such as gfx1100 or gfx11*"
    if isinstance(table, Install) and key in ("requirements", "constraints", "overrides", "from_stack_index"):
        return _requirement_problem(text)
    if isinstance(table, Install) and key == "without_dependencies":
        return _requirement_problem(text) if "@" in text else f"`{text}` is not of the form name @ URL"
    if isinstance(table, Route) and key == "package" and not re.fullmatch(r"[A-Za-z0-9]([\w.-]*[A-Za-z0-9])?", text):
        return f"`{text}` is not a package name; versions go in `constraints`"
    if isinstance(table, File) and key == "path":
        inside = text.startswith(("${venv}/", "${checkout}/")) and ".." not in text.split("/")
        return "" if inside else "the path must lie under ${venv}/ or ${checkout}/"
    if isinstance(table, Checkout) and key.endswith("requirements") and (text[0] == "/" or ".." in text.split("/")):
        return "the path must lie inside the checkout"
    return ""


def _specifier_problem(text: str) -> str:
    try:
        SpecifierSet(text)
    except InvalidSpecifier:
        return f"`{text}` is not a version specifier, such as >=2.4,<2.10 or ==3.12.*"
    return ""


def _requirement_problem(text: str) -> str:
    try:
        Requirement(PLACEHOLDER.sub("0", text))
    except InvalidRequirement:
        return f"`{text}` is not a requirement, such as numpy>=2 or name @ URL"
    return ""


def recorded_profile(profiles: Mapping[str, Profile], reference: str) -> Profile | None:
    """The profile that a receipt names, unless its file has been deleted since."""
    is_gone = "/" in reference and not Path(reference).exists()
    return find_profile(profiles, reference) if reference and not is_gone else None
