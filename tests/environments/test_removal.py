"""remove, and environments that the user has deleted, renamed or linked to by hand."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.environments.support import (
    TORCH,
    add,
    installed,
    make_project,
    output,
    publish_app,
    records,
    says,
    set_up,
    site,
    store,
    stored,
    upgrade,
)


def test_remove_leaves_nothing_of_its_own(rocmenv, venv):
    says(venv)  # leaves bytecode
    add(rocmenv, "wants-torch")
    assert rocmenv.json("remove", ".") == {"path": str(venv), "kept": []}
    assert (os.listdir(rocmenv.cwd), rocmenv.json("list")) == ([], {"environments": []})


def test_remove_never_deletes_the_users_files(rocmenv, venv, outside, tmp_path):
    packages = site(venv).relative_to(venv)
    outside(venv, "install", "-e", make_project(venv / "src/clone", "cloned"))
    (tmp_path / "data").mkdir()
    (venv / "data").symlink_to(tmp_path / "data")
    (venv / "outputs/empty").mkdir(parents=True)
    files = ["notes.txt", "outputs/a.png", packages / "app/model.pt", packages / "plain/__init__.py", "data/set.csv"]
    for file in files:
        (venv / file).write_text("precious = 1")
    for package in ("wants-torch", "wants-triton"):
        add(rocmenv, package)
    assert output(venv / "bin/python", "-c", "import cloned; print(cloned.__version__)") == "1.0"
    (kept,) = map(Path, rocmenv.json("remove", ".venv")["kept"])
    rocmenv("prune", "--all", "--yes")
    assert [(kept / file).read_text() for file in files] == ["precious = 1"] * 5
    assert (kept / "src/clone/cloned/__init__.py").exists() and (kept / "outputs/empty").is_dir()
    assert sorted(os.listdir(kept / packages)) == ["app", "plain"] and not os.path.lexists(venv)


def test_lines_of_the_users_in_a_file_that_rocmenv_amends_are_never_deleted(rocmenv, venv):
    (venv / "pip.conf").write_text("[global]\ntimeout = 77\n")
    add(rocmenv, "wants-torch")
    assert "rocmenv-guard" in (venv / "pip.conf").read_text()
    rocmenv("remove", ".venv")
    assert any("rocmenv-guard" in path.read_text() for path in stored(venv, b"timeout = 77"))


def test_rollback_never_applies_the_record_of_a_deleted_venv(rocmenv, venv, index):
    upgrade(rocmenv, index, "2.0")
    shutil.rmtree(venv)
    output(sys.executable, "-m", "venv", "--without-pip", venv)
    assert rocmenv.json("rollback", ".venv", status=1)["error"]["id"] == "not-our-folder"
    shutil.rmtree(venv)
    set_up(rocmenv)
    assert rocmenv.json("rollback", status=1)["error"]["id"] == "nothing-earlier"


def test_remove_spares_and_names_a_checkout(rocmenv, tmp_path):
    (rocmenv.cwd / "ui.toml").write_text(
        'summary = "A user interface"\ntorch = false\nrocm = false\n'
        '[checkout]\nurl = "file:///unused"\nrequirements = ["requirements.txt"]\n'
    )
    (tmp_path / "ui").mkdir()
    (tmp_path / "ui/requirements.txt").write_text("plain\n")
    rocmenv.setup("ui.toml", "--checkout", tmp_path / "ui")
    assert rocmenv.json("remove", "ui")["kept"] == [str(tmp_path / "ui")]
    assert os.listdir(tmp_path / "ui") == ["requirements.txt"]


@pytest.mark.parametrize("command", ["remove", "rollback"])
def test_a_venv_that_someone_else_made_is_left_alone(rocmenv, command):
    (rocmenv.cwd / "theirs").mkdir()
    (rocmenv.cwd / "theirs/pyvenv.cfg").touch()
    (rocmenv.cwd / "link").symlink_to("theirs")
    for name in ("theirs", "link"):
        assert rocmenv.json(command, name, status=1)["error"]["id"] == "not-our-folder"
    assert sorted(os.listdir(rocmenv.cwd)) == ["link", "theirs"] and (rocmenv.cwd / "theirs/pyvenv.cfg").exists()


@pytest.mark.long
@pytest.mark.parametrize("deleted", [".venv", ".venv/"])
def test_setup_starts_over_after_rm_rf(rocmenv, venv, deleted):
    output("rm", "-rf", deleted, cwd=rocmenv.cwd, status=None)
    assert rocmenv.json("list") == {"environments": []}
    assert add(rocmenv, "--env", ".venv", "plain", status=None)["error"]["hint"]
    set_up(rocmenv)
    assert (says(venv), records(venv)) == (f"1.0 {TORCH}", [])


def test_an_environment_outlives_its_store(rocmenv, venv, index):
    upgrade(rocmenv, index, "2.0")
    shutil.rmtree(store(venv).parent)
    assert rocmenv.json("rollback", status=1)["error"]["id"] == "nothing-earlier"
    add(rocmenv, "wants-torch")
    assert says(venv) == f"2.0 {TORCH}"


@pytest.mark.long
@pytest.mark.parametrize("command", ["remove .venv", "prune"])
def test_the_space_can_be_had_back_after_the_venv_is_deleted(rocmenv, venv, command):
    add(rocmenv, "wants-torch")
    shutil.rmtree(venv)
    rocmenv(*command.split())
    assert os.listdir(rocmenv.cwd) == []


@pytest.mark.long
def test_an_environment_that_was_renamed_as_a_backup_can_be_put_back(rocmenv, venv, index):
    backup = venv.rename(rocmenv.cwd / ".venv.old")
    rocmenv("prune", "--all", "--yes")
    publish_app(index, "2.0")
    set_up(rocmenv)
    assert says(venv) == f"2.0 {TORCH}"
    rocmenv("remove", ".venv")
    assert says(backup.rename(venv)) == f"1.0 {TORCH}"


def test_the_users_own_link_stands_for_the_environment(rocmenv, venv, tmp_path):
    (tmp_path / "venv").symlink_to(venv)
    add(rocmenv, "wants-torch", cwd=tmp_path)
    assert "wants-torch" in installed(venv)
