"""Where things lie in a venv. Nothing else spells out its layout."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from msgspec import Struct

from rocmenv.base.errors import UsageError
from rocmenv.base.system import SYSTEM
from rocmenv.base.text import read_text


class _Layout(NamedTuple):
    scripts: str
    suffix: str  # of a program
    site: str  # {} stands for the Python's version
    pip_config: str


_LAYOUT = {
    "linux": _Layout("bin", "", "lib/python{}/site-packages", "pip.conf"),
    "windows": _Layout("Scripts", ".exe", "Lib/site-packages", "pip.ini"),
}[SYSTEM]
SITE_GLOB = _LAYOUT.site.format("3*")
PIP_CONFIG = _LAYOUT.pip_config


class Venv(Struct, frozen=True):
    """A venv or a conda environment, which need not exist yet. Its interpreter is never run, and may be gone."""

    path: Path

    @property
    def scripts(self) -> Path:
        return self.path / _LAYOUT.scripts

    @property
    def python(self) -> Path:
        if _LAYOUT.suffix and self.is_conda:
            return self.path / "python.exe"
        return self.program("python")

    @property
    def has_launcher(self) -> bool:
        """On Windows, `python` is a small program that starts the interpreter which pyvenv.cfg names."""
        return SYSTEM == "windows" and self.is_venv

    @property
    def interpreter(self) -> Path:
        """The program that really runs, or a link to it."""
        if not self.has_launcher:
            return self.python
        free_threaded = next((path.name for path in self.scripts.glob("python3.*t.exe")), "")
        named = (Path(self.setting("home"), name) for name in (free_threaded, "python.exe") if name)
        return next(filter(Path.exists, named), Path(self.setting("home"), "python.exe"))

    def program(self, name: str) -> Path:
        """Where a console script of this name lies."""
        return self.scripts / f"{name}{_LAYOUT.suffix}"

    @property
    def config(self) -> Path:
        return self.path / "pyvenv.cfg"

    @property
    def is_venv(self) -> bool:
        return os.path.exists(self.config)

    @property
    def is_conda(self) -> bool:
        return (self.path / "conda-meta").is_dir()

    def setting(self, key: str) -> str:
        """A value from pyvenv.cfg, or nothing."""
        lines = read_text(self.config).splitlines() if os.path.isfile(self.config) else ()
        pairs = (line.partition("=") for line in lines)
        return next((value.strip() for name, _, value in pairs if name.strip().lower() == key), "")

    def site_for(self, python: str) -> Path:
        """Where a Python of this version, such as 3.12 or 3.14t, keeps its packages."""
        return self.path / _LAYOUT.site.format(python)

    @property
    def sites(self) -> list[Path]:
        """Every site-packages that there is. conda links python3.1 to python3.10, which counts once."""
        return [path for path in self.path.glob(SITE_GLOB) if not path.parent.is_symlink()]

    @property
    def site_packages(self) -> Path:
        """The interpreter's own, or else the newest: an upgraded Python leaves a second one behind."""
        sites = self.sites
        if not sites:
            summary = f"{self.path} is not a Python environment: it has no {SITE_GLOB}."
            raise UsageError("not-an-environment", summary, "Give the folder of a venv or a conda environment.")
        named = self.setting("version") or self.setting("version_info") or Path(os.path.realpath(self.python)).name
        return max(sites, key=lambda path: (_minor(path.parent.name) == _minor(named), _minor(path.parent.name)))

    @property
    def python_version(self) -> str:
        """The version that its packages are for, with a "t" if it is free-threaded."""
        if version := self.site_packages.parent.name.partition("python")[2]:
            return version
        # On Windows one folder serves every version. A conda environment has no pyvenv.cfg, but holds the library.
        libraries = (f"3.{path.stem[7:]}" for path in self.path.glob("python3[0-9]*.dll"))
        minor = _minor(self.setting("version") or self.setting("version_info") or next(libraries, ""))
        is_free_threaded = any(self.scripts.glob("python3.*t.exe"))
        return f"3.{minor}{'t' * is_free_threaded}" if minor >= 0 else ""


def _minor(text: str) -> int:
    match = re.search(r"3\.(\d{1,3})", text)
    return int(match[1]) if match else -1
