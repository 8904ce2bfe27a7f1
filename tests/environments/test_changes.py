"""A second setup, add and --upgrade: what changes, and what of the user's stays."""

import shutil

import pytest

from tests.bench.cli import changes, versions
from tests.bench.index import BenchIndex, make_wheel
from tests.bench.machines import SimulatedMachine
from tests.environments.support import (
    AMD_TORCH,
    OLD_TORCH,
    TORCH,
    add,
    difference,
    installed,
    make_project,
    needs_namespaces,
    output,
    publish_app,
    records,
    says,
    set_up,
    site,
)


def test_a_second_setup_asks_no_index_and_changes_nothing(rocmenv, venv, index):
    publish_app(index, "2.0")
    index.requests.clear()
    assert set_up(rocmenv)["action"] == "unchanged"
    assert rocmenv.json("setup", "App>=1", "--venv", ".venv", "--no-verify")["action"] == "unchanged"
    assert (index.requests, records(venv)) == ([], [])


@pytest.mark.long
def test_a_dry_run_changes_nothing(rocmenv, venv, index):
    publish_app(index, "2.0")
    assert difference(set_up(rocmenv, "--upgrade", "--dry-run")) == {"app": ("1.0", "2.0")}
    assert difference(add(rocmenv, "wants-triton", "--dry-run")) == {"wants-triton": (None, "1.0")}
    rocmenv.setup("app", "--venv", "deep/other", "--torch", TORCH, "--dry-run")
    assert [path.name for path in rocmenv.cwd.iterdir()] == [".venv"]


def test_add_applies_the_rules_and_says_only_what_is_new(rocmenv, venv, index):
    assert changes(add(rocmenv, "wants-xformers"))["xformers"] == ("drop", ["wants-xformers"])
    done = rocmenv("add", "wants-nvidia", "--no-verify")
    assert "drop nvidia-cublas-cu12 (from wants-nvidia)" in done.stderr
    assert "xformers" not in done.stderr and "has kernels" not in done.stderr
    assert {"wants-xformers", "wants-nvidia"} < installed(venv).keys()
    assert add(rocmenv, "wants-xformers")["action"] == "unchanged"
    assert index.cuda_downloads() == []


def test_add_leaves_other_versions_and_refuses_another_torch(rocmenv, venv, index):
    index.add("plain", "2.0")
    index.add("plain", "3.0")
    assert difference(add(rocmenv, "wants-triton")) == {"wants-triton": (None, "1.0")}
    before = records(venv)
    assert "torch==2.12.0" in add(rocmenv, "pins-torch", status=1)["error"]["summary"]
    assert "no-such-package" in add(rocmenv, "no-such-package", status=1)["error"]["summary"]
    assert (records(venv), says(venv)) == (before, f"1.0 {TORCH}")


def test_what_is_added_can_be_changed_uninstalled_and_added_again(rocmenv, venv, outside):
    add(rocmenv, "plain==1.0", "wants-triton", "wants-torch")
    outside(venv, "uninstall", "wants-triton", "wants-torch")
    assert set_up(rocmenv)["action"] == "unchanged"
    now = versions(add(rocmenv, "plain==2.0", "wants-triton"))
    assert (now["plain"], "wants-triton" in now, "wants-torch" in now) == ("2.0", True, False)


def test_an_upgrade_shows_the_difference_first_and_moves_the_stack(rocmenv, index):
    publish_app(index, "1.0", [f"torch=={OLD_TORCH.partition('+')[0]}", "plain"])
    rocmenv.setup("app==1.0", "--rocm", "6.4")
    publish_app(index, "2.0", [f"torch=={TORCH.partition('+')[0]}"])
    upgrade = ("setup", "app", "--upgrade", "--rocm", "6.4", "--no-verify")
    plan = " ".join(rocmenv(*upgrade).stderr.partition("Installing")[0].split())
    assert all(row in plan for row in ("app 1.0 -> 2.0", f"torch {OLD_TORCH} -> {TORCH}", "plain 2.0 -> (removed)"))
    assert rocmenv("run", "app", "--", "app").stdout.split() == ["2.0", TORCH]
    assert rocmenv.json(*upgrade)["action"] == "unchanged"


def test_an_upgrade_keeps_all_that_the_user_added(rocmenv, venv, index, outside, tmp_path):
    index.add("by-add", "1.0")
    index.add("by-pip", "1.0")
    script = {"files": {"private.py": "def main(): print('private')"}, "scripts": {"private": "private:main"}}
    on_no_index = make_wheel(tmp_path / "wheels", "private", requires=["wants-triton"], **script)
    clone = make_project(tmp_path / "clone", "cloned", requires=["torch"])
    added_clone = make_project(tmp_path / "it's added", "addedclone")
    add(rocmenv, "by-add", make_wheel(tmp_path / "wheels", "from-file"), "-e", added_clone)
    output(venv / "bin/pip", "install", "-i", index.pypi_url, "by-pip", on_no_index, "-e", clone)
    shutil.rmtree(tmp_path / "wheels")

    for version in ("2.0", "3.0"):  # the second time, the receipt lists them
        publish_app(index, version)
        index.add("by-add", version)
        index.add("by-pip", version)
        step = difference(set_up(rocmenv, "--upgrade"))
        assert step.pop("addedclone") == ("1.0", "1.0")  # rocmenv's own editable install is made anew
        assert {name: after for name, (_, after) in step.items()} == dict.fromkeys(["app", "by-add", "by-pip"], version)
        assert output(venv / "bin/private") == "private"
        code = "import from_file, wants_triton, cloned, addedclone; print(cloned.__path__[0], addedclone.__path__[0])"
        assert output(venv / "bin/python", "-c", code) == f"{clone}/cloned {added_clone}/addedclone"


