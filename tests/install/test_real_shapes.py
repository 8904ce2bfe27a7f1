"""The commands, on wheels that have the scripts, shared folders and self-unpacking tar of AMD's."""

import os
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import pytest
from installer.sources import WheelFile
from msgspec.structs import replace

from rocmenv.base.results import Reporter
from rocmenv.builds.workspace import Workspace
from rocmenv.catalog.catalog import Catalog
from rocmenv.install.resolution import TargetPython
from rocmenv.install.stack import StackIndex
from rocmenv.plan.builds import BuildSpec, build_spec
from rocmenv.plan.models import BuildRequest, Candidate, Release
from rocmenv.session import Session
from tests.apps.upstreams import VLLM_INDEX, VLLM_STACK
from tests.bench.cli import PYTHON, versions
from tests.bench.index_sdk import CORE_SCRIPTS, SDK_TAG, devel_files
from tests.doctor.venvs import PER_GPU, Venv, findings_of, said

ROCM = "10.1.0"  # its index also holds a newer one
OPTIONS = ("pytorch", "--venv", "env", "--torch", "2.13.0", "--rocm", ROCM)


def run(*command, **variables):
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


@pytest.fixture
def stack_index(index):
    def make(stack, **options):
        context = Session(Catalog(), index.sources(), Reporter())
        candidate = Candidate(release=Release(name=""), stack=stack, python=PYTHON, kernel_targets=("gfx1100",))
        target = TargetPython(context.uv, candidate, Path(sys.executable))
        return StackIndex(context.index, context.catalog.rules, target, **options)

    return make


@pytest.mark.long
def test_the_life_of_an_environment_whose_compiler_has_unpacked_itself(rocmenv, tmp_path):
    env = rocmenv.cwd / "env"
    rocmenv.setup(*OPTIONS)
    assert set(CORE_SCRIPTS) <= set(os.listdir(env / "bin"))
    assert versions(rocmenv.json("add", "--env", env, "rocm[devel]", "--no-verify"))["rocm-sdk-devel"] == ROCM
    run(env / "bin/amdclang++")
    assert (env / f"lib/python{PYTHON}/site-packages/_rocm_sdk_devel/lib/libamdhip64.so").is_file()

    rocmenv.setup(*OPTIONS, gpu="gfx1201")
    run(env / "bin/python", "-c", "import torch")
    devel = Path(run(env / "bin/rocm-sdk", "path", "--root"))
    assert os.listdir(devel / ".kpack") == ["blas_lib_gfx1201.kpack"]
    assert [found["id"] for found in rocmenv.json("doctor", env, "--quick", status=None)["findings"]] == ["no-gpu"]

    locked = rocmenv("lock", env, "-o", tmp_path).stdout
    assert "uv 0.14.0 cannot" in locked and "No index has these" not in locked
    rocmenv("bundle", env, "-o", tmp_path / "bundle")
    for path in tmp_path.glob("bundle/wheels/rocm[-_]*"):  # `rocm` is packed up again, and the rest are as published
        with WheelFile.open(path) as wheel:
            wheel.validate_record()
    with zipfile.ZipFile(next(tmp_path.glob("bundle/wheels/rocm_sdk_devel-*"))) as wheel:
        assert "rocm_sdk_devel/_devel.tar" in wheel.namelist()

    assert rocmenv.json("remove", env)["kept"] == []
    assert os.listdir(rocmenv.cwd) == []


def test_a_build_unpacks_the_compiler_in_its_own_workspace(index, tmp_path):
    context = Session(Catalog(), index.sources(), Reporter())
    header = "#define HIP_VERSION_MAJOR 7\n#define HIP_VERSION_MINOR 16\n"
    files = devel_files({"bin/hipcc": "#!/bin/sh\n", "include/hip/hip_version.h": header})
    index.add("rocm-sdk-devel", ROCM, stack=PER_GPU, files=files, tag=SDK_TAG)
    venv.create(tmp_path / "env", symlinks=True)
    recipe = next(iter(context.catalog.builds.recipes.values()))
    order = BuildSpec(
        name="", recipe=recipe, library="", stack=index.stack(PER_GPU), python=PYTHON, targets=("gfx1100",)
    )
    (tmp_path / "build").mkdir()
    rocm = Workspace(tmp_path / "build", tmp_path / "env", context).install_sdk(order)
    assert (rocm.hip, rocm.root.is_relative_to(tmp_path / "build")) == ("7.16", True)
    assert (rocm.root / "lib/libamdhip64.so").read_text() == "libamdhip64.so.7"


def test_doctor_sees_that_an_uninstall_took_the_file_that_two_wheels_own(tmp_path):
    env = Venv(tmp_path).stack(PER_GPU, devices=["gfx1100", "gfx1201"]).uninstall("rocm_sdk_device_gfx1201")
    (found,) = [found for found in findings_of(env) if found.id == "broken-torch-install"]
    assert "_rocm_sdk_libraries/__init__.py" in said(found)


@pytest.mark.parametrize("stack", [PER_GPU, "2.14.1+rocm7.14"])
def test_a_part_of_rocm_is_of_the_stacks_version_though_the_index_has_a_newer(index, stack_index, stack):
    stack = index.stack(stack)
    index.add("rocm-sdk-devel", "99.0.0", stack=stack)
    (file,), _ = stack_index(replace(stack, torch="", companions={})).files(["rocm-sdk-devel"])
    assert file.version.startswith(stack.rocm)


def test_an_upgrade_moves_what_comes_unpinned_from_the_stacks_index(rocmenv, index):
    stack = "2.13.0+rocm7.2"
    (rocmenv.cwd / "needs.txt").write_text("rocm-sdk-extra\n")
    index.add("rocm-sdk-extra", "1.0", stack=stack)
    options = ("-r", "needs.txt", "--torch", "2.13.0", "--rocm", "7.2")
    assert versions(rocmenv.setup(*options))["rocm-sdk-extra"] == "1.0"
    index.add("rocm-sdk-extra", "2.0", stack=stack)
    assert versions(rocmenv.setup(*options, "--upgrade"))["rocm-sdk-extra"] == "2.0"


def test_a_build_for_vllm_takes_the_compiler_from_amd(index):
    amds, catalog = index.stack(VLLM_STACK), Catalog()
    stack = replace(amds, index=VLLM_INDEX)
    candidate = Candidate(release=Release(name="vllm"), stack=stack, python="3.12", kernel_targets=("gfx942",))
    assert build_spec(BuildRequest(recipe="llama-cpp-python-hip"), candidate, catalog).stack.index == amds.index
