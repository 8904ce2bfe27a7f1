"""Small projects that really compile, and ROCm installations made from the one real hipcc."""

import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest

from rocmenv.base.files import config_dir
from tests.bench.index_stacks import SDK_TAG, sdk_of

KERNEL = """#include <hip/hip_runtime.h>
__global__ void twice(float* x) { x[threadIdx.x] *= 2; }
extern "C" int answer() { return 42; }
"""

# As torch.utils.cpp_extension does, it takes hipcc from ROCM_HOME and the targets from PYTORCH_ROCM_ARCH.
_EXTENSION = """import os, subprocess
import torch
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

assert torch.version.hip
{before}

class Hip(build_ext):
    def build_extension(self, extension):
        output = self.get_ext_fullpath(extension.name)
        targets = [f"--offload-arch={{gfx}}" for gfx in {targets}]
        hipcc = os.path.join(os.environ["ROCM_HOME"], "bin", "hipcc")
        subprocess.run([hipcc, "-shared", "-fPIC", *targets, "kernel.hip", "-o", output], check=True)

setup(
    name="Tiny.Ext", version="1.2+cu130", packages=["tiny"], install_requires=["torch"], {keywords}
    ext_modules=[Extension("tiny.kernel", [])], cmdclass={{"build_ext": Hip}},
)
"""

_BITSANDBYTES_CMAKE = """cmake_minimum_required(VERSION 3.22.1)
project(bitsandbytes LANGUAGES CXX)
if(NOT COMPUTE_BACKEND STREQUAL "hip")
  message(FATAL_ERROR "only the HIP build is modelled")
endif()
enable_language(HIP)
set(CMAKE_HIP_ARCHITECTURES ${BNB_ROCM_ARCH})
execute_process(COMMAND hipconfig --version OUTPUT_VARIABLE told)
string(REGEX MATCH "[0-9]+[.][0-9]+" hip "${told}")
string(REPLACE "." "" digits "${hip}")
add_library(native SHARED csrc/kernels.hip csrc/host.cpp)
if(NO_CUBLASLT OR hip VERSION_LESS "6.1")
  set(suffix _nohipblaslt)
else()
  target_compile_definitions(native PRIVATE WITH_HIPBLASLT)
endif()
set_target_properties(native PROPERTIES LINKER_LANGUAGE CXX OUTPUT_NAME %s
  LIBRARY_OUTPUT_DIRECTORY "${PROJECT_SOURCE_DIR}/bitsandbytes")
"""
_BITSANDBYTES_HOST = """extern "C" int uses_hipblaslt() {
#ifdef WITH_HIPBLASLT
  return 1;
#endif
  return 0;
}
"""
_BITSANDBYTES_SETUP = """from setuptools import Distribution, setup

class Binary(Distribution):
    def has_ext_modules(self):
        return True

setup(name="bitsandbytes", version=%r, packages=["bitsandbytes"], package_data={"": ["libbitsandbytes*.*"]},
      install_requires=["torch", "numpy"], distclass=Binary)
"""
_BITSANDBYTES_LOADER = """import ctypes, os, torch
major, minor = map(int, torch.version.hip.split(".")[:2])
lib = ctypes.CDLL(os.path.join(os.path.dirname(__file__), %s))
"""
_LLAMA_PROJECT = """[build-system]
requires = ["scikit-build-core"]
build-backend = "scikit_build_core.build"

[project]
name = "llama_cpp_python"
version = "0.1"
"""
_LLAMA_CMAKE = """cmake_minimum_required(VERSION 3.21)
project(llama_cpp LANGUAGES CXX)
if(GGML_HIP)
  set(CMAKE_HIP_ARCHITECTURES ${GPU_TARGETS})
  enable_language(HIP)
  add_library(ggml-hip SHARED kernel.hip)
  set_target_properties(ggml-hip PROPERTIES LINKER_LANGUAGE CXX INSTALL_RPATH "$ORIGIN")
  install(TARGETS ggml-hip LIBRARY DESTINATION llama_cpp/lib)
endif()
"""
_MATH_HEADERS = ("hipblas", "hipblaslt", "hiprand", "hipsparse", "rocblas")


def write_files(folder, files):
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content)
        path.chmod(0o755 if content.startswith("#!") else 0o644)
    return folder


def extension(folder, targets='os.environ["PYTORCH_ROCM_ARCH"].split(";")', before="", keywords="", requires=None):
    files = {"setup.py": _EXTENSION.format(targets=targets, before=before, keywords=keywords)}
    if requires:
        files["pyproject.toml"] = f'[build-system]\nrequires = {requires!r}\nbuild-backend = "setuptools.build_meta"\n'
    return write_files(folder, files | {"kernel.hip": KERNEL, "tiny/__init__.py": ""})


