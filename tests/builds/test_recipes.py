import re

import pytest
from packaging.version import Version

from rocmenv.base.errors import CandidateError, UsageError
from rocmenv.base.files import config_dir
from rocmenv.catalog.catalog import Catalog
from rocmenv.plan.builds import build_obstacle, build_spec, expected_wheel
from rocmenv.plan.models import BuildRequest
from tests.builds import samples


def test_every_recipe_gives_a_valid_version_and_no_cuda_on_every_stack_that_it_serves(candidate):
    catalog = Catalog()
    for name, recipe in catalog.builds.recipes.items():
        job, served = BuildRequest(recipe=name), 0
        for stack in catalog.stacks if recipe.package else ():
            chosen = candidate(stack.name, *stack.targets[-2:-1])
            if not build_obstacle(catalog, chosen, job):
                served += 1
                found = expected_wheel(job, chosen, catalog)
                assert str(Version(found.version)) == found.version
                assert not any(catalog.rules.is_cuda_runtime(re.split(r"[<>=]", need)[0]) for need in found.requires)
        assert served or not recipe.package, name


@pytest.mark.parametrize(
    ("recipe", "stack", "targets", "problem"),
    [
        ("exllamav2", "2.13.0+rocm7.2", ["gfx1100"], "for ROCm 7.2"),
        ("exllamav3", "2.13.0+rocm10.1.0", ["gfx1100", "gfx942"], "for gfx942."),
        ("bitsandbytes-rocm_enabled", "2.9.0+rocm6.4", ["gfx1100"], "for torch 2.9.0"),
        ("bitsandbytes", "2.13.0+cpu", [], "has no ROCm"),
        ("llama-cpp-python-hip", "2.5.0+rocm6.2", ["gfx1100"], "needs HIP >=6.3"),
    ],
)
def test_a_stack_that_cannot_have_the_package_is_refused_with_the_reason(candidate, recipe, stack, targets, problem):
    with pytest.raises(CandidateError, match=re.escape(problem)) as caught:
        expected_wheel(BuildRequest(recipe=recipe), candidate(stack, *targets), Catalog())
    assert caught.value.id == "build-unsupported"


@pytest.mark.parametrize(
    ("targets", "backend"), [(["gfx90a", "gfx942"], "hip"), (["gfx1100"], "triton"), (["gfx942", "gfx1201"], "triton")]
)
def test_flash_attn_takes_triton_unless_composable_kernel_serves_every_gpu(candidate, targets, backend):
    job, chosen = BuildRequest(recipe="flash-attn"), candidate("2.13.0+rocm10.1.0", *targets)
    assert build_spec(job, chosen, Catalog()).recipe.backend == backend
    assert bool(expected_wheel(job, chosen, Catalog()).env) == (backend == "triton")


def test_a_package_without_torch_brings_the_sdks_runtime_for_its_gpus_only(candidate):
    chosen = candidate("2.13.0+rocm10.1.0", "gfx1201", "gfx1030")
    hip, vulkan = (
        expected_wheel(BuildRequest(recipe=f"llama-cpp-python-{kind}"), chosen, Catalog()) for kind in ("hip", "vulkan")
    )
    assert hip.from_stack_index == ("rocm[device-gfx1030,device-gfx1201,libraries]==10.1.0.*",)
    assert (Version(hip.version).local, Version(vulkan.version).local) == ("rocm10.1.0", "vulkan")
    assert vulkan.from_stack_index == ()
    assert "torch" not in hip.requires


@pytest.mark.parametrize(
    ("entry", "key"),
    [
        ('[build.mine]\nsystem = ["cc"]', "build.mine.system"),
        ('[build.mine]\npackage = "mine"', "version"),
        ('[build.mine]\npackage = "mine"\nversion = "newest"', "version"),
        ('[build.mine]\nhip = "6.4"', "hip"),
        ('[build.mine]\ntools = ["--pre"]', "tools"),
        ('[build.mine]\nlibrary = "../*.so"', "library"),
        ('[build.mine]\ncases = [{ when_torch = "old" }]', "when_torch"),
        ('[build.mine]\ntool = ["ninja"]', "tool"),
        ("[recipe.mine]", "recipe"),
    ],
)
def test_a_mistake_in_a_users_recipe_is_reported_by_file_and_key(entry, key):
    samples.write_files(config_dir(), {"profiles/builds.toml": entry})
    with pytest.raises(UsageError) as caught:
        _ = Catalog().builds
    path, _, problem = caught.value.summary.partition(": ")
    assert path == str(config_dir() / "profiles/builds.toml")
    assert key in problem
