"""Gives AMD's wheels the name by which their runtime opens its WSL library."""

import os
from pathlib import Path

from rocmenv.files import replace_file

_LIBRARY = "librocdxg.so"


def link_dxg_library(site_packages: Path) -> None:
    """The runtime of ROCm 7.14 and 10.0 opens librocdxg.so, and `rocm-sdk-core` holds only librocdxg.so.1.

    The link is made on every machine, since the environment may be used under WSL later. It goes into the
    package's RECORD first, so whatever removes the package removes the link.
    """
    for record in site_packages.glob("rocm_sdk_core-*.dist-info/RECORD"):
        rows = record.read_bytes().splitlines()
        files = (site_packages / os.fsdecode(row.partition(b",")[0]) for row in rows if _LIBRARY.encode() in row)
        for library in (file for file in files if file.name.startswith(f"{_LIBRARY}.")):
            link = library.with_name(_LIBRARY)
            if not os.path.lexists(link) and link.parent.resolve().is_relative_to(site_packages.resolve()):
                replace_file(record, b"\n".join([*rows, bytes(link.relative_to(site_packages)) + b",,\n"]))
                link.symlink_to(library.name)
