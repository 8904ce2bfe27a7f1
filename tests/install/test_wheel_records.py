"""Every wheel that rocmenv writes passes pypa/installer's check of its RECORD."""

import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st
from installer.sources import WheelFile

from rocmenv.contents.distributions import read_distributions
from rocmenv.contents.wheels import UnpackedWheel, repack, stub_wheel, write_wheel
from tests.bench.wheels import make_wheel


def validated(wheel):
    with WheelFile.open(wheel) as source:
        source.validate_record()
    with zipfile.ZipFile(wheel) as archive:
        return {entry.filename: (archive.read(entry), entry.external_attr >> 16) for entry in archive.infolist()}


@pytest.fixture
def wheel(tmp_path):
    return make_wheel(tmp_path, "mine", files={"mine/__init__.py": "", "mine/bin/tool": "#!/bin/sh\n"}, hex_record=True)


def test_a_stand_in():
    assert "triton-3.7.1.dist-info/METADATA" in validated(stub_wheel("triton", "3.7.1", ["numpy"]))


def test_an_installed_package_with_a_script_and_an_edit(wheel, tmp_path):
    site = tmp_path / "venv/lib/python3.11/site-packages"
    zipfile.ZipFile(wheel).extractall(site)
    (site / "mine/__init__.py").write_text("edited = True\n")
    (tmp_path / "venv/bin").mkdir()
    (tmp_path / "venv/bin/tool++").write_text("#!/old/bin/python3.11\nprint()\n")
    with (site / "mine-1.0.dist-info/RECORD").open("a") as record:
        record.write("../../../bin/tool++,,\n")
    members = validated(repack(*read_distributions(site)))
    assert members["mine/__init__.py"][0] == b"edited = True\n"
    assert members["mine-1.0.data/scripts/tool++"] == (b"#!python\nprint()\n", 0o100755)


def test_a_built_wheel_under_a_new_version(wheel, tmp_path):
    members = validated(UnpackedWheel(wheel, tmp_path / "unpacked").pack("rocm7.2", (), tmp_path))
    assert members["mine/bin/tool"] == (b"#!/bin/sh\n", 0o100755)
    assert list(members)[-1] == "mine-1.0+rocm7.2.dist-info/RECORD"


@given(st.dictionaries(st.text('ab ,"é:+', min_size=1).map("p/{}".format), st.binary()), st.booleans())
def test_any_names_and_contents(tmp_path_factory, files, compress):
    path = tmp_path_factory.getbasetemp() / "p-1-py3-none-any.whl"
    write_wheel(path, files | {"p-1.dist-info/METADATA": b""}, "p-1.dist-info", compress=compress)
    assert {name: content for name, (content, _) in validated(path).items() if name.startswith("p/")} == files
