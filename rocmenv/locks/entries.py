"""The [[packages]] of a pylock.toml, from what rocmenv resolved or an installer recorded."""

from collections.abc import Iterable
from pathlib import Path
from urllib.parse import parse_qs

import msgspec

from rocmenv.base.credentials import MASK
from rocmenv.base.errors import NetworkError
from rocmenv.base.files import file_sha256, url_path
from rocmenv.contents.distributions import Distribution
from rocmenv.contents.wheels import repack, tag_of
from rocmenv.indexes.wheel_cache import StackFile, stored_name
from rocmenv.install.compile import index_file
from rocmenv.install.resolution import Locked, files_of
from rocmenv.plan.models import LocalProject
from rocmenv.session import Session

ORIGINS = ("sdist", "archive", "vcs")  # of a package that has to be built


def file_entry(name: str, version: str, filename: str, url: str, sha256: str, size: int) -> Locked:
    place: Locked = {"name": filename, "url": url, "hashes": {"sha256": sha256} if sha256 else {}}
    place |= {"size": size} if size else {}
    return {
        "name": name,
        "version": version,
        **({"wheels": [place]} if filename.endswith(".whl") else {"sdist": place}),
    }


def wheel_entry(name: str, version: str, wheel: Path, sha256: str = "", *, direct: bool = False) -> Locked:
    """A `direct` one is recorded by its installer as coming from no index, so no index's release replaces it."""
    place = {"path": str(wheel), "size": wheel.stat().st_size, "hashes": {"sha256": sha256 or file_sha256(wheel)}}
    return {"name": name, "version": version, **({"archive": place} if direct else {"wheels": [place]})}


def project_entry(project: LocalProject) -> Locked:
    """A repository's commit and an archive's hash are added by `rocmenv lock`."""
    url, _, fragment = project.location.partition("#")
    inside = {key: values[0] for key, values in parse_qs(fragment).items() if key == "subdirectory"}
    if url.startswith("git+"):
        return {"name": project.name, "vcs": {"type": "git", "url": url.removeprefix("git+"), **inside}}
    path = Path(project.location) if url.startswith("/") else artifact_path({"url": url})
    if path and not path.is_file():
        folder = path / inside.get("subdirectory", "")
        return {"name": project.name, "directory": {"path": str(folder), "editable": project.editable}}
    return {"name": project.name, "archive": {**({"path": str(path)} if path else {"url": url}), **inside}}


def with_tool_table(entry: Locked, **note: object) -> Locked:
    """How to make its wheel again: `source` holds the keys that the wheel replaced, and `build` a BuildJob."""
    return entry | {"tool": {"rocmenv": note}} if note else entry


def tool_table(entry: Locked) -> Locked:
    note: Locked = entry.get("tool", {}).get("rocmenv", {})
    return note


def artifact_path(place: Locked) -> Path | None:
    if "path" in place:
        return Path(place["path"])
    return url_path(place["url"]) if place["url"].startswith("file:") else None


def lost_its_token(place: Locked) -> bool:
    """No credential is ever written down, so such an address leads nowhere."""
    return MASK in place.get("url", "")


def missing_files(entry: Locked) -> list[Path]:
    return [path for path in map(artifact_path, files_of(entry)) if path and not path.is_file()]


def intact_hash(place: Locked) -> str:
    """Of a local file. Empty if it is gone, or is no longer the one that was installed."""
    path = artifact_path(place)
    digest = file_sha256(path) if path and path.is_file() else ""
    return digest if place.get("hashes", {}).get("sha256", digest) == digest else ""


def stack_file(entry: Locked, place: Locked) -> StackFile:
    file = index_file(entry, place)
    return StackFile(
        name=entry["name"],
        version=file.version,
        filename=file.filename,
        url=file.url,
        sha256=file.sha256,
        size=file.size,
        stored=stored_name(file.url, file.sha256),
    )


def _direct_url(found: Distribution) -> Locked:
    return msgspec.json.decode((found.path / "direct_url.json").read_bytes(), type=Locked) if found.direct_url else {}


def with_commit(entry: Locked, found: Distribution) -> Locked:
    return _direct_entry(found) if "vcs" in entry and "vcs_info" in _direct_url(found) else entry


def entry_of(found: Distribution, session: Session) -> Locked:
    if found.direct_url:
        return _direct_entry(found)
    try:
        files = [file for file in session.index.ordinary_files(found.name) if file.version == found.version]
    except NetworkError:
        files = []
    tags = _expanded(tag_of(found.path).split("-")) if files and (found.path / "WHEEL").exists() else set()
    for file in files:
        if file.is_wheel and tags & _expanded(file.tags):
            return file_entry(found.name, file.version, file.filename, file.url, file.sha256, file.size)
    return installed_wheel_entry(found)


def _expanded(tags: Iterable[str]) -> set[tuple[str, str, str]]:
    pythons, abis, platforms = (part.split(".") for part in tags)
    return {(python, abi, platform) for python in pythons for abi in abis for platform in platforms}


def _direct_entry(found: Distribution) -> Locked:
    origin = _direct_url(found)
    url, vcs, inside = origin["url"], origin.get("vcs_info"), origin.get("subdirectory")
    if vcs:
        place = {"type": vcs["vcs"], "url": url, "commit-id": vcs["commit_id"]}
        return {
            "name": found.name,
            "version": found.version,
            "vcs": place | ({"subdirectory": inside} if inside else {}),
        }
    location, path = f"{url}#subdirectory={inside}" if inside else url, artifact_path(origin)
    editable = origin.get("dir_info", {}).get("editable", False)
    if path and not (editable and path.is_dir()):
        return installed_wheel_entry(found)  # the file or the folder may have changed since
    entry = project_entry(LocalProject(name=found.name, location=location, editable=editable))
    return entry if editable else entry | {"version": found.version}


def installed_wheel_entry(found: Distribution, wheel: Path | None = None, sha256: str = "") -> Locked:
    direct = found.direct_url is not None
    return wheel_entry(found.name, found.version, wheel or repack(found), sha256, direct=direct)
