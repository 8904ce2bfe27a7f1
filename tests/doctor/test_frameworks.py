"""Packages other than torch. Each planted file has the needs, search path and strings of the real wheel's."""

import pytest
from msgspec.structs import replace

from rocmenv.base.results import Check, Framework
from rocmenv.contents.models import ReceiptFacts
from rocmenv.doctor.diagnosis import diagnose
from tests.bench.machines import SimulatedMachine
from tests.doctor.venvs import CATALOG, PER_GPU, Venv, facts_of, findings_of, library, put, said

HIP, MIOPEN = "libamdhip64.so.77", "libMIOpen.so.77"  # numbers that no ROCm on this machine has
NUMPY_1, NUMPY_2 = ("numpy.core._multiarray_umath",), ("numpy._core._multiarray_umath", "numpy.core._multiarray_umath")


def linking(*needs, runpath=""):
    return library(needs=needs, flags=(f"-Wl,-rpath,{runpath}",) if runpath else ())


def using_numpy(names):
    return library("".join(f'const char *s{n} = "{name}";' for n, name in enumerate((*names, "_ARRAY_API"))))


def rocm_wheels(venv, *sonames):
    return venv.add("rocm-sdk-core", "10.1.0", files={f"_rocm_sdk_core/lib/{name}": library() for name in sonames})


def pypis_ctranslate2(venv):
    return venv.add(
        "ctranslate2", "4.9.6", files={"ctranslate2.libs/libctranslate2-1e2c.so.4.9.6": linking("libc.so.6")}
    )


def onnxruntime_rocm(venv):
    provider = linking(HIP, MIOPEN, runpath="/opt/rocm-7.2.4/lib")
    return venv.add("onnxruntime-rocm", "1.22.2", files={"onnxruntime/capi/libonnxruntime_providers_rocm.so": provider})


def tensorflow_rocm(venv, version):
    return venv.add("tensorflow-rocm", version, files={"tensorflow/libtensorflow_framework.so.2": linking(HIP)})


def jax_rocm(venv):
    plugin = linking(HIP, MIOPEN, runpath="$ORIGIN/../../_rocm_sdk_core/lib")
    venv.add("jax", "0.12.0").add("jaxlib", "0.12.0")
    venv.add(
        "jax-rocm7-plugin",
        "0.12.0",
        files={"jax_rocm7_plugin/_prng.so": linking(HIP, runpath="$ORIGIN/../_rocm_sdk_core/lib")},
    )
    return venv.add("jax-rocm7-pjrt", "0.12.0", files={"jax_plugins/xla_rocm7/xla_rocm_plugin.so": plugin})


def only(venv, id, severity, *says, machine=None):
    (found,) = findings_of(venv, machine)
    assert (found.id, found.severity) == (id, severity)
    assert [text for text in says if text not in said(found)] == []
    assert "${" not in said(found)
    assert "--fix" not in found.fix


@pytest.fixture
def venv(tmp_path):
    return Venv(tmp_path)


def test_pypis_ctranslate2(venv):
    only(pypis_ctranslate2(venv), "framework-on-cpu", "warning", "rocmenv setup faster-whisper", "gfx1100")
    only(venv.stack(), "framework-on-cpu", "warning", 'device="cpu"')


def test_jax_without_a_plugin(venv):
    only(venv.add("jax", "0.12.0").add("jaxlib", "0.12.0"), "framework-on-cpu", "warning", "rocmenv setup jax")
    only(venv.stack(), "framework-on-cpu", "info")
    only(venv.add("jax-cuda12-plugin"), "framework-on-cpu", "warning", "jax-cuda12-plugin")


def test_a_cuda_build_without_torch(venv):
    venv.add("onnxruntime-gpu", files={"onnxruntime/capi/libonnxruntime_providers_cuda.so": linking("libcudart.so.12")})
    only(venv, "cuda-only-package", "error", "libcudart.so.12", "rocmenv setup onnxruntime-gpu")
    assert findings_of(venv, SimulatedMachine(["gfx1036"], nvidia=True)) == ()


def test_onnxruntime_for_another_rocm(venv):
    only(onnxruntime_rocm(venv), "rocm-library-not-found", "error", "ONNX Runtime needs lib", HIP, "ROCm 7.2")
    venv.stack(PER_GPU).add("more-rocm", files={f"more/{name}": library() for name in (HIP, MIOPEN)})
    only(venv, "rocm-library-not-found", "warning", "built for ROCm 7.2", "wheels of ROCm 10.1")


