"""bootstrap.ps1 under PowerShell for Linux, with real uv. That shows its logic, and not how 5.1 behaves."""

import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.bench.index import BenchIndex
from tests.scripts.test_bootstrap import PINNED, UV, clone, report  # noqa: F401

SCRIPT = Path(__file__).parents[2] / "scripts/bootstrap.ps1"
PWSH = shutil.which("pwsh")
pytestmark = pytest.mark.skipif(not PWSH, reason="needs pwsh, from conda-forge's powershell")

NEWER_SYNTAX = """
$tokens, $errors = @(), @()
$tree = [Management.Automation.Language.Parser]::ParseFile($env:SCRIPT, [ref] $tokens, [ref] $errors)
$text = $tree.Extent.Text
$whole = foreach ($length in ($text.IndexOf('& {') + 1) .. $text.LastIndexOf('}') | Where-Object { $_ % 97 -eq 0 }) {
    $cut = @()
    $null = [Management.Automation.Language.Parser]::ParseInput($text.Substring(0, $length), [ref] $null, [ref] $cut)
    if (-not $cut) { $length }
}
$commands = $tree.FindAll({ $args[0] -is [Management.Automation.Language.CommandAst] }, $true)
@{
    errors = @($errors.Message) -ne $null; whole = @($whole)
    tokens = @($tokens | ForEach-Object { "$($_.Kind)" })
    commands = @($commands | ForEach-Object { $_.GetCommandName() })
} | ConvertTo-Json
"""
IN_EVERY_VERSION = {
    "Add-Type", "ForEach-Object", "Get-Command", "Invoke-WebRequest", "New-Object", "Select-Object", "Split-Path",
    "Where-Object", None,
}  # fmt: skip


class Machine:
    """A new user, and a PATH with only a Python."""

    def __init__(self, folder, index):
        self.home, self.path, self.work = folder / "Jo Müller's [1]", folder / "path", folder / "work"
        for made in (self.home, self.path, self.work):
            made.mkdir()
        (self.path / "python3").symlink_to(Path(sys.executable).resolve())
        (self.path / "dirname").symlink_to(shutil.which("dirname"))  # for conda-forge's launcher
        home = str(self.home)
        self.env = {"OS": "Windows_NT", "HOME": home, "USERPROFILE": home, "APPDATA": home, "LOCALAPPDATA": home}
        self.env |= {"PATH": str(self.path), "UV_PYTHON_DOWNLOADS": "never", "ROCMENV_INDEX_URL": index.pypi_url}
        self.env |= {"POWERSHELL_TELEMETRY_OPTOUT": "1", "POWERSHELL_UPDATECHECK": "Off", "SHELL": "/bin/bash"}
        self.env |= {"LC_ALL": "C.UTF-8"}

    def run(self, *argv, **env):
        command = [os.path.realpath(PWSH), "-NoProfile", "-NonInteractive", *argv]
        return subprocess.run(command, env=self.env | env, cwd=self.work, capture_output=True, text=True, input="")

    def typed(self, arguments, before="", after="", **env):
        """As a download is run in an open window."""
        line = f"{before}\n& ([scriptblock]::Create([IO.File]::ReadAllText('{SCRIPT}'))) {arguments}\n{after}"
        return self.run("-Command", line, **env)


@pytest.fixture
def index(monkeypatch):
    # Windows has no mode bits, but here the unpacked uv.exe must have them.
    write = zipfile.ZipFile.writestr

    def executable(self, name, data, *args, **options):
        entry = name if isinstance(name, zipfile.ZipInfo) else zipfile.ZipInfo(name)
        entry.external_attr = 0o100755 << 16
        write(self, entry, data, *args, **options)

    monkeypatch.setattr(zipfile.ZipFile, "writestr", executable)
    with BenchIndex(auth=("me", "p@ss")) as running:
        for version, program in (("0.9.0", "too old"), (PINNED, UV), ("0.14.0", "untested")):
            running.add("uv", version, files={f"uv-{version}.data/scripts/uv.exe": program}, tag="py3-none-win_amd64")
        running.add("rocmenv", "99", scripts={"rocmenv": "an:impostor"})
        yield running


@pytest.fixture
def machine(tmp_path, index):
    return Machine(tmp_path, index)


@pytest.fixture
def script(clone):  # noqa: F811
    return Path(shutil.copy(SCRIPT, clone / "scripts"))


def test_it_uses_nothing_that_5_1_lacks_and_a_part_of_it_does_not_parse(machine):
    text = SCRIPT.read_text(encoding="ascii")
    found = report(machine.run("-Command", NEWER_SYNTAX, SCRIPT=str(SCRIPT)))
    assert (found["errors"], found["whole"]) == ([], [])
    assert [kind for kind in found["tokens"] if kind in ("AndAnd", "OrOr", "Clean") or "Question" in kind] == []
    assert set(found["commands"]) - set(re.findall(r"function ([\w-]+)", text)) <= IN_EVERY_VERSION
    assert f"$UvVersion = '{PINNED}'" in text


