"""`rocmenv build` and `rocmenv setup` together, on environments that setup made."""

import sys

import pytest

from tests.builds import samples

pytestmark = pytest.mark.pypi
STACK = ["--gpu", "gfx1030", "--rocm", "6.4", "--torch", "2.9.0", "--python", sys.executable, "--no-verify"]
VERSION = "1.2+rocm6.4.torch2.9.0"


def installed(result):
    return {package["name"]: package["version"] for package in result["packages"]}


@pytest.mark.long
def test_a_wheel_from_a_folder_serves_setup_by_name_and_by_place(tmp_path, index, hipcc, rocmenv):
    samples.install_rocm(tmp_path / "opt" / "rocm", "6.4", hipcc)
    source = samples.extension(tmp_path / "ext")
    (source / "setup.py").write_text((source / "setup.py").read_text().replace("+cu130", ""))
    samples.commit(source)
    index.add("tiny-ext", "1.2")
    assert rocmenv("setup", "pytorch", *STACK)[0] == 0
    code, built = rocmenv("build", source, "--env", "pytorch")
    assert (code, built["version"], built["targets"]) == (0, VERSION, ["gfx1030"])

    def set_up(line, *options):
        wanted = samples.write_files(tmp_path, {"requirements.txt": line}) / "requirements.txt"
        venv = tmp_path / f"venv{len(list(tmp_path.glob('venv*')))}"
        code, result = rocmenv("setup", "-r", wanted, "--venv", venv, *STACK, *options)
        assert code == 0, result
        return installed(result)["tiny-ext"]

    assert set_up("tiny-ext==1.2") == VERSION
    assert set_up(str(source)) == VERSION
    published = index.add("tiny-ext", "1.1")
    assert set_up(f"tiny-ext @ {index.pypi_url}/{published.filename}", "--dry-run") == "1.1"
    assert set_up("tiny-ext", "--gpu", "gfx908", "--dry-run") == "1.2"


def test_setup_stops_for_a_missing_toolchain_before_it_downloads_torch(index, rocmenv):
    index.add("app", requires=["torch", "bitsandbytes"])
    code, result = rocmenv("setup", "app", *STACK, "--bitsandbytes", "source")
    assert (code, result["error"]["id"]) == (1, "toolchain-missing")
    assert index.rocm_downloads() == []
