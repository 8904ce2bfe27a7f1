"""A project with three numbered copies, in each of which its user has left something."""

import os
import subprocess
import sys
from pathlib import Path

from uv import find_uv_bin

from tests.bench.wheels import make_wheel
from tests.cluster.support import project, write

RELEASED = "288039c63a0fd16b40c96218fef4d6cd7c6a8d94"
SETUP = ("-r", "requirements.txt", "--torch", "2.9.1+rocm6.4")
SITE = "lib/python{}.{}/site-packages".format(*sys.version_info)
USERS_FILES = {
    "models/weights.bin": "trained",
    "bin/train.sh": "export A=1\n",
    "share/jupyter/kernels/mine/kernel.json": "{}",
    f"{SITE}/app/downloaded.bin": "a model",
    f"{SITE}/my_tools/__init__.py": "tool = 1\n",
    f"{SITE}/my_module.py": "module = 1\n",
}
_APP = "import sys\ndef main():\n    import torch\n    print(sys.prefix)\n"


def make_history(released, index):
    index.add("app", "1.0", ["torch", "plain", "llama"], files={"app/__init__.py": _APP}, scripts={"app": "app:main"})
    for name in ("llama", "second", "third", "fourth"):
        index.add(name, "1.0")
    folder, venv = released.cwd, released.cwd / ".venv"
    project(folder / "mine", "mine")
    write(folder, {"requirements.txt": "app\n-e ./mine\n"})
    released.setup(*SETUP)
    write(venv, USERS_FILES)
    (folder / "data").mkdir()
    (venv / "data").symlink_to("../../../data")
    released("add", "second", "--no-verify")
    # As `pip install -f DIR llama` leaves it: the next change puts the index's build in its place.
    install_own_build(venv, "llama", folder.parent / "wheels")
    with (venv / "bin/activate").open("a") as script:
        script.write("export MINE=1\n")
    released("add", "third", "--no-verify")
    write(venv, {"bin/activate_rocm.sh": "export B=1\n"})


def install_own_build(venv, name, folder):
    make_wheel(folder, name, "1.0", files={f"{name}/__init__.py": "hip = True\n"}, tag="py3-none-linux_x86_64")
    options = ["--no-config", "--no-cache", "--no-index", "--reinstall", "-f", folder, "-p", venv.resolve()]
    subprocess.run([find_uv_bin(), "pip", "install", "-q", *options, name], check=True)


def output(*command):
    return subprocess.check_output(command, text=True, cwd="/").strip()


def state(folder):
    """Every file and link below a folder, but for bytecode."""
    paths = (Path(at, name) for at, folders, names in os.walk(folder) for name in (*folders, *names))
    return {
        str(path): os.readlink(path) if path.is_symlink() else (path.stat().st_mtime_ns, path.read_bytes())
        for path in paths
        if "__pycache__" not in path.parts and (path.is_symlink() or path.is_file())
    }


def contents(folder):
    return {found[1] for found in state(folder).values() if isinstance(found, tuple)}


def assert_at_home(venv, *elsewhere):
    """Whatever starts it, it runs from its own path, and none of its files names another."""
    assert output(venv / "bin/app") == str(venv)
    shell = '. "$0/bin/activate"; echo "$VIRTUAL_ENV"; echo "$UV_CONSTRAINT"'
    assert output("bash", "-c", shell, venv).splitlines() == [str(venv), (venv / "rocmenv-guard/installs.txt").as_uri()]
    assert output(venv / "bin/python", "-c", "import mine; print(mine.__file__)") == str(venv.parent / "mine/mine.py")
    stale = [os.fsencode(f"{path}/") for path in elsewhere]
    files = {name: found[1] for name, found in state(venv).items() if isinstance(found, tuple)}
    assert [name for name, content in files.items() if any(path in content for path in stale)] == []