def test_from_a_clone_with_no_uv(machine, script, index):
    arguments = ["app[a,b]", "--venv", "my venv\\", "", '$(x) "*"', "--rocm", "7.10"]
    done = machine.run("-File", script, *arguments)
    assert report(done) == {"argv": ["setup", *arguments], "cwd": str(machine.work), "uv_index": None}
    assert [request.filename.split("-")[:2] for request in index.downloads()] == [["uv", PINNED], ["plain", "2.0"]]
    assert "p@ss" not in done.stderr and "p%40ss" not in done.stderr
    advised = machine.run("-Command", f"{done.stderr.splitlines()[-1]}; rocmenv list")
    assert report(advised)["argv"] == ["list"]


@pytest.mark.slow
def test_a_second_run_keeps_its_uv_and_passes_on_setups_status(machine, script, index):
    assert "is installed" in machine.run("-File", script).stderr
    index.requests.clear()
    done = machine.run("-File", script, "fail", PATH=f"{machine.path}:{machine.home}/.local/bin")
    assert (done.returncode, done.stderr) == (3, "Installing rocmenv\n")
    assert not [request for request in index.requests if "uv" in request.path]


@pytest.mark.slow
def test_typed_in_a_window_it_leaves_the_window_as_it_was(machine, script, index):
    wheel = os.path.relpath(next(script.parents[1].glob("*.whl")), machine.work)
    after = 'Write-Output "$LASTEXITCODE,$env:UV_DEFAULT_INDEX,$UvVersion,$ErrorActionPreference"'
    arguments = f"fail --gpu gfx1100,gfx1101 --rocm 7.10 -r x --index-url {index.pypi_url}"
    done = machine.typed(arguments, after=after, ROCMENV_SOURCE=wheel, ROCMENV_INDEX_URL="")
    ran, left = done.stdout.splitlines()
    assert (json.loads(ran)["argv"], left) == (["setup", *arguments.split()], "3,,,Continue")


@pytest.mark.slow
@pytest.mark.parametrize("source", ["", "rocmenv", "--help"])
def test_it_is_never_installed_by_name(machine, index, source):
    done = machine.typed("app", after="Write-Output $LASTEXITCODE", ROCMENV_SOURCE=source)
    assert (done.stdout, "ROCMENV_SOURCE" in done.stderr, index.requests) == ("2\n", True, [])


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "cause"), [("corrupt", "hash"), (503, "503"), ("drop", "")])
def test_a_failed_fetch_of_uv_says_why_and_keeps_nothing(machine, script, index, fault, cause):
    index.fail(r"uv-.*\.whl", fault)
    done = machine.run("-File", script, "app")
    assert (done.returncode, done.stdout) == (1, "")
    assert cause in done.stderr and "hint: " in done.stderr and "p%40ss" not in done.stderr
    assert not [path for path in (machine.home / "rocmenv").rglob("*") if path.is_file()]


@pytest.mark.slow
def test_pips_index_is_used_and_a_failed_install_says_so(machine, script, index):
    (machine.home / "pip").mkdir()
    (machine.home / "pip/pip.ini").write_text(f"[global]\r\nindex-url = {index.pypi_url}\r\n", encoding="utf-8-sig")
    index.remove("plain")
    done = machine.run("-File", script, "app", ROCMENV_INDEX_URL="")
    assert (done.returncode, done.stdout) == (1, "")
    assert "plain" in done.stderr and "Cannot install rocmenv" in done.stderr


@pytest.mark.slow
def test_with_no_index_uv_comes_from_its_own_installer(machine, script, index):
    (machine.path / "real-uv").write_text(UV)
    (machine.path / "real-uv").chmod(0o755)
    installer = f'Copy-Item {machine.path}/real-uv "$env:UV_UNMANAGED_INSTALL/uv.exe"'
    download = f"""function Invoke-WebRequest([switch] $UseBasicParsing, $Uri) {{
        if ($Uri -notlike '*/uv/{PINNED}/install.ps1') {{ throw $Uri }}
        @{{ RawContentStream = [IO.MemoryStream] [Text.Encoding]::UTF8.GetBytes('{installer}') }}
    }}"""
    (settings := machine.path / "uv.toml").write_text(f'index-url = "{index.pypi_url}"\n')
    variables = {"ROCMENV_SOURCE": str(script.parents[1]), "ROCMENV_INDEX_URL": "", "UV_CONFIG_FILE": str(settings)}
    assert report(machine.typed("app", before=download, **variables))["argv"] == ["setup", "app"]
