"""Failed checks, rollback, runs at the same time, running processes and old records."""

import contextlib
import os
import subprocess

import pytest

from tests.environments.support import (
    OLD_TORCH,
    SETUP,
    TORCH,
    add,
    difference,
    installed,
    needs_namespaces,
    output,
    publish_app,
    records,
    says,
    set_up,
    upgrade,
)

PROFILE = """
summary = "Works in odd versions"
package = "tool"
torch = false
rocm = false

[[check]]
id = "tool-works"
needs_gpu = false
script = "import tool; assert int(tool.__version__) % 2, 'an even version'"
"""
WAITS = "import lazy; print(flush=True); input(); import lazy.part, app; print(lazy.part.version, app.__version__)"


@pytest.fixture
def set_up_tool(rocmenv):
    (rocmenv.cwd / "tool.toml").write_text(PROFILE)
    return lambda *args, **options: rocmenv.json(
        "setup", "tool.toml", "--venv", ".venv", "--gpu", "cpu", *args, **options
    )


@contextlib.contextmanager
def started(*command):
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        process.stdout.readline()
        yield process


def test_a_failed_check_never_replaces_an_environment(rocmenv, index, set_up_tool):
    venv = rocmenv.cwd / ".venv"
    index.add("tool", "1")
    assert set_up_tool()["status"] == "verified"
    index.add("tool", "2")
    for result in (set_up_tool("--upgrade", status=1), set_up_tool("--upgrade", status=1)):
        assert (result["action"], result["error"]["id"]) == ("rejected", "check-failed")
        assert "an even version" in result["checks"][0]["detail"]
    assert (installed(venv)["tool"], records(venv), set_up_tool()["status"]) == ("1", [], "verified")


def test_a_first_environment_that_fails_is_kept_until_a_good_one_replaces_it(rocmenv, index, set_up_tool):
    index.add("tool", "2")
    assert "rocmenv doctor" in set_up_tool(status=1)["error"]["hint"]
    assert installed(rocmenv.cwd / ".venv")["tool"] == "2"
    assert [each["status"] for each in rocmenv.json("list")["environments"]] == ["failed"]
    assert set_up_tool(status=1)["error"]["id"] == "check-failed"
    index.add("tool", "3")
    assert set_up_tool("--upgrade")["status"] == "verified"


def test_a_later_setup_finishes_the_checks_without_the_network(index, set_up_tool):
    index.add("tool", "1")
    assert set_up_tool("--no-verify")["status"] == "unverified"
    index.__exit__()
    result = set_up_tool()
    assert (result["action"], result["status"]) == ("unchanged", "verified")


def test_rollback_goes_back_one_step_with_working_scripts(rocmenv, venv, index):
    assert rocmenv.json("rollback", status=1)["error"]["id"] == "nothing-earlier"
    upgrade(rocmenv, index, "2.0", "3.0")
    assert records(venv) == [2]
    assert difference(rocmenv.json("rollback")) == {"app": ("3.0", "2.0")}
    assert (says(venv), records(venv), set_up(rocmenv)["action"]) == (f"2.0 {TORCH}", [3], "unchanged")
    assert difference(rocmenv.json("rollback")) == {"app": ("2.0", "3.0")}
    assert says(venv) == f"3.0 {TORCH}"
    rocmenv("rollback")
    upgrade(rocmenv, index, "4.0")
    rocmenv("rollback")
    assert says(venv) == f"2.0 {TORCH}"


def together(rocmenv, *commands):
    options = {"cwd": rocmenv.cwd, "env": os.environ | rocmenv.env, "stdout": subprocess.PIPE, "text": True}
    runs = [subprocess.Popen(rocmenv.command(*command, "--no-verify"), **options) for command in commands]
    said = [run.communicate()[0] for run in runs]
    assert [run.returncode for run in runs] == [0] * len(runs)
    return said


