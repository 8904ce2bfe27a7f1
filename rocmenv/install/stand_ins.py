"""Wheels that hold only metadata.

In a resolution one takes the place of each package that comes from the stack or is dropped, swapped or built, so that
uv never looks for it and still tells who asked. Triton's is also installed, so that later installs find `triton`.
"""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from rocmenv.folders import cache_dir
from rocmenv.install.wheel_writer import write_wheel


def stand_in(name: str, version: str = "0", requires: Sequence[str] = (), requires_python: str = "") -> Path:
    stem = f"{name.replace('-', '_')}-{version}"
    needs = [f"Requires-Python: {requires_python or '>=3'}", *(f"Requires-Dist: {need}" for need in requires)]
    folder = cache_dir() / "stand-ins" / hashlib.sha256("\n".join(needs).encode()).hexdigest()[:20]
    path = folder / f"{stem}-py3-none-any.whl"
    if not path.exists():
        header = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}", "Summary: rocmenv's stand-in"]
        files = {
            "METADATA": [*header, *needs],
            "WHEEL": ["Wheel-Version: 1.0", "Root-Is-Purelib: true", "Tag: py3-none-any"],
        }
        info = f"{stem}.dist-info"
        write_wheel(path, {f"{info}/{file}": "\n".join([*lines, ""]).encode() for file, lines in files.items()}, info)
    return path
