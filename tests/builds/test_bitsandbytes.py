"""Both building routes, with the shipped recipes, real CMake and a real HIP compiler, on a project of its shape."""

import sys

import pytest

from rocmenv.base.errors import RocmenvError
from rocmenv.base.results import Reporter
from rocmenv.builds.jobs import build_wheel, check_toolchain
from rocmenv.catalog.catalog import Catalog
from rocmenv.plan.bitsandbytes import build_job, choose_route
from rocmenv.session import Session
from tests.builds import samples

pytestmark = pytest.mark.pypi


def planned(candidate, choice, index):
    context = Session(Catalog(), index.sources(), Reporter())
    return build_job(context.catalog, choose_route(context.catalog, candidate, "", choice).route), context


@pytest.mark.long
def test_system_rocm_6_1_builds_the_library_that_a_rocm_6_0_torch_loads(tmp_path, real_index, hipcc, rocmenv):
    samples.install_rocm(tmp_path / "opt" / "rocm", "6.1", hipcc)
    samples.serve_recipe(tmp_path / "repository", "bitsandbytes-rocm_enabled", "0.43.2.dev0")
    options = ["--gpu", "gfx1030", "--rocm", "6.0", "--torch", "2.3.1", "--python", sys.executable, "--no-verify"]
    wanted = samples.write_files(tmp_path, {"requirements.txt": "torch"}) / "requirements.txt"
    venv = tmp_path / "venv"
    code, result = rocmenv("setup", "-r", wanted, "--venv", venv, "--bitsandbytes", "rocm_enabled", *options)
    assert code == 0, result
    assert {"name": "bitsandbytes", "version": "0.43.2.dev0+rocm6.0.torch2.3.1"} in result["packages"]
    # A renamed file would not do: a torch for ROCm 6.0 brings no hipBLASLt of 6.1.
    script = "from bitsandbytes import lib; print(lib._name.rpartition('/')[2], lib.uses_hipblaslt())"
    assert samples.python_says(venv, script) == "libbitsandbytes_hip_nohipblaslt.so 0"


@pytest.mark.long
def test_upstream_is_named_for_torch_and_setup_reuses_what_build_made(
    tmp_path, real_index, hipcc, make_venv, candidate, rocmenv
):
    root = samples.install_rocm(tmp_path / "opt" / "rocm", "6.3", hipcc)
    samples.serve_recipe(tmp_path / "repository", "bitsandbytes", "0.50.1")
    env = make_venv("2.9.0+rocm6.4", "6.4.43484")

    code, built = rocmenv("build", "bitsandbytes", "--env", env, "--gpu", "gfx906,gfx1030")
    assert code == 0, built
    edits = samples.members(built["wheel"])["bitsandbytes-0.50.1+rocm6.4.torch2.9.0.dist-info/rocmenv-edits.txt"]
    assert edits == b"csrc/gemm_4bit_simt.cu\n"
    samples.install(built["wheel"], env)
    loaded = samples.python_says(env, "import bitsandbytes; print(bitsandbytes.lib._name)")
    assert loaded.endswith("/libbitsandbytes_rocm64.so")

    root.rename(tmp_path / "uninstalled")
    chosen = candidate("2.9.0+rocm6.4", "gfx906")
    job, context = planned(chosen, "source", real_index)
    check_toolchain(job, chosen, context)
    assert str(build_wheel(job, chosen, env, context)) == built["wheel"]

    for other in (candidate("2.9.0+rocm6.4", "gfx908"), candidate("2.8.0+rocm6.4", "gfx906")):
        with pytest.raises(RocmenvError, match="needs ROCm's compiler"):
            check_toolchain(job, other, context)
