"""The guard in activate.ps1, under PowerShell 7 for Linux."""

import os
import shutil
import subprocess

import pytest
from uv import find_uv_bin

from rocmenv.environment.guard import guard_variables, guarded_settings

SESSION = """
$env:UV_CONSTRAINT = 'mine.txt file:///other/rocmenv-guard/installs.txt'
function show { "$env:UV_CONSTRAINT|$env:UV_BUILD_CONSTRAINT|$(Test-Path env:UV_NO_SYNC)" }
. $env:SCRIPT; . $env:SCRIPT; show; deactivate; show
"""


@pytest.mark.skipif(not shutil.which("pwsh"), reason="needs conda-forge's powershell")
def test_it_holds_until_deactivate_and_keeps_the_users_value(tmp_path):
    venv = tmp_path / "it's $HOME é"
    subprocess.run([find_uv_bin(), "venv", "-q", "--no-project", "--prompt=env", venv], check=True)
    script, read = venv / "bin/activate.ps1", lambda name: (venv / name).read_bytes() if "ps1" in name else b""
    script.write_bytes(guarded_settings(venv, read)["bin/activate.ps1"])
    assert "bin/activate.ps1" not in guarded_settings(venv, read)

    environ = os.environ | {"SCRIPT": str(script), "POWERSHELL_TELEMETRY_OPTOUT": "1", "POWERSHELL_UPDATECHECK": "Off"}
    done = subprocess.run(["pwsh", "-NoProfile", "-Command", SESSION], env=environ, capture_output=True, text=True)
    guard = guard_variables(venv)
    on = f"mine.txt {guard['UV_CONSTRAINT']}|{guard['UV_BUILD_CONSTRAINT']}|True"
    off = "mine.txt file:///other/rocmenv-guard/installs.txt||False"
    assert (done.stdout.splitlines(), done.stderr) == ([on, off], "")
