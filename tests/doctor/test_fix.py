"""The questions and answers around a repair, on the bench's tiny wheels. test_real_venvs.py repairs real ones."""

import json
import os
import pty
import subprocess
import sys
import venv

import pytest

from rocmenv.contents.distributions import distributions_in
from rocmenv.contents.records import rehash
from tests.bench.index import BenchIndex
from tests.bench.machines import NO_NAMESPACES, SimulatedMachine, namespaces_work
from tests.doctor.venvs import BUNDLED, library, put

pytestmark = [pytest.mark.pypi, pytest.mark.skipif(not namespaces_work(), reason=NO_NAMESPACES)]


@pytest.fixture(scope="module")
def index():
    with BenchIndex() as index:
        yield index


@pytest.fixture
def broken(index, tmp_path):
    venv.create(tmp_path / "venv", symlinks=True)
    install = ["pip", "install", "-q", "--no-config", "--python", tmp_path / "venv", "--index-url", index.pypi_url]
    subprocess.run([sys.executable, "-m", "uv", *install, "pins-torch", "plain==1.0"], check=True)
    return tmp_path / "venv"


def rocm_venv(index, folder):
    venv.create(folder / "venv", symlinks=True)
    install = [
        "pip",
        "install",
        "-q",
        "--no-config",
        "--python",
        folder / "venv",
        "--index-url",
        index.index_url(BUNDLED),
    ]
    subprocess.run([sys.executable, "-m", "uv", *install, f"torch=={BUNDLED}"], check=True)
    return folder / "venv"


def fix(index, folder, *options, typed=None, machine=None, glibc=""):
    on_glibc = f"import os, runpy; os.confstr = lambda name: 'glibc {glibc}'; runpy.run_module('rocmenv')"
    rocmenv = ["-c", on_glibc] if glibc else ["-m", "rocmenv"]
    command = [sys.executable, *rocmenv, "doctor", folder, "--fix", "--json", *options]
    keyboard, terminal = pty.openpty()
    os.write(keyboard, f"{typed}\n".encode())
    try:
        stdin = subprocess.DEVNULL if typed is None else terminal
        environ = os.environ | index.environ() | {"CC": "cc"}
        done = (machine or SimulatedMachine(["gfx1100"])).run(command, env=environ, stdin=stdin)
    finally:
        os.close(keyboard)
        os.close(terminal)
    assert done.stdout, done.stderr
    return done, json.loads(done.stdout)


def packages(folder):
    return sorted(path.stem for path in folder.glob("lib/*/site-packages/*.dist-info"))


@pytest.mark.long
@pytest.mark.parametrize(
    ("options", "typed", "error", "code"),
    [([], None, "needs-consent", 2), ([], "n", "declined", 1), (["--yes"], None, "check-failed", 1)],
)
def test_without_consent_or_proof_the_venv_stays(index, broken, options, typed, error, code):
    before = packages(broken)
    done, result = fix(index, broken, *options, typed=typed)
    assert (done.returncode, result["error"]["id"]) == (code, error)
    assert all(text in done.stderr for text in ("Pulled in by pins-torch", "Plan: torch 2.12.0+rocm", "--no-guard"))
    assert packages(broken) == before
    assert not broken.is_symlink()


@pytest.mark.long
def test_a_yes_repairs_and_checks_again(index, broken):
    done, result = fix(index, broken, "--quick", typed="y")
    assert (done.returncode, result["findings"], result["repaired"]) == (0, [], ["cuda-torch-on-amd"])
    assert "plain-1.0" in packages(broken)
    assert not [name for name in packages(broken) if name.startswith("nvidia")]


def test_a_release_that_is_at_fault_is_not_kept(index, tmp_path):
    folder = rocm_venv(index, tmp_path)
    site = next(folder.glob("lib/*/site-packages"))
    (site / "torch/lib/libtorch_hip.so").unlink(missing_ok=True)
    planted = put(site / "torch/lib/libtorch_hip.so", library(needs=("libroctx64.so.99",)))
    rehash(next(found for found in distributions_in(folder) if found.name == "torch"), [str(planted)])
    done, result = fix(index, folder, "--quick", "--yes")
    assert (done.returncode, result["repaired"]) == (0, ["rocm-library-not-found"])
    (torch,) = (name for name in packages(folder) if name.startswith("torch-"))
    assert torch.startswith("torch-2.13.0+rocm")
    assert torch != f"torch-{BUNDLED}"


def test_a_dead_interpreter_is_replaced_and_a_sound_torch_kept(index, tmp_path):
    folder = rocm_venv(index, tmp_path)
    (folder / "bin/python").unlink()
    (folder / "bin/python").symlink_to(tmp_path / "gone")
    done, result = fix(index, folder, "--quick", "--yes", "--no-guard")
    assert (done.returncode, result["repaired"]) == (0, ["dead-interpreter"])
    assert f"torch {BUNDLED} suits this GPU, and is kept." in done.stderr
    assert "asked for" not in done.stderr
    assert f"torch-{BUNDLED}" in packages(folder)
