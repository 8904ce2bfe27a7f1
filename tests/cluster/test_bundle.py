"""`rocmenv bundle`, installed where nothing else is."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from rocmenv.base.errors import RocmenvError
from rocmenv.locks.portable import copy_python
from tests.bench.cli import versions
from tests.bench.index import make_wheel
from tests.bench.machines import NO_NAMESPACES, namespaces_work
from tests.cluster import support
from tests.cluster.cut_off import CutOff, installation_of
from tests.cluster.support import set_up, standard

pytestmark = [pytest.mark.pypi, pytest.mark.skipif(not namespaces_work(), reason=NO_NAMESPACES)]
SYSTEM_PYTHON = "/usr/bin/python3"
WHOLE = "import ctypes, lzma, sqlite3, ssl, sysconfig; print(sysconfig.get_path('include'))"


def test_a_moved_bundle_builds_an_environment_that_outlives_it(rocmenv, index, tmp_path, home):
    repository = support.project(tmp_path / "server", "remote")
    support.commit(repository)
    index.add("script", files={"script.py": "def main(): print('ran')"}, scripts={"script": "script:main"})
    for tag in ("manylinux_2_17_x86_64", "manylinux_2_5_x86_64", "manylinux_2_99_x86_64"):
        index.add("tagged", tag=f"py3-none-{tag}", files={"tagged.py": f"tag = {tag!r}"})
    needs = ["builds-with-torch", "script", "tagged", f"remote @ git+{repository.as_uri()}"]
    support.project(rocmenv.cwd, "mine", needs)
    made = rocmenv.setup(".")
    support.uv(tmp_path, index, "pip", "install", "--python", rocmenv.cwd / ".venv", make_wheel(tmp_path, "loose"))
    rocmenv("bundle")
    text = (rocmenv.cwd / "rocmenv-bundle" / "pylock.toml").read_text()
    standard(rocmenv.cwd / "rocmenv-bundle" / "pylock.toml")
    assert str(rocmenv.cwd) not in text and str(home) not in text

    node = CutOff(tmp_path / "node", hidden=(rocmenv.cwd, home, repository))
    moved = node.folder / "it's a $bundle"
    subprocess.run(["cp", "-al", rocmenv.cwd / "rocmenv-bundle", moved], check=True)
    result = node.json(moved / "setup.sh", "--venv", "env", "--no-verify")
    assert versions(result) == versions(made) | {"loose": "1.0"}
    assert node.json(moved / "setup.sh", "--venv", "env", "--no-verify")["action"] == "unchanged"

    shutil.rmtree(moved)
    shutil.rmtree(node.folder / "home" / ".cache")
    code = "import builds_with_torch as b, loose, mine, remote, rocm_sdk, tagged as t"
    code += "; print(b.built_with, rocm_sdk.target_family, t.tag)"
    assert node("env/bin/python", "-c", code) == support.says(rocmenv.cwd / ".venv", code)
    assert node("sh", "-c", ". env/bin/activate && rocmenv run env -- script") == "ran"
    findings = node.json("env/bin/rocmenv", "doctor", "env", "--quick")["findings"]
    assert [each for each in findings if each["severity"] == "error"] == []
    more = rocmenv.json("add", "--env", node.folder / "env", "plain", "--no-verify")
    assert versions(more) == versions(result) | {"plain": "2.0"}
    assert node.json("env/bin/rocmenv", "remove", "env", "--yes")["kept"] == []
    assert os.listdir(node.folder) == ["home"]


@pytest.mark.long
def test_a_bundle_replaces_an_earlier_one_and_keeps_the_users_files(rocmenv, tmp_path):
    set_up(rocmenv, "torch", "plain<2")
    theirs = support.write(tmp_path / "theirs", {"setup.sh": "mine"})
    assert rocmenv.json("bundle", "-o", theirs, status=2)["error"]["id"] == "not-our-folder"
    output, node = tmp_path / "bundle", CutOff(tmp_path / "node")
    rocmenv("bundle", "-o", output)
    assert rocmenv.json("lock", "-o", output, status=2)["error"]["id"] == "not-our-file"
    node(output / "setup.sh", "--no-verify")

    support.write(output, {"hub/model.bin": "weights"})
    set_up(rocmenv, "torch", "plain>=2")
    rocmenv("bundle", "-o", output)
    assert [path.name for path in output.glob("wheels/plain*")] == ["plain-2.0-py3-none-any.whl"]
    assert (output / "hub" / "model.bin").read_text() == "weights"
    wheel = output / "wheels" / "plain-2.0-py3-none-any.whl"
    whole = wheel.read_bytes()
    wheel.unlink()
    make_wheel(wheel.parent, "plain", "2.0", files={"plain/__init__.py": "__version__ = 'bad'\n"})
    assert node.json(output / "setup.sh", "--no-verify", status=1)["error"]["id"] == "hash-mismatch"
    wheel.write_bytes(whole)
    result = node.json(".venv/bin/rocmenv", "setup", output, "--no-verify")
    assert result["difference"] == [{"name": "plain", "before": "1.0", "after": "2.0"}]
    node(".venv/bin/python", "-m", "pip", "uninstall", "--yes", "torch")
    node(".venv/bin/rocmenv", "doctor", "--fix", "--yes", "--quick")
    assert node(".venv/bin/python", "-c", "import torch; print(torch.__version__)") == "2.9.0+rocm6.4"


def _other_pythons():
    """ROCMENV_TEST_PYTHONS adds more, such as conda's or uv's."""
    return [SYSTEM_PYTHON, *filter(None, os.environ.get("ROCMENV_TEST_PYTHONS", "").split(os.pathsep))]


@pytest.mark.parametrize("python", _other_pythons())
def test_a_copied_python_runs_and_compiles_without_its_original(python, tmp_path):
    if not os.path.exists(python):
        pytest.skip(f"needs {python}")
    first = copy_python(Path(python), tmp_path / "first")
    # A copy finds its libraries by $ORIGIN, as uv's Pythons do.
    copy = copy_python(first, tmp_path / "second")
    shutil.rmtree(tmp_path / "first")
    node = CutOff(tmp_path / "node", hidden=installation_of(python))
    headers = Path(node(copy, "-c", WHOLE))
    assert headers.is_relative_to(tmp_path / "second")
    assert "#define SIZEOF_VOID_P" in (headers / "pyconfig.h").read_text()


def test_a_python_that_needs_a_loaded_module_is_refused(tmp_path, monkeypatch):
    """As EasyBuild's: only LD_LIBRARY_PATH finds its library."""
    if not (shutil.which("cc") and os.path.exists(SYSTEM_PYTHON)):
        pytest.skip(f"needs cc and {SYSTEM_PYTHON}")
    python = copy_python(Path(SYSTEM_PYTHON), tmp_path / "site")
    library = tmp_path / "libZ.so.1"
    subprocess.run(
        ["cc", "-shared", "-o", library, "-xc", "/dev/null", "-Wl,--no-as-needed", "-l:libz.so.1"], check=True
    )
    content = python.read_bytes()
    if b"\0libz.so.1\0" not in content:
        pytest.skip(f"needs a {SYSTEM_PYTHON} that links zlib")
    python.write_bytes(content.replace(b"\0libz.so.1\0", b"\0libZ.so.1\0", 1))
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    with pytest.raises(RocmenvError, match=r"would not run elsewhere.*libZ"):
        copy_python(python, tmp_path / "bundle")
