"""ROCm as Python packages, in the shape that ROCm/TheRock's build_tools/packaging/python gives it at 89553ce3."""

import io
import json
import tarfile
from pathlib import Path

from tests.bench.wheels import Package

SDK_TAG = "py3-none-linux_x86_64"
CORE_SCRIPTS = (
    *("amd-smi", "amdclang", "amdclang++", "amdclang-cl", "amdclang-cpp", "amdflang", "amdlld", "hipcc", "hipconfig"),
    *("hipify-clang", "hipify-perl", "offload-arch", "roc-obj", "roc-obj-extract", "roc-obj-ls", "roccoremerge"),
    *("rocgdb", "rocm-smi", "rocm_agent_enumerator", "rocminfo", "rocpd", "rocpd2csv", "rocpd2otf2", "rocpd2pftrace"),
    *("rocpd2summary", "rocprofv3", "rocprofv3-attach", "rocprofv3-avail"),
)
# Under their sonames only: a wheel holds no links.
_CORE_LIBRARIES = ("libamdhip64.so.7", "libhsa-runtime64.so.1", "libamd_comgr.so.3", "librocdxg.so.1")
_MATH_LIBRARIES = ("libhipblas.so.3", "libhipblaslt.so.1", "librocblas.so.5", "libMIOpen.so.1")
_WINDOWS_SCRIPTS = ("amdclang", "amdclang++", "amdclang-cl", "hipcc", "hipconfig", "hipInfo", "offload-arch")
_CORE_DLLS = ("amdhip64_7.dll", "amd_comgr.dll")
_MATH_DLLS = ("hipblas.dll", "libhipblaslt.dll", "rocblas.dll", "MIOpen.dll")
_RUNTIME = Path(__file__).with_name("sdk_runtime.py").read_text()
_SETUP = """import os

from setuptools import setup

# The real one asks this machine's GPU unless the variable is set.
family = os.environ.get("ROCM_SDK_TARGET_FAMILY")
if family is not None and "device-" + family not in {2!r}:
    raise ValueError("ROCM_SDK_TARGET_FAMILY=%s is not in this distribution" % family)
with open("rocm_sdk/__init__.py", "a") as module:
    module.write("target_family = %r\\n" % family)
scripts = dict(console_scripts=["rocm-sdk = rocm_sdk:main"])
needs = dict(install_requires={1!r}, extras_require={2!r})
setup(name="rocm", version={0!r}, packages=["rocm_sdk"], entry_points=scripts, **needs)
"""


def sdk_of(stack):
    """`rocm`, which exists only as an sdist, and then the wheels that it asks for. Nothing where torch bundles ROCm."""
    if stack.layout not in ("per-gpu", "all-devices"):
        return []
    version = stack.rocm if stack.layout == "per-gpu" else f"{stack.rocm}.0"

    def wheel(part, files, requires=(), **fields):
        return Package(f"rocm-sdk-{part}", version, requires, files, tag, metadata_version="2.4", **fields)

    on_windows = stack.system == "windows"
    tag, scripts = ("py3-none-win_amd64", _WINDOWS_SCRIPTS) if on_windows else (SDK_TAG, CORE_SCRIPTS)
    core, math = (_CORE_DLLS, _MATH_DLLS) if on_windows else (_CORE_LIBRARIES, _MATH_LIBRARIES)
    libraries = [f"rocm-sdk-libraries=={version}"]
    return [
        _rocm(version, stack.math_targets),
        wheel("core", _runtime("core", core), scripts=dict.fromkeys(scripts, "rocm_sdk:tool")),
        wheel("libraries", _runtime("libraries", math)),
        wheel("devel", devel_files()),
        *(wheel(f"device-{gfx}", _device(gfx, version), libraries) for gfx in stack.math_targets),
    ]


def devel_files(files=()):
    """rocm-sdk-devel is one tar, of `files` and of links. It unpacks itself when it is first used."""
    links = {"llvm": "lib/llvm", "bin/amdclang++": "../lib/llvm/bin/amdclang++"}
    for part, sonames in (("core", _CORE_LIBRARIES), ("libraries", _MATH_LIBRARIES)):
        for soname in sonames:
            links[f"lib/{soname}"] = f"../../_rocm_sdk_{part}/lib/{soname}"
            links[f"lib/{soname.rpartition('.')[0]}"] = soname
    files = {"__init__.py": "", "lib/llvm/bin/amdclang++": "#!/bin/sh\n", "include/rocblas/rocblas.h": ""} | dict(files)
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in files.items():
            content = content.encode() if isinstance(content, str) else content
            entry = tarfile.TarInfo(f"_rocm_sdk_devel/{name}")
            entry.size, entry.mode = len(content), 0o755 if "bin/" in name else 0o644
            archive.addfile(entry, io.BytesIO(content))
        for name in (name for name in links if name not in files):
            entry = tarfile.TarInfo(f"_rocm_sdk_devel/{name}")
            entry.type, entry.linkname = tarfile.SYMTYPE, links[name]
            archive.addfile(entry)
    return {"rocm_sdk_devel/__init__.py": "", "rocm_sdk_devel/_devel.tar": buffer.getvalue()}


def _rocm(version, targets):
    devices = [f"device-{gfx}" for gfx in targets]
    extras = {part: [f"rocm-sdk-{part}=={version}"] for part in ("libraries", "devel", *devices)}
    extras["device-all"] = [extras[part][0] for part in devices]
    core = [f"rocm-sdk-core=={version}"]
    requires = core + [f'{need}; extra == "{extra}"' for extra, needs in extras.items() for need in needs]
    files = {
        "setup.py": _SETUP.format(version, core, extras),
        "rocm_sdk/__init__.py": f"{_RUNTIME}\n__version__ = {version!r}\n",
        "rocm_sdk/__main__.py": "from rocm_sdk import main\n\nmain()\n",
    }
    return Package("rocm", version, requires, files)


def _runtime(part, sonames):
    packages = {f"rocm_sdk_{part}/__init__.py": "", f"_rocm_sdk_{part}/__init__.py": ""}
    return packages | {f"_rocm_sdk_{part}/{'bin' if name.endswith('.dll') else 'lib'}/{name}": name for name in sonames}


def _device(gfx, version):
    """It writes into the folder of rocm-sdk-libraries, and owns that folder's `__init__.py` too."""
    kernels = (f".kpack/blas_lib_{gfx}.kpack", f"lib/rocblas/library/TensileLibrary_lazy_{gfx}.dat")
    links = [
        {"relpath": name, "target": "../" * (name.count("/") + 1) + f"_rocm_sdk_libraries/{name}"} for name in kernels
    ]
    files = dict.fromkeys(kernels, gfx) | {f".devel_links/{gfx}.json": json.dumps({"version": version, "links": links})}
    return {f"_rocm_sdk_libraries/{name}": content for name, content in (files | {"__init__.py": ""}).items()}
