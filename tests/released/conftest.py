"""What the released commit really writes, made once by running that commit against the bench."""

import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.bench.captures import NO_HISTORY
from tests.bench.cli import Rocmenv
from tests.bench.index import BenchIndex
from tests.released.support import RELEASED, make_history


@dataclass
class Released(Rocmenv):
    source: Path = Path()

    def command(self, *args):
        start = f"import sys; sys.path.insert(0, {str(self.source)!r}); import rocmenv.__main__"
        return [sys.executable, "-c", start, *map(str, args)]


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    command = ["git", "-C", Path(__file__).parents[2], "archive", RELEASED, "rocmenv", "profiles", "docs"]
    archive = subprocess.run(command, capture_output=True)
    if archive.returncode:
        pytest.skip(NO_HISTORY)
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return folder


@pytest.fixture(scope="session")
def index():
    with BenchIndex() as server:
        yield server


@pytest.fixture(scope="session")
def history(source, index, tmp_path_factory):
    """The released command, and a saved copy of the folder in which it has worked."""
    root = tmp_path_factory.mktemp("history")
    (root / "world/project").mkdir(parents=True)
    folders = {"ROCMENV_HOME": root / "world/home", "XDG_CONFIG_HOME": root / "world/config", "HOME": root}
    env = index.environ() | {name: str(path) for name, path in folders.items()}
    env |= {"PIP_CONFIG_FILE": os.devnull, "VIRTUAL_ENV": "", "PYTHONDONTWRITEBYTECODE": ""}
    released = Released(root / "world/project", env, source=source)
    make_history(released, index)
    subprocess.run(["cp", "-a", root / "world", root / "saved"], check=True)
    return released, root


@pytest.fixture
def restore(history):
    """Puts back what the released commit left, at the same path, since its files name that."""

    def put_back():
        shutil.rmtree(history[1] / "world")
        subprocess.run(["cp", "-a", history[1] / "saved", history[1] / "world"], check=True)

    return put_back


@pytest.fixture
def released(history, restore):
    restore()
    return history[0]


@pytest.fixture
def rocmenv(released):
    """The present command, in the same folder."""
    return Rocmenv(released.cwd, released.env)


@pytest.fixture
def venv(released):
    return released.cwd / ".venv"
