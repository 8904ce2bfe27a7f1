"""Each kind that promises a repair is planted in a venv, and must be gone after `doctor --fix`."""

import venv

import pytest

from rocmenv.base.venv import Venv as Layout
from rocmenv.doctor.context import Repairable
from tests.bench.index import BenchIndex
from tests.bench.machines import NO_NAMESPACES, SimulatedMachine, namespaces_work
from tests.doctor.test_fix import fix
from tests.doctor.test_kinds import bitsandbytes, cuda_torch
from tests.doctor.venvs import CATALOG, PER_GPU, Venv, findings_of, library, put

PLANTS = {}


class RealVenv(Venv):
    def __init__(self, folder):
        venv.create(folder / "env", symlinks=True)
        self.path, self.python = folder / "env", Layout(folder / "env").python_version
        self.site = Layout(self.path).site_packages


def plants(id, gfx="gfx1100", **options):
    def register(plant):
        PLANTS[plant.__name__] = (id, gfx, options, plant)

    return register


@plants("dead-interpreter")
def python_removed(env):
    (env.stack().path / "bin/python").unlink()
    (env.path / "bin/python").symlink_to(env.path / "gone")


@plants("torch-missing")
def torch_uninstalled(env):
    env.add("needs-torch", requires=["torch"])


@plants("broken-torch-install")
def lost_file(env):
    (env.stack().site / "torch/version.py").unlink()


@plants("broken-torch-install")
def two_installs(env):
    env.torch("2.12.0+rocm7.2", hip="7.2.0").stack()


@plants("broken-torch-install")
def folder_left_by_an_uninstall(env):
    put(env.add("needs-torch", requires=["torch"]).site / "torch/lib/leftover.so")


@plants("torch-replaced-by-later-install")
def later_install(env):
    cuda_torch(env.stack().uninstall("torch"))


@plants("cuda-torch-on-amd")
def pypis_torch(env):
    cuda_torch(env)


@plants("cpu-torch")
def cpu_torch(env):
    env.torch("2.13.0+cpu")


@plants("execstack-glibc241", glibc="2.41")
def executable_stack(env):
    env.stack(files={"torch/lib/libamdhip64.so": library(flags=("-Wl,-z,execstack",))})


@plants("rocm-library-not-found")
def wheel_that_needs_a_system_rocm(env):
    env.stack(files={"torch/lib/libtorch_hip.so": library(needs=("libroctx64.so.99",))})


@plants("missing-gfx-kernels", "gfx1031")
def no_kernels(env):
    env.stack()


@plants("device-wheel-missing")
def no_family_wheel(env):
    env.stack(PER_GPU).uninstall("amd_torch_device_gfx110x")


@plants("device-wheel-missing")
def wheels_of_another_gpu(env):
    env.stack(PER_GPU, devices=["gfx1201"])


@plants("old-torch-for-gpu")
def rocm_5_on_rdna_3(env):
    env.stack("2.2.2+rocm5.6")


@plants("known-bad-release", "gfx1151")
def listed_release(env):
    env.stack("2.13.0+rocm7.1")


@plants("known-bad-release", "gfx90a")
def stub_kernel_packs(env):
    packs = {"torch/.kpack/torch_gfx90a.kpack": bytes(5000), "torch/.kpack/torch_gfx90a:xnack-.kpack": bytes(100)}
    env.stack(PER_GPU, devices=["gfx90a"], files=packs)


@plants("hipblaslt-unsupported")
def nightly_of_october_2024(env):
    env.torch("2.6.0.dev20241015+rocm6.2", hip="6.2.41133")


@plants("torch-companion-mismatch")
def torchaudio_from_pypi(env):
    files = {"torchaudio/lib/libtorchaudio.so": library(needs=("libtorch_cuda.so",))}
    env.stack().uninstall("torchaudio").add("torchaudio", "2.11.0", files=files)


@plants("torch-companion-mismatch")
def torchvision_of_another_rocm(env):
    env.stack().uninstall("torchvision").add("torchvision", "0.28.0+rocm7.1", ["torch==2.13.0"])


@plants("triton-conflict")
def two_tritons(env):
    env.stack().add("triton", "3.8.0")


@plants("triton-conflict")
def one_of_two_tritons_uninstalled(env):
    env.stack().add("triton", "3.8.0").uninstall("triton")


@plants("bnb-binary-missing")
def cuda_only_bitsandbytes(env):
    bitsandbytes(env.stack(), "0.48.2", "cuda128")


@plants("bnb-bad-build")
def library_for_another_gpu(env):
    bitsandbytes(env.stack(), "0.50.2", "rocm72", targets=("gfx942",))


@plants("nan-loss")
def release_with_nan(env):
    bitsandbytes(env.stack(), "0.49.2", "rocm72")


@plants("cuda-only-package")
def xformers_that_links_cuda(env):
    env.stack().add("xformers", "0.0.35", files={"xformers/_C.so": library(needs=("libcudart.so.12",))})


@plants("leftover-nvidia-packages")
def uninstall_and_reinstall(env):
    cuda_torch(env).uninstall("torch").uninstall("triton").stack()


@plants("files-modified")
def patched_torch(env):
    put(env.stack().site / "torch/__init__.py", "patched = True\n")


def test_every_promised_repair_has_a_case():
    assert {id for id, fault in CATALOG.faults.items() if fault.repairable} == {id for id, *_ in PLANTS.values()}


def test_no_repair_is_promised_that_would_delete_the_users_files(tmp_path):
    env = Venv(tmp_path).stack().add("fast-kernels", files={"fast_kernels/_C.so": library(needs=("libcudart.so.12",))})
    stray = put(env.site / "triton/backends/intel/compiler.py").parent
    triton, cuda = findings_of(env)
    assert f"`rm -r {stray}`" in triton.fix
    assert "pip uninstall fast-kernels`" in cuda.fix
    assert not [found for found in (triton, cuda) if isinstance(found, Repairable)]


@pytest.fixture(scope="module")
def index():
    with BenchIndex() as index:
        index.add("needs-torch", requires=["torch"])
        yield index


@pytest.mark.skipif(not namespaces_work(), reason=NO_NAMESPACES)
@pytest.mark.pypi
@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=() if name == "no_family_wheel" else pytest.mark.slow) for name in PLANTS]
)
def test_a_promised_repair_repairs(index, tmp_path, name):
    id, gfx, options, plant = PLANTS[name]
    env, machine = RealVenv(tmp_path), SimulatedMachine([gfx])
    plant(env)
    assert id in [found.id for found in findings_of(env, machine, **options) if isinstance(found, Repairable)]
    done, result = fix(index, env.path, "--quick", "--yes", machine=machine, **options)
    assert id in result.get("repaired", ()), done.stderr
    assert [found["id"] for found in result["findings"] if found["severity"] != "info"] == []
