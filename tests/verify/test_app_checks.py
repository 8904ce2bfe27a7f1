"""An application's own checks, in a venv without torch."""

import os
import time

import psutil
import pytest

from rocmenv.base.results import Check, Reporter
from rocmenv.catalog.profile_schema import ProfileCheck
from rocmenv.verify.runner import Verification, not_run, verify

START_A_SERVER = """
import os, subprocess, sys, time
server = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
with open(os.environ["PIDS"] + ".draft", "w") as file:
    file.write(f"{os.getpid()} {server.pid}")
os.rename(file.name, os.environ["PIDS"])
"""


def run(venv, *scripts, timeout=60, reporter=None, **fields):
    checks = tuple(ProfileCheck(id=f"check-{n}", script=script, timeout=timeout) for n, script in enumerate(scripts))
    return verify(Verification(venv, app_checks=checks, **fields), reporter or Reporter())


def assert_all_ended(pids_file):
    def alive(pid):
        try:
            return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return False

    deadline = time.monotonic() + 5
    while any(alive(int(pid)) for pid in pids_file.read_text().split()):
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_without_torch_or_checks_there_is_nothing_to_run(make_venv):
    assert run(make_venv(), kernel_targets=("gfx1100",)) == ()


def test_a_pass_reports_the_last_line_of_stdout(make_venv):
    script = (
        "import sys; print('loading'); print('\\x1b[32mloss fell: 4 → 2\\x1b[0m\\n'); print('bye', file=sys.stderr)"
    )
    assert run(make_venv(), script) == (Check("check-0", "passed", "loss fell: 4 → 2"),)


def test_a_script_runs_as_the_application_would_in_an_empty_folder_that_is_then_removed(make_venv):
    venv = make_venv()
    script = """
import os, shutil, sys
assert not os.listdir() and shutil.which("python") == sys.executable
open("litter", "w").close()
names = ("VIRTUAL_ENV", "ROCMENV_DEVICE", "ROCMENV_TARGETS", "MINE")
print(*map(os.getenv, names), os.getcwd(), sep="|")
"""
    for check in run(venv, script, script, kernel_targets=("gfx90a", "gfx942"), env={"MINE": "$(a b)"}):
        *told, folder = check.detail.split("|")
        assert told == [str(venv), "cuda", "gfx90a,gfx942", "$(a b)"]
        assert not os.path.exists(folder)


@pytest.mark.parametrize(
    ("script", "reason"),
    [
        ("raise SystemExit('the loss is zero')", "the loss is zero"),
        ("raise SystemExit(3)", "exited with 3"),
        ("print('no device'); raise SystemExit(1)", "no device"),
        ("raise RuntimeError('HIP error: no image\\nCompile with DSA.\\n')", "RuntimeError: HIP error: no image"),
        ("try: 1 / 0\nexcept Exception: raise KeyError('second')", "KeyError: 'second'"),
        ("import atexit, os; atexit.register(os.write, 2, b'leaked'); import absent", "ModuleNotFoundError: No module"),
        ("import noisy; raise SystemExit('the loss is zero')", "the loss is zero"),
        (
            "try: import absent\nexcept Exception as error: raise OSError('no model') from error",
            "OSError: no model; caused by ModuleNotFoundError: No module named 'absent'\n",
        ),
        ("def (", "SyntaxError"),
        ("import ctypes; ctypes.string_at(0)", "crashed (Segmentation fault) in string_at (ctypes/__init__.py:"),
        ("import os; os.write(2, b'Memory access fault\\n'); os.abort()", "crashed (Aborted) in <module> ("),
        ("import os; os.kill(os.getpid(), 9)", "was killed (SIGKILL), as happens when memory runs out"),
        ("import os; os.write(2, b'bad \\xff\\x00byte'); os._exit(1)", "bad \ufffdbyte"),
        ("raise SystemExit('no https://me:secret@hub.test/x?token=abc')", "no https://hub.test/x?token=****"),
    ],
)
def test_a_failure_says_why_on_its_first_line_and_the_next_check_still_runs(make_venv, script, reason):
    noisy = "import logging\ntry: 1 / 0\nexcept Exception: logging.exception('harmless')\n"
    failed, passed = run(make_venv({"noisy.py": noisy}), script, "pass")
    assert (failed.status, passed.status) == ("failed", "passed")
    assert failed.detail.startswith(reason)
    assert "secret" not in failed.detail


