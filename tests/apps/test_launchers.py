"""An application's own start script uses the environment, and its checkout stays clean."""

import shutil
import subprocess

import pytest

from tests.apps.upstreams import git

SCRIPT = '#!/usr/bin/env bash\nset -eu\necho "${VIRTUAL_ENV:-its own venv}" "$@"\n'
PROFILE = """
summary = "An application"
rocm = false
checkout = { url = "https://github.com/o/app", requirements = ["requirements.txt"] }
[[launcher]]
path = "webui.sh"
script = 'set -- "$@" --skip-install'
[[launcher]]
path = "gone.sh"
"""


@pytest.fixture
def clone(rocmenv, upstreams, index, tmp_path):
    index.add("plain")
    origin = upstreams.repository("o/app", {"webui.sh": SCRIPT, "requirements.txt": "plain"})
    git(tmp_path, "clone", "--quiet", origin, "my clone")
    (tmp_path / "app.toml").write_text(PROFILE)
    return tmp_path / "my clone"


def launch(clone):
    command = ["env", "-u", "VIRTUAL_ENV", "bash", clone / "webui.sh", "--listen"]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()


def test_the_launcher_follows_the_environment_through_a_pull_and_its_removal(rocmenv, upstreams, clone, tmp_path):
    venv = tmp_path / "my env"
    for place in tmp_path / "first", venv:
        rocmenv("setup", "app.toml", "--gpu", "cpu", "--checkout", clone, "--venv", place, "--no-verify").ok()
    assert launch(clone) == f"{venv} --listen --skip-install"
    assert git(clone, "status", "--porcelain") == ""

    upstreams.repository("o/app", {"webui.sh": SCRIPT.replace("echo", "echo new")})
    git(clone, "pull", "--quiet", "--ff-only")
    assert launch(clone) == f"new {venv} --listen --skip-install"

    with (clone / "webui.sh").open("a") as file:
        file.write("# mine\n")
    changed = [line for line in git(clone, "diff").splitlines()[4:] if line[0] in "+-"]
    assert changed == ["+# mine"]

    shutil.rmtree(venv)
    assert launch(clone) == "new its own venv --listen"
