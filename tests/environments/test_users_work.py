"""What users do to their venvs: none of it is lost in a change, and none of it reaches another environment."""

import os
import shutil
import subprocess

import pytest
from uv import find_uv_bin

from tests.bench.cli import PYTHON
from tests.bench.index import make_sdist, make_wheel
from tests.environments.support import (
    OLD_TORCH,
    SETUP,
    TORCH,
    add,
    append,
    installed,
    other_python,
    output,
    publish_app,
    says,
    set_up,
    site,
    store,
    stored,
    upgrade,
)

UPGRADE = (*SETUP, "--venv", ".venv", "--upgrade")
BINARY = bytes(range(256)) * 8192  # large enough to be shared


def two_changes(rocmenv):
    for package in ("wants-torch", "nvidia-ml-py"):
        add(rocmenv, package)


def value(venv, expression):
    return output(venv / "bin/python", "-c", f"import {expression.partition('.')[0]}; print({expression})")


def own(name):
    return {"files": {f"{name}/__init__.py": "build = 'mine'\n"}}


def test_the_users_builds_and_forks_stay(rocmenv, venv, index, outside, tmp_path):
    for name in ("llama", "found", "legacy"):
        index.add(name)
    make_wheel(tmp_path / "wheels", "llama", tag=f"py3-none-linux_{os.uname().machine}", **own("llama"))
    make_wheel(tmp_path / "wheels", "found", **own("found"))
    output(venv / "bin/pip", "install", "--no-index", "-f", tmp_path / "wheels", "llama", "found")
    outside(venv, "install", "--reinstall", make_wheel(tmp_path, "plain", installed(venv)["plain"], **own("plain")))
    # As `setup.py install` leaves a package.
    for name, text in (
        *own("legacy")["files"].items(),
        ("legacy-1.0.egg-info/PKG-INFO", "Name: legacy\nVersion: 1.0\n"),
        ("legacy-1.0.egg-info/top_level.txt", "legacy\n"),
    ):
        (site(venv) / name).parent.mkdir(exist_ok=True)
        (site(venv) / name).write_text(text)
    shutil.rmtree(tmp_path / "wheels")
    two_changes(rocmenv)
    upgrade(rocmenv, index, "2.0")
    assert [value(venv, f"{name}.build") for name in ("llama", "found", "plain", "legacy")] == ["mine"] * 4


def test_a_build_of_the_users_that_has_to_go_is_named_first_and_never_deleted(rocmenv, venv, index, outside, tmp_path):
    index.add("llama", "2.0")
    outside(venv, "install", make_wheel(tmp_path, "llama", **own("llama")))
    plan = rocmenv("add", "llama==2.0", "--no-verify").stderr.partition("Installing")[0]
    assert "llama 1.0 goes" in plan
    two_changes(rocmenv)
    assert rocmenv.json("prune", "--all", "--yes")["kept"] and stored(venv, b"build = 'mine'")


def test_patches_data_and_settings_stay_byte_for_byte(rocmenv, venv, index):
    packages = site(venv)
    append(packages / "plain/__init__.py", "patched = True\n")
    activate = (venv / "bin/activate").read_text().replace("\nexport VIRTUAL_ENV\n", "\nexport VIRTUAL_ENV MINE=1\n")
    config = (venv / "pyvenv.cfg").read_text().replace("packages = false", "packages = true")
    assert "MINE" in activate and "packages = true" in config
    files = {
        venv / "bin/activate": activate,
        venv / "pyvenv.cfg": config,
        venv / "pip.conf": (venv / "pip.conf").read_text() + "timeout = 77\n",
        venv / "bin/activate_rocm.sh": "export A=1\n",
        venv / "share/jupyter/kernels/mine/kernel.json": "{}",
        venv / "etc/jupyter/config.json": "{}",
        packages / "app/models/model.pt": "weights",
        packages / "dropped_in/__init__.py": "",
        packages / "torch/lib/libhsa-runtime64.so": "the system's",
        packages / "plain/__init__.py": (packages / "plain/__init__.py").read_text(),
    }
    for path, text in files.items():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    two_changes(rocmenv)
    upgrade(rocmenv, index, "2.0")
    rocmenv("rollback")
    assert {path: path.read_text() for path in files} == files


