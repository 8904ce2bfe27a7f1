"""Reads a user's lock: names its first mistake by key, and gives its addresses as this machine reaches them."""

from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path

from msgspec.structs import replace
from packaging.pylock import Pylock, PylockValidationError

from rocmenv.base.credentials import without_credentials
from rocmenv.base.errors import UsageError
from rocmenv.base.text import convert, read_toml
from rocmenv.catalog.profiles import validate_profile
from rocmenv.catalog.rules import Rules
from rocmenv.config.config import IndexConfig
from rocmenv.install.compile import places_of
from rocmenv.install.resolution import Locked, files_of
from rocmenv.locks.entries import tool_table
from rocmenv.locks.format import Lock, lock_from, tool_of
from rocmenv.plan.models import BuildRequest
from rocmenv.plan.profile import with_mirrors
from rocmenv.session import Session

Mistake = tuple[str, str]  # the key, and what is wrong with it


def checked_lock(path: Path, rules: Rules) -> Lock:
    data = read_toml(path)
    tool = tool_of(data, path)
    _require_standard(data, path)
    for number, entry in enumerate(data["packages"]):
        _require_note(entry, f"packages[{number}].tool.rocmenv", path)
    if tool.profile:
        validate_profile(tool.profile, path)
    lock = lock_from(data, tool, path)
    for key, problem in (*_repeated(lock), *_against_stack(lock, rules)):
        raise _invalid(path, key, problem)
    return lock


def _invalid(path: Path, key: str, problem: str) -> UsageError:
    hint = "Correct that key, or write the lock again with `rocmenv lock`."
    return UsageError("invalid-entry", f"{path}: {key}: {problem.rstrip('.')}.", hint)


def _require_standard(data: Locked, path: Path, key: str = "") -> None:
    try:
        Pylock.from_dict(data)
    except PylockValidationError as error:
        raise _invalid(path, key or error.context or "lock-version", error.message) from error


def _require_note(entry: Locked, key: str, path: Path) -> None:
    note = convert(tool_table(entry), dict[str, Locked], path, key)
    if "build" in note:
        convert(note["build"], BuildRequest, path, f"{key}.build")
    if "source" in note:
        packages = [{"name": entry["name"], **note["source"]}]
        _require_standard({"lock-version": "1.0", "created-by": "", "packages": packages}, path, f"{key}.source")


def _repeated(lock: Lock) -> Iterator[Mistake]:
    seen = set()
    for number, entry in enumerate(lock.packages):
        if entry["name"] in seen:
            yield f"packages[{number}].name", f"{entry['name']} is listed twice"
        seen.add(entry["name"])


def _against_stack(lock: Lock, rules: Rules) -> Iterator[Mistake]:
    tool, candidate = lock.tool, lock.tool.candidate
    numbers = {entry["name"]: number for number, entry in enumerate(lock.packages)}
    for name in tool.stack:
        if name not in numbers:
            yield "tool.rocmenv.stack", f"{name} is not among the packages"
        elif problem := _unfit_for_stack(lock.packages[numbers[name]], lock, rules):
            yield f"packages[{numbers[name]}]", problem
    kernels = candidate.kernel_targets
    if bool(tool.gpus) != bool(kernels) or not (candidate.override or set(tool.gpus) <= set(kernels)):
        yield "tool.rocmenv.gpus", f"the wheels were chosen for {', '.join(kernels) or 'the CPU'}"


def _unfit_for_stack(entry: Locked, lock: Lock, rules: Rules) -> str:
    name, files, stack = entry["name"], files_of(entry), lock.tool.candidate.stack
    if len(files) != 1 or "sha256" not in files[0]["hashes"] or "version" not in entry:
        return f"{name} is part of the stack, so it needs a version and one file, with its sha256"
    if name == "torch" and stack.local and entry["version"] != stack.name:
        return f"torch {entry['version']} is not the stack's {stack.name}"
    filename = files[0].get("url", files[0].get("path", "")).rpartition("/")[2]
    return f"{filename} is a CUDA build" if rules.is_cuda_url(filename) else ""


def with_mirrored_urls(lock: Lock, session: Session) -> Lock:
    """A mirror's password goes only to uv: the stack's addresses are written into the guard."""
    tool, bare = lock.tool, session.index.transport.remember_credentials
    reroute = partial(_rerouted, session.config, tool.mirrors.items())
    for entry in lock.packages:
        for place in (*places_of(entry), *places_of(tool_table(entry).get("source", {}))):
            if "url" in place:
                place["url"] = bare(reroute(place["url"])) if entry["name"] in tool.stack else reroute(place["url"])
    spare = tuple(replace(file, url=bare(reroute(file.url))) for file in tool.spare)
    recipe = replace(tool.recipe, requirements=with_mirrors(tool.recipe.requirements, reroute))
    return replace(lock, tool=replace(tool, spare=spare, recipe=recipe))


def unmirrored(url: str, mirrors: Collection[tuple[str, str]]) -> str:
    backwards = tuple((without_credentials(mirror), prefix) for prefix, mirror in mirrors)
    return IndexConfig(mirrors=backwards).mirrored(without_credentials(url))


def _rerouted(sources: IndexConfig, used: Collection[tuple[str, str]], url: str) -> str:
    """A mirror of the catalog's address also replaces the mirror that the lock's maker used for it."""
    for known_as in (url, unmirrored(url, used)):
        if (found := sources.mirrored(known_as)) != known_as:
            return found
    return url
