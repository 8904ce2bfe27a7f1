"""Works out where Windows would find a ROCm torch's DLLs, without loading any."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from rocmenv.contents.binaries import needed_by
from rocmenv.contents.models import Libraries

_API_SETS = ("api-ms-", "ext-ms-")  # names that Windows resolves without a file


def read_dlls(site: Path, prefixes: Iterable[Path], system: Path, environ: Mapping[str, str]) -> Libraries:
    """How torch's DLLs would load. `prefixes` are the venv and its base Python.

    torch/__init__.py loads every DLL in torch/lib: first from the folders that it adds, and then from PATH too.
    ROCm's wheels have been loaded by then, by full path.
    """
    lib = site / "torch" / "lib"
    sdk = sorted(site.glob("_rocm_sdk_*/bin")) if (site / "torch" / "_rocm_init.py").exists() else []
    pythons = (prefix / below for prefix in prefixes for below in ("", "Library/bin", "bin"))
    on_path = map(Path, filter(None, environ.get("PATH", "").split(os.pathsep)))
    files = _by_name([*sdk, lib, *pythons, system, *on_path])
    missing: dict[str, str] = {}
    waiting, seen = sorted(lib.glob("*.dll")), set()
    while waiting:
        user = waiting.pop()
        for name in (name for name in needed_by(user) if name not in seen and not name.startswith(_API_SETS)):
            seen.add(name)
            if name not in files:
                missing[name] = user.name
            elif files[name].is_relative_to(site):
                waiting.append(files[name])
    return Libraries(missing=missing, preloaded=bool(sdk))


def _by_name(folders: Iterable[Path]) -> dict[str, Path]:
    """The first file of each name, in lower case."""
    files: dict[str, Path] = {}
    for folder in dict.fromkeys(folders):
        with suppress(OSError):
            files = {name.lower(): folder / name for name in os.listdir(folder)} | files
    return files