def test_the_tensorflow_that_rejects_radeons(venv):
    put(venv.path.parent / f"rocm/{HIP}")
    found = findings_of(tensorflow_rocm(venv, "2.14.0.600"), LD_LIBRARY_PATH=str(venv.path.parent / "rocm"))
    assert [(it.id, it.severity) for it in found] == [("known-bad-release", "error")]
    assert "rocmenv setup tensorflow" in found[0].fix
    assert findings_of(venv, SimulatedMachine(["gfx90a"]), LD_LIBRARY_PATH=str(venv.path.parent / "rocm")) == ()


def test_wheels_that_the_loader_does_not_search(venv):
    folder = rocm_wheels(tensorflow_rocm(venv, "2.21.0+rocm10.1.0"), HIP).site / "_rocm_sdk_core/lib"
    only(venv, "rocm-library-not-found", "error", f"export LD_LIBRARY_PATH={folder}`")
    assert findings_of(venv, LD_LIBRARY_PATH=str(folder)) == ()
    assert with_receipt(venv, frameworks=(Framework("tensorflow", "2.21.0+rocm10.1.0", "gpu"),)) == ()


def test_a_jax_plugin_that_lacks_a_library(venv):
    only(jax_rocm(venv), "rocm-library-not-found", "error", "JAX needs")
    only(rocm_wheels(venv, HIP), "rocm-library-not-found", "error", f"JAX needs {MIOPEN}", "rocmenv setup jax")
    assert findings_of(rocm_wheels(venv, HIP, MIOPEN)) == ()


def test_a_library_that_torch_brings_under_a_shorter_name(venv):
    venv.stack(files={"torch/lib/libamdhip64.so": library(flags=(f"-Wl,-soname,{HIP}",))})
    assert findings_of(venv.add("ctranslate2", "4.9.5", files={"ctranslate2/_ext.so": linking(HIP)})) == ()
    venv.add("llama-cpp-python", files={"llama_cpp/lib/libggml-hip.so": linking("libamdhip64.so.66")})
    only(venv, "rocm-library-not-found", "error", "libamdhip64.so.66", "rocmenv setup llama-cpp")


def test_modules_for_numpy_1(venv):
    venv.stack(files={"torch/lib/libtorch_python.so": using_numpy(NUMPY_1)}).add("numpy", "1.26.4")
    assert findings_of(venv) == ()
    only(
        venv.uninstall("numpy").add("numpy", "2.2.1"), "numpy-abi-mismatch", "error", "libtorch_python.so", '"numpy<2"'
    )
    assert findings_of(venv.stack(files={"torch/lib/libtorch_python.so": using_numpy(NUMPY_2)})) == ()


def test_ordinary_onnxruntime_is_no_fault(venv):
    assert findings_of(venv.stack().add("onnxruntime")) == ()


def test_attention_waits_for_its_variable_only_on_some_cards(venv):
    venv.stack(PER_GPU, devices=["gfx1200", "gfx1201"]).add("transformers")
    only(venv, "slow-attention", "warning", "gfx1200", machine=SimulatedMachine(["gfx1200"]))
    assert findings_of(venv, SimulatedMachine(["gfx1200"]), TORCH_ROCM_AOTRITON_ENABLE_EXPERIMENTAL="1") == ()
    assert findings_of(venv, SimulatedMachine(["gfx1201"])) == ()


def with_receipt(venv, checks=(), **recorded):
    facts = facts_of(venv)
    contents = replace(facts.contents, recorded=ReceiptFacts(targets=("gfx1100",), **recorded))
    return diagnose(replace(facts, contents=contents, checks=checks), CATALOG)


def test_a_failed_check_stands_until_it_passes(venv):
    failed = (Check("axolotl-train", "failed", "the loss did not fall"),)
    (found,) = with_receipt(venv.stack(), failed=failed)
    assert (found.id, found.severity) == ("self-test-failed", "error")
    assert "at the last setup, the loss did not fall" in said(found)
    assert with_receipt(venv, [Check("axolotl-train", "not-run")], failed=failed) == (found,)
    assert with_receipt(venv, [Check("axolotl-train", "passed")], failed=failed) == ()
