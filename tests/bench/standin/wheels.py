"""The stand-in's torch, Triton and torchvision wheels, for any stack of torch 2.13.0."""

import os
import re
import shutil
import subprocess
import zipfile
from dataclasses import replace
from email.parser import BytesHeaderParser
from pathlib import Path

import pytest

from tests.bench.index_files import OnDisk
from tests.bench.index_stacks import INITIALIZE_ROCM, rocm_files, torch_requirements, wheels_of
from tests.bench.index_upstream import forwarded
from tests.bench.standin.repack import kept, repack

TORCH, PYTHON, BITSANDBYTES = "2.13.0", "3.11", "0.50.2"
_HERE = Path(__file__).parent
_CPU_WHEEL = os.environ.get("ROCMENV_TEST_TORCH", "")  # read before any test isolates the environment
_UNUSED_IN_TORCH = ("torch/test/", "torch/include/", "torch/bin/test_", "torch/bin/protoc")
_UNUSED_IN_TRITON = (
    *(f"triton/backends/nvidia/{folder}/" for folder in ("bin", "include", "lib")),
    *("triton/instrumentation/", "triton/plugins/", "triton/_C/libproton"),
)
_SONAMES = ("libhipblas.so.2", "libhipblas.so.3", "libhipblaslt.so.0", "libhipblaslt.so.1", "librocrand.so.1")


def cpu_torch():
    """The wheel that the stand-in is made from. Skips the test if there is none."""
    if not (os.path.isfile(_CPU_WHEEL) and Path(_CPU_WHEEL).name.startswith(f"torch-{TORCH}+cpu-cp311-")):
        pytest.skip(f"ROCMENV_TEST_TORCH does not name the wheel of torch {TORCH}+cpu for Python {PYTHON}")
    return Path(_CPU_WHEEL)


def serve(index, stack, source=None, python=PYTHON):
    """Make one stack of a `BenchIndex` compute. The CPU stack gets `source`, a CPU wheel for `python`, as it is."""
    stack, source = index.stack(stack), source or cpu_torch()
    assert source.name.startswith(f"torch-{stack.torch}+cpu-"), f"{source.name} cannot stand in for {stack.name}"
    wheels = (source,)
    if stack.hip:
        wheels = (torch_wheel(stack, source, python), triton_wheel(stack, python), torchvision_wheel(stack, python))
    for wheel in wheels:
        index.publish(wheel, stack)
    return wheels


def torch_wheel(stack, source=None, python=PYTHON):
    if not shutil.which("gcc"):
        pytest.skip("the stand-in's ROCm libraries need gcc")
    source = source or cpu_torch()
    needs = BytesHeaderParser().parsebytes(OnDisk(source).metadata()).get_all("Requires-Dist")
    listed = replace(_listed(stack, "torch", python), requires=[*needs, *torch_requirements(stack)])
    start = INITIALIZE_ROCM.encode() if stack.layout == "per-gpu" else b""

    def make(folder):
        added = {f"torch/_standin/{name}": (_HERE / name).read_bytes() for name in ("runtime.py", "faults.py")}
        added |= {f"torch/_standin/{name}": _stub_library(folder, name) for name in _SONAMES}
        added |= rocm_files(stack)
        changes = {name: lambda _, content=content: content for name, content in added.items()}
        changes["torch/__init__.py"] = lambda old: old + b"\n" + start + b"import torch._standin.runtime\n"
        changes["torch/version.py"] = lambda old: rocm_version(old.decode(), stack)
        repack(source, folder, listed, changes=changes, leave_out=_UNUSED_IN_TORCH)

    sources = [(_HERE / name).read_bytes() for name in ("runtime.py", "faults.py", "rocm_stubs.c")]
    return next(kept(f"torch-{stack.name}", (sources, listed, stack.hip, _UNUSED_IN_TORCH), make).glob("*.whl"))


def triton_wheel(stack, python=PYTHON):
    """PyPI's Triton under the name and version that this stack's torch asks for."""
    listed = _listed(stack, stack.triton, python)
    patch = (_HERE / "interpreter.py").read_bytes() + b"\nwiden_bfloat16(GridExecutor)\n"
    changes = {"triton/runtime/interpreter.py": lambda old: old + patch}

    def make(folder):
        with _from_pypi(rf"triton-{stack.triton_version}-{_tags(python)}-.*") as source:
            repack(source, folder, listed, changes=changes, leave_out=_UNUSED_IN_TRITON)

    return next(kept(f"triton-{stack.name}", (listed, patch, _UNUSED_IN_TRITON), make).glob("*.whl"))


def torchvision_wheel(stack, python=PYTHON):
    """PyPI's, without its CUDA libraries and the operators that they define. transformers imports it if it is there."""
    listed = _listed(stack, "torchvision", python)
    changes = {f"torchvision/_{kind}_registrations.py": lambda _: b"" for kind in ("autograd", "meta")}
    native = ("torchvision/_C", "torchvision/image", "torchvision.libs/")
    release = stack.companions["torchvision"].removesuffix("a0")  # AMD's build of a release can be marked so

    def make(folder):
        with _from_pypi(rf"torchvision-{release}-{_tags(python)}-.*") as source:
            repack(source, folder, listed, changes=changes, leave_out=native)

    return next(kept(f"torchvision-{stack.name}", listed, make).glob("*.whl"))


def bitsandbytes_library(variant, folder):
    """One of the real wheel's native libraries, such as "rocm72", unpacked under `folder`."""
    with _from_pypi(rf"bitsandbytes-{BITSANDBYTES}-.*") as source, zipfile.ZipFile(source) as wheel:
        return Path(wheel.extract(f"bitsandbytes/libbitsandbytes_{variant}.so", folder))


def _tags(python):
    return "cp{0}-cp{0}".format(python.replace(".", ""))


def _listed(stack, name, python):
    return next(package for package in wheels_of(stack, python) if package.name == name)


def _from_pypi(pattern):
    files = forwarded(pattern.partition("-")[0])
    return next(file for name, file in files.items() if re.fullmatch(rf"{pattern}x86_64\.whl", name)).open()


def rocm_version(text, stack):
    for name, value in {"__version__": stack.name, "hip": f"{stack.hip}.0", "rocm": stack.rocm}.items():
        text = re.sub(rf"(?m)^({name}\b.*= ).*", rf"\g<1>{value!r}", text)
    return text


def _stub_library(folder, soname):
    command = ["gcc", "-shared", "-fPIC", f"-Wl,-soname,{soname}", "-o", folder / soname, _HERE / "rocm_stubs.c"]
    subprocess.run(command, check=True)
    return (folder / soname).read_bytes()