def test_a_flood_of_output_gives_a_short_detail(make_venv):
    (check,) = run(make_venv(), "import sys; sys.stderr.write(('x' * 5000 + '\\n') * 4000); sys.exit('the end')")
    assert check.detail.startswith("the end\n")
    assert len(check.detail) < 6000


def test_progress_bars_are_not_evidence(make_venv):
    bars = "slow disk\n" + "\rMap:  50%|█████     | 3/6 [00:06<00:05,  1.85s/it]" * 20
    (check,) = run(make_venv(), f"import sys; sys.stderr.write({bars!r}); sys.exit('the loss is zero')")
    assert check.detail == "the loss is zero\nslow disk"


def test_exit_77_is_a_feature_that_the_card_lacks(make_venv):
    checks = run(make_venv(), "print('no matrix units'); raise SystemExit(77)")
    assert checks == (Check("check-0", "not-run", "no matrix units", unavailable=True),)


def test_a_hang_in_c_is_stopped_with_its_children_and_located(make_venv, tmp_path):
    script = START_A_SERVER + "import ctypes\ndef first_copy(): ctypes.PyDLL(None).sleep(60)\nfirst_copy()"
    (check,) = run(make_venv(), script, timeout=2, env={"PIDS": str(tmp_path / "pids")})
    assert check.status == "failed"
    assert check.detail.startswith("hung in first_copy (")
    assert check.detail.endswith("and was stopped after 2 s")
    assert_all_ended(tmp_path / "pids")


def test_after_two_hangs_the_rest_is_not_waited_for(make_venv):
    checks = run(make_venv(), *["import time; time.sleep(60)"] * 3, timeout=0.2)
    assert [check.status for check in checks] == ["failed", "failed", "not-run"]


def test_a_server_left_running_neither_delays_the_result_nor_survives(make_venv, tmp_path):
    (check,) = run(make_venv(), START_A_SERVER, timeout=20, env={"PIDS": str(tmp_path / "pids")})
    assert check.status == "passed"
    assert_all_ended(tmp_path / "pids")


def test_ctrl_c_leaves_no_process_behind(make_venv, tmp_path, monkeypatch):
    pids = tmp_path / "pids"

    def interrupt_once_started(seconds):
        if pids.exists():
            monkeypatch.undo()
            raise KeyboardInterrupt

    venv = make_venv()
    monkeypatch.setattr(time, "sleep", interrupt_once_started)
    with pytest.raises(KeyboardInterrupt):
        run(venv, START_A_SERVER + "time.sleep(60)", env={"PIDS": str(pids)})
    assert_all_ended(pids)


def test_a_venv_whose_python_is_gone_fails(make_venv):
    venv = make_venv()
    (venv / "bin/python").unlink()
    assert run(venv, "pass") == (
        Check("check-0", "failed", f"cannot run {venv}/bin/python: No such file or directory"),
    )


@pytest.mark.parametrize("leave", [True, False])
def test_bytecode_is_left_as_the_caller_says_whatever_the_shell_says(make_venv, monkeypatch, leave):
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1" if leave else "")
    venv = make_venv({"app.py": ""})
    run(venv, "import app", leave_bytecode=leave)
    assert any(venv.rglob("app.*.pyc")) == leave


def test_only_the_caller_can_excuse_a_missing_gpu(make_venv):
    script = "import os; print(os.environ['ROCMENV_DEVICE'])"
    checks = (ProfileCheck(id="trains", script=script), ProfileCheck(id="imports", script=script, needs_gpu=False))
    verification = Verification(make_venv(), "", ("gfx942",), app_checks=checks, gpu_absent="no gfx942 here")
    assert verify(verification, Reporter()) == (
        Check("trains", "not-run", "no gfx942 here"),
        Check("imports", "passed", "cpu"),
    )
    assert not_run(verification, "--no-verify") == tuple(Check(c.id, "not-run", "--no-verify") for c in checks)
