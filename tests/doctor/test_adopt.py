"""adopt and doctor --fix on venvs that someone else made: what they keep, and what works afterwards."""

import json
import os
import re
import shlex
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from rocmenv.contents.distributions import distributions_in
from rocmenv.contents.records import rehash
from tests.bench.index import BenchIndex
from tests.bench.index_stacks import torch_files
from tests.bench.machines import NO_NAMESPACES, SimulatedMachine, namespaces_work
from tests.bench.wheels import Package
from tests.doctor.venvs import BUNDLED, put

pytestmark = [pytest.mark.pypi, pytest.mark.skipif(not namespaces_work(), reason=NO_NAMESPACES)]

RADEON = "2.8.0+rocm7.0.2.lw.git245bf6ed"
QUIETLY = ("--yes", "--no-verify")


@pytest.fixture(scope="module")
def index():
    with BenchIndex() as index:
        yield index


@pytest.fixture
def rocmenv(index, tmp_path):
    def run(*arguments, error=None):
        command = [sys.executable, "-m", "rocmenv", *map(str, arguments), "--json"]
        environ = os.environ | index.environ() | {"CC": "cc"}
        done = SimulatedMachine(["gfx1100"]).run(command, env=environ, stdin=subprocess.DEVNULL)
        assert done.stdout, done.stderr
        result = json.loads(done.stdout)
        assert (result.get("error") or {}).get("id") == error, done.stderr + done.stdout
        return result | {"said": done.stderr}

    return run


def install(folder, *arguments):
    if not (folder / "pyvenv.cfg").exists():
        venv.create(folder, symlinks=True)
    options = ["-q", "--no-config", "--link-mode=copy", "--python", folder]
    subprocess.run([sys.executable, "-m", "uv", "pip", "install", *options, *arguments], check=True)
    return folder


def published(index, folder):
    return install(folder, "--index-url", index.index_url(BUNDLED), f"torch=={BUNDLED}")


def with_wheel(folder, package):
    wheel = put(folder.parent / f"{package.name.replace('-', '_')}-{package.version}-py3-none-any.whl", package.wheel())
    install(folder, "--no-index", wheel)
    wheel.unlink()
    return folder


def unlisted(folder):
    return with_wheel(folder, Package("torch", RADEON, (), torch_files(RADEON, hip="7.0.51831")))


def site(folder):
    return next(folder.glob("lib/*/site-packages"))


def files(folder):
    found = (Path(root, name) for root, _, names in os.walk(folder) for name in names if not name.endswith(".pyc"))
    return {path: path.readlink() if path.is_symlink() else (path.stat().st_ino, path.read_bytes()) for path in found}


def append(path, text):
    path.write_text(path.read_text() + text)


def pasted(result):
    return shlex.split(re.search(r"`rocmenv ([^`]+)`", result["error"]["hint"])[1])


def test_adopt_asks_no_index_and_rollback_gives_the_venv_back(index, rocmenv, tmp_path):
    folder = published(index, tmp_path / "venv")
    append(folder / "bin/activate", "export MINE=1\n")
    before, stack, sent = files(folder), files(site(folder) / "torch"), index.bytes_sent()
    assert rocmenv("adopt", folder, "--dry-run")["action"] == "planned"
    rocmenv("adopt", folder, error="needs-consent")
    assert files(folder) == before
    assert rocmenv("adopt", folder, *QUIETLY)["action"] == "installed"
    assert (files(site(folder) / "torch"), index.bytes_sent()) == (stack, sent)
    assert f"torch=={BUNDLED}" in (folder / "rocmenv-guard/installs.txt").read_text()
    assert all(text in (folder / "bin/activate").read_text() for text in ("MINE=1", "UV_CONSTRAINT"))
    assert rocmenv("adopt", folder, *QUIETLY)["action"] == "unchanged"
    rocmenv("rollback", folder)
    assert files(folder) == before


@pytest.mark.long
@pytest.mark.parametrize("is_listed", [True, False])
def test_add_and_lock_point_to_adopt_and_then_leave_the_stack_alone(index, rocmenv, tmp_path, is_listed):
    folder = published(index, tmp_path / "venv") if is_listed else unlisted(tmp_path / "venv")
    stack, downloads = files(site(folder) / "torch"), index.rocm_downloads()
    index.add("wants-torch", requires=["torch"])
    rocmenv(*pasted(rocmenv("add", "--env", folder, "plain", error="not-our-folder")), *QUIETLY)
    rocmenv("add", "--env", folder, "wants-torch", *QUIETLY)
    lock = rocmenv("lock", folder, "-o", tmp_path / "pylock.toml")
    assert list(site(folder).glob("wants_torch-*"))
    assert all("torch==" in path.read_text() for path in (folder / "rocmenv-guard").iterdir())
    assert (files(site(folder) / "torch"), index.rocm_downloads()) == (stack, downloads)
    assert any("torch-" in wheel for wheel in lock["wheels"]) != is_listed
    rocmenv("setup", lock["path"], "--venv", tmp_path / "again", *QUIETLY)
    assert list(site(tmp_path / "again").glob(f"torch-{BUNDLED if is_listed else RADEON}.dist-info"))


@pytest.mark.long
def test_setup_points_to_adopt_and_then_builds_on_the_users_torch(rocmenv, tmp_path):
    folder, wanted = unlisted(tmp_path / "venv"), put(tmp_path / "requirements.txt", "torch\nplain\n")
    stack, setup = files(site(folder) / "torch"), ("setup", "-r", wanted, "--venv", folder, "--no-verify")
    rocmenv(*pasted(rocmenv(*setup, error="not-our-folder")), *QUIETLY)
    assert "plain" in [package["name"] for package in rocmenv(*setup)["packages"]]
    assert files(site(folder) / "torch") == stack


