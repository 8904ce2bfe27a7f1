"""One resolution by uv, with a stub wheel for every package that it must not look for."""

import re
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import tomli
import tomli_w
from msgspec import Struct
from packaging.metadata import RawMetadata

from rocmenv.base.errors import RocmenvError
from rocmenv.base.files import scratch_folder, url_path
from rocmenv.base.platform import PLATFORM
from rocmenv.base.requirements import parse_requirements
from rocmenv.config.config import IndexConfig
from rocmenv.contents.wheels import stub_wheel
from rocmenv.indexes.client import IndexClient
from rocmenv.indexes.pages import IndexFile
from rocmenv.indexes.wheel_cache import StackFile
from rocmenv.install.resolution import Locked, Resolution, TargetPython, files_of, needs_build, run_isolated
from rocmenv.plan.profile import with_mirrors
from rocmenv.uv.runner import write_lines

DIRECT = ""  # in place of a requester's name


class Inputs(Struct, frozen=True, kw_only=True):
    requirements: tuple[str, ...]
    pinned: tuple[StackFile, ...]  # a requirement that these do not satisfy is a conflict
    imposed: tuple[StackFile, ...]  # these take the place of any version that is asked for
    absent: tuple[str, ...]  # dropped, swapped, built, or not yet taken from the stack's index
    preferences: Mapping[str, str]


def resolve(target: TargetPython, plan: Resolution, inputs: Inputs) -> list[Locked]:
    with scratch_folder() as scratch:
        output = scratch / "pylock.toml"
        preferred = [{"name": name, "version": version} for name, version in inputs.preferences.items()]
        output.write_text(lock_text(preferred), encoding="utf-8")
        _compile(target, plan, inputs, scratch, ["-o", output])
        entries: list[Locked] = tomli.loads(output.read_text(encoding="utf-8")).get("packages", [])
        return [with_absolute_paths(entry, scratch) for entry in entries]


def requesters(
    target: TargetPython, plan: Resolution, inputs: Inputs, entries: Sequence[Locked]
) -> dict[str, set[str]]:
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


def _compile(target: TargetPython, plan: Resolution, inputs: Inputs, scratch: Path, more: list[str | Path]) -> None:
    recipe = plan.recipe
    pinned, imposed = ([_line(file) for file in files] for files in (inputs.pinned, inputs.imposed))
    absent = [f"{name} @ {stub_wheel(name).as_uri()}" for name in inputs.absent]
    lists = {
        "-c": [*recipe.constraints, *plan.limits, *pinned],
        "--overrides": [*recipe.overrides, *imposed, *absent],
        "--excludes": [project.name for project in recipe.projects],
    }
    sources = target.uv.config
    write_lines(scratch / "requirements.in", _mirrored(inputs.requirements, sources))
    args: list[str | Path] = ["pip", "compile", "requirements.in", "--no-sources", "-q", *target.resolver_options]
    for option, lines in lists.items():
        args += [option, write_lines(scratch / f"{option.strip('-')}.txt", _mirrored(lines, sources))] if lines else []
    run_isolated(target, plan, [*args, *more], scratch, "resolving the packages")


def _mirrored(lines: Iterable[str], sources: IndexConfig) -> list[str]:
    """Files that are named by their URL. Git applies the mirrors itself, and a profile's lines already have them."""
    done = ["git+", *(replacement for _, replacement in sources.mirrors)]
    return [line if any(it in line for it in done) else with_mirrors([line], sources.mirrored)[0] for line in lines]


def _line(file: StackFile) -> str:
    return f"{file.name} @ {stub_wheel(file.name, file.version, file.requires, file.requires_python).as_uri()}"


def lock_text(entries: Sequence[Locked], **keys: object) -> str:
    return tomli_w.dumps({"lock-version": "1.0", "created-by": "rocmenv", **keys, "packages": entries})


def places_of(entry: Locked) -> list[Locked]:
    return [*files_of(entry), *(entry[kind] for kind in ("directory", "vcs") if kind in entry)]


def with_absolute_paths(entry: Locked, base: Path) -> Locked:
    for place in places_of(entry):
        if "path" in place:
            place["path"] = str((base / place["path"]).resolve())
    return entry


def confirmed(
    claimed: Mapping[str, set[str]], entries: Sequence[Locked], python: str, client: IndexClient
) -> dict[str, set[str]]:
    """A requester whose metadata is not at hand is believed."""
    names = set().union(*claimed.values())
    suspects = [entry for entry in entries if entry["name"] in names and not needs_build(entry)]
    with ThreadPoolExecutor(8) as pool:
        found = pool.map(lambda entry: _metadata(entry, client), suspects)
        metadata = {entry["name"]: known for entry, known in zip(suspects, found, strict=True) if known}
    asking = {
        name: {who for who in whos if who not in metadata or _asks(metadata[who], name, python)}
        for name, whos in claimed.items()
    }
    return {name: whos for name, whos in asking.items() if whos}


def _asks(metadata: RawMetadata, name: str, python: str) -> bool:
    # uv does respect extras, so any of them may be taken as given.
    stem = name.split("-")[0]
    needs = parse_requirements(line for line in metadata.get("requires_dist", ()) if line.lower().startswith(stem))
    return any(
        need.name == name and PLATFORM.applies(need, python, metadata.get("provides_extra", ())) for need in needs
    )


def _metadata(entry: Locked, client: IndexClient) -> RawMetadata | None:
    try:
        return client.metadata(index_file(entry, files_of(entry)[0]))
    except RocmenvError:
        return None


def index_file(entry: Locked, place: Locked) -> IndexFile:
    url = place.get("url") or Path(place["path"]).as_uri()
    return IndexFile(
        filename=Path(place.get("name") or url_path(url)).name,
        url=url,
        version=entry.get("version", ""),
        sha256=place.get("hashes", {}).get("sha256", ""),
        size=place.get("size", 0),
    )


def with_hashes(entry: Locked, hashes: Mapping[str, tuple[str, ...]]) -> Locked:
    """Only the files that match. uv then checks each download against the lock."""
    allowed = {value.lower() for value in hashes.get(entry["name"], ())}
    if not allowed or not files_of(entry):
        return entry

    def matches(place: Locked) -> bool:
        return any(f"{kind}:{digest}" in allowed for kind, digest in place.get("hashes", {}).items())

    narrowed = {key: value for key, value in entry.items() if key not in ("sdist", "archive") or matches(value)}
    if wheels := list(filter(matches, narrowed.pop("wheels", ()))):
        narrowed["wheels"] = wheels
    if not files_of(narrowed):
        summary = f"No file of {entry['name']} {entry.get('version', '')} for this Python has a hash that was listed."
        raise RocmenvError("hash-mismatch", summary, "Check the index, or regenerate the hashes for Linux.")
    return narrowed
