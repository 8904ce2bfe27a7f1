"""Every profile that claims Windows resolves there against the real PyPI, with no CUDA build."""

import pytest

from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.load import SHIPPED_FOR
from rocmenv.plan.conditions import ProfileContext, applicable
from tests.apps.upstreams import folder_in
from tests.bench.index import BenchIndex
from tests.bench.index_pypi import is_cuda
from tests.windows.wine import rocmenv_for

pytestmark = [pytest.mark.wine, pytest.mark.slow, pytest.mark.pypi, pytest.mark.timeout(1800)]

PROFILES = Catalog(SHIPPED_FOR["windows"]).profiles
RADEON = ProfileContext(targets=("gfx1100",), system="windows")
NEED_WSL = ("jax", "tensorflow")  # for their frameworks' sake
CLAIMED = [name for name in PROFILES if not applicable(PROFILES[name].refusals, RADEON) and name not in NEED_WSL]
LLAMA_INDEX = "https://abetlen.github.io/llama-cpp-python/whl/vulkan"


@pytest.fixture(scope="module")
def index():
    with BenchIndex(system="windows", real_pypi=True) as server:
        yield server


@pytest.fixture(scope="module")
def rocmenv(wine, index, tmp_path_factory):
    return rocmenv_for(wine, index, tmp_path_factory.mktemp("profiles"))


@pytest.mark.parametrize("name", CLAIMED)
def test_it_resolves(rocmenv, index, name):
    options, cpu = [], index.stack("2.14.0+cpu")
    if checkout := PROFILES[name].checkout:  # Wine has no git
        options = ["--checkout", folder_in("ROCMENV_TEST_CLONES").joinpath(*checkout.url.split("/")[-2:])]
    if name == "kohya-ss":  # it does not run on the rig's Python
        options += ["--python", folder_in("ROCMENV_TEST_WINE") / "older" / "python.exe"]
    if name == "llama-cpp":
        index.add("llama-cpp-python", "0.3.38", ["numpy", "diskcache"], stack=cpu, tag="py3-none-win_amd64")
        options = ["--mirror", f"{LLAMA_INDEX}={index.index_url(cpu)}"]
    result = rocmenv.json("setup", name, "--dry-run", *options)
    versions = {package["name"]: package["version"] for package in result["packages"]}
    from_amd = {name for name, version in versions.items() if "+rocm" in version or version.endswith("+cpu")}
    assert [name for name in versions if is_cuda(name) and name not in from_amd] == []
    assert index.cuda_downloads() == []
    assert "llama-cpp-python" in versions or "rocm-sdk-device-gfx1100" in versions


@pytest.mark.parametrize("name", NEED_WSL)
def test_a_framework_without_a_build_names_wsl2(rocmenv, name):
    assert "WSL2" in rocmenv.json("setup", name, "--dry-run", status=1)["error"]["hint"]