def test_a_file_that_the_user_removed_stays_away(rocmenv, venv, index):
    index.add("libs", files={"libs/__init__.py": "", "libs/libhsa-runtime64.so": "x"})
    add(rocmenv, "libs")
    (site(venv) / "libs/libhsa-runtime64.so").unlink()
    two_changes(rocmenv)
    assert os.listdir(site(venv) / "libs") == ["__init__.py"]


def test_a_patched_package_that_is_upgraded_is_named_first_and_can_be_had_back(rocmenv, venv, index):
    append(site(venv) / "app/__init__.py", "patched = 'by me'\n")
    publish_app(index, "2.0")
    assert "app/__init__.py" in rocmenv(*UPGRADE).stderr.partition("Installing")[0]
    rocmenv("rollback")
    assert value(venv, "app.patched") == "by me"
    assert "app goes, which you changed" in rocmenv("rollback").stderr
    two_changes(rocmenv)
    rocmenv("prune", "--all", "--yes")
    assert [path.name for path in stored(venv, b"patched = 'by me'")] == ["__init__.py"]


def test_a_link_in_the_place_of_a_package_is_named_and_nothing_behind_it_is_touched(rocmenv, venv, index, tmp_path):
    (site(venv) / "app").rename(tmp_path / "mine")
    (site(venv) / "app").symlink_to(tmp_path / "mine")
    publish_app(index, "2.0")
    assert "site-packages/app." in " ".join(set_up(rocmenv, "--upgrade")["warnings"])
    two_changes(rocmenv)
    assert says(venv) == f"2.0 {TORCH}" and "'1.0'" in (tmp_path / "mine/__init__.py").read_text()
    assert [path.name for path in store(venv).rglob("*") if path.is_symlink()] == ["app"]


def test_a_lib_folder_behind_a_link_stays_there(rocmenv, venv, index, tmp_path):
    (venv / "lib").rename(tmp_path / "lib")
    (venv / "lib").symlink_to(tmp_path / "lib")
    upgrade(rocmenv, index, "2.0")
    assert says(venv) == f"2.0 {TORCH}" and (venv / "lib").is_symlink()


def test_an_edit_to_the_guard_is_not_dropped_silently(rocmenv, venv):
    append(venv / "rocmenv-guard/installs.txt", "mine<2\n")
    assert "rocmenv-guard/installs.txt" in " ".join(add(rocmenv, "wants-torch")["warnings"])
    assert add(rocmenv, "nvidia-ml-py")["warnings"] == [] and stored(venv, b"mine<2")


def test_a_pip_install_while_an_add_is_building_stays(rocmenv, venv, index, tmp_path):
    wheel, armed = make_wheel(tmp_path, "meanwhile"), str(rocmenv.cwd / ".rocmenv/.stage-*")
    command = [str(venv / "bin/pip"), "install", "--no-index", str(wheel)]
    before = f"import glob, subprocess\nif glob.glob({armed!r}): subprocess.run({command!r}, check=True, env={{}})"
    index.publish(make_sdist(tmp_path, "slow", before_setup=before, static=True))
    add(rocmenv, "slow")
    assert {"slow", "meanwhile"} < installed(venv).keys()
    add(rocmenv, "wants-torch")
    assert value(venv, "meanwhile.__version__") == "1.0"


def test_rollback_leaves_what_pip_installed_since_or_keeps_it_for_the_next(rocmenv, venv, outside, tmp_path):
    add(rocmenv, "wants-torch")
    wheels = (make_wheel(tmp_path, name, "1.1", **own(name)) for name in ("compiled", "wants_torch"))
    outside(venv, "install", *wheels)
    assert "wants-torch goes" in rocmenv("rollback").stderr
    assert value(venv, "compiled.build") == "mine" and "wants-torch" not in installed(venv)
    rocmenv("rollback")
    assert value(venv, "wants_torch.build") == "mine"


