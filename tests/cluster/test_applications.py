"""What an application needs besides its packages: its profile, its checkout, and wheels that rocmenv compiled."""

import shutil
from pathlib import Path

import pytest

from tests.bench.cli import versions
from tests.bench.index import BenchIndex
from tests.bench.machines import NO_NAMESPACES, namespaces_work
from tests.builds import samples
from tests.cluster import support
from tests.cluster.cut_off import CutOff
from tests.cluster.support import PYTORCH_ORG, elsewhere, says, standard

pytestmark = [pytest.mark.pypi, pytest.mark.skipif(not namespaces_work(), reason=NO_NAMESPACES)]
PROFILE = """
summary = "Paints"
env.DATA = "${checkout}/data"
checkout = { url = "https://git.example/painter", requirements = ["requirements.txt"] }
file = [{ path = "${venv}/painter.cfg", content = "for ${python}" }]
check = [{ id = "paints", include = ["shared"], script = "assert answer == 42", needs_gpu = false }]
"""
WHERE = "import os, plugin; print(os.environ['ROCMENV_CHECKOUT'], os.environ['DATA'], plugin.__file__)"


@pytest.mark.long
def test_a_users_profile_and_its_checkout_are_had_again(rocmenv, tmp_path, home):
    server = tmp_path / "server"
    support.project(server / "painter" / "plugin", "plugin")
    support.write(server / "painter", {"requirements.txt": "torch\n-e ./plugin\n", "main.py": "first"})
    first = support.commit(server / "painter")
    rocmenv.env["ROCMENV_MIRROR"] += f" https://git.example={server.as_uri()}"
    profiles = support.write(tmp_path / "profiles", {"painter.toml": PROFILE, "include/shared.py": "answer = 42"})
    made = rocmenv.setup(profiles / "painter.toml", *PYTORCH_ORG)
    checkout = Path(made["env"]["ROCMENV_CHECKOUT"])
    support.write(checkout, {"models/private.bin": "weights"})
    assert rocmenv.json("lock", "painter")["warnings"] == []
    recorded = standard(rocmenv.cwd / "pylock.toml")["tool"]["rocmenv"]["checkout"]
    assert (recorded["url"], recorded["commit"]) == ("https://git.example/painter", first)
    assert str(tmp_path) not in (rocmenv.cwd / "pylock.toml").read_text()

    support.write(checkout, {"main.py": "edited"})
    assert "lacks the changes" in rocmenv.json("lock", "painter")["warnings"][0]
    rocmenv("bundle", "painter", "-o", tmp_path / "bundle")
    assert not list((tmp_path / "bundle").rglob("private.bin"))
    shutil.rmtree(profiles)
    shutil.rmtree(home / ".local")
    support.commit(support.write(server / "painter", {"main.py": "second"}))

    there = elsewhere(rocmenv, tmp_path / "there")
    result = there.setup(rocmenv.cwd / "pylock.toml")
    fetched = Path(result["env"]["ROCMENV_CHECKOUT"])
    assert versions(result) == versions(made) and result["checks"] == made["checks"]
    assert fetched.is_relative_to(tmp_path / "there") and (fetched / "main.py").read_text() == "first"
    assert says(there.cwd / ".venv", WHERE) == f"{fetched} {fetched}/data {fetched}/plugin/plugin.py"
    there("add", "plain", "--no-verify")
    assert (there.cwd / ".venv" / "painter.cfg").read_text().startswith("for 3.")
    assert says(there.cwd / ".venv", WHERE) == f"{fetched} {fetched}/data {fetched}/plugin/plugin.py"
    own = there.setup(rocmenv.cwd / "pylock.toml", "--checkout", server / "painter", "--dry-run")
    assert f"the lock was made at {first[:12]}" in own["warnings"][-1]

    node = CutOff(tmp_path / "node", hidden=(server,))
    result = node.json(tmp_path / "bundle" / "setup.sh", "--no-verify")
    assert result["checks"] == made["checks"]
    shutil.rmtree(tmp_path / "bundle")
    assert Path(result["env"]["ROCMENV_CHECKOUT"], "main.py").read_text() == "edited"


@pytest.mark.slow
def test_a_wheel_that_rocmenv_compiled_travels_or_is_compiled_again(rocmenv, tmp_path):
    rocm = samples.install_rocm(tmp_path / "rocm", "6.4", samples.real_hipcc())
    samples.serve_recipe(tmp_path / "repository", "bitsandbytes", "0.50.1")
    loaded = "import bitsandbytes; print(bitsandbytes.lib._name.rpartition('/')[2])"
    with BenchIndex(real_pypi=True) as index:
        rocmenv.env = index.environ() | {"ROCM_PATH": str(rocm)}
        made = support.set_up(rocmenv, "torch", gpu="gfx1030", options=(*PYTORCH_ORG, "--bitsandbytes", "source"))
        shutil.rmtree(Path.home() / ".cache" / "rocmenv" / "builds")
        (wheel,) = rocmenv.json("lock")["wheels"]
        rocmenv("bundle")
        node = CutOff(tmp_path / "node", hidden=(rocm,), gpus=("gfx1030",))
        assert versions(node.json(rocmenv.cwd / "rocmenv-bundle" / "setup.sh", "--no-verify")) == versions(made)
        assert node(".venv/bin/python", "-c", loaded) == "libbitsandbytes_rocm64.so"

        Path(wheel).unlink()
        assert versions(rocmenv.setup("pylock.toml", "--venv", "again", gpu="gfx1030")) == versions(made)
        assert says(rocmenv.cwd / "again", loaded) == "libbitsandbytes_rocm64.so"
