import importlib.metadata
import shutil
import sys
from pathlib import Path

import pytest
from packaging.utils import canonicalize_name

from rocmenv.base.errors import UsageError
from rocmenv.base.venv import Venv
from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.load import SHIPPED
from rocmenv.contents.distributions import read_distributions
from rocmenv.contents.packages import cuda_linked

METADATA = (
    "Metadata-Version: 2.1\nName: Flash_Attn\nVersion: 2.8.3+rocm\nRequires-Dist: torch\n\nRequires-Dist: prose\n"
)


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def test_it_agrees_with_importlib_on_this_environment():
    site = Venv(Path(sys.prefix)).site_packages
    theirs = importlib.metadata.distributions(path=[str(site)])
    expected = sorted((canonicalize_name(found.name), found.version, tuple(found.requires or ())) for found in theirs)
    assert [(found.name, found.version, found.requires) for found in read_distributions(site)] == expected


@pytest.mark.parametrize(
    "saved", [METADATA, METADATA.replace("\n", "\r\n"), "\ufeff" + METADATA, METADATA.encode() + b"caf\xe9"]
)
def test_metadata_however_it_was_saved(tmp_path, saved):
    (found,) = read_distributions(write(tmp_path, {"x-0.dist-info/METADATA": saved}))
    assert (found.name, found.version, found.requires) == ("flash-attn", "2.8.3+rocm", ("torch",))


def test_what_broken_and_old_installs_leave(tmp_path):
    files = {
        "torch-2.13.0+rocm7.2.dist-info/RECORD": "",
        "torch-2.16.0.dist-info/METADATA": "Name: torch\nVersion: 2.16.0\n",
        "~orch-2.9.0.dist-info/METADATA": "Name: torch\nVersion: 2.9.0\n",
        "old-1.0-py3.8.egg-info": "Name: old\nVersion: 1.0\n",
        "older.egg-info/PKG-INFO": "Name: older\nVersion: 0.1\n",
    }
    assert [(found.name, found.version) for found in read_distributions(write(tmp_path, files))] == [
        ("old", "1.0"),
        ("older", "0.1"),
        ("torch", "2.13.0+rocm7.2"),
        ("torch", "2.16.0"),
    ]


def test_files_libraries_and_origin(tmp_path):
    files = {
        "a-1.dist-info/RECORD": 'a/x.some.py,,\r\n"a/b,c.so",sha256=x,1\r\na.libs/libz.so.1.2,,\r\n\r\n',
        "a-1.dist-info/INSTALLER": "uv\n",
        "a-1.dist-info/direct_url.json": '{"url": "file:///a", "dir_info": {"editable": true}}',
        "conda-1.egg-info/top_level.txt": "conda\n",
        "conda-1.egg-info/direct_url.json": "{",
        "conda/lib/libc10.so": "",
    }
    a, conda = read_distributions(write(tmp_path, files))
    assert a.files == ("a/x.some.py", "a/b,c.so", "a.libs/libz.so.1.2")
    assert a.libraries == (tmp_path / "a/b,c.so", tmp_path / "a.libs/libz.so.1.2")
    assert (a.installer, a.direct_url.dir_info.editable) == ("uv", True)
    assert (conda.libraries, conda.direct_url, conda.files) == ((tmp_path / "conda/lib/libc10.so",), None, ())


@pytest.mark.parametrize(
    ("config", "expected"),
    [("version = 3.9.18", "python3.9"), ("version_info = 3.10", "python3.10"), ("", "python3.12")],
)
def test_the_interpreters_own_site_packages_wins_and_then_the_newest(tmp_path, config, expected):
    write(tmp_path, {"pyvenv.cfg": config} | {f"lib/python3.{minor}/site-packages/x": "" for minor in (9, 10, 12)})
    (tmp_path / "lib/python3.1").symlink_to("python3.10")
    assert Venv(tmp_path).site_packages == tmp_path / "lib" / expected / "site-packages"


def test_a_folder_that_is_no_environment_is_refused(tmp_path):
    with pytest.raises(UsageError, match="is not a Python environment"):
        _ = Venv(tmp_path).site_packages
    with pytest.raises(UsageError, match="No such file"):
        read_distributions(tmp_path / "absent")


def test_a_cuda_build_is_told_by_what_it_links(tmp_path, link):
    needs = {
        "torchvision": ["libcudart.so.13", "libtorch.so"],
        "torchaudio": ["libamdhip64.so.7"],
        "bitsandbytes": ["libcudart.so.13"],
    }
    for name, sonames in needs.items():
        write(tmp_path, {f"{name}-1.dist-info/RECORD": f"{name}.so,,\ngone.so,,\n"})
        shutil.copy(link(needs=sonames), tmp_path / f"{name}.so")
    assert cuda_linked(read_distributions(tmp_path), Catalog((SHIPPED,)).rules) == {"torchvision": ("libcudart.so.13",)}
