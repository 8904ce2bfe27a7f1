"""The [[packages]] of a pylock.toml, from what rocmenv resolved or an installer recorded."""

import contextlib
import os
from dataclasses import replace
from pathlib import Path
from typing import Any
from urllib.parse import parse_qs, unquote

from packaging.direct_url import DirectUrl
from packaging.pylock import Package, PackageArchive, PackageDirectory, PackageSdist, PackageVcs, PackageWheel
from packaging.tags import parse_tag
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from rocmenv.base.credentials import MASK
from rocmenv.base.errors import NetworkError, NotOnIndexError, RocmenvError
from rocmenv.base.files import file_sha256, url_path
from rocmenv.contents.distributions import Distribution
from rocmenv.contents.wheels import repack, tag_of
from rocmenv.indexes.pages import IndexFile
from rocmenv.indexes.wheel_cache import StackFile
from rocmenv.install.lockfile import File, cached_file, files_of, from_table, index_file, to_table
from rocmenv.plan.models import LocalProject
from rocmenv.session import Session


def _package(name: str, version: str = "", **source: Any) -> Package:
    try:
        return Package(name=canonicalize_name(name), version=Version(version) if version else None, **source)
    except InvalidVersion:
        summary = f"{name} has the version {version!r}, which no installer would take from a lock."
        raise RocmenvError("cannot-keep", summary, "Uninstall it, or install another version.") from None


def from_index(name: str, file: IndexFile | StackFile) -> Package:
    hashes, size = {"sha256": file.sha256} if file.sha256 else {}, file.size or None
    keys: dict[str, Any] = {"name": file.filename, "url": file.url, "size": size, "hashes": hashes}
    if file.filename.endswith(".whl"):
        return _package(name, file.version, wheels=[PackageWheel(**keys)])
    if file.filename.endswith(".zip"):  # of wheels
        return _package(name, file.version, archive=PackageArchive(url=file.url, size=size, hashes=hashes))
    return _package(name, file.version, sdist=PackageSdist(**keys))


def from_wheel(name: str, version: str, wheel: Path, sha256: str = "", *, direct: bool = False) -> Package:
    """A local wheel. An installer records a `direct` one as from no index, so no index's release replaces it."""
    size, hashes = wheel.stat().st_size, {"sha256": sha256 or file_sha256(wheel)}
    if direct:
        return _package(name, version, archive=PackageArchive(path=str(wheel), size=size, hashes=hashes))
    return _package(name, version, wheels=[PackageWheel(path=str(wheel), size=size, hashes=hashes)])


def from_project(project: LocalProject) -> Package:
    """A folder, a repository or an archive. `rocmenv lock` adds the commit or the hash."""
    url, _, fragment = project.location.partition("#")
    inside = parse_qs(fragment)["subdirectory"][0] if "subdirectory" in parse_qs(fragment) else None
    if url.startswith("git+"):
        vcs = {"type": "git", "url": url.removeprefix("git+"), "subdirectory": inside}
        return _package(project.name, vcs=from_table(vcs, PackageVcs))
    path = Path(project.location) if os.path.isabs(url) else _file_url_path(url)
    if path and not path.is_file():
        directory = PackageDirectory(path=str(path / (inside or "")), editable=project.editable)
        return _package(project.name, directory=directory)
    archive = PackageArchive(
        url=None if path else url, path=str(path) if path else None, hashes={}, subdirectory=inside
    )
    return _package(project.name, archive=archive)


def from_installed(found: Distribution, session: Session) -> Package:
    """An installed package: from its recorded origin, else from an index that has its wheel, else packed up again."""
    if origin := found.direct_url:
        return _from_origin(found, origin)
    try:
        files = [file for file in session.index.ordinary_files(found.name) if file.version == found.version]
    except NetworkError:
        files = []
    tags = parse_tag(tag_of(found.path)) if (found.path / "WHEEL").exists() else frozenset()
    same = next((file for file in files if tags & file.wheel_tags), None)
    return from_index(found.name, same) if same else as_wheel(found)


