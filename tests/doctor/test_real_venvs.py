"""Venvs that pip made from PyPI's real packages, diagnosed and then repaired. ROCm torch is the bench's stand-in.

The first two download 3 GB. To spare that, name a plain `pip install axolotl` venv in ROCMENV_TEST_AXOLOTL_VENV.
"""

import json
import os
import subprocess
import sys
import venv

import pytest

from tests.bench import standin
from tests.bench.index import BenchIndex
from tests.bench.machines import NO_NAMESPACES, SimulatedMachine, namespaces_work

pytestmark = [
    pytest.mark.slow,
    pytest.mark.pypi,
    pytest.mark.timeout(2400),
    pytest.mark.skipif(not namespaces_work(), reason=NO_NAMESPACES),
]
BUNDLED, PER_GPU = "2.13.0+rocm7.2", "2.13.0+rocm10.1.0"
ROCMENV = [sys.executable, "-m", "rocmenv"]


@pytest.fixture(scope="module")
def index():
    with BenchIndex(real_pypi=True) as index:
        for stack in (BUNDLED, PER_GPU):
            standin.serve(index, stack)
        yield index


@pytest.fixture(scope="module")
def plain_axolotl(tmp_path_factory):
    if made := os.environ.get("ROCMENV_TEST_AXOLOTL_VENV"):
        return made
    folder = tmp_path_factory.mktemp("plain") / "venv"
    venv.create(folder, symlinks=True, with_pip=True)
    pip(folder, "install", "--no-compile", "axolotl==0.19.0")
    return folder


@pytest.fixture
def axolotl(plain_axolotl, tmp_path):
    subprocess.run(["cp", "-al", plain_axolotl, tmp_path / "venv"], check=True)
    return tmp_path / "venv"


def pip(folder, *arguments):
    environ = os.environ | {"PIP_CONFIG_FILE": os.devnull, "PIP_FIND_LINKS": ""}
    return subprocess.check_output([folder / "bin/python", "-m", "pip", *arguments], env=environ, text=True)


def install_rocm_torch(folder, index, *others):
    sources = ["--index-url", index.pypi_url, "--extra-index-url", index.index_url(BUNDLED)]
    pip(folder, "install", "--no-compile", *sources, f"torch=={BUNDLED}", *others)


def versions(folder):
    return dict(path.stem.lower().split("-") for path in folder.glob("lib/*/site-packages/*.dist-info"))


def rocmenv(index, *arguments, code):
    done = SimulatedMachine(["gfx1100"]).run(
        [*ROCMENV, *arguments, "--json"], env=os.environ | index.environ() | {"HF_HUB_OFFLINE": "1"}
    )
    print(done.stderr, done.stdout)
    assert done.returncode == code
    return json.loads(done.stdout)


def diagnosed_and_repaired(index, folder, expected):
    """Returns the findings, and the packages before and after."""
    findings, before = rocmenv(index, "doctor", folder, "--quick", code=1)["findings"], versions(folder)
    assert [found["id"] for found in findings] == expected
    index.requests.clear()
    result = rocmenv(index, "doctor", folder, "--fix", "--yes", code=0)
    assert (result["findings"], result["repaired"]) == ([], expected)
    assert {"gpu-kernel", "bitsandbytes-4bit"} <= {c["id"] for c in result["checks"] if c["status"] == "passed"}
    assert index.cuda_downloads() == []
    after = versions(folder)
    assert [name for name in after if name.startswith(("nvidia", "cuda"))] in ([], ["nvidia_ml_py"])
    subprocess.run([*ROCMENV, "rollback", folder], check=True)
    assert versions(folder) == before
    return findings, before, after


def test_axolotl_from_plain_pip(index, axolotl):
    findings, before, after = diagnosed_and_repaired(index, axolotl, ["cuda-torch-on-amd"])
    assert any(line.startswith("Pulled in by axolotl") for line in findings[0]["evidence"])
    assert after["torch"].startswith("2.13.0+rocm")
    assert {name for name in before.keys() & after.keys() if before[name] != after[name]} <= {"torch", "triton"}


def test_axolotl_after_uninstalling_and_reinstalling_torch(index, axolotl):
    pip(axolotl, "uninstall", "-y", "torch", "xformers")
    install_rocm_torch(axolotl, index)
    _, before, after = diagnosed_and_repaired(index, axolotl, ["triton-conflict", "leftover-nvidia-packages"])
    assert after["triton"].endswith("+rocmenv")  # only metadata is left under that name
    assert {name for name in before.keys() & after.keys() if before[name] != after[name]} == {"triton"}


def test_rocm_torch_beside_a_cuda_only_bitsandbytes(index, tmp_path):
    venv.create(tmp_path / "venv", symlinks=True, with_pip=True)
    install_rocm_torch(tmp_path / "venv", index, "bitsandbytes==0.48.2")
    _, _, after = diagnosed_and_repaired(index, tmp_path / "venv", ["bnb-binary-missing"])
    assert after["torch"] == BUNDLED
    assert after["bitsandbytes"] >= "0.50"


def test_a_working_venv_is_adopted_once_its_checks_pass(index, tmp_path):
    folder = tmp_path / "venv"
    venv.create(folder, symlinks=True)
    sources = ["--index", index.index_url(BUNDLED), "--default-index", index.pypi_url]
    install = ["pip", "install", "-q", "--no-config", "--index-strategy=unsafe-best-match", "--python", folder]
    subprocess.run([sys.executable, "-m", "uv", *install, *sources, f"torch=={BUNDLED}", "numpy"], check=True)
    before = versions(folder)
    index.requests.clear()
    result = rocmenv(index, "adopt", folder, "--yes", code=0)
    assert "gpu-kernel" in {check["id"] for check in result["checks"] if check["status"] == "passed"}
    assert (before.items() <= versions(folder).items(), list(index.requests)) == (True, [])
