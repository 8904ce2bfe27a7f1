"""Builds that take too long for CI."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.bench import standin
from tests.bench.machines import NO_NAMESPACES, SimulatedMachine, namespaces_work
from tests.builds import samples

pytestmark = [pytest.mark.slow, pytest.mark.pypi]

# CPU torch looks for ROCm only if it believes that it has a GPU backend.
_TORCH_EXTENSION = """import torch
torch.cuda._is_compiled = lambda: True
from setuptools import setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension

modules = [CUDAExtension("tiny", ["kernel.cu"])]
setup(name="tiny", version="1", ext_modules=modules, cmdclass={"build_ext": BuildExtension})
"""
_CUDA_KERNEL = """#include <cuda_runtime.h>
__global__ void twice(float* x) { x[threadIdx.x] *= 2; }
extern "C" int launch(float* x) {
  twice<<<1, 1>>>(x);
  return cudaDeviceSynchronize();
}
"""


@pytest.mark.timeout(3600)
def test_the_vulkan_route_generates_tokens_on_lavapipe(real_index, monkeypatch):
    if not os.environ.get("ROCMENV_TEST_VULKAN") or not shutil.which("glslc"):
        pytest.skip("needs glslc, lavapipe and ROCMENV_TEST_VULKAN: see docs/development.md")
    monkeypatch.setenv("CMAKE_PREFIX_PATH", os.environ["ROCMENV_TEST_VULKAN"])
    monkeypatch.setenv("GGML_VK_VISIBLE_DEVICES", "0")  # llama.cpp passes over a device that is a CPU
    machine = SimulatedMachine(["gfx900"])
    if not namespaces_work():
        pytest.skip(NO_NAMESPACES)
    done = machine.run([sys.executable, "-m", "rocmenv", "setup", "llama.cpp", "--json"], env=os.environ)
    assert done.returncode == 0, done.stdout + done.stderr
    result = json.loads(done.stdout)
    versions = {package["name"]: package["version"] for package in result["packages"]}
    assert versions["llama-cpp-python"].endswith("+vulkan")
    assert "torch" not in versions
    (check,) = result["checks"]
    assert check["status"] == "passed"
    assert re.search(r"layers are on Vulkan0, agree with the CPU, and gave [1-9]", check["detail"])


def test_torchs_own_extension_builder_takes_the_compiler_and_the_targets(tmp_path, real_index, hipcc, rocmenv):
    env = standin.standin_venv(tmp_path / "env")
    root = samples.install_rocm(tmp_path / "opt" / "rocm", "7.2", hipcc)
    for name in ("c10_hip", "torch_hip"):
        subprocess.run(["c++", "-shared", "-x", "c++", "/dev/null", "-o", root / f"lib/lib{name}.so"], check=True)
    source = samples.write_files(tmp_path / "ext", {"setup.py": _TORCH_EXTENSION, "kernel.cu": _CUDA_KERNEL})
    code, built = rocmenv("build", source, "--env", env, "--gpu", "gfx1030,gfx90a")
    assert code == 0, built
    assert built["targets"] == ["gfx1030", "gfx90a"]


def test_flash_attn_builds_its_triton_kernels_with_no_rocm_compiler(tmp_path, real_index, rocmenv):
    code, built = rocmenv("build", "flash-attn", "--env", standin.standin_venv(tmp_path / "env"), "--gpu", "gfx1100")
    assert code == 0, built
    assert built["env"] == {"FLASH_ATTENTION_TRITON_AMD_ENABLE": "TRUE"}
    assert "flash_attn/flash_attn_triton_amd/interface_fa.py" in samples.members(built["wheel"])
