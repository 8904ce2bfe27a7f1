"""A source for the stand-in where no CPU wheel is at hand: PyPI's torch, made to say that it has no CUDA.

It cannot load without NVIDIA's libraries. They stay in the bench's cache, so no environment holds them.
"""

import re
import subprocess
from email.parser import BytesHeaderParser

import uv
from packaging.requirements import Requirement

from tests.bench.index import BenchIndex
from tests.bench.index_upstream import forwarded
from tests.bench.standin.repack import kept, repack
from tests.bench.wheels import Package

_LOADER = b"def _preload_cuda_lib("
_FINDER = "_get_cuda_dep_paths = lambda path, folder, name: glob.glob({!r} + name)\n"
_NO_ACCELERATOR = b"\n_C._accelerator_getAccelerator = lambda: None\n"


def as_cpu_wheel(version, python):
    """About 3 GB of downloads, the first time."""
    tag = "cp{0}-cp{0}-manylinux_2_28_x86_64".format(python.replace(".", ""))
    source = forwarded("torch")[f"torch-{version}-{tag}.whl"]
    needs = BytesHeaderParser().parsebytes(source.metadata()).get_all("Requires-Dist")
    cuda = [need for need in needs if Requirement(need).name.startswith(("cuda-toolkit", "nvidia-"))]
    others = [need for need in needs if not Requirement(need).name.startswith(("cuda-", "nvidia-", "triton"))]
    package = Package("torch", f"{version}+cpu", others, tag=tag)

    def make(folder):
        with BenchIndex(real_pypi=True) as index:
            command = [uv.find_uv_bin(), "pip", "install", "--quiet", "--no-config", "--no-cache"]
            subprocess.run([*command, "--target", folder, "--default-index", index.pypi_url, *cuda], check=True)
        finder = _FINDER.format(f"{folder}/nvidia/*/lib/").encode()
        changes = {
            "torch/__init__.py": lambda old: old.replace(_LOADER, finder + _LOADER) + _NO_ACCELERATOR,
            "torch/version.py": lambda old: re.sub(rb"(?m)^(cuda\b.*= ).*", rb"\1None", old),
        }
        with source.open() as wheel:
            repack(wheel, folder, package, changes=changes, leave_out=("torch/include/",))

    return next(kept(f"pypi-torch-{version}", (source.filename, _FINDER, _NO_ACCELERATOR), make).glob("*.whl"))
