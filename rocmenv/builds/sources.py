"""Where a build's code comes from: a recipe, a folder, an sdist or a git URL. A build works on a copy."""

import hashlib
import os
import re
import shutil
import tarfile
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from string import Template
from typing import NamedTuple
from urllib.parse import parse_qs

from packaging.version import Version

from rocmenv.base.credentials import without_credentials
from rocmenv.base.errors import NotOnIndexError, UsageError
from rocmenv.base.files import cache_dir, data_dir, file_sha256, url_path
from rocmenv.base.results import Reporter
from rocmenv.base.venv import Venv
from rocmenv.indexes.download import download
from rocmenv.indexes.git import Mirrors, current_commits, fetch_commit
from rocmenv.plan.builds import BuildSpec
from rocmenv.projects.entries import ARCHIVES
from rocmenv.session import Session

PROJECT_FILES = ("pyproject.toml", "setup.py")

MAX_FILES = 200_000
MAX_BYTES = 8 << 30
_URL = re.compile(r"(?:git\+)?(?P<host>(?:https?|ssh|git|file)://(?:[^-/][^/]*)?)(?P<path>/[^@#]+)", re.IGNORECASE)
_SCP = re.compile(r"(?:git\+)?(?P<host>\w[\w.-]*@\w[\w.-]*:)(?P<path>[^-@#][^@#]*)")
_ENDING = re.compile(r"(?:@(?P<ref>[^#]*))?(?:#(?P<fragment>.*))?")
_MADE_AT_TOP = re.compile(r"build|dist")
_MADE = re.compile(r"__pycache__|\.\w+_cache|\.git|.*\.(egg-info|whl)")


class SourceTree(NamedTuple):
    label: str  # for people; holds no credentials
    identity: str  # differs whenever the code does; holds no credentials
    place: Callable[[Path], Path]  # puts the code in a new folder, and gives the project's root there


def recipe_source(spec: BuildSpec, session: Session) -> SourceTree:
    """The sdist or git commit that a recipe names. Its identity needs no network: a release never changes."""
    recipe = spec.recipe
    pin = recipe.pins.get(recipe.version, "")
    label = f"{recipe.package} {recipe.version}"
    if not recipe.git:
        return SourceTree(label, f"{label} {pin}", lambda folder: unpack(_download_sdist(spec, pin, session), folder))
    ref = pin or Template(recipe.ref).safe_substitute(version=recipe.version)
    if not ref:
        hint = f"It can build {', '.join(recipe.pins)}."
        raise UsageError("unknown-version", f"The recipe does not know the commit of {label}.", hint)

    def place(folder: Path) -> Path:
        fetch_commit(session.config.mirrored(recipe.git), ref, folder, session.reporter, session.config.mirrors)
        return folder

    return SourceTree(label, ref if pin else f"{without_credentials(recipe.git)}@{ref}", place)


def unpack(archive: Path, folder: Path) -> Path:
    try:
        if zipfile.is_zipfile(archive):
            shutil.unpack_archive(archive, folder, "zip")
        else:
            with tarfile.open(archive) as tar:
                tar.extraction_filter = getattr(tarfile, "data_filter", None)  # Debian 12's Python has none
                tar.extractall(folder)
    except (tarfile.TarError, zipfile.BadZipFile, EOFError) as error:
        cause = str(error).splitlines()[0].rstrip(":")
        summary = f"Cannot unpack {archive.name}: {cause}."
        raise UsageError("invalid-source", summary, "Give an sdist, a project's folder or a git URL.") from error
    entries = list(folder.glob("*"))
    return entries[0] if len(entries) == 1 and entries[0].is_dir() else folder


def require_project(root: Path, label: str) -> None:
    if not any((root / name).is_file() for name in PROJECT_FILES):
        summary = f"{label} has no {' or '.join(PROJECT_FILES)}."
        raise UsageError("invalid-source", summary, "Give the folder that `pip install` would be given.")


