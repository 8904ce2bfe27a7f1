"""Where uv keeps the source of a package that it has had to fetch."""

import glob
from pathlib import Path

from packaging.pylock import Package

from rocmenv.uv.runner import uv_cache


def cached_source(package: Package) -> Path | None:
    """The folder of a repository's checkout or an unpacked sdist. The layout is that of the pinned uv."""
    if package.directory:
        return Path(package.directory.path)
    if package.vcs:
        checkouts = uv_cache().glob(f"git-v*/checkouts/*/{package.vcs.commit_id[:7]}*")
        return next((path / (package.vcs.subdirectory or "") for path in checkouts if path.is_dir()), None)
    release = glob.escape(f"{package.name}/{package.version}")
    patterns = (f"sdists-v*/{index}/{release}/*/src" for index in ("pypi", "index/*"))
    return next((path for pattern in patterns for path in uv_cache().glob(pattern)), None)
