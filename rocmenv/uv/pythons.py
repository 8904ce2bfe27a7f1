"""Finds the Pythons that an environment can be built on."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from rocmenv.base import process
from rocmenv.base.errors import PythonUnavailableError, RocmenvError, UsageError
from rocmenv.base.files import home_override
from rocmenv.base.native import native
from rocmenv.base.venv import Venv
from rocmenv.config.config import IndexConfig
from rocmenv.host.checks.preflight import has_headers, prefix_of
from rocmenv.uv.runner import Uv

_INSTALLATION = re.compile(r"(cpython-)?3[\d.]+(t|\+freethreaded)?(-linux|-windows|$)")


def installed_pythons() -> dict[str, Path]:
    """The Pythons here by minor version, read from file names: asking each, or a pyenv shim, takes far longer.

    Of each version it gives the first that has its headers, which Triton needs, or else the first.
    """
    found: dict[str, list[Path]] = {}
    for folder in _search_folders():
        for version, path in native.pythons_in(folder):
            if base := base_interpreter(path):
                found.setdefault(version, []).append(base)
    return {
        version: next((path for path in paths if has_headers(prefix_of(path), version)), paths[0])
        for version, paths in found.items()
    }


def base_interpreter(path: Path) -> Path | None:
    """The interpreter outside any venv, whose link would die with it. None if it is gone, or is a venv's copy."""
    if not os.access(path, os.X_OK):
        return None
    if (venv := Venv(path.parent.parent)).has_launcher:
        return base_interpreter(venv.interpreter)
    while Venv(path.parent.parent).is_venv:
        if not path.is_symlink():
            return None
        path = path.parent / path.readlink()
    return path


def _search_folders() -> Iterator[Path]:
    on_path = (Path(entry) for entry in os.get_exec_path() if os.path.isabs(entry))
    yield from (folder for folder in on_path if folder.name != "shims" and not str(folder).startswith("/mnt/c/"))
    yield Path(sys.base_prefix, native.PYTHON_FOLDER)
    yield from native.registered_pythons()
    home = home_override()
    roots = [
        *([home / "pythons"] if home else []),
        Path(
            os.environ.get("UV_PYTHON_INSTALL_DIR")
            or platformdirs.user_data_path("uv", appauthor=False, roaming=True) / "python"
        ),
        Path(os.environ.get("PYENV_ROOT") or Path.home() / ".pyenv", "versions"),
    ]
    for root in roots:
        usable = (folder for folder in root.glob("*") if _INSTALLATION.match(folder.name))
        newest_first = sorted(usable, key=lambda folder: [int(n) for n in re.findall(r"\d+", folder.name)])[::-1]
        yield from (folder / native.PYTHON_FOLDER for folder in newest_first)


def python_version(interpreter: Path) -> str:
    """The minor version of an interpreter that the user named by its path, with a "t" if it is free-threaded."""
    answer = _ask(interpreter, "'%d.%d' % sys.version_info[:2], 't' * ('free-threading' in sys.version)")
    version, _, flags = answer.partition(" ")
    if not re.fullmatch(r"3\.\d+", version):
        raise UsageError("invalid-python", f"{interpreter} is not Python 3.", "Check --python.")
    return f"{version}t" if "t" in flags else version


def base_prefix(interpreter: Path) -> Path:
    return Path(_ask(interpreter, "sys.base_prefix"))


def _ask(interpreter: Path, expression: str) -> str:
    try:
        return process.run(
            [interpreter, "-I", "-Xutf8", "-c", f"import sys; print({expression})"], timeout=30
        ).stdout.strip()
    except OSError as error:
        raise UsageError("invalid-python", f"Cannot run {interpreter}: {error.strerror}.", "Check --python.") from error


def can_fetch_python(config: IndexConfig) -> bool:
    setting = os.environ.get("UV_PYTHON_DOWNLOADS") or config.uv_options.get("python-downloads", "")
    return str(setting).lower() not in ("never", "manual", "false", "0")


def fetch_python(version: str, uv: Uv) -> Path:
    uv.reporter.step(f"Fetching Python {version}")
    try:
        uv.run(["python", "install", "--no-bin", "--no-registry", "--", version], doing=f"fetching Python {version}")
    except RocmenvError as error:
        hint = f"Install Python {version} yourself."
        raise PythonUnavailableError("python-unavailable", error.summary, hint) from error
    return installed_pythons()[version]
