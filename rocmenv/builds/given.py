"""A source that the user names by its place: a folder, an sdist or a git URL."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import parse_qs, unquote, urlsplit

from rocmenv.builds.git import current_commits, fetch_commit
from rocmenv.builds.sources import Source, file_sha256, require_project, unpack
from rocmenv.errors import UsageError
from rocmenv.folders import cache_dir, data_dir
from rocmenv.git_access import Mirrors
from rocmenv.progress import Progress
from rocmenv.text import without_credentials

MAX_FILES = 200_000
MAX_BYTES = 8 << 30
_URL = re.compile(r"(?:git\+)?(?P<host>(?:https?|ssh|git|file)://(?:[^-/][^/]*)?)(?P<path>/[^@#]+)", re.IGNORECASE)
_SCP = re.compile(r"(?:git\+)?(?P<host>\w[\w.-]*@\w[\w.-]*:)(?P<path>[^-@#][^@#]*)")
_ENDING = re.compile(r"(?:@(?P<ref>[^#]*))?(?:#(?P<fragment>.*))?")
_ARCHIVES = (".whl", ".zip", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_MADE_AT_TOP = re.compile(r"build|dist")
_MADE = re.compile(r"__pycache__|\.\w+_cache|\.git|.*\.(egg-info|whl)")


def given_source(text: str, progress: Progress, mirrors: Mirrors = ()) -> Source | None:
    """None if it is neither a URL nor anything on the disk."""
    if text.startswith("file://") and "@" not in text and "#" not in text:
        text = unquote(urlsplit(text).path)
    path = Path(text).expanduser()
    if text and os.path.exists(path):
        return _folder(path.resolve()) if path.is_dir() else _file(path.resolve())
    found = _URL.match(text) or _SCP.match(text)
    ending = _ENDING.fullmatch(text, found.end()) if found else None
    if not found or not ending:
        return None
    if found["path"].partition("?")[0].endswith(_ARCHIVES):
        summary = f"{without_credentials(text)} is a file, not a git repository."
        raise UsageError("invalid-source", summary, "If it is an sdist, download it and give its path.")
    below = parse_qs(ending["fragment"] or "").get("subdirectory", [""])[0]
    return _repository(found["host"] + found["path"], ending["ref"] or "", below, progress, mirrors)


def _repository(url: str, ref: str, below: str, progress: Progress, mirrors: Mirrors) -> Source:
    if Path(below).is_absolute() or ".." in Path(below).parts:
        raise UsageError("invalid-source", f"{below} is not inside the repository.", "Correct #subdirectory=.")

    def place(folder: Path) -> Path:
        fetch_commit(url, ref, folder, progress, mirrors)
        return folder / below

    label = without_credentials(url) + (f"@{ref}" if ref else "")
    return Source(label, f"{current_commits(url, ref, progress, mirrors)} {below}", place)


def _file(path: Path) -> Source:
    if path.suffix in (".toml", ".py", ".cfg"):
        return _folder(path.parent)
    if not path.is_file():
        raise UsageError("invalid-source", f"{path} is not a regular file.", "Give a folder, an sdist or a git URL.")
    return Source(str(path), file_sha256(path), lambda folder: unpack(path, folder))


def _folder(root: Path) -> Source:
    require_project(root, str(root))
    files, digest = _limited(root), hashlib.sha256()
    for path in files:
        content = file_sha256(path) if path.is_file() else os.readlink(path)
        digest.update(os.fsencode(f"{path.relative_to(root)}\0{content}\0"))
    return Source(str(root), digest.hexdigest(), lambda folder: _copy(root, files, folder))


def _limited(root: Path) -> list[Path]:
    files, size = [], 0
    for path in _sources(root, root, {cache_dir().resolve(), data_dir().resolve()}):
        files.append(path)
        size += path.lstat().st_size
        if len(files) > MAX_FILES or size > MAX_BYTES:
            summary = f"{root} holds over {MAX_FILES} files or {MAX_BYTES >> 30} GiB, and a build works on a copy."
            raise UsageError("source-too-large", summary, f"Move the data out, or give git+{root.as_uri()}.")
    return files


def _sources(folder: Path, root: Path, own: set[Path]) -> Iterator[Path]:
    """Without environments, and without what earlier builds left: objects for another torch would be linked in."""
    for path in sorted(folder.iterdir()):
        made = _MADE.fullmatch(path.name) or (folder == root and _MADE_AT_TOP.fullmatch(path.name) and path.is_dir())
        if made or path in own or os.path.exists(path / "pyvenv.cfg"):
            continue
        if path.is_symlink() or path.is_file():
            yield path
        elif path.is_dir():
            yield from _sources(path, root, own)


def _copy(root: Path, files: list[Path], folder: Path) -> Path:
    for path in files:
        copy = folder / path.relative_to(root)
        copy.parent.mkdir(parents=True, exist_ok=True)
        if path.is_file():
            shutil.copy(path, copy)
        else:
            target = Path(os.path.realpath(path))
            copy.symlink_to(folder / target.relative_to(root) if target.is_relative_to(root) else target)
    # Versions often come from `git describe`, and some builds fetch their submodules.
    if (root / ".git").is_dir():
        shutil.copytree(root / ".git", folder / ".git", symlinks=True, ignore=shutil.ignore_patterns("lfs", "*.ipc"))
    return folder