def bitsandbytes(folder, version):
    """Of its shape: CMake names the library by `hipconfig`, and the loader by torch."""
    if version.startswith("0.43"):
        built = "bitsandbytes_hip${suffix}"
        loaded = '"libbitsandbytes_hip" + "_nohipblaslt" * ((major, minor) < (6, 1)) + ".so"'
    else:
        built, loaded = "bitsandbytes_rocm${digits}", 'f"libbitsandbytes_rocm{major}{minor}.so"'
    files = {
        "CMakeLists.txt": _BITSANDBYTES_CMAKE % built,
        "csrc/kernels.hip": KERNEL,
        "csrc/gemm_4bit_simt.cu": "v += __builtin_amdgcn_mov_dpp(v, 1, 2, 3, 1);\n",
        "csrc/host.cpp": _BITSANDBYTES_HOST,
        "setup.py": _BITSANDBYTES_SETUP % version,
        "bitsandbytes/__init__.py": _BITSANDBYTES_LOADER % loaded,
    }
    return write_files(folder, files)


def llama_cpp(folder):
    return write_files(folder, {"pyproject.toml": _LLAMA_PROJECT, "CMakeLists.txt": _LLAMA_CMAKE, "kernel.hip": KERNEL})


def git(folder, *args):
    settings = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "protocol.file.allow=always"]
    done = subprocess.run(["git", *settings, *args], cwd=folder, check=True, capture_output=True, text=True)
    return done.stdout.strip()


def commit(folder):
    git(folder, "init", "--quiet", "--initial-branch=main")
    git(folder, "add", "--all")
    git(folder, "commit", "--quiet", "--message=Change")
    return git(folder, "rev-parse", "HEAD")


def serve_recipe(folder, recipe, version):
    """A repository takes the place of the recipe's own. The pinned commit is not its last."""
    pinned = commit(bitsandbytes(folder, version))
    entry = f'[build.{recipe}]\ngit = "{folder.as_uri()}"\npins."{version}" = "{pinned}"\n'
    write_files(config_dir(), {"profiles/builds.toml": entry})
    commit(write_files(folder, {"setup.py": "raise SystemExit('this commit is not the pinned one')"}))


def real_hipcc():
    if not shutil.which("hipcc"):
        pytest.skip("needs Debian's package hipcc")
    return Path(shutil.which("hipcc")).resolve()


def rocm_files(hip, hipcc=None):
    """An installation that reports any version. Its math headers are empty; with no `hipcc`, so is its compiler."""
    major, minor = hip.split(".")
    real = hipcc and hipcc.parent.parent
    return {
        "bin/hipcc": "#!/bin/sh\n" + (f'ROCM_PATH={real} HIP_PATH={real} exec {hipcc} "$@"\n' if hipcc else ""),
        "bin/hipconfig": f'#!/bin/sh\n[ "$1" = --version ] && echo {hip}.0 || exec {real}/bin/hipconfig "$@"\n',
        "include/hip/hip_version.h": f"#define HIP_VERSION_MAJOR {major}\n#define HIP_VERSION_MINOR {minor}\n",
        **{f"include/{name}/{name}.h": "" for name in _MATH_HEADERS},
        "include/hipcub/hipcub.hpp": "",
        "include/thrust/device_vector.h": "",
    }


def install_rocm(root, hip, hipcc=None):
    write_files(root, rocm_files(hip, hipcc))
    if hipcc:
        (root / "lib").mkdir()
        libraries = next(hipcc.parent.parent.glob("lib/*/amdgcn")).parent
        (root / "lib" / libraries.name).symlink_to(libraries)
    return root


def members(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def install(wheel, venv):
    from uv import find_uv_bin

    command = [find_uv_bin(), "pip", "install", "--quiet", "--no-config", "--offline", "--no-deps"]
    subprocess.run([*command, "--python", venv / "bin" / "python", wheel], check=True)


def python_says(venv, code):
    done = subprocess.run([venv / "bin" / "python", "-I", "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def serve_sdk(index, stack, hipcc):
    """Gives the stack's index a `rocm-sdk-devel` that holds a working compiler, and a `rocm` that says where."""
    stack = index.stack(stack)
    files = {f"_rocm_sdk_devel/{name}": content for name, content in rocm_files(stack.hip, hipcc).items()}
    bitcode = next(hipcc.parent.parent.glob("lib/*/amdgcn/bitcode"))
    files |= {f"_rocm_sdk_devel/lib/llvm/amdgcn/bitcode/{path.name}": path.read_bytes() for path in bitcode.iterdir()}
    config = next(hipcc.parent.parent.glob("lib/*/cmake/hip-lang/hip-lang-config.cmake"))
    files["_rocm_sdk_devel/lib/cmake/hip-lang/hip-lang-config.cmake"] = f"include({config})\n"
    index.add("rocm-sdk-devel", stack.rocm, stack=stack, files=files, tag=SDK_TAG)
    rocm = next(package for package in sdk_of(stack) if package.name == "rocm")
    told = "import pathlib\nprint(pathlib.Path(__file__).parent.with_name('_rocm_sdk_devel'))\n"
    index.add_sdist(
        "rocm", rocm.version, rocm.requires, stack=stack, files={**rocm.files, "rocm_sdk/__main__.py": told}
    )