def test_loose_files_follow_a_change_of_python_and_its_rollback(rocmenv, venv, index, outside, tmp_path):
    python = other_python()
    (site(venv) / "mine.py").write_text("build = 'mine'")
    (site(venv) / "paths.pth").write_text(f"{tmp_path}\n")
    (site(venv) / "plain/model.pt").write_text("weights")
    (site(venv) / "clash.py").write_text("precious")
    (tmp_path / "far.py").write_text("build = 'mine'")
    index.add("app", "2.0", ["torch", "plain"], files={"clash.py": ""})
    (warning,) = [line for line in set_up(rocmenv, "--upgrade", "--python", python)["warnings"] if "your" in line]
    assert f"your lib/python{PYTHON}/site-packages/clash.py." in warning and stored(venv, b"precious")
    assert (value(venv, "mine.build"), value(venv, "far.build")) == ("mine", "mine")
    assert os.listdir(venv / "lib") == [f"python{python}"] and (site(venv) / "plain/model.pt").exists()

    (site(venv) / "later.py").write_text("build = 'mine'")
    outside(venv, "install", "nvidia-ml-py")
    assert "nvidia-ml-py goes" in rocmenv("rollback").stderr
    assert (value(venv, "mine.build"), value(venv, "later.build"), says(venv)) == ("mine", "mine", f"1.0 {TORCH}")
    assert (site(venv) / "clash.py").read_text() == "precious"


@pytest.fixture
def with_binary(index):
    """A torch with a library that environments share."""
    source = f"__version__ = {OLD_TORCH!r}\n"
    files = {"torch/__init__.py": source, "torch/lib/libtorch_hip.so": BINARY}
    tag = "cp{0}-cp{0}-manylinux_2_28_x86_64".format(PYTHON.replace(".", ""))
    index.add("torch", OLD_TORCH, stack=OLD_TORCH, files=files, tag=tag)
    publish_app(index)
    return {name: os.fsencode(content) for name, content in files.items()}


def test_an_edit_reaches_no_later_setup(rocmenv, with_binary):
    def made(name):
        rocmenv.setup("app", "--venv", name, "--torch", OLD_TORCH)
        return site(rocmenv.cwd / name)

    edited, earlier = made("edited"), made("earlier")
    for name in ("torch/__init__.py", "plain/__init__.py"):
        append(edited / name, "edited = True\n")
        assert "edited" not in (earlier / name).read_text()
    library = edited / "torch/lib/libtorch_hip.so"
    assert library.stat().st_nlink == 1 or not library.stat().st_mode & 0o222
    library.chmod(0o644)  # root needs not even this
    with library.open("r+b") as file:
        file.write(b"edit")
    later = made("later")
    assert {name: (later / name).read_bytes() for name in with_binary} == with_binary
    assert "edited" not in (later / "plain/__init__.py").read_text() and library.read_bytes().startswith(b"edit")


def test_the_umask_that_filled_the_cache_does_not_reach_a_later_environment(rocmenv, with_binary):
    for name, umask in (("private", 0o077), ("open", 0o022)):
        rocmenv.setup("app", "--venv", name, "--torch", OLD_TORCH, umask=umask)
    assert [path for path in (rocmenv.cwd / "open").rglob("*") if path.stat().st_mode & 0o044 != 0o044] == []


def test_an_open_shell_stays_right_and_git_lists_nothing(rocmenv, venv, index):
    output("git", "init", "-q", cwd=rocmenv.cwd)
    (rocmenv.cwd / ".gitignore").write_text(".venv/\n")
    uv = f"{find_uv_bin()} pip install -q --no-config --default-index {index.pypi_url} wants-triton"
    script = f'. .venv/bin/activate; echo; read line; {uv}; command -v pip; python -c "import wants_triton"; app'
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "cwd": rocmenv.cwd}
    with subprocess.Popen(["sh", "-ec", script], **options) as shell:
        shell.stdout.readline()
        upgrade(rocmenv, index, "2.0", "3.0")
        assert shell.communicate("\n")[0].splitlines() == [f"{venv}/bin/pip", f"3.0 {TORCH}"]
    assert output("git", "status", "--short", cwd=rocmenv.cwd) == "?? .gitignore"
