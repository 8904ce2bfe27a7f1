"""`rocmenv build`: one wheel, for an environment that already exists."""

import re
import shutil
from pathlib import Path

from msgspec import Struct, structs
from packaging.utils import canonicalize_name

from rocmenv.base.credentials import without_credentials
from rocmenv.base.errors import RocmenvError, UsageError, require_linux
from rocmenv.base.requirements import minor_of
from rocmenv.base.venv import Venv
from rocmenv.builds.cache import Built
from rocmenv.builds.compile import glibc_allows
from rocmenv.builds.jobs import obtain_wheel
from rocmenv.builds.sources import SourceTree, given_source, recipe_source
from rocmenv.catalog.builds import VERSION
from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.gpus import override_target
from rocmenv.catalog.stacks import Stack
from rocmenv.contents.distributions import read_distributions
from rocmenv.contents.models import Torch
from rocmenv.contents.torch import read_torch
from rocmenv.environment.receipt import Receipt, read_receipt
from rocmenv.plan.bitsandbytes import wanted_library
from rocmenv.plan.builds import BuildSpec, build_spec
from rocmenv.plan.models import BuildRequest, Candidate, Release
from rocmenv.plan.stacks import has_kernels
from rocmenv.session import Session

ANY_SOURCE = "extension"  # the recipe for a source that has none of its own
_NAMED = re.compile(rf"(?P<name>\w[\w.-]*) *(?:== *v?(?P<version>{VERSION}))?")


class BuildOptions(Struct, frozen=True, kw_only=True):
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


def build(options: BuildOptions, session: Session) -> BuildResult:
    """Compile a wheel for an environment's torch, or take it from the cache."""
    require_linux("compile extensions, since its recipes are for Linux's compilers")
    receipt = read_receipt(options.venv)
    candidate = _candidate_of(options.venv, receipt, options.targets, session)
    spec, source = _spec_and_source(options, candidate, receipt, session)
    if options.out:
        options.out.mkdir(parents=True, exist_ok=True)
    built, cached = obtain_wheel(spec, source, options.venv.resolve(), session, rebuild=options.rebuild)
    _require_glibc(built, options.glibc)
    return BuildResult(
        wheel=_copy_to(built.wheel, options.out),
        name=built.name,
        version=built.version,
        sha256=built.sha256,
        targets=built.contents.targets,
        glibc=built.contents.glibc,
        cached=cached,
        env=spec.recipe.run_env,
    )


def _spec_and_source(
    options: BuildOptions, candidate: Candidate, receipt: Receipt | None, session: Session
) -> tuple[BuildSpec, SourceTree]:
    catalog, text = session.catalog, options.source.strip()
    named = _NAMED.fullmatch(text)
    if named and not options.recipe and (recipe := _recipes(catalog).get(canonicalize_name(named["name"]))):
        version = named["version"] or _version_in_use(recipe, receipt, catalog)
        spec = _spec(recipe, version, candidate, catalog)
        return spec, recipe_source(spec, session)
    source = given_source(text, session.reporter, session.config.mirrors)
    if not source:
        hint = f"Give a folder, an sdist, a git URL, or one of: {', '.join(_recipes(catalog).values())}."
        raise UsageError("unknown-source", f"There is no source {without_credentials(text)!r}.", hint)
    spec = _spec(options.recipe or _recipe_for(source, catalog), "", candidate, catalog)
    return structs.replace(spec, name=source.label, own_source=True), source


def _recipes(catalog: Catalog) -> dict[str, str]:
    return {canonicalize_name(name): name for name, recipe in catalog.builds.recipes.items() if recipe.package}


def _recipe_for(source: SourceTree, catalog: Catalog) -> str:
    """The recipe of the source's repository, whichever branch it is on, or else the general one."""
    url = source.label.partition("@")[0].rstrip("/").removesuffix(".git").lower()
    return next((name for name, recipe in catalog.builds.recipes.items() if recipe.git.lower() == url), ANY_SOURCE)


