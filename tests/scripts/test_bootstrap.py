"""bootstrap.sh under dash, with real uv. The rocmenv that it installs here only reports how it was run."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.bench.index import BenchIndex, make_wheel

SCRIPT = Path(__file__).parents[2] / "scripts/bootstrap.sh"
SHELL = shutil.which("dash") or "/bin/sh"
TOOLS = ("sh", "uname", "grep", "sed", "dirname", "readlink", "mkdir", "mktemp", "mv", "rm", "cp", "git")
UV = f'#!/bin/sh\nexec "{find_uv_bin()}" "$@"\n'
COMMAND = """import json, os, sys

def main():
    print(json.dumps({"argv": sys.argv[1:], "cwd": os.getcwd(), "uv_index": os.environ.get("UV_DEFAULT_INDEX")}))
    return 3 if "fail" in sys.argv else 0
"""
(PINNED,) = re.findall(r'"uv==([\d.]+)"', (SCRIPT.parents[1] / "pyproject.toml").read_text())
PYPROJECT = """[project]
name = "rocmenv"
version = "1"
scripts = {rocmenv = "reporter:main"}

[build-system]
requires = []
build-backend = "backend"
backend-path = ["."]
"""
BACKEND = """import glob, os, shutil

def build_wheel(folder, *settings):
    return os.path.basename(shutil.copy(glob.glob("*.whl")[0], folder))
