"""The stack is fetched once, and shared."""

import hashlib
from pathlib import Path

import pytest

from rocmenv.install.sharing import can_clone
from tests.bench.cli import PYTHON, versions
from tests.bench.index import make_wheel

BEST = "2.14.0+rocm10.2.0"


@pytest.mark.long
def test_a_second_application_downloads_no_stack_and_shares_only_large_binaries(rocmenv, index):
    index.pad(BEST, PYTHON, "gfx1100", scale=0.02)
    first = rocmenv.setup("wants-torch")
    index.requests.clear()
    second = rocmenv.setup("wants-triton")

    assert index.rocm_downloads() == []
    one, other = (Path(each["path"], f"lib/python{PYTHON}/site-packages") for each in (first, second))
    assert not (one / "torch/version.py").samefile(other / "torch/version.py")
    largest = max(one.rglob("*"), key=lambda path: path.lstat().st_size)
    assert can_clone(one) or largest.samefile(other / largest.relative_to(one))


@pytest.mark.long
def test_a_broken_download_goes_on_where_it_stopped(rocmenv, index):
    index.pad(BEST, PYTHON, "gfx1100", scale=0.01)  # too small for several ranges
    rocmenv.setup("wants-torch", "--dry-run")
    index.requests.clear()
    index.fail(r"/rocm_sdk_core-.*whl$", "drop", times=2, after=0.5)

    rocmenv.setup("wants-torch")

    sent = [request.sent for request in index.downloads() if request.filename.startswith("rocm_sdk_core")]
    assert len(sent) == 3
    assert sum(sent) < 2.2 * max(sent)


@pytest.mark.long
def test_pip_freeze_shows_versions_and_no_path_into_the_cache(rocmenv):
    rocmenv.setup("wants-torch")
    frozen = rocmenv("run", "wants-torch", "pip", "freeze").stdout
    assert f"torch=={BEST}" in frozen.split()
    assert " @ " not in frozen


def test_a_requirement_files_hashes_are_enforced(rocmenv, index, tmp_path):
    wheel = make_wheel(tmp_path, "hashed")
    index.publish(wheel)
    right = hashlib.sha256(wheel.read_bytes()).hexdigest()
    listed = rocmenv.cwd / "requirements.txt"

    listed.write_text(f"hashed==1.0 --hash=sha256:{'0' * 64}\n")
    assert rocmenv.setup("-r", listed, status=1)["error"]["id"] == "hash-mismatch"

    listed.write_text(f"hashed==1.0 --hash=sha256:{'0' * 64} --hash=sha256:{right}\n")
    assert versions(rocmenv.setup("-r", listed))["hashed"] == "1.0"
