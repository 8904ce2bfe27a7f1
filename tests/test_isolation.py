"""The suite's own guards: no request leaves the machine unnoticed, and CI allows one reason to skip."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import requests

from rocmenv.uv.runner import UV
from tests.bench.captures import NO_CAPTURES

ROOT = Path(__file__).parents[1]


def test_the_test_process_is_refused(proxy):
    assert requests.get("http://example.invalid/page").status_code == 403
    assert proxy.take() == ["GET http://example.invalid/page"]


@pytest.mark.parametrize(
    "command",
    [
        ["git", "ls-remote", "https://example.invalid/repo"],
        [UV, "pip", "install", "--dry-run", "--python", sys.executable, "a @ https://example.invalid/a-1.tar.gz"],
    ],
    ids=["git", "uv"],
)
def test_children_are_refused(proxy, command):
    assert subprocess.run(command, env=os.environ | {"UV_HTTP_RETRIES": "0"}, capture_output=True).returncode
    assert set(proxy.take()) == {"CONNECT example.invalid:443"}


def run_test(folder, body):
    (folder / "test_it.py").write_text(f"import pytest, requests\ndef test_it():\n    {body}\n")
    env = os.environ | {"PYTHONPATH": str(ROOT), "ROCMENV_TEST_NO_SKIPS": "1", "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-p", "tests.conftest", f"--basetemp={folder / 'temp'}"]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


def test_a_stray_request_fails_a_test_that_would_pass(tmp_path):
    done = run_test(tmp_path, "requests.get('http://example.invalid/page')")
    assert done.returncode == 1
    assert "1 failed" in done.stdout
    assert "GET http://example.invalid/page" in done.stdout


@pytest.mark.parametrize(("reason", "status"), [(NO_CAPTURES, 0), ("needs gcc", 1)])
def test_only_the_captures_may_be_missing_in_ci(tmp_path, reason, status):
    done = run_test(tmp_path, f"pytest.skip({reason!r})")
    assert (done.returncode, "1 skipped" in done.stdout) == (status, True)
