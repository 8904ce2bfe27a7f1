"""What Triton needs to build its C helper at first use, found as its runtime/build.py finds it. Nothing is run."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path


def has_compiler(environ: Mapping[str, str]) -> bool:
    """Triton runs CC as one program, and otherwise looks for these two, never for `cc`."""
    names = [environ["CC"]] if environ.get("CC") else ["gcc", "clang"]
    return any(shutil.which(name, path=environ.get("PATH")) for name in names)


def has_headers(prefix: Path, version: str) -> bool:
    return any(prefix.glob(f"include/python{version}*/Python.h"))


def prefix_of(interpreter: Path) -> Path:
    return Path(os.path.realpath(interpreter)).parent.parent
