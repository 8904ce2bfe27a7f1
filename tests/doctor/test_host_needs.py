"""What doctor and explain say of the machine's own libraries, and what they leave unrun."""

import io
import json
import shutil

import pytest

from rocmenv.contents.loader import Loader
from rocmenv.doctor.diagnosis import diagnose
from rocmenv.doctor.explain import explain
from tests.bench.cli import Rocmenv
from tests.bench.machines import SimulatedMachine
from tests.doctor.venvs import CATALOG, PER_GPU, Venv, facts_of, findings_of, library, put, said

# As TheRock's build_prod_wheels.py writes it, with a shorter list.
ROCM_INIT = """
def initialize():
    import rocm_sdk
    rocm_sdk.initialize_process(
        preload_shortnames=['amdhip64', 'hipblas', 'miopen'],
        check_version='10.1.0')
"""


def preloading(folder, needs, **libraries):
    files = {"torch/lib/libtorch_hip.so": library(needs=needs), "torch/_rocm_init.py": ROCM_INIT}
    venv = Venv(folder).stack(PER_GPU, files=files)
    for soname in {*needs, "libamdhip64.so.7"} - {"libatomic.so.1"}:
        put(venv.site / "_rocm_sdk_libraries/lib" / soname, library(needs=libraries.get(soname.split(".")[0], ())))
    return venv


@pytest.mark.parametrize(
    ("needs", "further", "distribution", "fix"),
    [
        (("libatomic.so.1",), (), "ubuntu debian", "sudo apt install libatomic1`"),
        (("libMIOpen.so.1",), ("libatomic.so.1",), "rocky rhel", "sudo dnf install libatomic`"),
        (("libMIOpen.so.1",), ("libquadmath.so.0",), "sles suse", "sudo zypper install libquadmath0`"),
    ],
)
def test_a_missing_system_library_gets_its_package(tmp_path, monkeypatch, needs, further, distribution, fix):
    monkeypatch.setattr(Loader, "_system_folders", [])
    venv = preloading(tmp_path, needs, libMIOpen=further)
    found = [each for each in findings_of(venv, SimulatedMachine(["gfx1100"], distribution)) if fix in said(each)]
    assert [each.severity for each in found] == ["error"]
    assert "--fix" not in said(found[0])


def test_the_library_path_does_not_beat_what_is_preloaded(tmp_path):
    needs = ("libMIOpen.so.1", "libhipblas.so.3", "librocblas.so.5")
    venv = preloading(tmp_path, needs, libhipblas=("librocblas.so.5",))
    for soname in needs:
        put(tmp_path / "rocm/lib" / soname)
    machine = SimulatedMachine(["gfx1100"], files={f"opt/{name}/lib/libamdhip64.so.7": "" for name in "ab"})
    facts = facts_of(venv.as_released(), machine, LD_LIBRARY_PATH=f"{tmp_path}/rocm/lib:/opt/a/lib:/opt/b/lib")
    assert len(facts.host.rocm_libraries) == 2
    assert diagnose(facts, CATALOG) == ()


def test_the_library_path_beats_what_is_not_preloaded(tmp_path):
    venv = preloading(tmp_path, ("librocsolver.so.0",))
    put(tmp_path / "rocm/lib/librocsolver.so.0")
    assert [each.id for each in findings_of(venv, LD_LIBRARY_PATH=f"{tmp_path}/rocm/lib")] == ["mixed-rocm-libraries"]


@pytest.mark.parametrize(
    ("log", "ids"),
    [
        ("ImportError: libatomic.so.1: cannot open shared object file: No such file", ["libatomic-missing"]),
        ("amdflang: error while loading shared libraries: libquadmath.so.0: cannot open", ["libquadmath-missing"]),
        ("Agent creation failed.\nThe GPU node uses a deprecated doorbell type", ["unsupported-gpu"]),
        ("rocm: if (node_props.Capability.ui32.DoorbellType != 2)", []),
        (":3:hip_memory.cpp :1234: hipMemcpyPeerAsync: Returned hipSuccess :", []),
    ],
)
def test_explain(log, ids):
    assert [each.id for each in explain(io.BytesIO(log.encode()), CATALOG, log_only=True).findings[:1]] == ids


@pytest.mark.long
def test_a_cloned_venv_supplies_no_program(rocmenv, tmp_path):
    rocmenv.setup("plain", "--venv", ".venv")
    clone, trace = tmp_path / "clone", tmp_path / "ran"
    shutil.copytree((rocmenv.cwd / ".venv").resolve(), clone / ".venv", symlinks=True)
    script = f'#!/bin/sh\necho "$0" >> {trace}\n'
    for path in (".venv/bin/rocminfo", "rocminfo", "rocm/bin/rocminfo"):
        put(clone / path, script).chmod(0o755)
    put(clone / "rocm/.info/version", "7.2.0")
    (receipt,) = (clone / ".venv").glob("*.json")
    recorded = json.loads(receipt.read_text())
    put(receipt, json.dumps(recorded | {"path": str(clone / ".venv"), "env": {"ROCM_PATH": str(clone / "rocm")}}))
    there = Rocmenv(clone, {"PATH": "/usr/bin:/bin::.venv/bin"}, SimulatedMachine(["gfx1100"]))
    there("doctor", "--quick", status=None)
    there("explain", "-", input="RuntimeError: No HIP GPUs are available", status=None)
    there("detect")
    assert not trace.exists(), trace.read_text()
