"""bitsandbytes' real loader and real ROCm libraries, beside the stand-in torch."""

import pytest

from rocmenv.base.results import Reporter
from rocmenv.verify.runner import Verification, probes_for, run_probes
from tests.bench.standin import standin_venv

pytestmark = pytest.mark.pypi


def check_bitsandbytes(venv, gpus="gfx1100", target="gfx1100"):
    verification = Verification(venv, "", (target,), env={"STANDIN_GPUS": gpus})
    chosen = [probe for probe in probes_for(verification) if probe.id.startswith("bitsandbytes")]
    library, *rest = run_probes(verification, chosen, Reporter()).values()
    assert library.status == "failed"
    assert {check.detail for check in rest} == {"the bitsandbytes-library check failed"}
    return library.detail


@pytest.mark.long
def test_a_library_without_code_for_the_gpu_fails_though_it_loads(tmp_path):
    detail = check_bitsandbytes(standin_venv(tmp_path), "gfx1031", "gfx1031")
    assert detail.startswith("bitsandbytes 0.50.2 loaded libbitsandbytes_rocm72.so, but it holds no code for gfx1031")
    assert "only for gfx1030, gfx1100" in detail


@pytest.mark.long
def test_the_cpu_library_fails_though_it_computes(tmp_path):
    detail = check_bitsandbytes(standin_venv(tmp_path), gpus="")
    assert detail.startswith("bitsandbytes 0.50.2 loaded libbitsandbytes_cpu.so, which is not a ROCm library")


@pytest.mark.long
def test_a_library_that_cannot_be_loaded_fails_with_the_loaders_reason(tmp_path):
    (library,) = standin_venv(tmp_path, copy=["bitsandbytes"]).glob("lib/*/site-packages/bitsandbytes/*rocm72.so")
    library.unlink()
    library.write_text("cut short")
    detail = check_bitsandbytes(tmp_path)
    assert detail.startswith("bitsandbytes loaded no native library: ")
    assert "libbitsandbytes_rocm72.so: file too short" in detail
