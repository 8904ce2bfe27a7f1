"""The system's module on whichever system runs this. `test_wine.py` runs it on Windows' Python too."""

import os
import stat
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from rocmenv.base import process
from rocmenv.base.files import is_path, url_path
from rocmenv.base.locking import hold_shared, in_use, locked
from rocmenv.base.native import native
from rocmenv.base.venv import Venv
from rocmenv.uv.pythons import base_interpreter, installed_pythons, python_version
from rocmenv.verify.child import Child, Launcher, exit_reason

# Starts a process that outlives its parent, and says its id.
ORPHAN = """
import subprocess, sys
start = "import os, time; print(os.getpid(), flush=True); time.sleep(300)"
sys.stdout.write(subprocess.Popen([sys.executable, "-c", start], stdout=subprocess.PIPE).stdout.readline().decode())
sys.stdout.flush()
"""


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def check(folder, code):
    launcher = Launcher(Path(sys.executable), dict(os.environ), folder)
    child = Child(launcher, launcher.new_folder(), ["-c", code])
    wait_for(lambda: child.returncode is not None)
    return child


def test_a_check_ends_with_all_that_it_started(tmp_path):
    child = check(tmp_path, ORPHAN)
    orphan = int(child.output("stdout"))
    child.kill()
    wait_for(lambda: is_gone(orphan))


def test_a_crash_is_named(tmp_path):
    child = check(tmp_path, "import faulthandler; faulthandler.enable(); faulthandler._read_null()")
    child.kill()
    reason = exit_reason(child.returncode, "", child.output("stderr"))
    assert reason.startswith(("crashed (Segmentation fault)", "crashed (access violation, 0xC0000005)"))


def test_a_command_is_stopped_at_its_time_limit():
    done = process.run([sys.executable, "-c", "import time; time.sleep(300)"], timeout=0.2)
    assert (done.timed_out, done.returncode) == (True, native.KILLED)


def test_a_second_run_waits_for_the_lock_and_nothing_is_left(tmp_path):
    store = tmp_path / ".rocmenv" / "env"
    code = "import pathlib, sys; from rocmenv.base.locking import locked\n"
    code += "with locked(pathlib.Path(sys.argv[1]), lambda: print('waits', flush=True)): print('has it')"
    with locked(store, pytest.fail):
        other = subprocess.Popen([sys.executable, "-c", code, store], stdout=subprocess.PIPE, text=True)
        assert other.stdout.readline() == "waits\n"
    assert other.communicate()[0] == "has it\n"
    assert os.listdir(tmp_path) == []


def test_a_folder_is_in_use_until_its_last_holder_lets_go(tmp_path):
    holders = [hold_shared(tmp_path), hold_shared(tmp_path)]
    for holder in holders:
        assert in_use(tmp_path)
        os.close(holder)
    assert not in_use(tmp_path)


def test_deleting_a_tree_takes_read_only_files_and_spares_what_it_stands_in_for(tmp_path):
    (tree := tmp_path / "tree").mkdir()
    (tmp_path / "mine").mkdir()
    for file in (tree / "sealed", tmp_path / "mine" / "model"):
        file.touch()
        file.chmod(stat.S_IREAD)
    native.stand_in(tmp_path / "mine", tree / "link")
    native.remove_tree(tree)
    assert [path.name for path in tmp_path.rglob("*")] == ["mine", "model"]


def test_a_path_survives_its_url(tmp_path):
    path = tmp_path / "Jo Müller" / "100% #1.whl"
    assert url_path(path.as_uri()) == path and is_path(str(path)) and not is_path("3.12")


def test_the_running_python_is_found():
    version = "{}.{}".format(*sys.version_info)
    assert python_version(installed_pythons()[version]) == version
    assert not Venv(base_interpreter(Path(sys.executable)).parent.parent).is_venv
