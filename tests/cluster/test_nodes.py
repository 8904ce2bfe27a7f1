"""One environment, mounted read-only, on nodes with different GPUs."""

import json
import shlex
import sys
from dataclasses import dataclass, replace

import pytest

from tests.bench import standin
from tests.bench.cli import Rocmenv
from tests.bench.index import BenchIndex
from tests.bench.machines import NO_NAMESPACES, SimulatedMachine, namespaces_work
from tests.cluster.cut_off import CutOff
from tests.cluster.support import elsewhere, set_up

pytestmark = [pytest.mark.pypi, pytest.mark.skipif(not namespaces_work(), reason=NO_NAMESPACES)]
CACHES = ("MIOPEN_USER_DB_PATH", "MIOPEN_CUSTOM_CACHE_DIR", "TRITON_CACHE_DIR")
ENVIRON = "import json, os; print(json.dumps(dict(os.environ)))"


@dataclass
class Node:
    """In place of a SimulatedMachine: it also has no network, and may only read `shared`."""

    gpus: list
    shared: list

    def command(self, argv):
        mounts = (
            f"mount --bind {path} {path} && mount -o remount,bind,ro {path}" for path in map(_quoted, self.shared)
        )
        script = " && ".join([*mounts, 'cd "$PWD"', 'exec "$@"'])
        return SimulatedMachine(self.gpus).command(["unshare", "-n", "sh", "-c", script, "sh", *argv])


def _quoted(path):
    return shlex.quote(str(path))


def _errors(diagnosis):
    return [finding for finding in diagnosis["findings"] if finding["severity"] != "info"]


@pytest.mark.long
def test_each_kind_of_node_uses_it_without_writing_to_it(rocmenv, tmp_path, home):
    set_up(rocmenv, "torch", gpu="gfx90a,gfx942", options=())
    rocmenv("lock")
    rocmenv.setup("pylock.toml", "--venv", "locked", gpu="gfx90a,gfx942")
    for gfx in ("gfx90a", "gfx942"):
        disk = tmp_path / f"disk-{gfx}"
        disk.mkdir()
        job = {"SLURM_JOB_ID": "7", "SLURM_TMPDIR": str(disk), "ROCR_VISIBLE_DEVICES": "1"}
        node = replace(rocmenv, machine=Node([gfx, gfx, "gfx1036"], [rocmenv.cwd, home]), env=rocmenv.env | job)
        assert "Read-only" in node("run", ".venv", "--", "touch", ".venv/x", status=1).stderr
        environ = json.loads(node.python("locked", ENVIRON))
        assert {name: value for name, value in environ.items() if "VISIBLE" in name} == {"ROCR_VISIBLE_DEVICES": "1"}
        assert all(environ[name].startswith(f"{disk}/") for name in CACHES)
        assert node.setup("-r", "requirements.txt", gpu=None)["action"] == "unchanged"
        assert node.setup("pylock.toml", "--venv", "locked", gpu=None)["action"] == "unchanged"
        assert _errors(node.json("doctor", "--quick")) == []

    mixed = replace(rocmenv, machine=Node(["gfx1036", "gfx942"], [rocmenv.cwd, home]))
    assert "ROCR_VISIBLE_DEVICES" in json.loads(mixed.python(".venv", ENVIRON))
    for mask in ("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"):
        environ = json.loads(replace(mixed, env=mixed.env | {mask: "1"}).python(".venv", ENVIRON))
        assert {name: value for name, value in environ.items() if "VISIBLE" in name} == {mask: "1"}

    stranger = replace(rocmenv, machine=Node(["gfx1100"], [rocmenv.cwd, home]))
    assert "was built for gfx90a, gfx942" in stranger("run", ".venv", "--", "true").stderr
    assert "gfx1100" in _errors(stranger.json("doctor", "--quick", status=1))[0]["summary"]


@pytest.mark.slow
@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="the stand-in torch is for Python 3.11")
def test_the_checks_that_the_login_node_left_pass_on_each_node(tmp_path):
    with BenchIndex(real_pypi=True) as index:
        standin.serve(index, standin.STACK)
        login = elsewhere(Rocmenv(tmp_path, index.environ()), tmp_path / "shared")
        set_up(login, "torch", "numpy", gpu="gfx90a,gfx942", options=("--torch", standin.STACK))
        login("bundle")
    for gfx in ("gfx90a", "gfx942"):
        job = {"SLURM_JOB_ID": "7", "SLURM_TMPDIR": str(tmp_path)}
        node = replace(login, machine=Node([gfx], [tmp_path / "shared"]), env=login.env | job)
        diagnosis = node.json("doctor")
        assert _errors(diagnosis) == []
        assert {check["status"] for check in diagnosis["checks"] if not check["unavailable"]} == {"passed"}
    assert node.json("setup", "-r", "requirements.txt")["status"] == "verified"
    apart = CutOff(tmp_path / "apart", gpus=("gfx942",))
    assert apart.json(login.cwd / "rocmenv-bundle" / "setup.sh")["status"] == "verified"
