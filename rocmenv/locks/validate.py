"""Reads a user's lock: names its first mistake by key, and gives its addresses as this machine reaches them."""

from collections.abc import Collection, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from msgspec.structs import replace
from packaging.pylock import Package, Pylock, PylockValidationError

from rocmenv.base.credentials import without_credentials
from rocmenv.base.errors import UsageError
from rocmenv.base.text import convert, read_toml
from rocmenv.catalog.profiles import validate_profile
from rocmenv.catalog.rules import Rules
from rocmenv.config.config import IndexConfig
from rocmenv.install.lockfile import address_of, files_of, map_addresses, version_of
from rocmenv.locks.entries import source_of, tool_table, with_source
from rocmenv.locks.format import Lock, read_metadata
from rocmenv.plan.models import BuildRequest
from rocmenv.plan.profile import with_mirrors
from rocmenv.session import Session

Mistake = tuple[str, str]  # the key, and what is wrong with it


def read_valid_lock(path: Path, rules: Rules) -> Lock:
    data = read_toml(path)
    tool = read_metadata(data, path)
    packages = _parse_packages(data, path)
    for number, package in enumerate(packages):
        _validate_tool_table(package, f"packages[{number}].tool.rocmenv", path)
    if tool.profile:
        validate_profile(tool.profile, path)
    lock = Lock(tuple(packages), tool).resolved_from(path.parent)
    for key, problem in _mistakes(lock, rules):
        raise _invalid(path, key, problem)
    return lock


def _invalid(path: Path, key: str, problem: str) -> UsageError:
    hint = "Correct that key, or write the lock again with `rocmenv lock`."
    return UsageError("invalid-package", f"{path}: {key}: {problem.rstrip('.')}.", hint)


def _parse_packages(data: dict[str, Any], path: Path, key: str = "") -> Sequence[Package]:
    try:
        return Pylock.from_dict(data).packages
    except PylockValidationError as error:
        raise _invalid(path, key or error.context or "lock-version", error.message) from error


def _validate_tool_table(package: Package, key: str, path: Path) -> None:
    table = convert(tool_table(package), dict[str, dict[str, Any]], path, key)
    if "build" in table:
        convert(table["build"], BuildRequest, path, f"{key}.build")
    if "source" in table:
        packages = [{"name": package.name, **table["source"]}]
        _parse_packages({"lock-version": "1.0", "created-by": "", "packages": packages}, path, f"{key}.source")


def _mistakes(lock: Lock, rules: Rules) -> Iterator[Mistake]:
    tool, candidate = lock.tool, lock.tool.candidate
    numbers: dict[str, int] = {}
    for number, package in enumerate(lock.packages):
        if numbers.setdefault(package.name, number) != number:
            yield f"packages[{number}].name", f"{package.name} is listed twice"
    for name in tool.stack:
        if name not in numbers:
            yield "tool.rocmenv.stack", f"{name} is not among the packages"
        elif problem := _unfit_for_stack(lock.packages[numbers[name]], lock, rules):
            yield f"packages[{numbers[name]}]", problem
    kernels = candidate.kernel_targets
    if bool(tool.gpus) != bool(kernels) or not (candidate.override or set(tool.gpus) <= set(kernels)):
        yield "tool.rocmenv.gpus", f"the wheels were chosen for {', '.join(kernels) or 'the CPU'}"


def _unfit_for_stack(package: Package, lock: Lock, rules: Rules) -> str:
    name, files, stack = package.name, files_of(package), lock.tool.candidate.stack
    if len(files) != 1 or "sha256" not in files[0].hashes or not package.version:
        return f"{name} is part of the stack, so it needs a version and one file, with its sha256"
    if name == "torch" and stack.local and version_of(package) != stack.name:
        return f"torch {package.version} is not the stack's {stack.name}"
    filename = address_of(files[0]).rpartition("/")[2]
    return f"{filename} is a CUDA build" if rules.is_cuda_url(filename) else ""


def with_mirrored_urls(lock: Lock, session: Session) -> Lock:
    """The lock with its URLs as this machine reaches them.

    A mirror's password goes only to uv: the stack's addresses are written into the guard.
    """
    tool, bare = lock.tool, session.index.transport.remember_credentials
    reroute = partial(_rerouted, session.config, tool.mirrors.items())

    def mirrored(package: Package) -> Package:
        if source := source_of(package):
            package = with_source(package, mirrored(source))
        package = map_addresses(package, "url", reroute)
        return map_addresses(package, "url", bare) if package.name in tool.stack else package

    spare = tuple(replace(file, url=bare(reroute(file.url))) for file in tool.spare)
    recipe = replace(tool.recipe, requirements=with_mirrors(tool.recipe.requirements, reroute))
    return Lock(tuple(map(mirrored, lock.packages)), replace(tool, spare=spare, recipe=recipe))


def unmirrored(url: str, mirrors: Collection[tuple[str, str]]) -> str:
    backwards = tuple((without_credentials(mirror), prefix) for prefix, mirror in mirrors)
    return IndexConfig(mirrors=backwards).mirrored(without_credentials(url))


def _rerouted(config: IndexConfig, used: Collection[tuple[str, str]], url: str) -> str:
    """The URL at this machine's mirror, which also replaces the mirror that the lock's maker used for it."""
    for known_as in (url, unmirrored(url, used)):
        if (found := config.mirrored(known_as)) != known_as:
            return found
    return url
