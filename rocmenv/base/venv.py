"""Where things lie in a venv. Nothing else spells out its layout."""

import os
import re
from pathlib import Path

from msgspec import Struct

from rocmenv.base.errors import UsageError
from rocmenv.base.text import read_text

SITE_GLOB = "lib/python3*/site-packages"


class Venv(Struct, frozen=True):
    """A venv or a conda environment, which need not exist yet. Its interpreter is never run, and may be gone."""

    path: Path

    @property
    def scripts(self) -> Path:
        return self.path / "bin"

    @property
    def python(self) -> Path:
        return self.scripts / "python"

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
        return self.path / "lib" / f"python{python}" / "site-packages"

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
        return self.site_packages.parent.name.removeprefix("python")


def _minor(text: str) -> int:
    match = re.search(r"3\.(\d{1,3})", text)
    return int(match[1]) if match else -1
