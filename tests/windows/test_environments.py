"""One user's environments from setup to removal, with the real uv.exe. The tests share them, since Wine is slow."""

import contextlib
import os
import subprocess

import pytest

from tests.bench.index import BenchIndex
from tests.windows.wine import rocmenv_for, windows_path

pytestmark = [pytest.mark.wine, pytest.mark.pypi]

TOOL = "import sys\n\ndef main():\n    print({!r}, sys.prefix)\n"
# Ends rocmenv as the Task Manager does, after some of the renames of a change.
DYING = """
import os, sys
from rocmenv.cli.main import main
from rocmenv.environment import journal

def rename(old, new, done=[], real=journal.rename):
    real(old, new)
    done.append(old)
    if len(done) == 3:
        os._exit(9)

journal.rename = rename
main(sys.argv[1:])
"""


@pytest.fixture(scope="module")
def index():
    with BenchIndex(system="windows") as server:
        server.add("pip", "99.0")  # the real one is a thousand files
        for version in ("1.0", "2.0", "3.0"):
            server.add("tool", version, files={"tool/__init__.py": TOOL.format(version)}, scripts={"tool": "tool:main"})
        yield server


@pytest.fixture(scope="module")
def rocmenv(wine, index, tmp_path_factory):
    return rocmenv_for(wine, index, tmp_path_factory.mktemp("user"), "Jo Müller")


@pytest.fixture(scope="module")
def made(rocmenv):
    result = rocmenv.setup("pytorch")
    add(rocmenv, "tool==1.0")
    return result


@pytest.fixture
def venv(made, wine):
    return wine.drive_c / made["path"].removeprefix("C:\\").replace("\\", "/")


def add(rocmenv, *args, **options):
    return rocmenv.json("add", "--env", "pytorch", *args, "--no-verify", **options)


def tool_version(wine, venv):
    return wine.run(venv / "Scripts/tool.exe").stdout.split()[0]


@contextlib.contextmanager
def running(wine, python, code):
    command = wine.command(python, "-c", f"{code}; print(flush=True); input()")
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, env=os.environ | wine.variables, **pipes) as process:
        assert process.stdout.readline(), process.stderr.read()
        try:
            yield
        finally:
            process.communicate(b"\n")


def test_a_user_with_a_space_in_the_name_gets_a_folder_that_rocm_can_load_from(made, venv, rocmenv, index):
    assert made["path"].startswith("C:\\ProgramData\\rocmenv-") and len(made["path"]) < 78
    assert made["gpus"] == ["gfx1100"] and index.cuda_downloads() == []
    assert (venv / "Lib/site-packages/torch/.kpack/torch_gfx1100.kpack").is_file()
    assert rocmenv.setup("pytorch")["action"] == "unchanged"
    assert "pytorch" in rocmenv("list").stdout


def test_run_finds_the_venvs_launcher_and_passes_on_the_status(made, rocmenv):
    assert rocmenv("run", "pytorch", "tool").stdout.split() == ["1.0", made["path"]]
    code = "import sys, torch; print(torch.version.hip, sys.argv[1:]); sys.exit(7)"
    done = rocmenv("run", "pytorch", "python", "-c", code, 'a "b" &', status=7)
    assert done.stdout.startswith("7.") and done.stdout.strip().endswith("""['a "b" &']""")
    rocmenv("run", "pytorch", "missing", status=127)


def test_the_guard_holds_in_cmd_until_deactivate(made, venv, wine, index, rocmenv):
    uv = windows_path(wine.python.with_name("uv.exe"))
    lines = [
        "@echo off",
        rf"call {made['path']}\Scripts\activate.bat",
        f"{uv} pip install --no-cache --default-index {index.pypi_url} torch==2.9.1 2>&1",
        "echo on: %UV_NO_SYNC%",
        rf"call {made['path']}\Scripts\deactivate.bat",
        "echo off: [%UV_CONSTRAINT%] [%UV_BUILD_CONSTRAINT%] [%UV_NO_SYNC%]",
    ]
    (rocmenv.cwd / "mine.txt").touch()
    (script := rocmenv.cwd / "session.bat").write_text("\n".join([*lines, ""]), newline="\r\n")
    said = wine.run("cmd", "/c", script, env={"UV_CONSTRAINT": "mine.txt"}, cwd=rocmenv.cwd).stdout
    assert "unsatisfiable" in said and "+rocm" in said, said
    assert "on: 1" in said and "off: [mine.txt] [] []" in said
    # The start-up hook gives pip the same, activated or not.
    hooked = wine.run(venv / "Scripts/python.exe", "-c", "import os; print(os.environ['PIP_CONSTRAINT'])").stdout
    assert hooked.strip() == "file:///" + made["path"].replace("\\", "/") + "/rocmenv-guard/installs.txt"


