import sys
from pathlib import Path

import pytest

from rocmenv.base.errors import RocmenvError
from rocmenv.builds import toolchain
from rocmenv.builds.jobs import check_toolchain
from rocmenv.builds.toolchain import RocmInstallation, best_for, system_rocms
from rocmenv.host.machine import Machine
from rocmenv.plan.builds import build_spec
from rocmenv.plan.models import BuildRequest
from tests.builds import samples

UPSTREAM = BuildRequest(recipe="bitsandbytes")
VULKAN = BuildRequest(recipe="llama-cpp-python-vulkan")


@pytest.fixture
def bare(tmp_path, monkeypatch, context):
    """A machine with only the programs that a test gives it."""
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    monkeypatch.delenv("CXX", raising=False)
    monkeypatch.setattr(toolchain, "SYSTEM_INCLUDES", (tmp_path / "include",))
    context.machine = Machine(distribution=("ubuntu", "debian"))
    return lambda *names: samples.write_files(tmp_path / "bin", dict.fromkeys(names, "#!/bin/sh\n"))


def refusal(job, candidate, context, python=Path(sys.executable)):
    with pytest.raises(RocmenvError) as caught:
        check_toolchain(job, candidate, context, python)
    return caught.value


def test_all_that_is_missing_is_named_at_once_before_any_download(bare, context, candidate, index):
    error = refusal(UPSTREAM, candidate("2.9.0+rocm6.4", "gfx906"), context)
    assert error.id == "toolchain-missing"
    assert "HIP 6.x and >=6.3 (found: none); c++; git" in error.summary
    assert "sudo apt install build-essential git\n" in error.hint
    assert "rocm/apt/6.4 " in error.hint
    assert "rocm-hip-sdk6.4.0" in error.hint
    assert index.requests == []


@pytest.mark.parametrize(
    ("ids", "advice"),
    [
        (("fedora",), "sudo dnf install gcc-c++ git"),
        (("rocky", "rhel", "fedora"), "rocm/rhel%s/6.4/main"),
        (("manjaro", "arch"), "sudo pacman -S --needed base-devel git"),
        (("nixos",), "Install your distribution's packages for: c++, git."),
    ],
)
def test_the_advice_is_for_this_distribution(bare, context, candidate, ids, advice):
    context.machine = Machine(distribution=ids)
    assert advice in refusal(UPSTREAM, candidate("2.9.0+rocm6.4", "gfx906"), context).hint


def test_another_major_version_is_not_used(bare, tmp_path, context, candidate):
    bare("c++", "git")
    root = samples.install_rocm(tmp_path / "opt" / "rocm", "7.1")
    assert f"found: HIP 7.1 in {root}" in refusal(UPSTREAM, candidate("2.9.0+rocm6.4", "gfx906"), context).summary


def test_a_missing_math_header_is_completed_from_amd(bare, tmp_path, context, candidate):
    bare("c++", "git")
    root = samples.install_rocm(tmp_path / "opt" / "rocm", "6.3")
    (root / "include/hipcub/hipcub.hpp").unlink()
    error = refusal(UPSTREAM, candidate("2.9.0+rocm6.4", "gfx906"), context)
    assert error.summary == "Building bitsandbytes needs hipcub (hipcub/hipcub.hpp)."
    assert "rocm-hip-sdk6.3.0" in error.hint
    assert "libhipcub-dev" not in error.hint


@pytest.mark.parametrize(
    ("stack", "installed", "chosen"),
    [
        ("2.9.0+rocm6.4", ["7.0", "6.3", "6.4"], "6.4"),
        ("2.7.0+rocm6.3", ["6.4", "6.2"], "6.2"),
        ("2.3.1+rocm6.0", ["5.7", "6.4", "6.1"], "6.1"),
        ("2.3.1+rocm6.0", ["5.7", "7.0"], None),
    ],
)
def test_the_nearest_rocm_of_the_same_major_version_compiles(context, candidate, stack, installed, chosen):
    order = build_spec(BuildRequest(recipe="extension"), candidate(stack, "gfx1030"), context.catalog)
    best = best_for(order, [RocmInstallation(Path(hip), hip) for hip in installed])
    assert (best and best.hip) == chosen


def test_rocm_is_found_side_by_side_and_by_rocm_path_but_a_runtime_is_no_compiler(bare, tmp_path, monkeypatch):
    for folder, hip in {
        "opt/rocm-6.2.4": "6.2",
        "opt/rocm/core-10.0": "7.15",
        "mine": "6.4",
        "opt/rocm-5": "5.7",
    }.items():
        samples.install_rocm(tmp_path / folder, hip)
    (tmp_path / "opt/rocm-5/bin/hipcc").unlink()
    monkeypatch.setenv("ROCM_PATH", str(tmp_path / "mine"))
    assert [rocm.hip for rocm in system_rocms()] == ["6.4", "6.2", "7.15"]


def test_the_sdks_wheels_stand_in_for_a_system_rocm_only_if_the_index_has_them(bare, context, candidate, index):
    bare("c++", "git")
    check_toolchain(UPSTREAM, candidate("2.13.0+rocm10.1.0", "gfx1100"), context)
    assert index.downloads() == []
    index.remove("rocm-sdk-devel", "2.13.0+rocm10.1.0")
    del context.index  # it remembers pages
    assert "ROCm's compiler" in refusal(UPSTREAM, candidate("2.13.0+rocm10.1.0", "gfx1100"), context).summary


def test_a_compiler_that_does_not_know_the_gpu_is_caught_first(tmp_path, hipcc, context, candidate):
    samples.install_rocm(tmp_path / "opt" / "rocm", "6.4", hipcc)
    error = refusal(UPSTREAM, candidate("2.9.0+rocm6.4", "gfx1099"), context)
    assert error.id == "toolchain-broken"
    assert "invalid target ID 'gfx1099'" in error.summary


def test_pythons_headers_are_looked_for_where_that_python_keeps_them(bare, tmp_path, context, candidate):
    bare("c++", "git")
    python = samples.write_files(tmp_path, {"python": f"#!/bin/sh\necho {tmp_path}/include\n"}) / "python"
    job, chosen = BuildRequest(recipe="exllamav3"), candidate("2.13.0+rocm10.1.0", "gfx1100")
    assert f"python{chosen.python}-dev" in refusal(job, chosen, context, python).hint
    samples.write_files(tmp_path, {"include/Python.h": ""})
    check_toolchain(job, chosen, context, python)


def test_old_vulkan_headers_do_not_pass(bare, tmp_path, monkeypatch, context, candidate):
    bare("c++", "glslc")
    headers = {"include/vulkan/vulkan_core.h": "", "include/spirv/unified1/spirv.hpp": ""}
    samples.write_files(tmp_path, headers)
    chosen = candidate("2.9.0+rocm6.4", "gfx803")
    assert "CMAKE_PREFIX_PATH" in refusal(VULKAN, chosen, context).hint
    newer = samples.write_files(tmp_path / "newer", dict.fromkeys(headers, "#define VK_EXT_layer_settings 1"))
    monkeypatch.setenv("CMAKE_PREFIX_PATH", f"/nowhere:{newer}")
    check_toolchain(VULKAN, chosen, context)