@pytest.mark.long
def test_a_dependency_that_the_user_replaced_with_their_own_build_stays(rocmenv, index, outside, tmp_path):
    publish_app(index, "1.0", ["torch", "plain==2.0", "wants-triton"])
    set_up(rocmenv)
    venv, fork = rocmenv.cwd / ".venv", make_project(tmp_path / "fork", "wants_triton")
    outside(venv, "install", "--no-deps", make_wheel(tmp_path, "plain", "2.1.dev0"), "-e", fork)
    for package in ("wants-torch", "nvidia-ml-py"):
        add(rocmenv, package)
        code = "import plain, wants_triton; print(plain.__version__, wants_triton.__path__[0])"
        assert output(venv / "bin/python", "-c", code).split() == ["2.1.dev0", f"{fork}/wants_triton"]


@pytest.mark.long
def test_a_deleted_clone_does_not_block_later_changes(rocmenv, venv, tmp_path):
    add(rocmenv, "-e", make_project(tmp_path / "clone", "cloned"))
    shutil.rmtree(tmp_path / "clone")
    assert "wants-torch" in versions(add(rocmenv, "wants-torch"))


@pytest.mark.long
def test_a_package_from_a_private_index_stays_though_its_password_is_not_stored(rocmenv, venv):
    with BenchIndex(auth=("me", "s3cret")) as private:
        private.add("inhouse", requires=["inhouse-core"])
        private.add("inhouse-core")
        (rocmenv.cwd / "more.txt").write_text(f"--extra-index-url {private.pypi_url}\ninhouse\n")
        add(rocmenv, "-r", "more.txt")
        assert {"inhouse", "inhouse-core", "wants-torch"} < versions(add(rocmenv, "wants-torch")).keys()
    assert "s3cret" not in (venv / "rocmenv-receipt.json").read_text()


@pytest.mark.long
def test_the_users_files_scripts_and_activation_lines_follow_the_environment(rocmenv, venv):
    (venv / "models").mkdir()
    (venv / "models/weights.bin").write_text("precious")
    (venv / "bin/mine").write_text("#!/bin/sh\necho mine\n")
    (venv / "bin/mine").chmod(0o755)
    (site(venv) / "my_module.py").write_text("print('my module')")
    with (venv / "bin/activate").open("a") as script:
        script.write("export HF_HOME=/big\n")
    for package in ("wants-torch", "wants-triton", "nvidia-ml-py"):
        add(rocmenv, package)
    rocmenv("rollback")
    script = ". .venv/bin/activate; echo $HF_HOME; mine; python -m my_module; cat .venv/models/weights.bin"
    assert output("sh", "-c", script, cwd=rocmenv.cwd).splitlines() == ["/big", "mine", "my module", "precious"]
    assert (venv / "bin/activate").read_text().count("HF_HOME") == 1


def test_an_edited_requirements_file_is_followed_without_moving_other_versions(rocmenv, index):
    file = rocmenv.cwd / "requirements.txt"
    file.write_text("torch\nplain\nwants-triton\n")
    rocmenv.setup("-r", file, "--torch", TORCH)
    index.add("plain", "2.0")
    index.add("plain", "3.0")
    file.write_text("torch\nplain\nnvidia-ml-py\n")
    assert difference(rocmenv.setup("-r", file)) == {"wants-triton": ("1.0", None), "nvidia-ml-py": (None, "13.580")}


@pytest.mark.long
@needs_namespaces
def test_a_changed_gpu_is_noticed_and_a_missing_one_destroys_nothing(rocmenv, index):
    publish_app(index)
    rocmenv.machine = SimulatedMachine(["gfx1100"])
    rocmenv.setup("app", "--torch", AMD_TORCH, gpu=None)
    add(rocmenv, "--env", "app", "wants-triton")
    rocmenv.machine = SimulatedMachine([])
    assert rocmenv.setup("app", gpu=None, status=1)["error"]["id"] == "no-gpu"
    rocmenv.machine = SimulatedMachine(["gfx1201"])
    assert "built for gfx1100, and this machine has gfx1201" in rocmenv("run", "app", "true").stderr
    now = versions(rocmenv.setup("app", gpu=None))
    assert {name for name in now if "rocm-sdk-device" in name} == {"rocm-sdk-device-gfx1201"} and "wants-triton" in now
    assert rocmenv("run", "app", "true").stderr == ""