def from_adopted(found: Distribution, index: str, session: Session) -> Package:
    """A package of an adopted stack: at the address that it came from, else on the stack's index, else packed up."""
    origin, files = found.direct_url, []
    if origin and origin.dir_info and origin.dir_info.editable:
        summary = f"{found.name} runs from its source folder, so there is no wheel of it to lock."
        raise RocmenvError("cannot-keep", summary, "Install it from a wheel, and adopt the venv anew.")
    if origin and origin.archive_info and origin.url.startswith("http") and origin.url.endswith(".whl"):
        sha256, filename = (origin.archive_info.hashes or {}).get("sha256", ""), unquote(origin.url.rpartition("/")[2])
        if sha256:  # without it, the whole wheel would have to be downloaded
            return from_index(
                found.name,
                StackFile(name=found.name, version=found.version, filename=filename, url=origin.url, sha256=sha256),
            )
    if index and not origin and (found.path / "WHEEL").exists():
        with contextlib.suppress(NetworkError, NotOnIndexError):
            tags, listed = (
                parse_tag(tag_of(found.path)),
                session.index.files(session.config.mirrored(index), found.name),
            )
            files = [file for file in listed if file.version == found.version and tags & file.wheel_tags]
    return from_index(found.name, files[0]) if files else from_wheel(found.name, found.version, repack(found))


def _from_origin(found: Distribution, origin: DirectUrl) -> Package:
    url, inside = origin.url, origin.subdirectory or None
    if vcs := origin.vcs_info:
        repository = PackageVcs(type=vcs.vcs, url=url, commit_id=vcs.commit_id, subdirectory=inside)
        return _package(found.name, found.version, vcs=repository)
    path, editable = _file_url_path(url), bool(origin.dir_info and origin.dir_info.editable)
    if path and not (editable and path.is_dir()):
        return as_wheel(found)  # the file or the folder may have changed since
    location = f"{url}#subdirectory={inside}" if inside else url
    package = from_project(LocalProject(name=found.name, location=location, editable=editable))
    return package if editable else _package(found.name, found.version, archive=package.archive, vcs=package.vcs)


def as_wheel(found: Distribution, wheel: Path | None = None, sha256: str = "") -> Package:
    """An installed package as a local wheel. Without `wheel`, its files are packed up again."""
    return from_wheel(found.name, found.version, wheel or repack(found), sha256, direct=bool(found.direct_url))


def with_commit(package: Package, found: Distribution) -> Package:
    """A repository's package, at the commit that is installed. Any other is returned as it is."""
    origin = found.direct_url if package.vcs else None
    return _from_origin(found, origin) if origin and origin.vcs_info else package


def tool_table(package: Package) -> dict[str, Any]:
    """How to make its wheel again: `source` holds the keys that the wheel replaced, and `build` a BuildRequest."""
    table: dict[str, Any] = (package.tool or {}).get("rocmenv", {})
    return table


def with_tool_table(package: Package, **table: object) -> Package:
    return replace(package, tool={"rocmenv": tool_table(package) | table}) if table else package


def source_of(package: Package) -> Package | None:
    """What its wheel was built from, where the lock says."""
    source = tool_table(package).get("source")
    return from_table({"name": package.name, **source}) if source else None


def with_source(package: Package, source: Package) -> Package:
    kept = {key: value for key, value in to_table(source).items() if key in ("version", "sdist", "archive", "vcs")}
    return with_tool_table(package, source=kept)


def local_path(file: File) -> Path | None:
    return Path(file.path) if file.path else _file_url_path(file.url or "")


def _file_url_path(url: str) -> Path | None:
    return url_path(url) if url.startswith("file:") else None


def lost_its_token(file: File) -> bool:
    """Whether its URL leads nowhere, since no credential is ever written down."""
    return MASK in (file.url or "")


def missing_files(package: Package) -> list[Path]:
    return [path for path in map(local_path, files_of(package)) if path and not path.is_file()]


def intact_hash(file: File) -> str:
    """A local file's sha256. Empty if it is gone, or is no longer the one that was installed."""
    path = local_path(file)
    digest = file_sha256(path) if path and path.is_file() else ""
    return digest if file.hashes.get("sha256", digest) == digest else ""


def stack_file(package: Package, file: File) -> StackFile:
    return cached_file(package.name, index_file(package, file))
