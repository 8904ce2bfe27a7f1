"""The [[packages]] of a pylock.toml, made from what rocmenv knows and read back."""

import hashlib
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from rocmenv.install.plan import Locked, files_of
from rocmenv.install.requesters import index_file
from rocmenv.install.wheel_store import StackFile, stored_name
from rocmenv.plan.recipe import LocalProject
from rocmenv.text import MASK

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
    place = {"path": str(wheel), "size": wheel.stat().st_size, "hashes": {"sha256": sha256 or sha256_of(wheel)}}
    return {"name": name, "version": version, **({"archive": place} if direct else {"wheels": [place]})}


def project_entry(project: LocalProject) -> Locked:
    """A repository's commit and an archive's hash are added by `rocmenv lock`."""
    url, _, fragment = project.location.partition("#")
    inside = {key: values[0] for key, values in parse_qs(fragment).items() if key == "subdirectory"}
    if url.startswith("git+"):
        return {"name": project.name, "vcs": {"type": "git", "url": url.removeprefix("git+"), **inside}}
    path = Path(project.location) if url.startswith("/") else local_path({"url": url})
    if path and not path.is_file():
        folder = path / inside.get("subdirectory", "")
        return {"name": project.name, "directory": {"path": str(folder), "editable": project.editable}}
    return {"name": project.name, "archive": {**({"path": str(path)} if path else {"url": url}), **inside}}


def with_note(entry: Locked, **note: object) -> Locked:
    """How to make its wheel again: `source` holds the keys that the wheel replaced, and `build` a BuildJob."""
    return entry | {"tool": {"rocmenv": note}} if note else entry


def note_of(entry: Locked) -> Locked:
    note: Locked = entry.get("tool", {}).get("rocmenv", {})
    return note


def local_path(place: Locked) -> Path | None:
    if "path" in place:
        return Path(place["path"])
    return Path(unquote(urlsplit(place["url"]).path)) if place["url"].startswith("file:") else None


def lost_its_token(place: Locked) -> bool:
    """No credential is ever written down, so such an address leads nowhere."""
    return MASK in place.get("url", "")


def missing_files(entry: Locked) -> list[Path]:
    return [path for path in map(local_path, files_of(entry)) if path and not path.is_file()]


def intact_hash(place: Locked) -> str:
    """Of a local file. Empty if it is gone, or is no longer the one that was installed."""
    path = local_path(place)
    digest = sha256_of(path) if path and path.is_file() else ""
    return digest if place.get("hashes", {}).get("sha256", digest) == digest else ""


def sha256_of(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(1 << 20):
            digest.update(block)
    return digest.hexdigest()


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
