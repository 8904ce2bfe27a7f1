"""Order, holding back, crashes, and what the self-test adds."""

import json
import sys

import pytest
from msgspec import structs

from rocmenv.base.results import Check
from rocmenv.contents.models import ReceiptFacts
from rocmenv.doctor import diagnosis
from rocmenv.doctor import examine as doctor_contents
from rocmenv.doctor.diagnosis import diagnose
from tests.bench import standin
from tests.bench.machines import NO_NAMESPACES, SimulatedMachine, namespaces_work
from tests.doctor.venvs import BUNDLED, CATALOG, Venv, facts_of, findings_of, put, said

PASSED = (Check("torch", "passed"), Check("gpu-kernel", "passed"))


def ids(findings):
    return [found.id for found in findings]


def recorded(facts, **fields):
    return structs.replace(facts, contents=structs.replace(facts.contents, recorded=ReceiptFacts(**fields)))


def test_the_host_comes_first_and_warnings_last(tmp_path):
    venv = Venv(tmp_path).stack().add("nvidia-cublas").add("triton", "3.8.0")
    found = findings_of(venv, SimulatedMachine(["gfx1100"], driver_loaded=False))
    assert ids(found) == ["amdgpu-not-loaded", "triton-conflict", "leftover-nvidia-packages"]


def test_a_wrong_override_is_reported_once_and_not_as_missing_kernels(tmp_path):
    assert ids(findings_of(Venv(tmp_path).stack(), HSA_OVERRIDE_GFX_VERSION="10.1.0")) == ["wrong-gfx-override"]


def test_a_crashed_check_does_not_end_the_report(tmp_path, monkeypatch):
    def faulty(env):
        raise KeyError("boom")

    monkeypatch.setitem(diagnosis._ROCM_CHECKS, "linux", (faulty, *diagnosis._ROCM_CHECKS["linux"]))
    monkeypatch.setattr(doctor_contents, "read_libraries", lambda *_: 1 / 0)
    found = findings_of(Venv(tmp_path).stack().add("triton", "3.8.0"))
    assert ids(found) == ["triton-conflict", "check-crashed"]
    assert found[1].evidence == ("reading libraries: ZeroDivisionError: division by zero", "faulty: KeyError: 'boom'")


@pytest.mark.parametrize("path", ["torch/lib/libtorch_python.so", "torch-2.13.0+rocm7.2.dist-info/RECORD", "a.pth"])
def test_damaged_files_crash_nothing(tmp_path, path):
    venv = Venv(tmp_path).stack().add("odd", "not a version", ["torch ~= what", "???"])
    put(venv.site / path, b"\x7fELF\x02\x01\xff\x00" * 40)
    assert findings_of(venv) == ()


def test_an_unreadable_file_costs_only_its_own_check(tmp_path):
    venv = Venv(tmp_path).stack().add("triton", "3.8.0")
    put(venv.site / "huge.pth", bytes(5 << 20))
    assert ids(findings_of(venv)) == ["triton-conflict", "check-crashed"]


def test_drift_is_noted_unless_it_is_the_fault_itself(tmp_path):
    changed = {"torch": BUNDLED, "targets": ("gfx1100",), "drift": ("torchaudio 2.11.0 has been removed",)}
    (found,) = diagnose(recorded(facts_of(Venv(tmp_path / "a").stack()), **changed), CATALOG)
    assert (found.id, found.evidence) == ("environment-drift", changed["drift"])
    (found,) = diagnose(recorded(facts_of(Venv(tmp_path / "b").torch("2.16.0", cuda="13.0")), **changed), CATALOG)
    assert found.id == "torch-replaced-by-later-install"
    assert f"rocmenv installed torch {BUNDLED}" in found.evidence


