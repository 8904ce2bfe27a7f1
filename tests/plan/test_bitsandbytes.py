import pytest

from rocmenv.plan.bitsandbytes import loader_choice, wanted_library
from rocmenv.plan.packages import decide


# What the real loaders chose, run against a stub torch.
@pytest.mark.parametrize(
    ("version", "hip", "chosen"),
    [
        ("0.51.0", "6.3", "64"),
        ("0.51.0", "7.13", "72"),
        ("0.51.0", "7.15", "715"),
        ("0.51.0", "7.16.26332-abc", "715"),
        ("0.51.0", "5.7", None),
        ("0.51.0", "10.0", None),
        ("0.50.1", "7.15", "714"),
        ("0.49.2", "7.2", "72"),
        ("0.49.2", "7.13", None),
        ("0.49.1", "7.2", None),
    ],
)
def test_the_loaders_choice(catalog, version, hip, chosen):
    shipped = [
        f"libbitsandbytes_rocm{key.replace('.', '')}.so" for key in catalog.bitsandbytes.wheels[version].libraries
    ]
    assert loader_choice(catalog.bitsandbytes, version, hip, shipped) == (chosen and f"libbitsandbytes_rocm{chosen}.so")


@pytest.mark.parametrize(
    ("version", "hip", "name"),
    [
        ("0.43.2.dev0", "6.0", "libbitsandbytes_hip_nohipblaslt.so"),
        ("0.43.2.dev0+rocm6.1.torch2.4.1", "6.1", "libbitsandbytes_hip.so"),
        ("0.43.3.dev0", "6.0", "libbitsandbytes_rocm60_nohipblaslt.so"),
        ("0.49.2", "7.14", "libbitsandbytes_rocm84.so"),
        ("0.50.2", "7.16", "libbitsandbytes_rocm716.so"),
        ("unknown", "7.2", ""),
    ],
)
def test_the_wanted_library(catalog, version, hip, name):
    assert wanted_library(catalog.bitsandbytes, version, hip) == name


@pytest.mark.parametrize(
    ("gpu", "lines", "wishes", "kind", "version", "library"),
    [
        ("gfx1100", "bitsandbytes", {}, "wheel", "0.51.0", "rocm715"),
        ("gfx1100", "bitsandbytes|torch==2.4.1", {"bitsandbytes": "wheel"}, "wheel", "0.50.2", "rocm64"),
        ("gfx1031", "bitsandbytes", {"rocm": "7.2"}, "wheel", "0.51.0", "rocm72"),
        ("gfx1100", "bitsandbytes==0.52.1", {}, "wheel", "0.52.1", "rocm715"),
        ("gfx1010", "bitsandbytes==0.50.1", {}, "source", "0.50.1", "rocm717"),
        ("gfx906", "bitsandbytes", {}, "source", "0.50.1", "rocm63"),
        ("gfx1100", "bitsandbytes==0.50.2", {"bitsandbytes": "source"}, "source", "0.50.2", "rocm717"),
        ("gfx1030", "bitsandbytes|torch==2.1.2", {}, "rocm_enabled", "0.43.2.dev0", "hip_nohipblaslt"),
        ("gfx1100", "torch", {"bitsandbytes": "rocm_enabled"}, "rocm_enabled", "0.43.2.dev0", "hip"),
        ("gfx1100", "bitsandbytes==0.49.1", {"bitsandbytes": "wheel"}, "wheel", "0.49.1", "rocm71"),
    ],
)
def test_routes(planner, gpu, lines, wishes, kind, version, library):
    route = planner.best(gpu, lines, **wishes).bitsandbytes
    assert (route.kind, route.version, route.library) == (kind, version, f"libbitsandbytes_{library}.so")


def test_the_library_is_named_from_torch_and_not_from_the_system(planner):
    best = planner.best("gfx1100", host={"system_rocm": "6.1.0"}, rocm="6.0", bitsandbytes="rocm_enabled")
    job = decide(planner.catalog, best)["bitsandbytes"].build
    assert (job.recipe, job.library) == ("bitsandbytes-rocm_enabled", "libbitsandbytes_hip_nohipblaslt.so")


@pytest.mark.parametrize(
    ("gpu", "lines", "constraint"),
    [
        ("gfx1100", "torch", ">=0.50.0"),
        ("gfx1010", "torch", ">=0.50.2"),
        ("gfx1100", "torch==2.10.0", ">=0.50.0,<=0.50.2"),
    ],
)
def test_an_indirect_need_is_held_to_the_wheels_that_work(planner, gpu, lines, constraint):
    decision = decide(planner.catalog, planner.best(gpu, lines))["bitsandbytes"]
    assert (decision.action, decision.constraint) == ("keep", constraint)


def test_with_no_route_an_indirect_need_is_dropped_with_the_reason(planner):
    decision = decide(planner.catalog, planner.best("gfx1030", "torch==1.13.1"))["bitsandbytes"]
    assert decision.action == "drop"
    assert "no library for ROCm 5.2" in decision.reason


def test_a_stack_with_a_wheel_beats_one_that_must_compile(planner):
    assert planner.best("gfx1100", "torch==2.3.1|bitsandbytes").bitsandbytes.kind == "rocm_enabled"
    assert planner.best("gfx1030", "torch>=2.13|bitsandbytes==0.50.1", rocm="<10").stack.rocm == "7.14"


def test_the_branch_conflicts_with_axolotls_pin(planner, axolotl):
    error = planner.refusal("gfx1100", axolotl, bitsandbytes="rocm_enabled")
    assert "is version 0.43.2.dev0, and axolotl pins bitsandbytes==0.50.2" in error.summary
    assert "--bitsandbytes auto" in error.hint


def test_the_release_that_gives_nan_is_taken_only_on_request(planner, axolotl):
    assert "--bitsandbytes wheel" in planner.refusal("gfx1100", axolotl[2:3]).hint
    assert "NaN" in planner.best("gfx1100", axolotl[2:3], bitsandbytes="wheel").warnings[0]


def test_a_cuda_only_pin_is_refused(planner):
    error = planner.refusal("gfx1100", "bitsandbytes==0.45.3")
    assert "those begin with 0.49.0" in error.summary
    assert "Without that pin" in error.hint