"""


class Machine:
    """An empty home folder, and a PATH with the basic tools and a Python that has no pip."""

    def __init__(self, folder, index):
        self.home, self.path, self.work = folder / "it's home", folder / "path", folder / "work"
        for made in (self.home, self.path, self.work):
            made.mkdir()
        for tool in filter(shutil.which, TOOLS):
            (self.path / tool).symlink_to(shutil.which(tool))
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "python"], check=True)
        self.python = folder / "python/bin/python3"
        # uv passes over a venv's Python, so only pip's commands go to this one.
        for_pip = f'case "$*" in *"-m pip"*) exec "{self.python}" "$@" ;; esac'
        self.put("python3", f'#!/bin/sh\n{for_pip}\nexec "{self.python.resolve()}" "$@"\n')
        self.env = {"HOME": str(self.home), "PATH": str(self.path), "UV_PYTHON_DOWNLOADS": "never"}
        self.env |= {"ROCMENV_INDEX_URL": index.pypi_url, "PIP_CONFIG_FILE": os.devnull}

    def put(self, name, script):
        (self.path / name).write_text(script)
        (self.path / name).chmod(0o755)

    def run(self, *argv, piped=None, **env):
        return subprocess.run(
            [SHELL, *argv], input=piped, env=self.env | env, cwd=self.work, capture_output=True, text=True
        )

    def pipe(self, *arguments, **env):
        return self.run("-s", "--", *arguments, piped=SCRIPT.read_text(), **env)


@pytest.fixture
def index():
    with BenchIndex(auth=("me", "p@ss")) as running:
        for version, program in (("0.9.0", "too old"), (PINNED, UV), ("0.14.0", "untested")):
            files, tag = {f"uv-{version}.data/scripts/uv": program}, f"py3-none-manylinux2014_{os.uname().machine}"
            running.add("uv", version, files=files, tag=tag)
        running.add("rocmenv", "99", scripts={"rocmenv": "an:impostor"})
        yield running


@pytest.fixture
def machine(tmp_path, index):
    return Machine(tmp_path, index)


@pytest.fixture
def clone(tmp_path):
    folder = tmp_path / "my clone #1"
    make_wheel(folder, "rocmenv", "1", ["plain"], files={"reporter.py": COMMAND}, scripts={"rocmenv": "reporter:main"})
    (folder / "pyproject.toml").write_text(PYPROJECT.replace("scripts =", 'dependencies = ["plain"]\nscripts ='))
    (folder / "backend.py").write_text(BACKEND)
    (folder / "scripts").mkdir()
    shutil.copy(SCRIPT, folder / "scripts")
    return folder


def report(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_from_a_clone_with_no_uv_no_pip_and_no_local_bin_on_the_path(machine, clone, index):
    arguments = ["app[a,b]", "--venv", "my venv", "", "$(x) *"]
    done = machine.run(clone / "scripts/bootstrap.sh", *arguments)
    assert report(done) == {"argv": ["setup", *arguments], "cwd": str(machine.work), "uv_index": None}
    assert [request.filename.split("-")[:2] for request in index.downloads()] == [["uv", PINNED], ["plain", "2.0"]]
    assert "p@ss" not in done.stderr and "p%40ss" not in done.stderr
    advice = done.stderr.splitlines()[-1]
    assert report(machine.run("-c", f"{advice}; rocmenv list"))["argv"] == ["list"]


def test_a_second_run_keeps_its_uv_and_passes_on_setups_status(machine, clone, index):
    assert "is installed" in machine.run(clone / "scripts/bootstrap.sh").stderr
    index.requests.clear()
    done = machine.run(clone / "scripts/bootstrap.sh", "fail", PATH=f"{machine.path}:{machine.home}/.local/bin")
    assert (done.returncode, done.stderr) == (3, "Installing rocmenv\n")
    assert not [request for request in index.requests if "uv" in request.path]


def test_pip_fetches_uv_where_there_is_one_and_its_index_is_used(machine, clone, index, tmp_path):
    install = [find_uv_bin(), "--no-config", "pip", "install", "-q", "-p", machine.python, "-i", index.pypi_url, "pip"]
    subprocess.run(install, check=True)
    (machine.home / ".config/pip").mkdir(parents=True)
    (machine.home / ".config/pip/pip.conf").write_text(f"[global]\nindex-url = {index.pypi_url}\n")
    del machine.env["ROCMENV_INDEX_URL"], machine.env["PIP_CONFIG_FILE"]
    report(machine.run(clone / "scripts/bootstrap.sh", "app"))
    (fetch,) = [request for request in index.downloads() if request.filename.startswith("uv-")]
    assert fetch.headers["user-agent"].startswith("pip/")


@pytest.mark.parametrize("prefix", ["", "git+"])
def test_piped_with_a_local_git_url(machine, clone, index, prefix):
    if not shutil.which("git"):
        pytest.skip("needs git")
    repository = clone.rename(clone.with_name("repository"))
    for step in (["init"], ["add", "."], ["-c", "user.name=a", "-c", "user.email=a@a.test", "commit", "-m", "a"]):
        subprocess.run(["git", *step], cwd=repository, check=True, capture_output=True)
    machine.put("uv", UV)
    arguments = ["app", "--index-url", index.pypi_url]
    done = machine.pipe(*arguments, ROCMENV_SOURCE=prefix + repository.as_uri(), ROCMENV_INDEX_URL="")
    assert report(done)["argv"] == ["setup", *arguments]
    assert "Fetching uv" not in done.stderr


def test_piped_with_a_wheel_and_a_uv_that_is_too_old(machine, clone):
    machine.put("uv", "#!/bin/sh\nexit 2\n")
    wheel = os.path.relpath(next(clone.glob("*.whl")), machine.work)
    assert report(machine.pipe("app", ROCMENV_SOURCE=wheel))["argv"] == ["setup", "app"]


@pytest.mark.parametrize("source", ["", "rocmenv", "--help", "."])
def test_it_is_never_installed_by_name(machine, index, source):
    done = machine.pipe("app", ROCMENV_SOURCE=source)
    assert (done.returncode, "ROCMENV_SOURCE" in done.stderr) == (2, True)
    assert (index.requests, list(machine.home.iterdir())) == ([], [])


def test_a_script_that_was_cut_short_does_nothing(machine, clone, index):
    whole = SCRIPT.read_text().rstrip()
    for length in (*range(0, len(whole), 97), *range(len(whole) - 30, len(whole))):
        done = machine.run("-s", "--", "app", piped=whole[:length], ROCMENV_SOURCE=str(clone))
        assert (done.stdout, index.requests, list(machine.home.iterdir())) == ("", [], []), length


@pytest.mark.parametrize(("fault", "cause"), [("corrupt", "hash"), (503, "503"), ("drop", "IncompleteRead")])
def test_a_failed_fetch_of_uv_says_why_and_keeps_nothing(machine, clone, index, fault, cause):
    index.fail(r"uv-.*\.whl", fault)
    done = machine.run(clone / "scripts/bootstrap.sh", "app")
    assert (done.returncode, done.stdout) == (1, "")
    assert cause in done.stderr and "hint: " in done.stderr and "Traceback" not in done.stderr
    assert not [path for path in machine.home.rglob("*") if path.is_file()]


def test_a_failed_install_keeps_the_earlier_one_and_does_not_run_it(machine, clone, index):
    machine.run(clone / "scripts/bootstrap.sh")
    index.remove("plain")
    done = machine.run(clone / "scripts/bootstrap.sh", "app")
    assert (done.returncode, done.stdout, "plain" in done.stderr) == (1, "", True)
    assert report(machine.run("-c", '"$HOME/.local/bin/rocmenv" list'))["argv"] == ["list"]


def test_with_no_python3_uv_comes_from_its_own_installer(machine, clone, tmp_path):
    (machine.path / "python3").rename(machine.path / "python")  # which uv finds, in place of one that it would fetch
    assert "needs uv, pip, curl or wget" in machine.run(clone / "scripts/bootstrap.sh", "app").stderr
    machine.put("real-uv", UV)
    installer = tmp_path / "install.sh"
    installer.write_text(f'mkdir -p "$UV_UNMANAGED_INSTALL"; cp "{machine.path}/real-uv" "$UV_UNMANAGED_INSTALL/uv"')
    machine.put("curl", f'#!/bin/sh\ncase $2 in */uv/{PINNED}/install.sh) cp "{installer}" "$4" ;; esac\n')
    assert report(machine.run(clone / "scripts/bootstrap.sh", "app"))["argv"] == ["setup", "app"]
