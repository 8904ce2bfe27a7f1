"""Installed outside the checkout, from a built wheel or a git URL, rocmenv does what it does here."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.bench.index import BenchIndex

pytestmark = pytest.mark.pypi
ROOT = Path(__file__).parents[2]
SETUP = ["pytorch", "--gpu", "gfx1100", "--python", "{}.{}".format(*sys.version_info), "--no-verify", "--json"]


@pytest.fixture
def snapshot(tmp_path):
    """The checkout as a clone of it would be, links included."""
    folder = tmp_path / "snapshot"
    for name in ("rocmenv", "profiles"):
        shutil.copytree(ROOT / name, folder / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    return folder


def run(command, cwd, env=None):
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def built_wheel(snapshot, index):
    # By way of the sdist, as a release is built.
    run([find_uv_bin(), "build", "--no-config", "--default-index", index.pypi_url, "-p", sys.executable], snapshot)
    return str(next(snapshot.glob("dist/*.whl")))


def git_url(snapshot, index):
    if not shutil.which("git"):
        pytest.skip("needs git")
    for step in (["init"], ["add", "."], ["-c", "user.name=a", "-c", "user.email=a@a.test", "commit", "-m", "a"]):
        run(["git", *step], snapshot)
    return snapshot.as_uri()


@pytest.mark.long
@pytest.mark.parametrize("source", [built_wheel, git_url])
def test_it_sets_up_the_same_environment(source, snapshot, tmp_path, home):
    with BenchIndex(real_pypi=True) as index:
        for name in ("numpy", "pillow", "sympy", "networkx"):  # large, and beside the point
            index.add(name, "99")
        path = os.pathsep.join([str(Path(sys.executable).resolve().parent), os.environ["PATH"]])
        env = os.environ | index.environ() | {"PATH": path, "PYTHONPATH": ""}
        here = [sys.executable, "-m", "rocmenv"]
        expected = json.loads(run([*here, "setup", *SETUP], ROOT, env | {"ROCMENV_HOME": str(tmp_path / "here")}))
        bootstrap = ["sh", ROOT / "scripts/bootstrap.sh", *SETUP]
        result = json.loads(run(bootstrap, home, env | {"ROCMENV_SOURCE": source(snapshot, index)}))
        assert index.cuda_downloads() == []
    shutil.rmtree(snapshot)
    for key in ("stack", "packages", "changes", "env", "checks"):
        assert result[key] == expected[key]
    installed = home / ".local/bin/rocmenv"
    version = run(
        [installed, "run", "pytorch", "--", "python", "-c", "import torch; print(torch.__version__)"], home, env
    )
    assert "+rocm" in version
    for command in (["profiles"], ["matrix"]):
        assert run([installed, *command], home, env) == run([*here, *command], ROOT, env)
    (package,) = home.glob(".local/share/uv/tools/rocmenv/lib/*/site-packages/rocmenv")
    assert files_in(package / "profiles") == files_in(ROOT / "profiles")
    assert files_in(package / "verify") == files_in(ROOT / "rocmenv/verify")


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["git", "clone"])
def test_self_update_takes_what_its_source_has_now(kind, snapshot, tmp_path, home):
    source = git_url(snapshot, None)
    if kind == "clone":
        run(["git", "clone", snapshot, source := tmp_path / "clone"], tmp_path)
    with BenchIndex(real_pypi=True) as index:
        env = os.environ | index.environ() | {"PYTHONPATH": "", "ROCMENV_SOURCE": str(source)}
        run(["sh", ROOT / "scripts/bootstrap.sh"], home, env)
        update = [home / ".local/bin/rocmenv", "self", "update", "--json"]
        assert json.loads(run(update, home, env))["changed"] is False
        (snapshot / "rocmenv/__init__.py").write_text('__version__ = "99.0"\n')
        git_url(snapshot, None)
        result = json.loads(run(update, home, env))
        assert (result["version"], result["changed"]) == ("99.0", True)
        assert not [request for request in index.requests if "/rocmenv" in request.path]
    assert run([update[0], "--version"], home, env) == "rocmenv 99.0\n"


def files_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.suffix in (".py", ".toml")}
