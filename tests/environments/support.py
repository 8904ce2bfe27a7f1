"""A small application, and ways to look at an environment from outside."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from rocmenv.uv.pythons import installed_pythons
from tests.bench.cli import PYTHON
from tests.bench.machines import NO_NAMESPACES, namespaces_work

# pytorch.org's layout has no sdist to build, so most tests take it.
OLD_TORCH, TORCH, AMD_TORCH = "2.8.0+rocm6.4", "2.9.1+rocm6.4", "2.13.0+rocm10.1.0"
needs_namespaces = pytest.mark.skipif(not namespaces_work(), reason=NO_NAMESPACES)
SETUP = ("setup", "app", "--gpu", "gfx1100", "--python", PYTHON, "--torch", TORCH, "--no-verify")
_PYTHONS = ("3.10", "3.11", "3.12", "3.13")
_APP = """__version__ = {!r}

def main():
    import torch

    print(__version__, torch.__version__)
"""


def publish_app(index, version="1.0", requires=("torch", "plain")):
    """Its command, `app`, prints its version and torch's."""
    index.add("app", version, requires, files={"app/__init__.py": _APP.format(version)}, scripts={"app": "app:main"})


def set_up(rocmenv, *args, **options):
    """`app` in ./.venv."""
    return rocmenv.setup("app", "--venv", ".venv", "--torch", TORCH, *args, **options)


def add(rocmenv, *args, **options):
    return rocmenv.json("add", *args, "--no-verify", **options)


def output(*command, status=0, env=None, **options):
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | (env or {}), **options)
    assert status in (None, done.returncode), done.stdout + done.stderr
    return done.stdout.strip()


def says(venv):
    return output(venv / "bin" / "app")


def site(venv):
    return next(Path(venv).glob("lib/python3*/site-packages"))


def installed(venv):
    stems = (path.stem.split("-") for path in site(venv).glob("*.dist-info"))
    return {name.replace("_", "-"): version for name, version in stems}


def records(venv):
    """The numbers of the records in its store."""
    return sorted(int(path.name.rpartition("-")[2]) for path in store(venv).glob("replaced-*"))


def store(venv):
    return venv.parent / ".rocmenv" / venv.name


def stored(venv, content):
    """The files in its store that hold these bytes."""
    return [path for path in store(venv).rglob("*") if path.is_file() and content in path.read_bytes()]


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def upgrade(rocmenv, index, *versions):
    for version in versions:
        publish_app(index, version)
        set_up(rocmenv, "--upgrade")


def other_python():
    found = [version for version in installed_pythons() if version != PYTHON and version in _PYTHONS]
    return found[0] if found else pytest.skip("needs a second Python")


def dying(rocmenv, args, step=0, delay=0, whom="group"):
    """Run dying.py. The output goes to a file, so that children left running do not hold this up."""
    command = [sys.executable, Path(__file__).with_name("dying.py"), *map(str, (step, delay, whom, *args))]
    with (rocmenv.cwd.parent / "log").open("w") as log:
        options = {"cwd": rocmenv.cwd, "env": os.environ | rocmenv.env, "start_new_session": True}
        return subprocess.run(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, **options).returncode


def difference(result):
    return {each["name"]: (each["before"], each["after"]) for each in result["difference"]}


def edit_receipt(venv, **changes):
    path = venv / "rocmenv-receipt.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def make_project(folder, name, version="1.0", requires=()):
    """It brings its own build backend, which needs nothing and is quick."""
    (folder / name).mkdir(parents=True)
    (folder / name / "__init__.py").write_text(f"__version__ = {version!r}\n")
    (folder / "backend.py").write_text(_BACKEND.format(name=name, version=version, requires=list(requires)))
    (folder / "pyproject.toml").write_text(
        f'[project]\nname = "{name}"\nversion = "{version}"\ndependencies = {list(requires)}\n'
        '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'
    )
    return folder


_BACKEND = """import os, zipfile

def build_editable(folder, config_settings=None, metadata_directory=None):
    stem, needs = "{name}-{version}", "".join("Requires-Dist: %s\\n" % need for need in {requires})
    files = {{
        "{name}.pth": os.getcwd() + "\\n",
        stem + ".dist-info/METADATA": "Metadata-Version: 2.1\\nName: {name}\\nVersion: {version}\\n" + needs,
        stem + ".dist-info/WHEEL": "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n",
    }}
    files[stem + ".dist-info/RECORD"] = "".join(name + ",,\\n" for name in [*files, stem + ".dist-info/RECORD"])
    with zipfile.ZipFile(os.path.join(folder, stem + "-py3-none-any.whl"), "w") as wheel:
        for name, text in files.items():
            wheel.writestr(name, text)
    return stem + "-py3-none-any.whl"
"""
