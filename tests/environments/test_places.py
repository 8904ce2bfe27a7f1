"""Environments in places from which files cannot simply be renamed into a store beside them."""

import shlex
import subprocess

import pytest

from tests.bench.cli import PYTHON
from tests.environments.support import TORCH, needs_namespaces, output, publish_app


def session(rocmenv, venv):
    """A shell script that sets up, adds, rolls back and removes."""
    setup = ("setup", "app", "--venv", venv, "--torch", TORCH, "--gpu", "gfx1100", "--python", PYTHON, "--no-verify")
    commands = [
        rocmenv.command(*setup),
        rocmenv.command("add", "--env", venv, "extra", "--no-verify"),
        [f"{venv}/bin/python", "-c", "import extra"],
        rocmenv.command("rollback", venv),
        [f"{venv}/bin/app"],
        rocmenv.command("remove", venv),
    ]
    return " && ".join(map(shlex.join, commands))


@pytest.mark.long
@pytest.mark.parametrize("place", ["current folder", pytest.param("mount", marks=needs_namespaces)])
def test_an_environment_can_be_the_current_folder_or_a_mount(rocmenv, index, tmp_path, place):
    publish_app(index)
    index.add("extra")
    (tmp_path / "disk/lost+found").mkdir(parents=True)
    if place == "mount":
        command = ["unshare", "-rm", "sh", "-c", f"mkdir v && mount --bind ../disk v && {session(rocmenv, './v')}"]
    else:
        command = ["sh", "-c", session(rocmenv, ".")]
    assert f"1.0 {TORCH}" in output(*command, env=rocmenv.env, cwd=rocmenv.cwd, stdin=subprocess.DEVNULL)
    assert not list(tmp_path.rglob("site-packages/torch"))
