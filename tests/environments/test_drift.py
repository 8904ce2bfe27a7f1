"""What the guard cannot stop is noticed by run, list, doctor and setup, and setup repairs it."""

import shutil

import pytest

from tests.bench.index_pypi import is_cuda
from tests.environments.support import TORCH, installed, output, says, set_up, site


@pytest.mark.long
def test_cuda_torch_from_outside_is_noticed_everywhere_and_repaired(rocmenv, venv, outside, index):
    healthy = installed(venv)
    outside(venv, "install", "pins-torch", "wants-xformers")
    outside(venv, "uninstall", "pins-torch")
    done = rocmenv("run", ".venv", "--", "app")
    assert done.stdout.split() == ["1.0", "2.12.0+cu130"]
    assert f"torch is now 2.12.0, not {TORCH}" in done.stderr and "--fix" in done.stderr
    assert [each["status"] for each in rocmenv.json("list")["environments"]] == ["changed"]
    findings = rocmenv.json("doctor", ".venv", "--quick", status=1)["findings"]
    assert any(f"rocmenv installed torch {TORCH}" in finding["evidence"] for finding in findings)

    index.requests.clear()
    assert set_up(rocmenv)["action"] == "installed"
    assert installed(venv) == healthy | {"wants-xformers": "1.0"}
    assert (says(venv), index.cuda_downloads(), rocmenv("run", ".venv", "true").stderr) == (f"1.0 {TORCH}", [], "")


@pytest.mark.long
@pytest.mark.parametrize(
    ("args", "warning"),
    [
        ("install triton==3.10.0", "triton is now 3.10.0"),
        ("install --no-deps torchaudio", "torchaudio 2.16.0 has been installed"),
        ("install nvidia-cublas-cu12", "nvidia-cublas-cu12 13.0 has been installed"),
        ("uninstall torch", f"torch {TORCH} has been removed"),
    ],
)
def test_each_kind_of_intrusion_is_named_and_repaired(rocmenv, venv, outside, args, warning):
    outside(venv, *args.split())
    assert warning in rocmenv("run", ".venv", "true").stderr
    set_up(rocmenv)
    assert rocmenv("run", ".venv", "true").stderr == ""
    of_cuda = {name: version for name, version in installed(venv).items() if is_cuda(name) and "+rocm" not in version}
    assert of_cuda == ({"torchcodec": "0.9.1"} if "torchaudio" in args else {})  # that release is for the CPU


@pytest.mark.long
def test_setup_restores_a_lost_dependency_hook_or_guard(rocmenv, venv, outside):
    outside(venv, "uninstall", "plain")
    assert set_up(rocmenv)["action"] == "installed" and "plain" in installed(venv)
    (site(venv) / "00-rocmenv.pth").unlink()
    assert set_up(rocmenv)["action"] == "installed"
    shutil.rmtree(venv / "rocmenv-guard")
    assert set_up(rocmenv)["action"] == "installed"
    assert "rocmenv-guard" in output(venv / "bin/python", "-c", "import os; print(os.environ['UV_CONSTRAINT'])")


def test_an_environment_whose_python_is_gone_is_rebuilt(rocmenv, venv):
    (venv / "bin/python").unlink()
    (venv / "bin/python").symlink_to("/nowhere/python")
    assert "its Python is gone" in rocmenv("run", ".venv", "true").stderr
    set_up(rocmenv)
    assert says(venv) == f"1.0 {TORCH}"