def _version_in_use(name: str, receipt: Receipt | None, catalog: Catalog) -> str:
    """The version that setup chose for this environment, and so the one that it would reuse."""
    recipe = catalog.builds.recipe(name)
    installed = {package.name: package.version for package in receipt.packages} if receipt else {}
    version = installed.get(recipe.package, "").partition("+")[0]
    return version if recipe.ref and ".dev" not in version else ""  # only a release has a tag


def _spec(recipe: str, version: str, candidate: Candidate, catalog: Catalog) -> BuildSpec:
    library = ""
    if candidate.stack.hip and any(route.recipe == recipe for route in catalog.bitsandbytes.routes.values()):
        release = version or catalog.builds.recipe(recipe).version
        library = wanted_library(catalog.bitsandbytes, release, candidate.stack.hip)
    return build_spec(BuildRequest(recipe=recipe, version=version, library=library), candidate, catalog)


def _require_glibc(built: Built, oldest: str) -> None:
    if not glibc_allows(oldest, built.contents.glibc):
        summary = f"{built.wheel.name} needs glibc {built.contents.glibc}, so it would not load on {oldest}."
        hint = f"Build on a system or in a container whose glibc is {oldest} or older."
        raise RocmenvError("glibc-too-new", summary, hint)


def _copy_to(wheel: Path, out: Path | None) -> Path:
    if not out or out.samefile(wheel.parent):
        return wheel
    draft = out / f".{wheel.name}.part"
    try:
        return Path(shutil.copyfile(wheel, draft)).replace(out / wheel.name)
    finally:
        draft.unlink(missing_ok=True)


def _candidate_of(venv: Path, receipt: Receipt | None, targets: tuple[str, ...], session: Session) -> Candidate:
    """The stack, Python and targets to build for. The installed torch counts, even where pip has replaced it."""
    site = Venv(venv).site_packages
    stack = _stack(read_torch(site, read_distributions(site)), receipt, venv, session)
    if uncovered := [target for target in targets if stack.targets and not has_kernels(stack, target)]:
        session.reporter.note(
            f"torch {stack.name} has no kernels for {', '.join(uncovered)}. "
            "Under HSA_OVERRIDE_GFX_VERSION a GPU needs code for the override's target, not its own."
        )
    return Candidate(
        release=Release(name=""),
        stack=stack,
        python=Venv(venv).python_version,
        kernel_targets=targets or (receipt.candidate.kernel_targets if receipt else _targets_here(session)),
    )


def _stack(torch: Torch | None, receipt: Receipt | None, venv: Path, session: Session) -> Stack:
    recorded = [receipt.candidate.stack] if receipt else []
    if recorded and not recorded[0].torch:
        return recorded[0]
    if not torch or not torch.hip:
        summary = f"{venv} has no ROCm build of torch" + (f": its torch is {torch.version}." if torch else ".")
        raise RocmenvError("no-rocm-torch", summary, "Make one with `rocmenv setup pytorch`, and name it with --env.")
    known = (stack for stack in (*recorded, *session.catalog.stacks) if stack.name == torch.version)
    return next(known, None) or _uncatalogued(torch, session.catalog.stacks[0])


def _uncatalogued(torch: Torch, model: Stack) -> Stack:
    """A stack for a torch from a vendor's image or from source. It has no known SDK, so the system's ROCm compiles."""
    hip = minor_of(torch.hip)
    release = torch.version.partition("+")[0]
    return structs.replace(model, torch=release, rocm=hip, local=f"rocm{hip}", hip=hip, layout="bundled", targets=())


def _targets_here(session: Session) -> tuple[str, ...]:
    machine = session.machine
    if not machine.selected:
        raise UsageError("no-gpu", "There is no AMD GPU here to build for.", "Name the targets with --gpu gfxNNNN.")
    override = override_target(machine.variables.get("HSA_OVERRIDE_GFX_VERSION", ""))
    return tuple(override or gpu.gfx for gpu in machine.selected)
