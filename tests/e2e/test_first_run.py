"""`rocmenv setup axolotl` with no option: the newest real release, on the commonest machines."""

import json
import shutil

import pytest
from packaging.utils import parse_wheel_filename

from rocmenv.uv.pythons import installed_pythons
from tests.bench import standin
from tests.bench.index import BenchIndex
from tests.bench.index_upstream import forwarded
from tests.bench.machines import FIRST_RUN, NO_NAMESPACES, namespaces_work
from tests.bench.standin.pypi_torch import as_cpu_wheel
from tests.e2e.user import SHARED_HOME, User, by_id

pytestmark = [pytest.mark.pypi, pytest.mark.timeout(1800)]

ALLOCATOR_AFTER_THE_CLI = """
import json, os
from axolotl.cli.main import cli
cli(["train", "--help"], standalone_mode=False)
print(json.dumps([os.environ.get(f"PYTORCH_{kind}ALLOC_CONF", "") for kind in ("", "CUDA_")]))
"""


@pytest.fixture(scope="module", autouse=True)
def shared_cache(tmp_path_factory):
    if not namespaces_work():
        pytest.skip(NO_NAMESPACES)
    if "3.12" not in installed_pythons():
        pytest.skip("needs Python 3.12")
    yield
    shutil.rmtree(tmp_path_factory.getbasetemp() / SHARED_HOME, ignore_errors=True)  # gigabytes


@pytest.fixture(scope="module")
def index():
    with BenchIndex(real_pypi=True) as index:
        yield index


@pytest.fixture(scope="module")
def computing_index():
    with BenchIndex(real_pypi=True) as index:
        yield index


@pytest.fixture(autouse=True)
def no_environment_left(tmp_path):
    yield
    shutil.rmtree(tmp_path / "env", ignore_errors=True)


def assert_newest_for_its_card(result, machine, index):
    versions = {package["name"]: package["version"] for package in result["packages"]}
    wheels = [name for name, file in forwarded("axolotl").items() if name.endswith(".whl") and not file.yanked]
    releases = [parse_wheel_filename(name)[1] for name in wheels]
    assert versions["axolotl"] == str(max(release for release in releases if not release.is_prerelease))
    assert "+rocm" in versions["torch"] and "rocm" in versions["triton"]
    devices = [name for name in versions if name.startswith("rocm-sdk-device-")]
    assert devices == [f"rocm-sdk-device-{machine.cards[-1].gfx}"]
    assert "xformers" not in versions
    assert index.cuda_downloads() == []


@pytest.mark.long
@pytest.mark.parametrize("name", FIRST_RUN)
def test_it_installs_with_no_cuda_download(index, tmp_path, name):
    user = User(index, tmp_path, FIRST_RUN[name])
    result = json.loads(user.rocmenv("setup", "axolotl", "--venv", "env", "--no-verify", "--json"))
    assert_newest_for_its_card(result, FIRST_RUN[name], index)
    said = user.rocmenv("run", "env", "--", "python", "-c", "import axolotl, torch; print(torch.__version__)")
    assert said.strip() == result["stack"]["name"]


@pytest.mark.slow
@pytest.mark.parametrize("name", FIRST_RUN)
def test_it_is_verified_with_no_variable_set(computing_index, tmp_path, name):
    index, machine = computing_index, FIRST_RUN[name]
    user = User(index, tmp_path, machine)
    setup = ("setup", "axolotl", "--venv", "env", "--json")
    plan = json.loads(user.rocmenv(*setup, "--dry-run"))
    stack, python = index.stack(plan["stack"]["name"]), plan["stack"]["python"]
    standin.serve(index, stack, as_cpu_wheel(stack.torch, python), python)

    result = json.loads(user.rocmenv(*setup))
    assert_newest_for_its_card(result, machine, index)
    assert (result["status"], result["stack"]["name"]) == ("verified", stack.name)
    assert by_id(result)["axolotl-train"]["detail"].startswith("QLoRA with packing: loss")
    if not machine.cards[-1].gfx.startswith("gfx9"):  # on a Radeon, axolotl's command must leave them off
        said = user.rocmenv("run", "env", "--", "python", "-c", ALLOCATOR_AFTER_THE_CLI)
        assert json.loads(said.splitlines()[-1]) == ["expandable_segments:False"] * 2