@pytest.mark.long
def test_runs_at_the_same_time_take_turns(rocmenv, index):
    publish_app(index)
    venv, setup = rocmenv.cwd / ".venv", ("setup", "app", "--venv", ".venv", "--gpu", "gfx1100", "--torch", TORCH)
    assert sorted("is up to date" in said for said in together(rocmenv, setup, setup, setup)) == [False, True, True]
    publish_app(index, "2.0")
    together(rocmenv, ("add", "wants-torch"), ("add", "wants-triton"), (*setup, "--upgrade"))
    assert {"wants-torch", "wants-triton"} < installed(venv).keys()
    assert (says(venv), records(venv)) == (f"2.0 {TORCH}", [3])


def test_a_running_python_keeps_the_packages_that_it_imported_through_upgrades(rocmenv, venv, index):
    def publish(version):
        index.add("lazy", version, files={"lazy/__init__.py": "", "lazy/part.py": f"version = {version!r}"})
        publish_app(index, version)

    publish("1.0")
    add(rocmenv, "lazy")
    with started(venv / "bin/python", "-c", WAITS) as process:
        for version in ("2.0", "3.0"):
            publish(version)
            assert "A running process" in rocmenv(*SETUP, "--venv", ".venv", "--upgrade").stderr
        rocmenv("prune", "--all", "--yes")
        assert rocmenv.json("remove", ".venv", status=1)["error"]["id"] == "in-use"
        assert process.communicate("\n")[0].split() == ["1.0", "3.0"]
    assert rocmenv.json("prune")["kept"] == []
    assert (records(venv), says(venv)) == ([3], f"3.0 {TORCH}")


@pytest.mark.long
def test_the_stack_is_replaced_under_a_running_process_only_with_consent(rocmenv, venv):
    older = (*SETUP, "--venv", ".venv", "--torch", OLD_TORCH)
    with started(venv / "bin/python", "-c", "import torch; print(flush=True); input()") as process:
        for command, torch in ((older, TORCH), (("rollback",), OLD_TORCH)):
            assert rocmenv.json(*command, status=2)["error"]["id"] == "needs-consent"
            assert says(venv) == f"1.0 {torch}"
            rocmenv(*command, "--yes")
        process.communicate("\n")
    assert says(venv) == f"1.0 {TORCH}"


def test_any_command_under_run_holds_the_environment(rocmenv, venv):
    with started(*rocmenv.command("run", venv, "--", "sh", "-c", "echo; read line")) as process:
        assert rocmenv.json("remove", ".venv", status=1)["error"]["id"] == "in-use"
        process.communicate("\n")
    rocmenv("remove", ".venv")


@needs_namespaces
def test_on_a_network_file_system_only_prune_deletes_old_records(rocmenv, venv, tmp_path):
    (tmp_path / "mounts").write_text(f"/dev/sda / ext4 rw 0 0\nserver:/home {rocmenv.cwd} nfs4 rw 0 0\n")
    on_nfs = ["unshare", "-rm", "sh", "-c", 'mount --bind "$0" /proc/$$/mounts && exec "$@"', tmp_path / "mounts"]
    for package in ("wants-torch", "wants-triton"):
        output(*on_nfs, *rocmenv.command("add", package, "--no-verify"), cwd=rocmenv.cwd, env=rocmenv.env)
    assert records(venv) == [1, 2]
    output(*on_nfs, *rocmenv.command("prune"))
    assert records(venv) == [2]


@pytest.mark.long
def test_prune_keeps_the_downloads_that_an_environment_needs(rocmenv, venv, index):
    assert rocmenv.json("prune")["downloads"] == []
    index.requests.clear()
    add(rocmenv, "wants-torch")
    assert index.rocm_downloads() == []
    assert rocmenv.json("prune", "--all", status=2)["error"]["id"] == "needs-consent"
    rocmenv("remove", ".venv")
    assert any(name.startswith("torch-") for name in rocmenv.json("prune")["downloads"])
