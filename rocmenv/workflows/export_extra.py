"""What the `rocm` extra must say, for uv to arrive at a resolution of rocmenv's."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.version import Version

from rocmenv.base.credentials import without_credentials
from rocmenv.base.errors import UsageError
from rocmenv.base.platform import PLATFORM
from rocmenv.base.requirements import parse_requirements
from rocmenv.environment.guard import UV_NOTE
from rocmenv.indexes.wheel_cache import StackFile
from rocmenv.install.lockfile import files_of, index_file, needs_build
from rocmenv.install.resolution import Resolution
from rocmenv.plan.packages import decide
from rocmenv.projects.managers import EXTRA
from rocmenv.projects.pyproject import read_metadata
from rocmenv.projects.rocm_extra import RocmExtra, sources_of
from rocmenv.session import Session

_LINUX = "sys_platform == 'linux' and platform_machine == 'x86_64'"


def _own_needs(folder: Path) -> Iterator[str]:
    metadata = read_metadata(folder)
    extras = (need for needs in metadata.extras.values() for need in needs)
    return (need for need in (*metadata.dependencies, *metadata.constraints, *extras) if isinstance(need, str))


def stub_versions(resolution: Resolution, folder: Path, session: Session) -> dict[str, str]:
    """The packages to leave out, each with a version that satisfies those that ask for it."""
    changes = [it for it in resolution.changes if it.action != "translate"]
    ruled = {
        *resolution.banned,
        *session.catalog.rules.triton_names,
        *(it.package for it in changes if it.action == "build"),
    }
    names = {it.package for it in changes if it.package in ruled} - {file.name for file in resolution.stack}
    askers = {asker for it in changes if it.package in names for asker in it.required_by}
    wheels = (it for it in resolution.locked if it.name in askers and it.wheels and not needs_build(it))
    metadata = (session.index.metadata(index_file(package, files_of(package)[0])) for package in wheels)
    lines = [line for each in metadata for line in each.get("requires_dist", ())]
    needs = [need for need in parse_requirements([*lines, *_own_needs(folder)]) if need.name in names]
    return {name: _satisfying([need.specifier for need in needs if need.name == name]) for name in sorted(names)}


def _satisfying(specifiers: list[SpecifierSet]) -> str:
    """Its label keeps uv from preferring that version for those who install the real package."""
    named = {
        Version(clause.version.removesuffix(".*")) for each in specifiers for clause in each if clause.operator != "==="
    }
    choices = [*map(str, sorted(named)), *(f"{version.base_version}.0.1" for version in sorted(named)), "0"]
    best = max(choices, key=lambda version: sum(each.contains(version, prereleases=True) for each in specifiers))
    return best if "+" in best else f"{best}+absent"


def rocm_extra(
    resolution: Resolution,
    stubs: Collection[str],
    project: dict[str, Any],
    uv: dict[str, Any],
    session: Session,
) -> RocmExtra:
    candidate, files = resolution.candidate, {file.name: file for file in resolution.stack}
    decisions = decide(session.catalog, candidate)
    marker = _LINUX + (f" and python_version >= '{floor}'" if (floor := python_floor(resolution, project)) else "")
    indexes = {name: (name in decisions and decisions[name].index) or candidate.stack.index for name in files}
    tied = {name for name, source in sources_of(uv) if not source.keys() & {"extra", "group"}}
    swaps = [decisions[name] for name in stubs if name in decisions and not decisions[name].from_stack_index]
    present = {package.name for package in resolution.locked}
    lines = [
        *(f"{name}=={file.version}" for name, file in files.items()),
        *(swap.replacement for swap in swaps if swap.replacement),
        *(str(limit) for limit in parse_requirements(resolution.limits) if limit.name in present),
        *stubs,
    ]
    # The extra names each of the SDK's wheels itself, so `rocm` need only offer the extras that torch asks of it.
    sdk = {"name": "rocm", "provides-extras": ["libraries", "devel", "device-all"]}
    has_sdist = "rocm" in files and not files["rocm"].filename.endswith(".whl")
    return RocmExtra(
        requirements=tuple(f"{line}; {marker}" for line in dict.fromkeys(lines)),
        indexes={name: without_credentials(url) for name, url in indexes.items()},
        urls={name: _wheel_urls(files[name], indexes[name], resolution, session) for name in files if name in tied},
        stubs=tuple(stubs),
        sdk_metadata={"name": "rocm", "version": files["rocm"].version} | sdk if has_sdist else {},
        target=candidate.kernel_targets[0],
        note=UV_NOTE if "rocm-sdk-core" in files else "",
    )


def python_floor(resolution: Resolution, project: dict[str, Any]) -> str:
    """The stack's oldest Python, if the project allows an older one: uv would find no lock for that."""
    oldest = min(resolution.candidate.stack.pythons, key=Version)
    allowed = SpecifierSet(project.get("requires-python", f">={oldest}"))
    return oldest if any(f"3.{minor}.99" in allowed for minor in range(Version(oldest).minor)) else ""