def test_an_environment_made_for_the_cpu_needs_no_gpu(tmp_path):
    facts = facts_of(Venv(tmp_path).torch("2.13.0+cpu"), SimulatedMachine())
    assert ids(diagnose(facts, CATALOG)) == ["no-gpu", "cpu-torch"]
    assert diagnose(recorded(facts, torch="2.13.0+cpu"), CATALOG) == ()


def test_an_environment_without_torch_may_use_a_gpu_that_rocm_cannot(tmp_path):
    facts = facts_of(Venv(tmp_path), SimulatedMachine(["gfx803"]))
    assert ids(diagnose(facts, CATALOG)) == ["unsupported-gpu", "torch-missing"]
    assert diagnose(recorded(facts, targets=("gfx803",)), CATALOG) == ()


@pytest.mark.parametrize(
    ("check", "detail", "id"),
    [
        ("gpu-copy", "hung in copies", "multi-gpu-p2p"),
        ("matmul-fp16", "the product holds NaN or infinity", "nan-loss"),
        ("matmul-fp32", "crashed (Aborted)\nrocBLAS error: Cannot read TensileLibrary.dat", "missing-gfx-kernels"),
        ("convolution-fp16", "crashed (Aborted)\nfree(): invalid pointer", "known-bad-release"),
        (
            "convolution-fp32",
            "miopenStatusUnknownError\nfatal error: 'limits' file not found",
            "miopen-missing-cxx-headers",
        ),
        ("bitsandbytes-4bit", "HIP error: invalid device function", "bnb-bad-build"),
        ("gpu-kernel", "HIP out of memory", "self-test-failed"),
        ("triton", "something new", "self-test-failed"),
    ],
)
def test_a_failed_check_becomes_an_error(tmp_path, check, detail, id):
    facts = structs.replace(facts_of(Venv(tmp_path).stack()), checks=(Check(check, "failed", detail),))
    (found,) = diagnose(facts, CATALOG)
    assert (found.id, found.severity) == (id, "error")
    assert detail.splitlines()[-1] in said(found)


def test_a_failure_that_a_finding_explains_joins_its_evidence(tmp_path):
    facts = facts_of(Venv(tmp_path).stack(), SimulatedMachine(["gfx1031"]))
    (found,) = diagnose(structs.replace(facts, checks=(Check("gpu-kernel", "failed", "crashed"),)), CATALOG)
    assert (found.id, found.evidence[-1]) == ("missing-gfx-kernels", "The gpu-kernel check failed: crashed")


def test_a_computation_outweighs_a_table(tmp_path):
    facts = facts_of(Venv(tmp_path).stack("2.13.0+rocm7.1"), SimulatedMachine(["gfx1151"]))
    assert [found.severity for found in diagnose(facts, CATALOG)] == ["error"]
    assert [found.severity for found in diagnose(structs.replace(facts, checks=PASSED), CATALOG)] == ["warning"]


@pytest.mark.long
@pytest.mark.pypi
@pytest.mark.skipif(not namespaces_work(), reason=NO_NAMESPACES)
def test_the_self_test_runs_in_a_foreign_venv(tmp_path):
    venv = standin.standin_venv(tmp_path / "venv", without=("triton", "bitsandbytes"))
    command = ["env", "STANDIN_FAULTS=conv2d:float16:crash", sys.executable, "-m", "rocmenv", "doctor", venv, "--json"]
    done = SimulatedMachine(["gfx1100"]).run(command)
    result = json.loads(done.stdout)
    assert (done.returncode, [found["id"] for found in result["findings"]]) == (1, ["known-bad-release"])
    assert [check["id"] for check in result["checks"] if check["status"] == "failed"] == ["convolution-fp16"]


def test_a_requirement_that_pep_508_rejects_still_says_what_pulled_torch_in(tmp_path):
    venv = Venv(tmp_path).torch("2.13.0", cuda="13.0").add("old-trainer", "1.0", ["torch (>=1.8.*)"])
    assert "Pulled in by old-trainer 1.0" in said(findings_of(venv)[0])
