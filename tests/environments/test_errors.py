"""Bad input gets a short error with a hint, and leaves nothing behind. Odd but valid input works."""

import os

import pytest

from tests.bench.machines import SimulatedMachine
from tests.environments.support import TORCH, add, needs_namespaces, output, publish_app, says

GPU = ("--gpu", "gfx1100")


def assert_refused(rocmenv, home, args, status, word):
    before = sorted(rocmenv.cwd.rglob("*"))
    done = rocmenv(*args, status=status, env={"UV_HTTP_RETRIES": "0"})
    error = done.stderr[done.stderr.index("error: ") :]
    assert word in error and "\nhint: " in error and len(error) < 700 and not done.stdout, error
    assert sorted(rocmenv.cwd.rglob("*")) == before and not (home / ".local").exists()


@pytest.mark.long
@pytest.mark.parametrize(
    ("args", "status", "word"),
    [
        (("setup", "no-such-application", *GPU), 2, "no-such-application"),
        (("setup", "./missing", *GPU), 2, "missing"),
        (("setup", "~nobody-at-all/x", *GPU), 2, "nobody-at-all"),
        (("setup", "plain", "--gpu", "gfx9999"), 2, "gfx9999"),
        (("setup", "plain", *GPU, "--venv", "mine"), 1, "did not make"),
        (("setup", "plain", *GPU, "--venv", "mine/notes.txt"), 1, "did not make"),
        (("setup", "plain", *GPU, "--venv", "mine/notes.txt/venv"), 1, "notes.txt"),
        (("setup", "plain", *GPU, "--venv", "/proc/new/venv"), 1, "/proc"),
        (("setup", "plain", *GPU, "--venv", "with space/venv"), 2, "space"),
        (("setup", "plain", *GPU, "--venv", "a:b"), 2, "colon"),
        (("setup", "plain", *GPU, "--python", "/no/python"), 2, "/no/python"),
        (("setup", "plain", *GPU, "--python=--help"), 2, "--help"),
        (("setup", *GPU, "--", "--index-url=x"), 2, "neither"),
        (("add", "--", "--index-url=x"), 2, "not a package"),
        (("add", "plain"), 2, "No venv"),
        (("run", "nothing", "true"), 2, "nothing"),
        (("remove", "nothing"), 2, "nothing"),
        (("remove", "mine"), 1, "did not make"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, tuple) else "",
)
def test_bad_input(rocmenv, home, args, status, word):
    (rocmenv.cwd / "mine").mkdir()
    (rocmenv.cwd / "mine/notes.txt").touch()
    assert_refused(rocmenv, home, args, status, word)


def test_an_empty_current_folder_becomes_the_venv_and_stays_the_same_folder(rocmenv, index):
    publish_app(index)
    inode = rocmenv.cwd.stat().st_ino
    rocmenv.setup("app", "--venv", ".", "--torch", TORCH)
    assert (says(rocmenv.cwd), rocmenv.cwd.stat().st_ino) == (f"1.0 {TORCH}", inode)


def test_no_network(rocmenv, home, index):
    index.__exit__()
    assert_refused(rocmenv, home, ("setup", "plain", *GPU), 1, index.address)


@needs_namespaces
def test_no_gpu(rocmenv, home):
    rocmenv.machine = SimulatedMachine([])
    assert_refused(rocmenv, home, ("setup", "plain"), 1, "--gpu")


def test_run_passes_on_arguments_and_exit_codes(rocmenv, venv):
    words = ["--json", "--", "-h", "a b", "$HOME"]
    assert rocmenv("run", ".venv", "printf", "%s\n", *words).stdout.splitlines() == words
    assert rocmenv("run", "--", "sh", "-c", "command -v app; exit 7", status=7).stdout == f"{venv.resolve()}/bin/app\n"
    assert "no command" in rocmenv("run", ".venv", "absent", status=127).stderr
    assert "Cannot run" in rocmenv("run", ".venv", ".venv/pyvenv.cfg", status=126).stderr


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "gpu", "torch"), [("-it's\"$HOME`x`é世#%41;[a]&", "gfx1100", TORCH), ("two words", "cpu", "2.13.0+cpu")]
)
def test_odd_paths_work(rocmenv, index, name, gpu, torch):
    publish_app(index)
    rocmenv.env["ROCMENV_HOME"] = str(rocmenv.cwd / f"home {name}")
    venv = rocmenv.cwd / name
    rocmenv.setup("app", f"--venv={name}", "--torch", torch, gpu=gpu)
    add(rocmenv, f"--env={name}", "builds-with-torch" if gpu == "cpu" else "wants-triton")
    assert says(venv) == f"1.0 {torch}"
    script = '. "$0/bin/activate" && app && python -c "import sys; print(sys.prefix)"'
    assert output("bash", "-c", script, venv).splitlines() == [f"1.0 {torch}", str(venv.resolve())]
    rocmenv("rollback", "--", name)
    rocmenv("remove", "--", name)
    assert os.listdir(rocmenv.cwd) == [f"home {name}"]
