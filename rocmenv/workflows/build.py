"""`rocmenv build`: one wheel, for an environment that already exists."""

import re
import shutil
from pathlib import Path

from msgspec import Struct, structs

from rocmenv.builds.given import given_source
from rocmenv.builds.inspection import glibc_allows
from rocmenv.builds.jobs import obtain
from rocmenv.builds.sources import Source, recipe_source
from rocmenv.builds.store import Built
from rocmenv.catalog.builds import VERSION
from rocmenv.catalog.catalog import Catalog
from rocmenv.errors import RocmenvError, UsageError
from rocmenv.names import canonical
from rocmenv.plan.bitsandbytes import wanted_library
from rocmenv.plan.build_order import Order, make_order
from rocmenv.plan.recipe import BuildJob
from rocmenv.plan.values import Candidate
from rocmenv.text import without_credentials
from rocmenv.workflows.build_environment import Environment, read_environment
from rocmenv.workflows.context import Context

ANY_SOURCE = "extension"  # the recipe for a source that has none of its own
_NAMED = re.compile(rf"(?P<name>\w[\w.-]*) *(?:== *v?(?P<version>{VERSION}))?")


class BuildRequest(Struct, frozen=True, kw_only=True):
    source: str
    venv: Path
    recipe: str = ""
    targets: tuple[str, ...] = ()
    glibc: str = ""  # the oldest on which the wheel must load
    out: Path | None = None
    rebuild: bool = False


class BuildResult(Struct, frozen=True, kw_only=True):
    wheel: Path
    name: str
    version: str
    sha256: str
    targets: tuple[str, ...]
    glibc: str
    cached: bool
    env: dict[str, str]  # what the package needs at run time


def build(request: BuildRequest, context: Context) -> BuildResult:
    environment = read_environment(request.venv, request.targets, context)
    order, source = _ordered(request, environment, context)
    if request.out:
        request.out.mkdir(parents=True, exist_ok=True)
    built, cached = obtain(order, source, request.venv.resolve(), context, rebuild=request.rebuild)
    _require_glibc(built, request.glibc)
    return BuildResult(
        wheel=_delivered(built.wheel, request.out),
        name=built.name,
        version=built.version,
        sha256=built.sha256,
        targets=built.contents.targets,
        glibc=built.contents.glibc,
        cached=cached,
        env=order.recipe.run_env,
    )


def _ordered(request: BuildRequest, environment: Environment, context: Context) -> tuple[Order, Source]:
    catalog, text = context.catalog, request.source.strip()
    named = _NAMED.fullmatch(text)
    if named and not request.recipe and (recipe := _recipes(catalog).get(canonical(named["name"]))):
        version = named["version"] or _version_in_use(recipe, environment, catalog)
        order = _order(recipe, version, environment.candidate, catalog)
        return order, recipe_source(order, context)
    source = given_source(text, context.progress, context.sources.mirrors)
    if not source:
        hint = f"Give a folder, an sdist, a git URL, or one of: {', '.join(_recipes(catalog).values())}."
        raise UsageError("unknown-source", f"There is no source {without_credentials(text)!r}.", hint)
    order = _order(request.recipe or _recipe_for(source, catalog), "", environment.candidate, catalog)
    return structs.replace(order, name=source.label, own_source=True), source


def _recipes(catalog: Catalog) -> dict[str, str]:
    return {canonical(name): name for name, recipe in catalog.builds.recipes.items() if recipe.package}


def _recipe_for(source: Source, catalog: Catalog) -> str:
    """A recipe serves every branch of its own repository."""
    url = source.label.partition("@")[0].rstrip("/").removesuffix(".git").lower()
    return next((name for name, recipe in catalog.builds.recipes.items() if recipe.git.lower() == url), ANY_SOURCE)


def _version_in_use(name: str, environment: Environment, catalog: Catalog) -> str:
    """The one that setup chose for this environment, and so the one that it would reuse."""
    recipe = catalog.builds.recipe(name)
    version = environment.chosen.get(recipe.package, "").partition("+")[0]
    return version if recipe.ref and ".dev" not in version else ""  # only a release has a tag


def _order(recipe: str, version: str, candidate: Candidate, catalog: Catalog) -> Order:
    library = ""
    if candidate.stack.hip and any(route.recipe == recipe for route in catalog.bitsandbytes.routes.values()):
        release = version or catalog.builds.recipe(recipe).version
        library = wanted_library(catalog.bitsandbytes, release, candidate.stack.hip)
    return make_order(BuildJob(recipe=recipe, version=version, library=library), candidate, catalog)


def _require_glibc(built: Built, oldest: str) -> None:
    if not glibc_allows(oldest, built.contents.glibc):
        summary = f"{built.wheel.name} needs glibc {built.contents.glibc}, so it would not load on {oldest}."
        hint = f"Build on a system or in a container whose glibc is {oldest} or older."
        raise RocmenvError("glibc-too-new", summary, hint)


def _delivered(wheel: Path, out: Path | None) -> Path:
    if not out or out.samefile(wheel.parent):
        return wheel
    draft = out / f".{wheel.name}.part"
    try:
        return Path(shutil.copyfile(wheel, draft)).replace(out / wheel.name)
    finally:
        draft.unlink(missing_ok=True)
