"""Device libraries are the bitcode that clang links into every kernel. Each packager keeps them somewhere else."""

import os

import pytest

from rocmenv.base.errors import RocmenvError
from rocmenv.builds import toolchain
from rocmenv.builds import toolchain as rocm
from rocmenv.builds.jobs import check_toolchain
from rocmenv.host.machine import Machine
from rocmenv.plan.builds import build_spec
from rocmenv.plan.models import BuildRequest
from tests.builds import samples

JOB = BuildRequest(recipe="bitsandbytes")
LACK = "clang++: error: cannot find ROCm device library{}; provide its path via '--rocm-path'"

# Below the installation's root: clang's folder, its resource folder, and the folder that holds amdgcn/bitcode.
LAYOUTS = {
    "Debian 12": ("bin", "lib/llvm-15/lib/clang/15.0.6", "lib/x86_64-linux-gnu"),
    "Debian 13": ("lib/llvm-17/bin", "lib/llvm-17/lib/clang/17", "lib/llvm-17/lib/clang/17"),
    "Debian sid": ("lib/llvm-21/bin", "lib/llvm-21/lib/clang/21", "lib/llvm-21/lib/clang/21"),
    "Fedora 37": ("bin", "lib64/clang/15.0.7", "lib64"),
    "Fedora 40": ("lib64/llvm17/bin", "lib/clang/17", "lib/clang/17"),
    "Fedora 42": ("lib64/rocm/llvm/bin", "lib64/rocm/llvm/lib/clang/18", "lib64/rocm/llvm/lib/clang/18"),
    "Fedora 44": ("lib64/rocm/llvm/bin", "lib64/rocm/llvm/lib/clang/20", "lib64/rocm/llvm/lib/clang/20/lib"),
    "AMD's packages": ("lib/llvm/bin", "lib/llvm/lib/clang/19", "."),
    "AMD's wheels": ("lib/llvm/bin", "lib/llvm/lib/clang/22", "lib/llvm"),
}


def plant(root, layout, complaint=""):
    """As under ROCM_PATH, this compiler finds only the libraries that it is pointed at."""
    programs, resources, libraries = (root / folder for folder in LAYOUTS[layout])
    bitcode = libraries / "amdgcn" / "bitcode"
    hipcc = f"""#!/bin/sh
[ "$1" = --version ] && printf 'clang version 17.0.6\\nInstalledDir: {programs}\\n' && exit
[ "${{DEVICE_LIB_PATH:-$HIP_DEVICE_LIB_PATH}}/ocml.bc" -ef {bitcode}/ocml.bc ] && exit
echo "{LACK.format(complaint)}" >&2; exit 1
"""
    samples.write_files(root, samples.rocm_files("6.4") | {"bin/hipcc": hipcc})
    samples.write_files(programs, {"clang++": f'#!/bin/sh\n[ "$1" = -print-resource-dir ] && echo {resources}\n'})
    samples.write_files(bitcode, {"ocml.bc": ""})
    return bitcode


@pytest.fixture
def root(tmp_path, monkeypatch, context):
    samples.write_files(tmp_path / "bin", dict.fromkeys(("c++", "git"), "#!/bin/sh\n"))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.setenv("ROCM_PATH", str(tmp_path / "usr"))
    monkeypatch.delenv("CXX", raising=False)
    context.machine = Machine(distribution=("debian",))
    return tmp_path / "usr"


@pytest.fixture
def chosen(candidate):
    return candidate("2.9.0+rocm6.4", "gfx1100")


def refusal(chosen, context):
    with pytest.raises(RocmenvError) as caught:
        check_toolchain(JOB, chosen, context)
    assert caught.value.id == "toolchain-broken"
    return caught.value


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_compiler_is_pointed_at_its_own_libraries(root, layout, chosen, context, monkeypatch):
    bitcode = plant(root, layout)
    samples.write_files(root, {"lib/llvm-14/lib/clang/14/amdgcn/bitcode/ocml.bc": "", "lib/a/amdgcn/bitcode/x": ""})
    for name in ("DEVICE_LIB_PATH", "HIP_DEVICE_LIB_PATH"):
        monkeypatch.setenv(name, "/opt/rocm-5.7.0/amdgcn/bitcode")
    check_toolchain(JOB, chosen, context)
    variables = rocm.rocm_variables(rocm.rocm_at(root), build_spec(JOB, chosen, context.catalog))
    assert os.path.samefile(variables["HIP_DEVICE_LIB_PATH"], bitcode)


def test_the_clangs_own_libraries_come_before_those_that_an_upgrade_left(root, chosen, context):
    plant(root, "Debian 13")
    samples.write_files(root, {"lib/x86_64-linux-gnu/amdgcn/bitcode/ocml.bc": ""})
    check_toolchain(JOB, chosen, context)


@pytest.mark.parametrize("complaint", ["", " for ABI version 6"])
@pytest.mark.parametrize(
    ("distribution", "own", "advice"),
    [
        ("debian", True, "sudo apt install --reinstall $(apt-cache depends hipcc"),
        ("fedora", True, "sudo dnf install rocm-device-libs"),
        ("debian", False, "sudo apt install rocm-hip-sdk6.4.0"),
    ],
)
def test_a_real_lack_names_the_package(root, chosen, context, monkeypatch, complaint, distribution, own, advice):
    (plant(root, "Debian sid", complaint) / "ocml.bc").unlink()
    context.machine = Machine(distribution=(distribution,))
    if own:
        monkeypatch.setattr(toolchain, "DISTRIBUTION_ROOT", root)
    hint = refusal(chosen, context).hint
    assert advice in hint
    assert "HIP_DEVICE_LIB_PATH" in hint
    assert "knows this GPU" not in hint


def test_libraries_that_lack_the_gpu_are_not_called_missing(root, chosen, context):
    (plant(root, "Debian 13", " for gfx1100") / "ocml.bc").unlink()
    assert "knows this GPU" in refusal(chosen, context).hint
