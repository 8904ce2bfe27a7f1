import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.bench.index_upstream import CACHE
from tests.bench.machines import NO_NAMESPACES, namespaces_work

pytestmark = pytest.mark.pypi
DEMO = Path(__file__).parents[2] / "scripts/demo.py"


def demo(python, folder, *arguments, **env):
    (folder / "tmp").mkdir()
    env = os.environ | {"TMPDIR": str(folder / "tmp"), "ROCMENV_BENCH_CACHE": str(CACHE)} | env
    done = subprocess.run([python, DEMO, *arguments], cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "This is a simulation" in done.stderr and "CUDA builds fetched: none" in done.stderr
    assert list((folder / "tmp").iterdir()) == []
    return done


@pytest.mark.long
def test_it_detects_a_simulated_gpu_and_keeps_the_environment_on_request(tmp_path):
    if not namespaces_work():
        pytest.skip(NO_NAMESPACES)
    done = demo(sys.executable, tmp_path, "wants-cuda-indirectly", "--gpu", "gfx1031", "--keep", "kept")
    assert "private namespace" in done.stderr and "amd_torch_device_gfx1031" in done.stderr
    code = "import torch; assert torch.version.hip"
    assert subprocess.run([tmp_path / "kept/venv/bin/python", "-c", code]).returncode == 0


@pytest.mark.long
def test_it_needs_only_python_and_leaves_nothing_behind(tmp_path, home):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    (tmp_path / "bare/bin/unshare").write_text("#!/bin/sh\nexit 1\n")  # as where user namespaces are turned off
    (tmp_path / "bare/bin/unshare").chmod(0o755)
    path = os.pathsep.join([str(tmp_path / "bare/bin"), str(Path(sys.executable).resolve().parent), os.defpath])
    done = demo(tmp_path / "bare/bin/python", tmp_path, "pytorch", "--dry-run", "--verbose", PATH=path, PYTHONPATH="")
    assert "Installing rocmenv" in done.stderr and "named with --gpu" in done.stderr
    assert "amd-torch-device-gfx1100" in done.stdout
    assert [path for path in home.rglob("*") if path.is_file()] == []
