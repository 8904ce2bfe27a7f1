"""What setup builds, doctor must find healthy."""

import json
import os
import subprocess
import sys

import pytest

from tests.bench.index import BenchIndex
from tests.bench.machines import NO_NAMESPACES, SimulatedMachine, namespaces_work

pytestmark = [pytest.mark.pypi, pytest.mark.skipif(not namespaces_work(), reason=NO_NAMESPACES)]


@pytest.mark.long
@pytest.mark.parametrize(
    ("gpus", "options"), [(["gfx1036", "gfx1100"], []), (["gfx1031"], ["--rocm", "7.2"])], ids=["igpu", "override"]
)
def test_healthy_until_torch_is_replaced(tmp_path, gpus, options):
    def rocmenv(*arguments):
        command = [sys.executable, "-m", "rocmenv", *arguments, "--json"]
        done = SimulatedMachine(gpus).run(command, env=os.environ | index.environ() | {"CC": "cc"})
        return done.returncode, [found["id"] for found in json.loads(done.stdout).get("findings", ())]

    venv = tmp_path / "venv"
    with BenchIndex() as index:
        assert rocmenv("setup", "pytorch", "--venv", venv, "--python", sys.executable, "--no-verify", *options) == (
            0,
            [],
        )
        assert rocmenv("doctor", venv, "--quick") == (0, [])
        replace = [
            "pip",
            "install",
            "-q",
            "--no-config",
            "--python",
            venv,
            "--index-url",
            index.pypi_url,
            "torch==2.16.0",
        ]
        subprocess.run([sys.executable, "-m", "uv", *replace], check=True)
        assert rocmenv("doctor", venv, "--quick") == (1, ["torch-replaced-by-later-install"])
