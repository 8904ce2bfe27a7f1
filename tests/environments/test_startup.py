"""The start-up hook, on a Python that was not activated, and what starting imports."""

import json
import os
import subprocess
import sys

import pytest

from rocmenv.uv.pythons import installed_pythons
from tests.bench.cli import PYTHON, Rocmenv
from tests.bench.index import BenchIndex
from tests.bench.machines import SimulatedMachine
from tests.environments.support import TORCH, needs_namespaces, output, publish_app

OVERRIDE, MASK = "HSA_OVERRIDE_GFX_VERSION", "ROCR_VISIBLE_DEVICES"
SHOW = "import json, os; print(json.dumps(dict(os.environ)))"


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """For a card that this stack serves only under an override."""
    folder = tmp_path_factory.mktemp("startup")
    with BenchIndex() as index:
        publish_app(index)
        rocmenv = Rocmenv(folder, index.environ() | {"ROCMENV_HOME": str(folder)})
        assert rocmenv.setup("app", "--torch", TORCH, gpu="gfx1031")["env"][OVERRIDE] == "10.3.0"
    return rocmenv


@pytest.fixture
def python(shared):
    return shared.cwd / "envs/app/bin/python"


def gpu_variables(gpus, *command, env=None):
    found = json.loads(output(*SimulatedMachine(gpus).command([*command, "-c", SHOW]), env=env))
    return {name: value for name, value in found.items() if name == OVERRIDE or name.endswith("VISIBLE_DEVICES")}


@needs_namespaces
@pytest.mark.parametrize(
    ("gpus", "env", "added"),
    [
        (["gfx1031"], {}, {OVERRIDE: "10.3.0"}),
        (["gfx1100"], {}, {}),
        ([], {}, {}),
        (["gfx1031"], {OVERRIDE: "10.3.1"}, {}),
        (["gfx1036", "gfx1031"], {MASK: "0"}, {OVERRIDE: "10.3.0"}),
        (["gfx1036", "gfx1031"], {"HIP_VISIBLE_DEVICES": "1"}, {OVERRIDE: "10.3.0"}),
        (["gfx1036", "gfx1031"], {"CUDA_VISIBLE_DEVICES": ""}, {OVERRIDE: "10.3.0"}),
        (["gfx1036", "gfx1031"], {"GPU_DEVICE_ORDINAL": "1"}, {OVERRIDE: "10.3.0"}),
    ],
)
def test_variables_apply_on_matching_gpus_and_yield_to_those_already_set(python, gpus, env, added):
    assert gpu_variables(gpus, python, env=env) == {k: v for k, v in env.items() if "ORDINAL" not in k} | added


@needs_namespaces
def test_the_mask_picks_the_card_wherever_it_is_listed(shared, python):
    for gpus in (["gfx1036", "gfx1031"], ["gfx1031", "gfx1036"]):
        found = gpu_variables(gpus, python, "-I")
        assert found == gpu_variables(gpus, *shared.command("run", "app", sys.executable), env=shared.env)
        seen = Rocmenv(shared.cwd, {MASK: found[MASK]}, SimulatedMachine(gpus)).json("detect")["gpus"]
        assert [gpu["gfx"] for gpu in seen if gpu["selected"]] == ["gfx1031"]


def test_kernel_caches_go_to_a_private_folder_on_the_node(python, tmp_path):
    env = {"SLURM_JOB_ID": "7", "TMPDIR": str(tmp_path), "TRITON_CACHE_DIR": "/mine"}
    found, folder = json.loads(output(python, "-c", SHOW, env=env)), tmp_path / f"rocmenv-{os.getuid()}"
    assert (found["MIOPEN_USER_DB_PATH"], found["TRITON_CACHE_DIR"]) == (f"{folder}/miopen-db", "/mine")
    folder.chmod(0o777)
    assert "MIOPEN_USER_DB_PATH" not in json.loads(output(python, "-c", SHOW, env=env))


@needs_namespaces
def test_the_hook_works_on_python_3_8(rocmenv, index):
    if "3.8" not in installed_pythons():
        pytest.skip("needs Python 3.8")
    publish_app(index)
    rocmenv.setup("app", "--venv", "old", "--python", "3.8", gpu="gfx1031")
    assert gpu_variables(["gfx1036", "gfx1031"], rocmenv.cwd / "old/bin/python").keys() == {
        OVERRIDE,
        MASK,
        "HIP_VISIBLE_DEVICES",
    }


def test_the_hook_imports_next_to_nothing(python):
    code = "import sys; print(*sys.modules)"
    plain = [*output(python, "-S", "-c", f"import site; {code}").split(), "sitecustomize"]  # Debian's Python has one
    assert set(output(python, "-c", code).split()) - set(plain) <= {"_rocmenv_startup", "fcntl", "encodings.utf_8_sig"}


@pytest.mark.parametrize(
    "args", ["--help", "list", "run app true", f"setup app --gpu gfx1031 --python {PYTHON} --no-verify"]
)
def test_commands_with_nothing_to_do_leave_the_slow_imports_alone(shared, args):
    env = os.environ | shared.env | {"PYTHONPROFILEIMPORTTIME": "1"}
    done = subprocess.run(shared.command(*args.split()), env=env, check=True, capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "rocmenv.cli.main" in imported
    assert not imported & {"requests", "psutil", "filelock", "yaml", "rocmenv.uv.runner", "rocmenv.plan.candidates"}
    assert not imported & {"logging", "packaging.tags", "rocmenv.environment.undo"}
