"""A second machine, as far as paths go, and the small projects that the tests lock."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import tomli
import tomli_w
from packaging.pylock import Pylock
from uv import find_uv_bin

from rocmenv.environment.receipt import versions_in

PYTORCH_ORG = ("--rocm", "6.4", "--torch", "2.9.0")
# A backend that needs nothing, so that a build takes a tenth of setuptools' time.
BACKEND = """
import pathlib, zipfile
def build(folder, files):
    info, name = "{name}-1.0.dist-info", "{name}-1.0-py3-none-any.whl"
    files[info + "/METADATA"] = "Metadata-Version: 2.1\\nName: {name}\\nVersion: 1.0\\n"
    files[info + "/WHEEL"] = "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\nTag: py3-none-any\\n"
    files[info + "/RECORD"] = "".join(each + ",,\\n" for each in [*files, info + "/RECORD"])
    with zipfile.ZipFile(pathlib.Path(folder, name), "w") as wheel:
        for each, text in files.items():
            wheel.writestr(each, text)
    return name
def build_wheel(folder, config_settings=None, metadata_directory=None):
    return build(folder, {{"{name}.py": pathlib.Path("{name}.py").read_text()}})
def build_editable(folder, config_settings=None, metadata_directory=None):
    return build(folder, {{"{name}.pth": str(pathlib.Path.cwd())}})
"""


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def project(folder, name, requires=(), build_requires=(), code="value = 1\n"):
    system = {"requires": list(build_requires), "build-backend": "backend", "backend-path": ["."]}
    table = {"project": {"name": name, "version": "1.0", "dependencies": list(requires)}, "build-system": system}
    files = {"pyproject.toml": tomli_w.dumps(table), "backend.py": BACKEND.format(name=name), f"{name}.py": code}
    return write(folder, files)


def commit(folder):
    git = ["git", "-C", folder, "-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for args in (["init", "-q"], ["add", "."], ["commit", "-qm", "change"]):
        subprocess.run([*git, *args], check=True, capture_output=True)
    return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True).strip()


def set_up(rocmenv, *lines, options=PYTORCH_ORG, **keywords):
    write(rocmenv.cwd, {"requirements.txt": "\n".join(lines)})
    return rocmenv.setup("-r", "requirements.txt", *options, **keywords)


def elsewhere(rocmenv, folder, **env):
    """The same command in another folder, with an empty home folder."""
    (folder / "home").mkdir(parents=True)
    (folder / "work").mkdir()
    return replace(rocmenv, cwd=folder / "work", env=rocmenv.env | {"HOME": str(folder / "home")} | env)


def standard(path):
    """The lock's data, once packaging has found it valid."""
    data = tomli.loads(Path(path).read_text())
    Pylock.from_dict(data)
    return data


def entry(data, name):
    return next(each for each in data["packages"] if each["name"] == name)


def edit(path, change):
    data = tomli.loads(path.read_text())
    change(data)
    path.write_text(tomli_w.dumps(data))


def uv(folder, index, *args, **env):
    """Plain uv, with a cache of its own and the bench's PyPI, which offers CUDA builds."""
    environ = os.environ | {"UV_CACHE_DIR": str(folder / "uv-cache"), "UV_DEFAULT_INDEX": index.pypi_url} | env
    done = subprocess.run([find_uv_bin(), "--no-config", *map(str, args)], env=environ, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def plain_uv_sync(lock, folder, index, **env):
    uv(folder, index, "venv", "--python", sys.executable, folder / "plain")
    uv(folder, index, "pip", "sync", "--python", folder / "plain", lock, **env)
    return versions_in(folder / "plain")


def says(venv, code):
    return subprocess.check_output([venv / "bin" / "python", "-c", code], text=True, cwd="/").strip()
