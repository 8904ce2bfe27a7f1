"""The catalog ranks the choices; the index and uv confirm them."""

import re
import sys

import pytest
from msgspec.structs import replace

from rocmenv.uv.pythons import installed_pythons
from tests.bench.cli import PYTHON, versions

BEST = "2.14.0+rocm10.2.0"


def test_a_stack_that_its_index_lacks_is_passed_over_aloud(rocmenv, index):
    index.remove_stack(BEST)
    result = rocmenv.setup("wants-torch", "--dry-run")
    assert result["stack"]["name"] != BEST
    assert "+rocm" in versions(result)["torch"]
    assert any(BEST in warning and "passed over" in warning for warning in result["warnings"])


@pytest.mark.long
def test_a_stack_without_this_gpus_wheel_is_passed_over(rocmenv, index):
    index.remove("amd-torch-device-gfx1100", BEST)
    result = rocmenv.setup("wants-torch", "--dry-run")
    assert index.stack(result["stack"]["name"]).index != index.stack(BEST).index
    assert any("amd-torch-device-gfx1100" in warning for warning in result["warnings"])


def test_a_torch_that_does_not_offer_this_gpus_extra_is_passed_over(rocmenv, index):
    stack = index.stack(BEST)
    index.remove_stack(BEST)
    index.add_stack(replace(stack, targets=("gfx1030",)))
    result = rocmenv.setup("wants-torch", "--dry-run")
    assert any("kernels for gfx1100" in warning for warning in result["warnings"])


def test_a_failing_index_is_not_taken_for_a_missing_wheel(rocmenv, index):
    index.fail(r"whl-next/torch/$", 503, times=99)
    error = rocmenv.setup("wants-torch", "--dry-run", status=1, env={"UV_HTTP_RETRIES": "0"})["error"]
    assert error["id"] == "network"


@pytest.mark.long
@pytest.mark.parametrize(
    "pin, torch",
    [("==2.9.0", "2.9.0"), ("<2.8", "2.7"), ("vision==0.21.0", "2.6.0"), ("==2.13.0+cu130", "2.13.0")]
    + [("==2.5.1", "2.5.1")] * (sys.version_info < (3, 13)),  # it has no later ROCm build
)
def test_a_dependencys_pin_on_torch_is_met(rocmenv, index, pin, torch):
    index.add("middle", requires=[f"torch{pin}"])
    index.add("app", requires=["middle"])
    found = versions(rocmenv.setup("app", "--dry-run"))["torch"]
    assert found.startswith(torch)
    assert "+rocm" in found


def test_a_dependencys_pin_that_no_rocm_build_meets_names_the_nearest(rocmenv, index):
    index.add("middle", requires=["torch==2.5.1"])
    index.add("app", requires=["middle"])
    done = rocmenv("setup", "app", "--gpu", "gfx1151", "--python", PYTHON, status=1)
    assert done.stderr.count("Resolving") == 1
    assert re.search(r"hint: A package needs torch==2.5.1.*nearest .* --torch 2", done.stderr)


def test_a_conflict_that_no_stack_can_cure_is_tried_once_and_named(rocmenv, index):
    index.add("middle", requires=["plain==1.0"])
    index.add("app", requires=["middle", "plain==2.0"])
    done = rocmenv("setup", "app", "--gpu", "gfx1100", "--python", PYTHON, status=1)
    assert done.stderr.count("Resolving") == 1
    assert "plain==2.0" in done.stderr


def test_an_older_release_is_taken_when_the_newest_does_not_resolve(rocmenv, index):
    index.add("app", "1.0", ["plain"])
    index.add("app", "2.0", ["no-such-package"])
    result = rocmenv.setup("app", "--dry-run")
    assert versions(result)["app"] == "1.0"
    assert any("no-such-package" in warning for warning in result["warnings"])


@pytest.mark.long
def test_a_stale_catalog_lists_what_the_index_holds_and_its_command_works(rocmenv, index):
    newer = replace(index.stack(BEST), torch="2.19.0", rocm="10.4.0", local="rocm10.4.0")
    index.stacks[:] = []
    index.add_stack(newer)

    error = rocmenv.setup("wants-torch", "--dry-run", status=1)["error"]

    assert "2.19.0+rocm10.4.0" in error["summary"]
    assert "--mirror" in error["hint"]
    assert index.cuda_downloads() == []
    options = error["hint"].split("`")[1].split()
    assert versions(rocmenv.setup("wants-torch", *options))["torch"] == "2.19.0+rocm10.4.0"


@pytest.mark.long
def test_a_python_with_wheels_beats_one_that_needs_a_compiler(rocmenv, index):
    index.add("app", requires=["torch", "compiled"])
    index.add_sdist("compiled", static=True)
    options = ("setup", "app", "--gpu", "gfx1100", "--dry-run")
    first = rocmenv.json(*options)["stack"]["python"]
    others = [version for version in index.stack(BEST).pythons if version in installed_pythons() and version != first]
    if not others:
        pytest.skip("needs two Pythons from 3.10 on")
    tag = "cp" + others[0].replace(".", "")
    index.add("compiled", tag=f"{tag}-{tag}-manylinux_2_17_x86_64")
    assert rocmenv.json(*options)["stack"]["python"] == others[0]


def test_a_dry_run_fetches_no_stack_and_creates_nothing_outside_the_cache(rocmenv, index, home):
    index.pad(BEST, PYTHON, "gfx1100", scale=0.01)
    rocmenv.setup("wants-torch", "--dry-run", "--python", sys.executable)
    assert sum(request.sent for request in index.downloads() if "whl-next" in request.path) < 3_000_000
    assert [path.name for path in home.iterdir()] == [".cache"]
    assert list(rocmenv.cwd.iterdir()) == []
