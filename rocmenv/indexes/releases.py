"""An application's releases, and an index's builds of torch, newest first."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name
from packaging.version import Version

from rocmenv.base.credentials import without_credentials
from rocmenv.base.errors import UsageError
from rocmenv.base.platform import PLATFORM
from rocmenv.indexes.client import IndexClient
from rocmenv.indexes.pages import IndexFile

_VERSIONS_SHOWN = 8


class ReleaseMetadata(Struct, frozen=True):
    name: str
    version: str
    requires_python: str
    requires_dist: tuple[str, ...]
    provides_extra: tuple[str, ...]


def releases(client: IndexClient, name: str, specifier: str = "", as_of: str = "") -> Iterator[ReleaseMetadata]:
    """A package's matching releases, newest first. Each one's metadata is fetched only when it is reached.

    With `as_of`, they are those from before that time, if any of them matches.
    """
    wanted = parse_specifier(specifier)
    files = client.ordinary_files(name)
    if not files:
        summary = f"There is no package named {name} on {without_credentials(client.config.index_url)}."
        raise UsageError("unknown-application", summary, "Check the spelling. `rocmenv profiles` lists known ones.")
    older = [file for file in files if file.uploaded <= as_of] if as_of else []
    chosen = choose_releases(older, wanted) or choose_releases(files, wanted)
    if not chosen:
        newest = ", ".join(file.version for file in choose_releases(files, SpecifierSet())[:_VERSIONS_SHOWN])
        hint = f"The newest are {newest}." if newest else "All of its releases are yanked, or for other systems."
        raise UsageError("unknown-version", f"No release for Linux matches {name}{wanted}.", hint)
    return (read_release(client, name, file) for file in chosen)


def choose_releases(files: Sequence[IndexFile], wanted: SpecifierSet) -> list[IndexFile]:
    """One file for each release. As with pip, a yanked one needs an exact pin, and a pre-release a lack of others."""
    pinned = any(part.operator in ("==", "===") and not part.version.endswith(".*") for part in wanted)
    usable = (file for file in files if (file.suits_platform or not file.is_wheel) and (pinned or not file.yanked))
    best = {Version(file.version): file for file in sorted(usable, key=_preference)}
    matching = list(wanted.filter(best)) or list(wanted.filter(best, prereleases=True))
    return [best[version] for version in sorted(matching, reverse=True)]


def wheels_for(python: str, files: Iterable[IndexFile]) -> list[IndexFile]:
    """The wheels of final releases that install on this Python."""
    final = (file for file in files if not (file.yanked or Version(file.version).is_prerelease))
    return [file for file in final if PLATFORM.supports(file.wheel_tags, python)]


def _preference(file: IndexFile) -> tuple[bool, bool, bool, str]:
    return not file.yanked, file.is_wheel, file.has_metadata, file.filename


def parse_specifier(text: str) -> SpecifierSet:
    try:
        return SpecifierSet(text)
    except InvalidSpecifier as error:
        hint = "Write it like ==1.2.3 or >=1.2,<2."
        raise UsageError("invalid-version", f"{text!r} is not a version specifier.", hint) from error


def read_release(client: IndexClient, name: str, file: IndexFile) -> ReleaseMetadata:
    metadata = client.metadata(file)
    return ReleaseMetadata(
        name=canonicalize_name(name),
        version=file.version,
        requires_python=metadata.get("requires_python") or file.requires_python,
        requires_dist=tuple(metadata.get("requires_dist", ())),
        provides_extra=tuple(canonicalize_name(extra) for extra in metadata.get("provides_extra", ())),
    )


class TorchBuild(NamedTuple):
    version: str  # with its local part
    pythons: tuple[str, ...]  # oldest first, as "3.12"; free-threaded builds are left out


def torch_builds(client: IndexClient, index_url: str) -> tuple[TorchBuild, ...]:
    """An index's builds of torch for this platform, newest first. `index_url` is already mirrored."""
    minors: dict[str, set[int]] = defaultdict(set)
    for file in client.files(index_url, "torch"):
        for tag in file.wheel_tags:
            if not file.yanked and PLATFORM.supports([tag]) and (abi := re.fullmatch(r"cp3(\d+)m?", tag.abi)):
                minors[file.version].add(int(abi[1]))
    return tuple(
        TorchBuild(version, tuple(f"3.{minor}" for minor in sorted(minors[version])))
        for version in sorted(minors, key=_age, reverse=True)
    )


def _age(version: str) -> tuple[Version, list[int]]:
    # PEP 440 would put +rocm10.1 below +rocm7.2.
    public, _, local = version.partition("+")
    return Version(public), [int(number) for number in re.findall(r"\d+", local)]
