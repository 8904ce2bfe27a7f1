"""Environments of the released commit, which were links to numbered copies."""

import contextlib
import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
from uv import find_uv_bin

from rocmenv.base.results import Reporter
from rocmenv.contents.distributions import distributions_in
from rocmenv.environment import copies
from rocmenv.environment.environment import Environment
from rocmenv.environment.receipt import read_receipt, versions_in
from rocmenv.locks.origins import installed_origins
from rocmenv.workflows.settling import settled
from tests.apps.upstreams import Upstreams
from tests.bench.cli import versions
from tests.cluster.support import standard, write
from tests.released.support import (
    SETUP,
    SITE,
    USERS_FILES,
    assert_at_home,
    contents,
    install_own_build,
    output,
    state,
)

OWN_BUILD = b"hip = True\n"


def store(venv):
    return venv.parent / ".rocmenv" / venv.name


def assert_users_files(venv):
    assert {name: (venv / name).read_text() for name in USERS_FILES} == USERS_FILES
    assert (venv / "data").resolve() == venv.parent / "data"
    assert (venv / "bin/activate_rocm.sh").exists()
    assert "export MINE=1" in (venv / "bin/activate").read_text()


def test_reading_one_changes_nothing(rocmenv, venv, tmp_path):
    before = state(rocmenv.cwd)
    assert [each["status"] for each in rocmenv.json("list")["environments"]] == ["unverified"]
    assert rocmenv.python(".venv", "import my_module; print(my_module.module)") == "1"
    assert rocmenv.setup(*SETUP)["action"] == "unchanged"
    planned = rocmenv.json("add", "fourth", "--dry-run")
    assert [each["name"] for each in planned["difference"]] == ["fourth"]
    locked = standard(rocmenv.json("lock", "-o", tmp_path)["path"])["packages"]
    assert versions_in(venv).keys() - {each["name"] for each in locked} == {"triton"}  # which only stands for ROCm's
    assert "error" not in rocmenv.json("doctor", "--quick", status=None)
    assert state(rocmenv.cwd) == before


