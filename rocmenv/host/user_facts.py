"""What the user's shell, library path and folders do to ROCm. The home folder is written as `~`."""

import os
import re
import shutil
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from msgspec import Struct

from rocmenv.errors import UsageError
from rocmenv.host import sysfs
from rocmenv.host.system import rocm_version
from rocmenv.text import read_text

_SHELL_FILES = (
    "/etc/environment", "/etc/profile", "/etc/profile.d/*", "/etc/bash.bashrc", "/etc/bashrc", "/etc/zsh/z*",
    "/etc/environment.d/*", "~/.config/environment.d/*", "~/.pam_environment", "~/.profile", "~/.bash_profile",
    "~/.bash_login", "~/.bashrc", "~/.bashrc.d/*", "~/.zshenv", "~/.zprofile", "~/.zshrc", "~/.cshrc", "~/.tcshrc",
    "~/.config/fish/config.fish", "~/.config/fish/conf.d/*", "~/.config/fish/fish_variables",
    "$VIRTUAL_ENV/bin/activate", "$CONDA_PREFIX/etc/conda/activate.d/*",
)  # fmt: skip
_ASSIGNMENT = re.compile(r"\s*(?:(?:export|setenv|set|SETUVAR|declare|typeset)\s+(?:-[\w-]+\s+)*)?(\w+)[=\s:]")
_EXPORT = re.compile(r"^[^#]{0,200}?\bexport\s([^#]*)")
_RUNTIMES = ("libamdhip64.so", "libhsa-runtime64.so")
MIOPEN_FOLDERS = {"MIOPEN_USER_DB_PATH": "~/.config/miopen", "MIOPEN_CUSTOM_CACHE_DIR": "~/.cache/miopen"}


class RocmLibraries(Struct, frozen=True):
    folder: str
    version: str
    runtimes: tuple[str, ...]


class Folder(Struct, frozen=True, kw_only=True):
    path: str
    writable: bool = True
    file_system: str = ""
    free_bytes: int


class UserFiles:
    def __init__(self, root: Path, environ: Mapping[str, str]) -> None:
        self._root, self._environ = root, environ
        self._home = environ.get("HOME", "").rstrip("/")

    def setters(self, names: Collection[str]) -> dict[str, tuple[str, ...]]:
        """For each variable, the lines of start-up files that set it."""
        found: dict[str, tuple[str, ...]] = {}
        for path in self._shell_files() if names else ():
            for number, line in enumerate(_lines(path), 1):
                for name in filter(names.__contains__, _assigned(line)):
                    found[name] = (*found.get(name, ()), f"{self._shown(path)}:{number}")
        return found

    def rocm_libraries(self) -> tuple[RocmLibraries, ...]:
        """The distinct ROCms on LD_LIBRARY_PATH, in its order."""
        found: dict[str, RocmLibraries] = {}
        for folder in map(self._path, filter(None, self._environ.get("LD_LIBRARY_PATH", "").split(":"))):
            names = sysfs.names(folder)
            if runtimes := tuple(stem for stem in _RUNTIMES if any(name.startswith(stem) for name in names)):
                entry = RocmLibraries(self._shown(folder), rocm_version(folder.parent), runtimes)
                found.setdefault(os.path.realpath(folder), entry)
        return tuple(found.values())

    def miopen_folders(self) -> tuple[Folder, ...]:
        return tuple(self._folder(self._environ.get(name) or default) for name, default in MIOPEN_FOLDERS.items())

    def temp_folder(self) -> Folder:
        return self._folder(self._environ.get("TMPDIR") or "/tmp")

    def _folder(self, name: str) -> Folder:
        path = self._path(name)
        existing = next(folder for folder in (path, *path.parents) if os.path.exists(folder))
        return Folder(
            path=self._shown(path),
            writable=all(os.access(each, os.W_OK) for each in (existing, *path.glob("*db"), *path.glob("*/*db"))),
            file_system=self._file_system(os.path.realpath(existing)),
            free_bytes=shutil.disk_usage(existing).free,
        )

    def _file_system(self, path: str) -> str:
        rows = (line.split() for line in sysfs.read(self._root / "proc/mounts").splitlines())
        mounts = {self._path(row[1].replace(r"\040", " ")): row[2] for row in rows if len(row) > 2}
        return next((mounts[folder] for folder in (Path(path), *Path(path).parents) if folder in mounts), "")

    def _shell_files(self) -> Iterator[Path]:
        for pattern in _SHELL_FILES:
            start, _, rest = pattern.partition("/")
            folder = self._environ.get(start[1:]) if start.startswith("$") else start or "/"
            if folder:
                yield from sorted(filter(os.path.isfile, self._path(folder).glob(rest)))

    def _path(self, name: str) -> Path:
        return self._root / os.path.abspath(self._home + name[1:] or "/" if name.startswith("~") else name).lstrip("/")

    def _shown(self, path: Path) -> str:
        name = Path("/", path.relative_to(self._root))
        return str("~" / name.relative_to(self._home) if self._home and name.is_relative_to(self._home) else name)


def _lines(path: Path) -> list[str]:
    try:
        return read_text(path).split("\n")
    except UsageError:
        return []


def _assigned(line: str) -> set[str]:
    first, export = _ASSIGNMENT.match(line), _EXPORT.match(line)
    return {*([first[1]] if first else []), *re.findall(r"\b(\w+)=", export[1] if export else "")}
