"""A lock's [tool.rocmenv]: what the standard has no key for. It names no place on the machine that wrote it."""

from collections.abc import Iterable
from typing import Annotated, Any

import tomli_w
from msgspec import NODEFAULT, Meta, Struct
from msgspec.structs import fields, replace

from rocmenv.catalog.app_format import App
from rocmenv.environment.receipt import Package
from rocmenv.install.markers import parsed
from rocmenv.install.wheel_store import StackFile
from rocmenv.plan.recipe import Recipe
from rocmenv.plan.values import BitsandbytesChoice, Candidate
from rocmenv.results import Change

FORMAT = 1
CHECKOUT = "${checkout}"  # stands for its path, in a variable's value


class Checkout(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    name: Annotated[str, Meta(pattern=r"^[^/\x00]+\Z")]
    path: str = ""  # left out unless it travels with the lock, or holds a locked project
    url: str = ""
    commit: Annotated[str, Meta(pattern=r"^[0-9a-f]*\Z")] = ""  # in a bundle, a hash of the copied files


class Tool(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    format: int
    gpus: tuple[str, ...]
    env: dict[Annotated[str, Meta(pattern=r"^[^=\x00]+\Z")], str]
    settings: dict[str, str] = {}  # the part of `env` that the catalog gave; setup chooses these anew
    build_env: dict[str, str] = {}  # for another installer's builds; rocmenv derives them
    stack: tuple[str, ...]  # the packages that came from the ROCm index
    mirrors: dict[str, str] = {}  # those through which the addresses were found
    python: Annotated[str, Meta(pattern=r"^(python/\w[\w.+-]*/bin/python[\w.]+)?\Z")] = ""  # a bundle's
    app: str = ""
    profile: App | None = None  # the user's own, whole
    checkout: Checkout | None = None
    # The rest lets `add` resolve again, and the guard be written.
    shim: Package | None = None
    spare: tuple[StackFile, ...] = ()
    bitsandbytes: BitsandbytesChoice = "auto"
    guard: bool = True
    guarded: tuple[str, ...] = ()  # besides the stack
    banned: tuple[str, ...] = ()
    limits: tuple[str, ...] = ()
    undeclared: tuple[tuple[str, str], ...] = ()  # an sdist, and what it needs to build but does not declare
    kept: tuple[str, ...] = ()  # carried over as installed, since the recipe cannot find them
    changes: tuple[Change, ...] = ()
    candidate: Candidate
    recipe: Recipe = Recipe()
    added: Recipe = Recipe()


def as_toml(table: Struct) -> str:
    return tomli_w.dumps(plain(table))


def plain(value: object) -> Any:
    """Data for TOML, less the keys that have their defaults."""
    if isinstance(value, Struct):
        pairs = ((field, getattr(value, field.name)) for field in fields(value))
        return {
            field.encode_name: plain(item)
            for field, item in pairs
            if item != (field.default if field.default_factory is NODEFAULT else field.default_factory())
        }
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return list(map(plain, value)) if isinstance(value, list | tuple) else value


def placeless(recipe: Recipe) -> Recipe:
    """The lock's packages say where the local files and projects are."""
    return replace(
        recipe,
        requirements=by_name(recipe.requirements),
        constraints=elsewhere(recipe.constraints),
        overrides=elsewhere(recipe.overrides),
        index_urls=elsewhere(recipe.index_urls),
        find_links=elsewhere(recipe.find_links),
        projects=tuple(replace(one, location="") if _is_local(one.location) else one for one in recipe.projects),
        env={},
    )


def by_name(lines: Iterable[str]) -> tuple[str, ...]:
    return tuple(filter(None, (_without_url(line) if _is_local(line) else line for line in lines)))


def elsewhere(lines: Iterable[str]) -> tuple[str, ...]:
    return tuple(line for line in lines if not _is_local(line))


def _without_url(line: str) -> str:
    for need in parsed([line]):
        need.url = None
        return str(need)
    return ""


def _is_local(text: str) -> bool:
    return text.startswith("/") or "file:/" in text.replace("git+file:", "")