def test_the_first_change_makes_a_real_folder_with_all_that_the_user_left(rocmenv, venv):
    install_own_build(venv, "second", venv.parent.parent / "wheels")
    installed = distributions_in(venv)
    assert {found.name for found in installed} - {*installed_origins(venv, read_receipt(venv), installed)} == {"second"}
    old_python = store(venv) / "3/bin/python"
    code = "print(flush=True); input(); import torch, my_module"
    with subprocess.Popen([old_python, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as running:
        running.stdout.readline()
        result = rocmenv.json("add", "fourth", "--no-verify")
        running.communicate(b"\n")
    assert running.returncode == 0
    assert [each["name"] for each in result["difference"]] == ["fourth"]
    assert not venv.is_symlink()
    assert_users_files(venv)
    assert not (venv / "models").is_symlink()
    assert_at_home(venv, store(venv))
    assert (venv / SITE / "second/__init__.py").read_bytes() == OWN_BUILD
    assert (venv / SITE / "torch/__init__.py").stat().st_nlink == 1
    assert [found.name for found in distributions_in(venv) if found.origin is None] == ["second"]
    assert {"pyvenv.cfg", "pip.conf"} <= read_receipt(venv).own_files.keys()
    assert "bin/activate" not in read_receipt(venv).own_files
    output(old_python, "-c", "import fourth")
    rocmenv("prune", "--all", "--yes")
    assert OWN_BUILD in contents(store(venv))


def test_rollback_returns_to_the_previous_copy_and_can_be_undone(rocmenv, venv):
    assert "third" in [each["name"] for each in rocmenv.json("rollback")["difference"]]
    assert "third" not in versions_in(venv)
    assert (venv / SITE / "llama/__init__.py").read_bytes() == OWN_BUILD
    assert_users_files(venv)
    assert_at_home(venv, store(venv))
    rocmenv("rollback")
    assert "third" in versions_in(venv)
    assert_at_home(venv, store(venv))


@pytest.mark.long
@pytest.mark.parametrize("commands", [["remove .venv"], ["prune --all -y"], ["prune", "rollback", "remove .venv"]])
def test_deleting_keeps_the_users_files_and_frees_the_rest(rocmenv, venv, commands):
    for command in commands:
        rocmenv(*command.split())
    assert {text.encode() for text in USERS_FILES.values()} <= contents(rocmenv.cwd)
    is_removed = "remove .venv" in commands
    assert len([name for name in state(rocmenv.cwd) if name.endswith("/torch/__init__.py")]) == (not is_removed)
    assert os.path.lexists(venv) != is_removed
    if not is_removed:
        assert_users_files(venv)
        assert OWN_BUILD in contents(store(venv))


class Killed(BaseException):
    pass


@pytest.mark.long
@pytest.mark.parametrize("has_exchange", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_migration_that_is_cut_short_anywhere_is_finished_by_the_next(venv, restore, monkeypatch, has_exchange):
    steps, last = [], [0]

    def dying(real):
        def step(*args, **options):
            steps.append(args)
            if 0 < last[0] <= len(steps):
                raise Killed
            return real(*args, **options)

        return step

    def migrate():
        with Environment(venv).locked(Reporter()), settled(Environment(venv), Reporter()):
            pass

    for name in ("rename", "replace", "symlink_to"):
        monkeypatch.setattr(Path, name, dying(getattr(Path, name)))
    if not has_exchange:  # as on NFS
        monkeypatch.setattr("ctypes.CDLL", lambda name: None)
    monkeypatch.setattr(copies, "exchange", dying(copies.exchange))
    migrate()
    made_real = next(number for number, args in enumerate(steps, 1) if args[-1] == venv and args[0].name == "3")
    for number in sorted({*range(made_real - 1, made_real + 4), *range(2 + has_exchange, len(steps), 29)}):
        restore()
        steps[:], last[0] = [], number
        with contextlib.suppress(Killed):
            migrate()
        last[0] = 0
        if has_exchange:
            output(venv / "bin/app")
        migrate()
        assert_users_files(venv)
        assert output(venv / "bin/app") == str(venv), number
        assert OWN_BUILD in contents(store(venv))


@pytest.mark.long
@pytest.mark.parametrize("is_migrated", [False, True])
@pytest.mark.parametrize("command", [pytest.param("mv", marks=pytest.mark.slow), "cp -r", "cp -rL"])
def test_a_moved_or_copied_project_is_put_right_in_place(rocmenv, venv, index, command, is_migrated):
    if is_migrated:
        with settled(Environment(venv), Reporter()):
            pass
    before, new = state(rocmenv.cwd), rocmenv.cwd.with_name("it's-new")
    subprocess.run([*command.split(), rocmenv.cwd, new], check=True)
    there, inode = replace(rocmenv, cwd=new), (new / ".venv" / SITE / "torch/__init__.py").stat().st_ino
    assert there.setup(*SETUP)["difference"] == []
    assert_at_home(new / ".venv", rocmenv.cwd, store(new / ".venv"))
    assert command == "mv" or state(rocmenv.cwd) == before
    assert command == "mv" or (new / ".venv" / SITE / "torch/__init__.py").stat().st_ino == inode
    assert {name: (new / ".venv" / name).read_text() for name in USERS_FILES} == USERS_FILES
    if command == "cp -r":
        assert [each["name"] for each in there.json("add", "fourth", "--no-verify")["difference"]] == ["fourth"]


def test_doctor_puts_a_moved_project_right_and_leaves_its_packages(rocmenv):
    new = rocmenv.cwd.rename(rocmenv.cwd.with_name("new"))
    installer = new / ".venv" / SITE / "second-1.0.dist-info/INSTALLER"
    installed_at = installer.stat().st_mtime_ns
    done = replace(rocmenv, cwd=new)("doctor", "--fix", "--yes", "--gpu", "gfx1100", "--quick", status=None)
    assert not (new / ".venv").is_symlink(), done.stdout + done.stderr
    assert_at_home(new / ".venv", rocmenv.cwd, store(new / ".venv"))
    assert installer.stat().st_mtime_ns == installed_at


def test_an_old_copy_stays_while_a_process_runs_from_it(rocmenv, venv):
    code = "print(flush=True); input(); import llama, my_module; assert llama.hip"
    command = [store(venv) / "2/bin/python", "-c", code]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as running:
        running.stdout.readline()
        assert rocmenv.json("rollback", status=1)["error"]["id"] == "in-use"
        rocmenv("add", "fourth", "--no-verify")
        running.communicate(b"\n")
    assert running.returncode == 0


@pytest.fixture
def other_disk(tmp_path):
    with tempfile.TemporaryDirectory(dir="/dev/shm" if os.access("/dev/shm", os.W_OK) else tmp_path) as folder:
        yield Path(folder)


@pytest.mark.slow
def test_a_store_that_was_put_on_another_disk_stays_there(rocmenv, venv, other_disk):
    subprocess.run(["mv", rocmenv.cwd / ".rocmenv", other_disk], check=True)
    (rocmenv.cwd / ".rocmenv").symlink_to(other_disk / ".rocmenv")
    rocmenv("add", "fourth", "--no-verify")
    assert venv.resolve().is_relative_to(other_disk)
    assert len(rocmenv.json("list")["environments"]) == 1
    assert rocmenv.setup(*SETUP)["action"] == "unchanged"
    assert output(venv / "bin/app") == str(venv.resolve())
    assert {name: (venv / name).read_text() for name in USERS_FILES} == USERS_FILES
    rocmenv("rollback")
    assert "fourth" not in versions_in(venv)
    rocmenv.setup(*SETUP, "--venv", "new")
    rocmenv("add", "--env", "new", "fourth", "--no-verify")
    assert output(rocmenv.cwd / "new/bin/app") == str(rocmenv.cwd / "new")
    rocmenv("remove", ".venv")
    assert not os.path.lexists(venv)


@pytest.mark.long
def test_the_venv_that_a_repair_set_aside_gives_up_the_users_files_and_can_be_restored(released, rocmenv, index):
    own = released.cwd / "own"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", own], check=True)
    uv = [find_uv_bin(), "pip", "install", "-q", "--no-config", "--no-cache", "-p", own / "bin/python"]
    subprocess.run([*uv, "--default-index", index.pypi_url, "app"], check=True)
    before = versions_in(own)
    write(own, USERS_FILES)
    done = released("doctor", own, "--fix", "--yes", "--gpu", "gfx1100", "--quick", status=None)
    assert (store(own) / "original").is_dir(), done.stdout + done.stderr
    rocmenv("rollback", own)
    assert versions_in(own) == before
    assert read_receipt(own) is None
    assert {name: (own / name).read_text() for name in USERS_FILES} == USERS_FILES


@pytest.mark.slow
def test_its_application_starts_by_name_and_is_upgraded(released, rocmenv, tmp_path):
    upstreams = Upstreams(tmp_path)
    publish = partial(upstreams.repository, "someone/teller")
    publish({"requirements.txt": "plain==1.0", "main.py": "print('old')"})
    env = {"ROCMENV_MIRROR": f"{released.env['ROCMENV_MIRROR']} {upstreams.mirror}"}
    checkout = '{ url = "https://github.com/someone/teller", requirements = ["requirements.txt"] }'
    (tmp_path / "teller.toml").write_text(profile := f'summary = ""\nrocm = false\ncheckout = {checkout}\n')
    released.setup(tmp_path / "teller.toml", gpu="cpu", env=env)
    (tmp_path / "teller.toml").write_text(profile + 'start = [{ command = ["python", "${checkout}/main.py"] }]')
    assert rocmenv("start", "teller").stdout == "old\n"

    publish({"requirements.txt": "plain==2.0", "main.py": "print('new')"})
    assert versions(rocmenv.json("upgrade", "teller", env=env))["plain"] == "2.0"
    assert rocmenv("start", "teller").stdout == "new\n"
    assert rocmenv.json("rollback", "teller")["difference"] == [{"name": "plain", "before": "2.0", "after": "1.0"}]
    assert rocmenv("start", "teller").stdout == "old\n"
