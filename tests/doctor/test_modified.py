import os

import pytest
from msgspec import structs

from rocmenv.contents.distributions import distributions_in
from rocmenv.doctor import modified
from rocmenv.doctor.context import Repairable
from rocmenv.doctor.diagnosis import diagnose
from tests.doctor.venvs import CATALOG, PER_GPU, Venv, facts_of, put

HSA = "torch/lib/libhsa-runtime64.so"


def found_in(venv, *, wsl=False):
    facts = facts_of(venv)
    facts = structs.replace(facts, host=structs.replace(facts.host, machine=structs.replace(facts.machine, wsl=wsl)))
    return [found for found in diagnose(facts, CATALOG) if found.id == "files-modified"]


def test_changed_and_missing_files_of_the_stack_are_listed(tmp_path):
    venv = Venv(tmp_path).stack(files={"torch/a.py": "a", "torch/b.txt": "b"}).add("plain", files={"plain.py": ""})
    assert found_in(venv) == []
    for name in ("torch/a.py", "plain.py", "torch/new.py"):
        put(venv.site / name, "x")
    (venv.site / "torch/b.txt").unlink()
    (found,) = found_in(venv)
    assert found.evidence == ("Changed in torch: torch/a.py", "Missing in torch: torch/b.txt")
    assert (found.severity, type(found)) == ("warning", Repairable)


@pytest.mark.parametrize("change", [os.unlink, lambda path: put(path, "WSL's own")])
def test_wsls_runtime_is_no_fault_under_wsl(tmp_path, change):
    venv = Venv(tmp_path).stack(files={HSA: "native"})
    change(venv.site / HSA)
    assert (len(found_in(venv)), len(found_in(venv, wsl=True))) == (1, 0)


def test_the_sdk_may_unpack_itself_and_share_files(tmp_path):
    venv = Venv(tmp_path).stack(PER_GPU)
    venv.add("rocm-sdk-devel", "10.1.0", files={"rocm_sdk_devel/_devel.tar": "tar", "shared/__init__.py": "first"})
    venv.add("rocm-sdk-device-gfx906", "10.1.0", files={"shared/__init__.py": "second"})
    (venv.site / "rocm_sdk_devel/_devel.tar").unlink()
    put(venv.site / "_rocm_sdk_devel/__init__.py")
    with next(venv.site.glob("rocm_sdk_devel-*/RECORD")).open("a") as record:
        record.write("\n_rocm_sdk_devel/__init__.py,,\n")
    assert found_in(venv) == []


def test_no_repair_is_offered_for_a_build_that_no_index_has(tmp_path):
    venv = Venv(tmp_path).torch("2.9.0a0+git1234", hip="7.0.1", files={"torch/a.py": "a"})
    put(venv.site / "torch/a.py", "patched")
    (found,) = found_in(venv)
    assert not isinstance(found, Repairable)


def test_a_quick_look_reads_only_files_that_were_touched(tmp_path, monkeypatch):
    venv = Venv(tmp_path).stack(files={"torch/a.py": "a"})
    stack = modified.of_stack(distributions_in(venv.path), CATALOG.rules)
    later = max((found.path / "RECORD").stat().st_mtime for found in stack) + 5
    for found in stack:
        os.utime(found.path / "RECORD", (later, later))
    os.utime(put(venv.site / "torch/a.py", "b"), (later + 1, later + 1))
    read = set()
    monkeypatch.setattr("rocmenv.contents.records.file_sha256", lambda path: read.add(path.name) or "00")
    assert [file.path for file in modified.read_modified(stack, thorough=False)] == ["torch/a.py"]
    assert read == {"a.py"}
