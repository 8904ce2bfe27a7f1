"""The made-up PyPI. Most of it is bait: each package is a way in which a CUDA build gets into a venv."""

import re
from dataclasses import replace

from tests.bench.index_files import Generated
from tests.bench.index_stacks import MIRRORED, torch_files
from tests.bench.wheels import Package

LINUX = "py3-none-manylinux_2_17_x86_64"
_WINDOWS = "py3-none-win_amd64"
NEWER_THAN_MIRRORED = "99.0"
# These always come from the real PyPI, so that sdists really build.
REAL = frozenset({"pip", "setuptools", "wheel", "packaging"})
# Kept apart from the product's rules, which it is there to test.
_CUDA = re.compile(
    r"torch|torchvision|torchaudio|torchcodec|triton|xformers|flash-attn|nvidia-(?!ml-py).*|cuda-(?!pathfinder).*|cupy-cuda.*"
)
_RUNTIME = ("nvidia-cublas", "nvidia-cublas-cu12", "nvidia-cuda-runtime", "nvidia-cudnn-cu13", "cuda-bindings")
_PLACEHOLDERS = ("rocm", "rocm-sdk-core", "rocm-sdk-libraries", "rocm-sdk-devel")
_NOTE_TORCH = """import torch

with open("builds_with_torch/__init__.py", "a") as module:
    module.write("built_with = %r\\n" % torch.__version__)
"""


def is_cuda(name):
    """Whether PyPI's package of this name is a CUDA build."""
    return bool(_CUDA.fullmatch(name))


def imitations(stacks, system="linux"):
    """Small copies of packages that the real PyPI has."""
    newest = {"torch": "2.16.0", "torchvision": "0.31.0", "torchaudio": "2.16.0", "triton": "3.10.0"}
    releases = {stack.torch: {**stack.companions, "torch": stack.torch} for stack in stacks}
    packages = [package for release in (*releases.values(), newest) for package in _cuda_release(release)]
    tritons = sorted({stack.triton_version for stack in stacks if stack.triton} | {newest["triton"]})
    packages += [Package("triton", version, tag=LINUX) for version in tritons]
    packages += [Package(name, "13.0", tag=LINUX) for name in _RUNTIME]
    packages += [Package(name, "0.1.0") for name in _PLACEHOLDERS]
    packages += [Package(name, version) for name, old in MIRRORED.items() for version in (old, NEWER_THAN_MIRRORED)]
    packages += [
        Package("xformers", "0.0.35", ["torch>=2.10", "only-for-xformers"], tag=LINUX),
        *(Package("torchcodec", version, tag=LINUX) for version in ("0.9.1", "1.0.0")),
        Package("nvidia-ml-py", "13.580", files={"pynvml.py": ""}),
        Package("triton-rocm", "3.0.0rc1", tag=LINUX),
        Package("pytorch-triton-rocm", "2.1.0", tag=LINUX),
        *(Package("bitsandbytes", version, ["torch>=2.4", "numpy"], tag=LINUX) for version in ("0.48.2", "0.50.2")),
    ]
    if system == "windows":  # there PyPI's torch is for the CPU, and only triton-windows has wheels
        on_linux_only = ("triton", "triton-rocm", "pytorch-triton-rocm", *_RUNTIME)
        packages = [_for_windows(package) for package in packages if package.name not in on_linux_only]
        packages += [Package("triton-windows", f"3.{minor}.0.post29", tag=_WINDOWS) for minor in (6, 7, 8)]
    return [Generated(package) for package in packages]


def _for_windows(package):
    if package.name == "torch":
        package = replace(package, requires=["filelock"], files=torch_files(f"{package.version}+cpu"))
    return replace(package, tag=_WINDOWS) if package.tag == LINUX else package


def inventions():
    """Packages that exist only here."""
    packages = [
        Package("plain", "1.0"),
        Package("plain", "2.0"),
        Package("only-for-xformers"),
        Package("wants-torch", requires=["torch", "numpy"]),
        Package("wants-xformers", requires=["xformers"]),
        Package("wants-triton", requires=["triton>=2"]),
        Package("wants-nvidia", requires=["nvidia-cublas-cu12", "nvidia-ml-py"]),
        Package("wants-cuda-indirectly", requires=["wants-torch", "wants-xformers", "wants-triton", "wants-nvidia"]),
        Package("pins-torch", requires=["torch==2.12.0"]),
        Package("pins-newest-torch", requires=["torch>=2.16"]),
        Package("pins-cuda-torch", requires=["torch==2.13.0+cu130"]),
    ]
    build = {"build_requires": ["setuptools", "torch"], "before_setup": _NOTE_TORCH}
    return [*map(Generated, packages), Generated(Package("builds-with-torch", requires=["torch"]), sdist=build)]


def _cuda_release(versions):
    torch = versions["torch"]
    requires = ["filelock", "nvidia-cublas", "nvidia-cuda-runtime", "nvidia-cudnn-cu13", "cuda-bindings", "triton"]
    yield Package("torch", torch, requires, torch_files(f"{torch}+cu130", cuda="13.0"), LINUX)
    yield Package("torchvision", versions["torchvision"], [f"torch=={torch}", "numpy"], tag=LINUX)
    yield Package("torchaudio", versions["torchaudio"], ["torch"], tag=LINUX)
