"""The catalog as native Windows sees it."""

import pytest

from rocmenv.base.errors import RocmenvError
from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.load import SHIPPED_FOR
from rocmenv.plan.conditions import ProfileContext, applicable
from rocmenv.plan.models import StackRequest
from rocmenv.plan.packages import decide
from rocmenv.plan.profile import select_variant
from tests.plan.conftest import Planner


@pytest.fixture(scope="module")
def windows():
    return Planner(Catalog(SHIPPED_FOR["windows"]))


def test_only_the_stacks_that_amd_publishes_for_windows_exist(windows):
    stacks = windows.catalog.stacks
    assert {stack.system for stack in stacks} == {"windows"}
    assert sorted(stack.name for stack in stacks if stack.layout != "cpu") == [
        *("2.11.0+rocm7.14.0", "2.12.0+rocm7.14.0", "2.13.0+rocm10.0.0"),
        *("2.14.0+rocm10.1.0", "2.14.0+rocm10.2.0"),
    ]


@pytest.mark.parametrize("gpu", ["gfx1010", "gfx1031", "gfx1100", "gfx1103", "gfx1151", "gfx1201"])
def test_each_radeon_gets_its_own_kernels_and_a_dll_of_bitsandbytes(windows, gpu):
    best = windows.best(gpu, "torch|bitsandbytes")
    assert (best.stack.name, best.override, best.kernel_targets) == ("2.14.0+rocm10.2.0", "", (gpu,))
    assert (best.bitsandbytes.kind, best.bitsandbytes.library) == ("wheel", "libbitsandbytes_rocm715.dll")


@pytest.mark.parametrize("gpu", ["gfx906", "gfx90c", "gfx942"])
def test_no_override_is_offered_for_a_gpu_without_kernels(windows, gpu):
    assert windows.refusal(gpu).id == "unsupported-gpu"


@pytest.mark.parametrize(("torch", "triton"), [("2.11", "==3.6.*"), ("2.13", "==3.7.*"), ("2.14", "==3.8.*")])
def test_triton_becomes_the_triton_windows_of_that_torch(windows, torch, triton):
    decisions = decide(windows.catalog, windows.best("gfx1100", torch=torch))
    assert (decisions["triton"].action, decisions["triton"].replacement) == ("swap", "triton-windows")
    assert not decisions["triton"].from_stack_index
    assert (decisions["triton-windows"].action, decisions["triton-windows"].constraint) == ("keep", triton)


def test_what_windows_lacks_names_wsl2(windows):
    best = windows.best("gfx1100", host={"gpu_count": 2})
    assert any("RCCL" in warning and "WSL2" in warning for warning in best.warnings)
    asked = decide(windows.catalog, best, ["vllm", "flash-attn"])
    assert (asked["vllm"].action, "WSL2" in asked["vllm"].instead) == ("stop", True)
    assert (asked["flash-attn"].action, "WSL2" in asked["flash-attn"].reason) == ("drop", True)
    assert decide(windows.catalog, best)["vllm"].action == "drop"


@pytest.mark.parametrize("name", ["vllm", "exllamav2", "localai"])
def test_a_profile_without_a_route_names_wsl2(windows, name):
    context = ProfileContext(targets=("gfx1100",), system="windows")
    with pytest.raises(RocmenvError) as caught:
        select_variant(windows.catalog.profiles[name], context, StackRequest())
    assert "wsl --install" in caught.value.hint


def test_llama_cpp_takes_a_vulkan_wheel_and_builds_nothing(windows):
    context = ProfileContext(targets=("gfx1100",), system="windows", extras=("vulkan",))
    chosen = select_variant(
        windows.catalog.profiles["llama-cpp"], ProfileContext(targets=("gfx1100",), system="windows"), StackRequest()
    )
    installs = applicable(chosen.installs, context)
    assert chosen.extras == ("vulkan",)
    assert not any(install.builds for install in installs)
    assert decide(windows.catalog, windows.best("gfx1100"))["llama-cpp-python"].index.endswith("/whl/vulkan")


def test_a_rule_that_says_stop_ends_setup_with_its_way_forward(rocmenv, home):
    rules = home / ".config/rocmenv/profiles/rules.toml"
    rules.parent.mkdir(parents=True)
    rules.write_text('[package.plain]\naction = "stop"\nreason = "It cannot work here"\ninstead = "another machine"\n')
    (rocmenv.cwd / "requirements.txt").write_text("torch\nplain\n")
    error = rocmenv.setup("-r", "requirements.txt", "--dry-run", status=1)["error"]
    assert (error["id"], error["hint"]) == ("unsupported", "Use another machine.")