@pytest.mark.long
def test_a_build_gets_the_adopted_torch(index, rocmenv, tmp_path):
    folder = unlisted(tmp_path / "venv")
    index.add_sdist("built-with-torch", build_requires=["setuptools", "torch"])
    rocmenv("adopt", folder, *QUIETLY)
    rocmenv("add", "--env", folder, "built-with-torch", *QUIETLY)
    assert list(site(folder).glob("built_with_torch-*"))


@pytest.mark.long
def test_a_repair_keeps_a_project_that_is_its_own_venv(index, rocmenv, tmp_path):
    folder = install(tmp_path / "project", "--index-url", index.pypi_url, "pins-torch", "plain==1.0")
    names = (".gitignore", "train.py", ".git/HEAD", "lib/mine.py", "bin/activate_rocm.sh", "etc/jupyter/a.json")
    own = [put(folder / name, f"# {name}\n") for name in names]
    own += [put(site(folder) / "torch/model.bin", "weights"), put(site(folder) / "plain/__init__.py", "PATCHED = 1\n")]
    put(folder / "pip.conf", "[global]\ntimeout = 7\n")
    append(folder / "bin/activate", "export MINE=1\n")
    before, config = {path: path.read_bytes() for path in own}, (folder / "pyvenv.cfg").read_text()
    repair = pasted(rocmenv("adopt", folder, *QUIETLY, error="needs-repair"))
    assert pasted(rocmenv("lock", folder, "-o", tmp_path / "pylock.toml", error="not-our-folder")) == repair
    assert rocmenv(*repair, "--quick", "--yes")["repaired"] == ["cuda-torch-on-amd"]
    assert "timeout = 7" in (folder / "pip.conf").read_text()
    assert "MINE=1" in (folder / "bin/activate").read_text()
    assert (folder / "pyvenv.cfg").read_text() == config
    for command in (("prune", "--all", "--yes"), ("remove", folder, "--yes")):
        assert {path: path.read_bytes() for path in own} == before
        rocmenv(*command)
    assert {path: path.read_bytes() for path in own} == before


@pytest.mark.long
def test_a_patch_is_restored_only_when_it_is_the_finding(index, rocmenv, tmp_path):
    folder = with_wheel(published(index, tmp_path / "venv"), Package("nvidia-cublas-cu12", "12.1"))
    patched = site(folder) / "torch/__init__.py"
    original = patched.read_text()
    append(patched, "MINE = 1\n")
    first = rocmenv("doctor", folder, "--fix", "--quick", "--yes")
    assert (first["repaired"], patched.read_text()) == (["leftover-nvidia-packages"], f"{original}MINE = 1\n")
    second = rocmenv("doctor", folder, "--fix", "--quick", "--yes")
    assert (second["repaired"], patched.read_text()) == (["files-modified"], original)
    assert second["said"].index("files that you changed") < second["said"].index("Plan:")
    rocmenv("prune", "--all", "--yes")
    assert [it.read_text() for it in (tmp_path / ".rocmenv").rglob("torch/__init__.py")] == [f"{original}MINE = 1\n"]


@pytest.mark.long
def test_an_environment_of_setups_is_restored_but_for_what_doctor_advised(index, rocmenv, tmp_path):
    folder, wanted = tmp_path / "venv", put(tmp_path / "requirements.txt", "torch\n")
    rocmenv("setup", "-r", wanted, "--venv", folder, "--no-verify")
    patched, advised = site(folder) / "torch/__init__.py", put(site(folder) / "torch/lib/libhiprtc.so", "as released")
    rehash(next(found for found in distributions_in(folder) if found.name == "torch"), [str(advised)])
    original = patched.read_text()
    append(patched, "MINE = 1\n")
    put(advised, "after patchelf")
    assert rocmenv("doctor", folder, "--fix", "--quick", "--yes")["repaired"] == ["files-modified"]
    assert (patched.read_text(), advised.read_text()) == (original, "after patchelf")


def test_a_repair_beside_the_users_own_torch_keeps_it(rocmenv, tmp_path):
    folder = with_wheel(unlisted(tmp_path / "venv"), Package("nvidia-cublas-cu12", "12.1"))
    stack = files(site(folder) / "torch")
    assert rocmenv("doctor", folder, "--fix", "--quick", "--yes")["repaired"] == ["leftover-nvidia-packages"]
    assert files(site(folder) / "torch") == stack


def test_a_venv_whose_checks_fail_is_not_adopted(rocmenv, tmp_path):
    folder = unlisted(tmp_path / "venv")  # its torch cannot compute
    before = files(folder)
    rocmenv("adopt", folder, "--yes", error="check-failed")
    assert files(folder) == before


def test_a_venv_without_torch_has_nothing_to_adopt(rocmenv, tmp_path):
    venv.create(tmp_path / "venv", symlinks=True)
    assert "no ROCm torch" in rocmenv("adopt", tmp_path / "venv", *QUIETLY, error="no-stack")["error"]["summary"]


@pytest.mark.long
def test_locks_hint_works_on_a_copied_environment(rocmenv, tmp_path):
    folder, copy = tmp_path / "venv", tmp_path / "copy"
    rocmenv("adopt", unlisted(folder), *QUIETLY)
    subprocess.run(["cp", "-a", folder, copy], check=True)
    lock = ("lock", copy, "-o", tmp_path / "pylock.toml")
    rocmenv(*pasted(rocmenv(*lock, error="damaged-environment")), "--quick", "--yes")
    assert rocmenv(*lock)["packages"]