def _download_sdist(spec: BuildSpec, pin: str, session: Session) -> Path:
    name, version = spec.recipe.package, spec.recipe.version
    for file in session.index.ordinary_files(name):
        if not file.is_wheel and Version(file.version) == Version(version):
            path = cache_dir() / "builds" / "sdists" / file.filename
            download(session.index, file.url, path, sha256=pin or file.sha256, reporter=session.reporter)
            return path
    summary = f"The index has no source distribution of {name} {version}."
    raise NotOnIndexError("no-source", summary, "Check the version, or give `rocmenv build` a checkout and --recipe.")


def given_source(text: str, reporter: Reporter, mirrors: Mirrors = ()) -> SourceTree | None:
    """The folder, sdist or git URL that the user gave. None if it is neither a URL nor anything on the disk."""
    if text.startswith("file://") and "@" not in text and "#" not in text:
        text = str(url_path(text))
    path = Path(text).expanduser()
    if text and os.path.exists(path):
        return _folder_source(path.resolve()) if path.is_dir() else _file_source(path.resolve())
    found = _URL.match(text) or _SCP.match(text)
    ending = _ENDING.fullmatch(text, found.end()) if found else None
    if not found or not ending:
        return None
    if found["path"].partition("?")[0].endswith(ARCHIVES):
        summary = f"{without_credentials(text)} is a file, not a git repository."
        raise UsageError("invalid-source", summary, "If it is an sdist, download it and give its path.")
    below = parse_qs(ending["fragment"] or "").get("subdirectory", [""])[0]
    return _git_source(found["host"] + found["path"], ending["ref"] or "", below, reporter, mirrors)


def _git_source(url: str, ref: str, below: str, reporter: Reporter, mirrors: Mirrors) -> SourceTree:
    if Path(below).is_absolute() or ".." in Path(below).parts:
        raise UsageError("invalid-source", f"{below} is not inside the repository.", "Correct #subdirectory=.")

    def place(folder: Path) -> Path:
        fetch_commit(url, ref, folder, reporter, mirrors)
        return folder / below

    label = without_credentials(url) + (f"@{ref}" if ref else "")
    return SourceTree(label, f"{current_commits(url, ref, reporter, mirrors)} {below}", place)


def _file_source(path: Path) -> SourceTree:
    if path.suffix in (".toml", ".py", ".cfg"):
        return _folder_source(path.parent)
    if not path.is_file():
        raise UsageError("invalid-source", f"{path} is not a regular file.", "Give a folder, an sdist or a git URL.")
    return SourceTree(str(path), file_sha256(path), lambda folder: unpack(path, folder))


def _folder_source(root: Path) -> SourceTree:
    require_project(root, str(root))
    files, digest = _list_files(root), hashlib.sha256()
    for path in files:
        content = file_sha256(path) if path.is_file() else os.readlink(path)
        digest.update(os.fsencode(f"{path.relative_to(root)}\0{content}\0"))
    return SourceTree(str(root), digest.hexdigest(), lambda folder: _copy(root, files, folder))


def _list_files(root: Path) -> list[Path]:
    files, size = [], 0
    for path in _walk(root, root, {cache_dir().resolve(), data_dir().resolve()}):
        files.append(path)
        size += path.lstat().st_size
        if len(files) > MAX_FILES or size > MAX_BYTES:
            summary = f"{root} holds over {MAX_FILES} files or {MAX_BYTES >> 30} GiB, and a build works on a copy."
            raise UsageError("source-too-large", summary, f"Move the data out, or give git+{root.as_uri()}.")
    return files


def _walk(folder: Path, root: Path, own: set[Path]) -> Iterator[Path]:
    """A project's files, without venvs or what earlier builds left: objects for another torch would be linked in."""
    for path in sorted(folder.iterdir()):
        made = _MADE.fullmatch(path.name) or (folder == root and _MADE_AT_TOP.fullmatch(path.name) and path.is_dir())
        if made or path in own or Venv(path).is_venv:
            continue
        if path.is_symlink() or path.is_file():
            yield path
        elif path.is_dir():
            yield from _walk(path, root, own)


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
