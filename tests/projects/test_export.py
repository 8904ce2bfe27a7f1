"""`rocmenv export uv`, and then the project's own uv, on the loopback index."""

import os
import subprocess
import sys

import pytest
import tomli
from msgspec.structs import replace
from uv import find_uv_bin

from rocmenv.base.errors import UsageError
from rocmenv.projects.managers import manager_warnings
from rocmenv.projects.rocm_extra import RocmExtra, with_rocm_extra
from tests.bench.cli import PYTHON
from tests.bench.index_pypi import is_cuda
from tests.environments.support import AMD_TORCH, TORCH, installed, site

HEAD = '# Ours.\n[project]\nname = "proj"  # short\nversion = "1"\nrequires-python = ">=3.10"\n'
EXTRA = RocmExtra(requirements=("torch==1+rocm", "x"), indexes={"torch": "https://example.org/whl"}, stubs=("x",))
SDK = replace(EXTRA, sdk_metadata={"name": "rocm", "version": "1"}, target="gfx1100")
OTHER = RocmExtra(requirements=("torch==2+rocm",), indexes={"torch": "https://example.org/new"})
LAYOUTS = {
    "bare": "",
    "no last line end": "[tool.ruff]\nline-length = 1",
    "tables": '[tool.uv]  # uv\npackage = false\n\n# Where from.\n[tool.uv.sources]\na = { path = "a" }  # near\n\n'
    '[[tool.uv.index]]\nname = "own"  # mine\nurl = "https://example.org"\n\n# Lint.\n[tool.ruff]\nfix = true\n',
    "scattered": '[tool.uv.sources]\na = { path = "a" }\n[build-system]\nrequires = []\n[tool.ruff]\nfix = true\n'
    '[project.optional-dependencies]\nb = []  # none\n[[tool.uv.index]]\nurl = "https://example.org"\n',
    "dotted": 'optional-dependencies.b = ["a"]\n[tool.uv]\nsources.a.path = "a"\nindex = [\n  { url = "u" },  # c\n]\n',
    "rivals": '[tool.uv]\nconflicts = [\n  [{ extra = "a" }, { extra = "b" }],  # c\n]\n[tool.uv.sources]\n'
    'torch = [\n  { index = "a", extra = "a" },  # first\n]\n',
}


