"""One resolution by uv, with a stand-in for every package that it must not look for."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import tomli
import tomli_w
from msgspec import Struct

from rocmenv.install.isolation import run_isolated
from rocmenv.install.plan import Locked, Plan, files_of
from rocmenv.install.stand_ins import stand_in
from rocmenv.install.target import Target
from rocmenv.install.uv import scratch_folder, write_lines
from rocmenv.install.wheel_store import StackFile
from rocmenv.plan.app_recipe import with_mirrors
from rocmenv.settings import Sources

DIRECT = ""  # in place of a requester's name


class Inputs(Struct, frozen=True, kw_only=True):
    requirements: tuple[str, ...]
    pinned: tuple[StackFile, ...]  # a requirement that these do not satisfy is a conflict
    imposed: tuple[StackFile, ...]  # these take the place of any version that is asked for
    absent: tuple[str, ...]  # dropped, swapped, built, or not yet taken from the stack's index
    preferences: Mapping[str, str]


def resolve(target: Target, plan: Plan, inputs: Inputs) -> list[Locked]:
    with scratch_folder() as scratch:
        output = scratch / "pylock.toml"
        preferred = [{"name": name, "version": version} for name, version in inputs.preferences.items()]
        output.write_text(lock_text(preferred), encoding="utf-8")
        _compile(target, plan, inputs, scratch, ["-o", output])
        entries: list[Locked] = tomli.loads(output.read_text(encoding="utf-8")).get("packages", [])
        return [with_absolute_paths(entry, scratch) for entry in entries]


def requesters(target: Target, plan: Plan, inputs: Inputs, entries: Sequence[Locked]) -> dict[str, set[str]]:
    """Who asks for each package. A lock does not say, so the same resolution is repeated from uv's cache."""
    with scratch_folder() as scratch:
        output = scratch / "annotated.txt"
        write_lines(output, [f"{entry['name']}=={entry['version']}" for entry in entries if "version" in entry])
        # uv does not cache what it reads of a wheel that is named by its URL.
        by_url = any(entry.get("archive", {}).get("url", "").startswith("http") for entry in entries)
        offline = [] if by_url else ["--offline"]
        _compile(target, plan, inputs, scratch, ["-o", output, "--annotation-style", "line", *offline])
        lines = re.findall(r"(?m)^([\w.-]+).* # via (.*)", output.read_text(encoding="utf-8"))
    return {name: set(_sources(via)) for name, via in lines}


def _sources(via: str) -> Iterable[str]:
    for source in via.split(", "):
        if source.startswith("-r "):
            yield DIRECT
        elif re.fullmatch(r"\w[\w.-]*", source):
            yield source


def _compile(target: Target, plan: Plan, inputs: Inputs, scratch: Path, more: list[str | Path]) -> None:
    recipe = plan.recipe
    pinned, imposed = ([_line(file) for file in files] for files in (inputs.pinned, inputs.imposed))
    absent = [f"{name} @ {stand_in(name).as_uri()}" for name in inputs.absent]
    lists = {
        "-c": [*recipe.constraints, *plan.limits, *pinned],
        "--overrides": [*recipe.overrides, *imposed, *absent],
        "--excludes": [project.name for project in recipe.projects],
    }
    sources = target.uv.sources
    write_lines(scratch / "requirements.in", _mirrored(inputs.requirements, sources))
    args: list[str | Path] = ["pip", "compile", "requirements.in", "--no-sources", "-q", *target.resolver_options]
    for option, lines in lists.items():
        args += [option, write_lines(scratch / f"{option.strip('-')}.txt", _mirrored(lines, sources))] if lines else []
    run_isolated(target, plan, [*args, *more], scratch, "resolving the packages")


def _mirrored(lines: Iterable[str], sources: Sources) -> list[str]:
    """Files that are named by their URL. Git applies the mirrors itself, and a profile's lines already have them."""
    done = ["git+", *(replacement for _, replacement in sources.mirrors)]
    return [line if any(it in line for it in done) else with_mirrors([line], sources.mirrored)[0] for line in lines]


def _line(file: StackFile) -> str:
    return f"{file.name} @ {stand_in(file.name, file.version, file.requires, file.requires_python).as_uri()}"


def lock_text(entries: Sequence[Locked], **keys: object) -> str:
    return tomli_w.dumps({"lock-version": "1.0", "created-by": "rocmenv", **keys, "packages": entries})


def places_of(entry: Locked) -> list[Locked]:
    return [*files_of(entry), *(entry[kind] for kind in ("directory", "vcs") if kind in entry)]


def with_absolute_paths(entry: Locked, base: Path) -> Locked:
    for place in places_of(entry):
        if "path" in place:
            place["path"] = str((base / place["path"]).resolve())
    return entry
