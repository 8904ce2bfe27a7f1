"""The newest axolotl, with its real dependencies, against the bench's ROCm indexes."""

import json
import os
import re
import subprocess
import sys

import pytest
from packaging.version import Version

from tests.bench.index import BenchIndex
from tests.bench.index_pypi import is_cuda
from tests.bench.index_upstream import forwarded

pytestmark = pytest.mark.pypi
# A GPU's own wheels, and the one that it shares with its family.
DEVICES = {
    "gfx1100": {"gfx1100", "gfx110x"},
    "gfx1201": {"gfx1201", "gfx12-0"},
    "gfx1151": {"gfx1151", "gfx115x"},
    "gfx1103": {"gfx1103", "gfx110x"},
    "gfx1031": {"gfx1031"},
    "gfx1010": {"gfx1010"},
    "gfx90a": {"gfx90a"},
    "gfx942": {"gfx942"},
}


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One index and one cache, so that only the first GPU pays for 250 packages' metadata."""
    with BenchIndex(real_pypi=True) as index:
        yield index, index.environ() | {"ROCMENV_HOME": str(tmp_path_factory.mktemp("rocmenv"))}


@pytest.mark.long
@pytest.mark.parametrize("gfx", DEVICES)
def test_it_resolves_with_only_this_gpus_wheels_and_no_cuda_build(shared, gfx):
    index, variables = shared
    command = [sys.executable, "-m", "rocmenv", "setup", "axolotl", "--gpu", gfx, "--dry-run", "--json"]
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    result = json.loads(done.stdout)
    packages = {package["name"]: package["version"] for package in result["packages"]}
    releases = (file.version for file in forwarded("axolotl").values() if not file.yanked)
    assert Version(packages["axolotl"]) == max(version for version in releases if not version.is_prerelease)
    assert "+rocm" in packages["torch"] and "bitsandbytes" in packages
    assert {name: version for name, version in packages.items() if is_cuda(name) and "rocm" not in version} == {}
    assert {f"amd-torch-device-{gfx}", f"rocm-sdk-device-{gfx}"} <= packages.keys()
    assert {match[1] for name in packages if (match := re.search("-device-(.+)", name))} == DEVICES[gfx]
    assert "HSA_OVERRIDE_GFX_VERSION" not in result["env"]
    assert "xformers" in {change["package"] for change in result["changes"]}
    assert index.cuda_downloads() == []