@pytest.mark.parametrize("end", ["\n", "\r\n"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_line_stays_and_a_second_run_changes_only_its_own_entries(layout, end):
    before = (HEAD + LAYOUTS[layout]).replace("\n", end)
    after = with_rocm_extra(before, SDK)
    remaining = iter(after.split(end))
    assert all(line in remaining for line in before.split(end) if line), after
    assert after.count("\n") == after.count(end)
    assert tomli.loads(after)["tool"]["uv"]["sources"]["x"] == {"path": ".rocm-extra/x", "extra": "rocm"}
    assert with_rocm_extra(after, SDK) == after
    updated, fresh = (tomli.loads(with_rocm_extra(text, OTHER)) for text in (with_rocm_extra(before, EXTRA), before))
    assert updated == fresh


def test_a_byte_order_mark_and_mixed_line_ends_stay():
    before = "\ufeff" + HEAD.replace("\n", "\r\n", 2)
    assert with_rocm_extra(before, EXTRA).startswith(before)


def test_the_projects_own_rocm_extra_is_not_overwritten():
    with pytest.raises(UsageError, match="of its own"):
        with_rocm_extra(HEAD + '[project.optional-dependencies]\nROCm = ["torch"]\n', EXTRA)


def export(rocmenv, torch, *args, **options):
    return rocmenv.json("export", "uv", "--gpu", "gfx1100", "--python", PYTHON, "--torch", torch, *args, **options)


def uv(rocmenv, index, *args):
    """What is installed afterwards. The file names the real indexes, so it is pointed at the bench meanwhile."""
    file = rocmenv.cwd / "pyproject.toml"
    text = file.read_text()
    file.write_text(text.replace("https://", f"{index.url}/"))
    env = os.environ | {"UV_DEFAULT_INDEX": index.pypi_url, "UV_PYTHON": sys.executable}
    done = subprocess.run([find_uv_bin(), *args], cwd=rocmenv.cwd, env=env, capture_output=True, text=True)
    file.write_text(text)
    assert done.returncode == 0 and "warning" not in done.stderr, done.stderr + text
    return installed(rocmenv.cwd / ".venv") if args[0] == "sync" else done.stdout


def sources(rocmenv):
    packages = tomli.loads((rocmenv.cwd / "uv.lock").read_text())["package"]
    return {(package["name"], package["version"], str(package["source"])) for package in packages}


@pytest.mark.parametrize("torch", [TORCH, AMD_TORCH])
def test_one_lock_serves_amd_and_nvidia(rocmenv, index, torch):
    index.add("pins-xformers", requires=["xformers==0.0.35"])
    groups = '[dependency-groups]\ndev = ["torchvision"]\n'
    head = HEAD.replace("3.10", "3.9") if torch == TORCH else HEAD  # older than the stack's oldest
    text = f'{head}dependencies = ["wants-cuda-indirectly", "pins-xformers"]\n{groups}'
    (rocmenv.cwd / "pyproject.toml").write_text(text)
    nvidia, locked = uv(rocmenv, index, "sync"), sources(rocmenv)

    assert export(rocmenv, torch, "--yes")["action"] == "written"
    assert "127.0.0.1" not in (rocmenv.cwd / "pyproject.toml").read_text()
    assert export(rocmenv, torch)["action"] == "unchanged"
    uv(rocmenv, index, "cache", "clean", *filter(is_cuda, nvidia))
    index.requests.clear()
    uv(rocmenv, index, "lock")
    amd = uv(rocmenv, index, "sync", "--locked", "--extra", "rocm")
    assert amd["torch"] == torch and "+rocm" in amd["torchvision"] and index.cuda_downloads() == []
    assert [name for name in amd if is_cuda(name) and "rocm" not in amd[name]] == []
    devices = {name for name in amd if name.endswith("gfx1100")}
    expected = {f"{name}-device-gfx1100" for name in ("amd-torch", "amd-torchvision", "rocm-sdk")}
    assert devices == (expected if torch == AMD_TORCH else set())
    assert (site(rocmenv.cwd / ".venv") / "triton/backends/amd").is_dir()

    assert uv(rocmenv, index, "sync", "--locked") == nvidia and locked <= sources(rocmenv)
    assert uv(rocmenv, index, "sync", "--all-extras", "--no-extra", "rocm") == nvidia
    with pytest.raises(AssertionError, match="`rocm` and `without-rocm` are incompatible"):
        uv(rocmenv, index, "sync", "--all-extras")
    (rocmenv.cwd / "uv.lock").unlink()
    assert uv(rocmenv, index, "sync") == nvidia


def test_older_versions_in_the_teams_lock_stay(rocmenv, index):
    (rocmenv.cwd / "pyproject.toml").write_text(f'{HEAD}dependencies = ["wants-torch", "wants-triton", "plain"]\n')
    uv(rocmenv, index, "lock", "-P", "torch==2.8.0", "-P", "plain==1.0", "-P", "triton==3.4.0")
    before = uv(rocmenv, index, "sync")
    export(rocmenv, TORCH, "--yes")
    assert uv(rocmenv, index, "sync") == before and before["torch"] == "2.8.0"


@pytest.mark.parametrize("line", ['conflicts = "x"', "extra-build-variables = 3"])
def test_a_setting_of_the_wrong_type_is_named(rocmenv, line):
    (rocmenv.cwd / "pyproject.toml").write_text(f"{HEAD}[tool.uv]\n{line}\n")
    assert f"tool.uv.{line.split()[0]}" in export(rocmenv, TORCH, status=2)["error"]["summary"]


@pytest.mark.long
@pytest.mark.parametrize("condition", ["", pytest.param(', extra = "own"', marks=pytest.mark.slow)])
def test_a_project_keeps_its_own_index_for_torch(rocmenv, index, condition):
    (rocmenv.cwd / "pyproject.toml").write_text(
        f'{HEAD}dependencies = ["torch"]\n[project.optional-dependencies]\nown = ["torch"]\n'
        f'[tool.uv.sources]\ntorch = {{ index = "own"{condition} }}\n'
        '[[tool.uv.index]]\nname = "own"\nurl = "https://download.pytorch.org/whl/cpu"\nexplicit = true\n'
    )
    before = uv(rocmenv, index, "sync", "--extra", "own")
    export(rocmenv, AMD_TORCH, "--yes")
    assert "127.0.0.1" not in (rocmenv.cwd / "pyproject.toml").read_text()
    assert uv(rocmenv, index, "sync", "--extra", "own") == before
    assert uv(rocmenv, index, "sync", "--extra", "rocm")["amd-torch-device-gfx1100"] == AMD_TORCH


@pytest.mark.long
def test_setup_warns_and_export_takes_its_stack_with_consent(rocmenv, index):
    file = rocmenv.cwd / "pyproject.toml"
    file.write_text(text := f'{HEAD}dependencies = ["torch"]\n[tool.uv]\n')
    file.chmod(0o640)
    for _ in ("installed", "unchanged"):
        assert "rocmenv export uv" in rocmenv.setup(".", "--torch", TORCH)["warnings"][-1]
    index.requests.clear()
    assert f'+    "torch=={TORCH};' in rocmenv("export", "uv", "--dry-run").stdout
    assert rocmenv.json("export", "uv", status=2)["error"]["id"] == "needs-consent"
    assert file.read_text() == text and index.requests == []
    assert rocmenv.json("export", "uv", "--yes")["files"] == ["pyproject.toml"]
    assert rocmenv.json("export", "uv")["action"] == "unchanged" and file.stat().st_mode & 0o777 == 0o640
    assert "`--extra rocm`" in rocmenv.setup(".")["warnings"][-1]


def test_a_pin_that_no_extra_can_replace_is_named(rocmenv):
    (rocmenv.cwd / "pyproject.toml").write_text(f'{HEAD}dependencies = ["torch==2.9.1+cu128"]\n')
    assert "torch==2.9.1+cu128" in export(rocmenv, TORCH, "--yes", status=2)["error"]["summary"]


@pytest.mark.parametrize(
    ("text", "lock", "venv", "commands"),
    [
        ("", "uv.lock", ".venv", ["`uv"]),
        ("[[tool.uv.index]]\n", "", ".venv", ["`uv"]),
        ("", "uv.lock", "other", []),
        ("[tool.poetry.dependencies]\n", "", "other", ["`poetry"]),
        ("", "poetry.lock", ".venv", ["`poetry"]),
        ("[tool.uvicorn]\n", "", ".venv", []),
    ],
)
def test_only_the_tools_that_would_touch_the_venv_are_warned_of(tmp_path, text, lock, venv, commands):
    (tmp_path / "pyproject.toml").write_text(HEAD + text)
    (tmp_path / (lock or "README")).touch()
    assert [warning.split()[0] for warning in manager_warnings(tmp_path / venv, (str(tmp_path),))] == commands