def test_a_file_in_use_stops_a_change_which_then_works_and_rolls_back(made, venv, wine, rocmenv):
    receipt = (venv / "rocmenv-receipt.json").read_bytes()
    held = rf"{made['path']}\rocmenv-receipt.json"  # Wine refuses to move an open file, though not its folder
    with running(wine, venv / "Scripts/python.exe", f"file = open({held!r})"):
        error = add(rocmenv, "tool==2.0", status=1)["error"]
        assert error["id"] == "in-use" and held in error["summary"]
        assert rocmenv.json("remove", "pytorch", status=1)["error"]["id"] == "in-use"
    assert (tool_version(wine, venv), (venv / "rocmenv-receipt.json").read_bytes()) == ("1.0", receipt)

    add(rocmenv, "tool==2.0")
    assert tool_version(wine, venv) == "2.0"
    rocmenv("rollback", "pytorch")
    assert tool_version(wine, venv) == "1.0"


def test_a_kill_among_the_renames_leaves_a_working_environment(venv, wine, rocmenv):
    arguments = ("add", "--env", "pytorch", "tool==3.0", "--no-verify")
    wine.code(DYING, *arguments, env=rocmenv.env, cwd=rocmenv.cwd, status=9)
    notice = venv / "Lib/site-packages/00-rocmenv-changing.pth"
    assert notice.exists()
    done = wine.run(venv / "Scripts/python.exe", "-c", "import tool, torch; tool.main()")
    assert (done.stdout.split()[0], done.stderr, notice.exists()) == ("3.0", "", False)
    rocmenv("rollback", "pytorch")
    assert tool_version(wine, venv) == "1.0"


def test_a_lock_makes_the_same_environment_and_doctor_repairs_it(made, wine, rocmenv):
    rocmenv("lock", "pytorch", "-o", "pylock.toml")
    copy = rocmenv.json("setup", "pylock.toml", "--venv", r"C:\copy", "--no-verify")
    assert copy["packages"] == sorted([*made["packages"], {"name": "tool", "version": "1.0"}], key=lambda p: p["name"])

    torch = wine.drive_c / "copy/Lib/site-packages/torch"
    (torch / "version.py").unlink()
    rocmenv("doctor", r"C:\copy", "--fix", "--yes", "--quick")
    assert "rocm" in (torch / "version.py").read_text()

    rocmenv("remove", r"C:\copy")
    assert not (wine.drive_c / "copy").exists() and not (wine.drive_c / ".rocmenv").exists()


@pytest.mark.slow
def test_a_projects_launcher_finds_the_python_beside_it(wine, rocmenv):
    project = wine.drive_c / "project"
    (project / "mine").mkdir(parents=True)
    (project / "mine/__init__.py").write_text(TOOL.format("mine"))
    (project / "needs.txt").write_text("tool==1.0\n")
    arguments = "name='mine', version='1', packages=['mine'], install_requires=open('needs.txt').read().split()"
    scripts = "entry_points={'console_scripts': ['mine=mine:main']}"
    (project / "setup.py").write_text(f"from setuptools import setup\nsetup({arguments}, {scripts})\n")
    rocmenv.setup(".", gpu="cpu", cwd=project)
    assert wine.run(r"C:\project\.venv\Scripts\mine.exe").stdout.split() == ["mine", r"C:\project\.venv"]

    (project / ".venv").rename(project / "moved")
    assert wine.run(r"C:\project\moved\Scripts\mine.exe").stdout.split() == ["mine", r"C:\project\moved"]


def test_explain_knows_a_windows_failure(rocmenv):
    log = "OSError: [WinError 4551] An Application Control policy has blocked this file."
    assert "Smart App Control" in rocmenv("explain", "-", input=log, status=None).stdout


@pytest.mark.parametrize("command", [("bundle", "pytorch", "-o", "out"), ("build", "flash-attn", "--env", "pytorch")])
def test_what_needs_linux_names_wsl(made, rocmenv, command):
    error = rocmenv.json(*command, status=1)["error"]
    assert error["id"] == "needs-linux" and "wsl --install" in error["hint"]