def _wheel_urls(file: StackFile, index: str, resolution: Resolution, session: Session) -> dict[str, str]:
    """A package's wheel for each Python, by marker. The markers cover every Python, or uv would find no lock."""
    found = [it for it in session.index.files(session.config.mirrored(index), file.name) if it.version == file.version]
    pythons = sorted(resolution.candidate.stack.pythons, key=Version)
    wheels = {python: it for python in pythons for it in found if PLATFORM.supports(it.wheel_tags, python)}
    urls = {}
    for python, wheel in wheels.items():
        lower = [f"python_version >= '{python}'"] if python != next(iter(wheels)) else []
        upper = [f"python_version < '{newer}'" for newer in wheels if Version(newer) > Version(python)][:1]
        digest = f"#sha256={wheel.sha256}" if wheel.sha256 else ""  # spares `uv lock` the download
        urls[" and ".join([*lower, *upper]) or _LINUX] = _without_mirror(wheel.url, session) + digest
    return urls


def _without_mirror(url: str, session: Session) -> str:
    url = without_credentials(url)
    mirrors = ((prefix, without_credentials(mirror)) for prefix, mirror in session.config.mirrors)
    plain = (prefix + url.removeprefix(mirror) for prefix, mirror in mirrors if url.startswith(mirror))
    return min(plain, key=len, default=url)


def require_no_cuda_pins(
    project: dict[str, Any], uv: dict[str, Any], resolution: Resolution, stubs: Collection[str]
) -> None:
    """Refuse what holds for every extra, and that this one therefore cannot replace."""
    versions = {file.name: file.version for file in resolution.stack}
    overrides = [line for line in uv.get("override-dependencies", ()) if isinstance(line, str)]
    lines = [*project.get("dependencies", ()), *uv.get("constraint-dependencies", ())]

    def on_linux(lines: Iterable[str]) -> Iterator[Requirement]:
        needs = (need for need in parse_requirements(lines) if need.name in versions or need.name in stubs)
        return (need for need in needs if PLATFORM.applies(need, resolution.candidate.python))

    fixed = [
        *(str(need) for need in on_linux(overrides)),
        *(str(need) for need in on_linux(lines) if need.url),
        *(
            str(need)
            for need in on_linux(lines)
            if need.name in versions and not need.specifier.contains(versions[need.name], prereleases=True)
        ),
        *(
            f"the source of {name}"
            for name, source in sources_of(uv)
            if (name in versions or name in stubs) and not source.keys() & {"extra", "group", "index"}
        ),
    ]
    if fixed:
        summary = f"uv would apply {', '.join(fixed)} to the `{EXTRA}` extra too, and then find no solution."
        hint = (
            "Ask for it by name, with no label such as +cu128, or move it into an extra. `rocmenv setup` needs neither."
        )
        raise UsageError("pinned-to-cuda", summary, hint)
