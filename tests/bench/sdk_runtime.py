"""The bench's `rocm_sdk` package. It runs inside the environments that tests make, and is never imported here.

It does to site-packages what AMD's does, but only finds the libraries, since the bench's hold no code.
"""

import csv
import importlib
import json
import os
import shutil
import sys
import tarfile
from pathlib import Path

SITE = Path(__file__).parent.parent
DEVEL = SITE / "_rocm_sdk_devel"


def initialize_process():
    """Fails where AMD's does: without a package's `__init__.py`, or without its libraries."""
    for package, library in (("_rocm_sdk_core", "libamdhip64"), ("_rocm_sdk_libraries", "libhipblas")):
        folder = Path(importlib.import_module(package).__file__).parent
        if not any(folder.glob(f"bin/{library[3:]}*.dll" if os.name == "nt" else f"lib/{library}.so*")):
            raise FileNotFoundError(f"{folder / ('bin' if os.name == 'nt' else 'lib')} has no {library}")


def main():
    """`rocm-sdk init` and `rocm-sdk path --root`."""
    if not (SITE / "rocm_sdk_devel/__init__.py").exists():
        sys.exit("rocm[devel] is not installed")
    if (SITE / "rocm_sdk_devel/_devel.tar").exists():
        _unpack(SITE / "rocm_sdk_devel/_devel.tar")
    for record in SITE.glob("rocm_sdk_device_*.dist-info/RECORD"):
        _link_kernels(record)
    print(DEVEL)


def tool():
    """Each script of rocm-sdk-core. A compiler's first run unpacks rocm-sdk-devel, if that is installed."""
    name = Path(sys.argv[0]).name
    if name.startswith(("hip", "amdclang")) and (SITE / "rocm_sdk_devel/_devel.tar").exists():
        main()
    print(f"the bench's {name}")


def _unpack(tar):
    """The tar's links become hard links, and RECORD grows in place, without hashes. The tar is then deleted."""
    shutil.rmtree(DEVEL, ignore_errors=True)
    with tarfile.open(tar) as archive, next(SITE.glob("rocm_sdk_devel-*/RECORD")).open("a") as record:
        for member in archive:
            path = SITE / member.name
            path.parent.mkdir(parents=True, exist_ok=True)
            if not member.issym():
                path.write_bytes(archive.extractfile(member).read())
                path.chmod(member.mode)
            elif (path.parent / member.linkname).is_file() and path.parent != DEVEL / "bin":
                os.link(path.parent / member.linkname, path)
            else:
                path.symlink_to(member.linkname)
            record.write(f"{member.name},,\n")
    tar.unlink()


def _link_kernels(record):
    """A device wheel's files appear in the unpacked tree too, and in that wheel's RECORD."""
    listed = [row[0] for row in csv.reader(record.read_text().splitlines())]
    manifest = next(name for name in listed if "/.devel_links/" in name)
    for link in json.loads((SITE / manifest).read_text())["links"]:
        path = DEVEL / link["relpath"]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        os.link(path.parent / link["target"], path)
        if str(path.relative_to(SITE)) not in listed:
            record.write_text(f"{record.read_text()}{path.relative_to(SITE)},,\n")
    (DEVEL / ".devel_reconcile.lock").touch()  # in no RECORD
