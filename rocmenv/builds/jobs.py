"""Gives setup and `rocmenv build` a wheel, from the cache or by compiling it."""

from pathlib import Path

from msgspec import structs
from packaging.utils import canonicalize_name

from rocmenv.base.errors import RocmenvError
from rocmenv.base.requirements import parse_requirements
from rocmenv.base.results import Reporter
from rocmenv.builds.cache import Built, build_lock, builds_for, find_build, store_build
from rocmenv.builds.compile import compile_wheel
from rocmenv.builds.sources import SourceTree, given_source, recipe_source
from rocmenv.builds.toolchain import find_toolchain
from rocmenv.plan.bitsandbytes import BITSANDBYTES
from rocmenv.plan.builds import BuildSpec, build_spec, reject_unsupported, torch_tag
from rocmenv.plan.models import BuildRequest, Candidate, LocalProject, RequirementSet
from rocmenv.session import Session
from rocmenv.uv.pythons import installed_pythons


def check_toolchain(request: BuildRequest, candidate: Candidate, session: Session, python: Path | None = None) -> None:
    """Raise `toolchain-missing`, with all that is to be installed, unless the cache has the wheel."""
    spec = build_spec(request, candidate, session.catalog)
    reject_unsupported(spec)
    if not find_build(spec, recipe_source(spec, session).identity):
        # A Python that uv has yet to fetch comes with its headers.
        find_toolchain(spec, python or installed_pythons().get(spec.python), session)


def build_wheel(request: BuildRequest, candidate: Candidate, venv: Path, session: Session) -> Path:
    spec = build_spec(request, candidate, session.catalog)
    return obtain_wheel(spec, recipe_source(spec, session), venv, session)[0].wheel


def obtain_wheel(
    spec: BuildSpec, source: SourceTree, venv: Path, session: Session, *, rebuild: bool = False
) -> tuple[Built, bool]:
    """The wheel, and whether the cache had it. The venv, whose torch it is compiled against, is only read."""
    reject_unsupported(spec)
    with build_lock(spec, source.identity, session.reporter):
        if not rebuild and (built := find_build(spec, source.identity)):
            session.reporter.note(f"Reusing {built.wheel.name}, built earlier.")
            return built, True
        with compile_wheel(spec, source, venv, session) as (wheel, contents):
            return store_build(spec, source.identity, wheel, contents), False


def with_own_wheels(wanted: RequirementSet, candidate: Candidate, reporter: Reporter) -> RequirementSet:
    """Let the requirements use wheels that `rocmenv build` made.

    Asked for by name, a package gets its latest build. Asked for by path or URL, only a build of that very code.
    """
    found = builds_for(torch_tag(candidate.stack), candidate.python, candidate.kernel_targets)
    found = [built for built in found if built.name not in wanted.hashes]
    if not found:
        return wanted

    def wheel_for(name: str, location: str) -> str:
        builds = {built.identity: built for built in found if built.name == canonicalize_name(name)}
        if not builds or not (built := builds.get(_identity(location, reporter))):
            return location
        reporter.note(f"Reusing {built.filename}, built earlier.")
        return built.wheel.as_uri()

    def requirement(line: str) -> str:
        need = next(parse_requirements([line]), None)
        return line.replace(need.url, wheel_for(need.name, need.url)) if need and need.url else line

    def project(local: LocalProject) -> LocalProject:
        return local if local.editable else structs.replace(local, location=wheel_for(local.name, local.location))

    # The planner has already chosen, and told, where bitsandbytes comes from.
    latest = {built.name: built.wheel.parent.as_uri() for built in found if built.name != BITSANDBYTES}
    return structs.replace(
        wanted,
        requirements=tuple(map(requirement, wanted.requirements)),
        projects=tuple(map(project, wanted.projects)),
        find_links=(*wanted.find_links, *latest.values()),
    )


def _identity(location: str, reporter: Reporter) -> str:
    """The identity of the code at a path or URL. Empty if it cannot be read: the install will say why."""
    try:
        source = given_source(location, reporter)
    except RocmenvError:
        return ""
    return source.identity if source else ""
