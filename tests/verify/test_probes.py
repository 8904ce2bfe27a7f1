"""Each probe passes on a sound device, and fails when a fault is planted under it.

The same tests run on the stand-in and, with `-m slow`, on the real GPU of the venv that ROCMENV_TEST_GPU_VENV names.
ROCm torch answers to `torch.cuda`, so an NVIDIA card will do.
"""

import os
import subprocess
from dataclasses import dataclass
from pathlib import Path

import msgspec
import pytest

from rocmenv.base.results import Reporter
from rocmenv.catalog.load import SHIPPED
from rocmenv.catalog.profiles import load_profile_file
from rocmenv.verify import probes
from rocmenv.verify.runner import Verification, probes_for, run_probes

REAL_VENV = os.environ.get("ROCMENV_TEST_GPU_VENV")
FAULTS = Path(__file__).parents[1] / "bench/standin/faults.py"
ASK_THE_CARD = "import torch; print(bool(torch.version.hip), torch.cuda.get_device_properties(0).gcnArchName)"
COMPILE_FOR = """
import os, sys, types
import torch
del os.environ["TRITON_INTERPRET"]
sys.modules["probes"] = types.ModuleType("probes")
sys.modules["probes"].__path__ = [sys.argv[1]]
from probes.triton_kernel import Unavailable, _if_it_has_a_backend, _softmax_rows, triton

types = {"source": "*fp32", "target": "*fp32", "width": "i32", "BLOCK": "constexpr"}
for gfx, lanes in [("gfx1100", 32), ("gfx942", 64), ("gfx906", 64)]:
    try:
        with _if_it_has_a_backend():
            source = triton.compiler.ASTSource(_softmax_rows, types, {"BLOCK": 256})
            code = triton.compile(source, triton.backends.compiler.GPUTarget("hip", gfx, lanes)).asm["hsaco"]
            print(gfx.encode() in code)
    except Unavailable as lack:
        print(lack)
"""
ROCM_ONLY = ("torch", "bitsandbytes-library")


@dataclass
class Card:
    venv: Path
    target: str
    env: dict
    is_rocm: bool = True

    def run(self, *ids, faults="", app_checks=(), **changes):
        env = self.env | {"STANDIN_FAULTS": faults}
        verification = Verification(self.venv, "", (self.target,), app_checks=app_checks, env=env)
        known = {probe.id: probe for probe in probes_for(verification)}
        ids = ids or [id for id in known if self.is_rocm or id not in ROCM_ONLY]
        checks = run_probes(verification, [msgspec.structs.replace(known[id], **changes) for id in ids], Reporter())
        for check in checks.values():
            print(f"{check.id}: {check.status}: {check.detail.splitlines()[0]}")
        return checks


@pytest.fixture(scope="module")
def standin_card(tmp_path_factory):
    from tests.bench.standin import standin_venv

    return Card(standin_venv(tmp_path_factory.mktemp("venv")), "gfx1100", {"STANDIN_GPUS": "gfx1100"})


@pytest.fixture(scope="module")
def real_card(tmp_path_factory):
    if not REAL_VENV:
        pytest.skip("ROCMENV_TEST_GPU_VENV does not name a venv whose torch has a GPU")
    hook = tmp_path_factory.mktemp("hook")
    (hook / "planted_faults.py").write_bytes(FAULTS.read_bytes())
    (hook / "sitecustomize.py").write_text("import planted_faults\nplanted_faults.plant()\n")
    answer = subprocess.check_output([f"{REAL_VENV}/bin/python", "-c", ASK_THE_CARD], text=True)
    is_rocm, target = answer.strip().split(maxsplit=1)
    return Card(Path(REAL_VENV), target.partition(":")[0], {"PYTHONPATH": str(hook)}, is_rocm == "True")


@pytest.fixture(params=[pytest.param("standin", marks=pytest.mark.pypi), pytest.param("real", marks=pytest.mark.slow)])
def card(request):
    return request.getfixturevalue(f"{request.param}_card")


def failures(checks):
    return {id: check.detail.splitlines()[0] for id, check in checks.items() if check.status == "failed"}


def assert_only_these_fail(checks, expected):
    failed = failures(checks)
    assert failed.keys() == expected.keys()
    assert {id: failed[id] for id, words in expected.items() if words not in failed[id]} == {}


def test_a_sound_card_passes_everything_that_it_has(card):
    checks = card.run()
    assert {id for id, check in checks.items() if check.status != "passed" and not check.unavailable} == set()
    assert {id for id, check in checks.items() if check.unavailable} <= {"attention-flash", "attention-efficient"}
    assert {"gpu-kernel", "attention-bf16", "bitsandbytes-4bit", "bitsandbytes-optimizer", "triton"} <= checks.keys()


@pytest.mark.long
def test_each_wrong_result_fails_its_own_check_and_no_other(card):
    planted = {
        "matmul-fp32": ("linear:float32:wrong", "the result on cuda:0 differs from the CPU's"),
        "matmul-fp16": ("bmm:float16:gradient", "the gradient of input 1 on cuda:0 differs"),
        "matmul-bf16": ("bmm:bfloat16:drift", "the limit is 5.0e-02"),
        "convolution-fp32": ("conv2d:float32:zeros", "is all zeros"),
        "convolution-fp16": ("conv2d:float16:nan", "holds NaN or infinity"),
        "convolution-bf16": ("conv2d:bfloat16:wrong", "the result on cuda:0 differs"),
        "attention-fp32": ("scaled_dot_product_attention:float32:drift", "the result on cuda:0 differs"),
        "attention-bf16": ("scaled_dot_product_attention:bfloat16:gradient", "the gradient of input 1"),
        "bitsandbytes-4bit": ("dequantize_4bit:uint8:drift", "the 4-bit round trip on cuda:0"),
        "bitsandbytes-optimizer": ("optimizer_update_8bit_blockwise:float32:skip", "update on cuda:0 is all zeros"),
        "triton": ("triton", "a Triton softmax on cuda:0 differs"),
    }
    checks = card.run(faults=" ".join(fault for fault, _ in planted.values()))
    assert_only_these_fail(checks, {id: words for id, (_, words) in planted.items()})
    assert checks["attention-fp16"].status == "passed"


@pytest.mark.long
def test_nan_in_four_bit_decoding_and_in_an_optional_kernel_are_failures(card):
    faults = "gemm_4bit:float16:nan scaled_dot_product_attention:float16:nan"
    checks = card.run("bitsandbytes-4bit", "attention-flash", faults=faults)
    assert_only_these_fail(
        checks, {"bitsandbytes-4bit": "1-row 4-bit product on cuda:0 holds NaN", "attention-flash": "holds NaN"}
    )


def test_only_an_optional_feature_may_be_refused(card):
    faults = "scaled_dot_product_attention:float16:refuse conv2d:bfloat16:refuse"
    checks = card.run("convolution-bf16", "attention-flash", "attention-fp16", faults=faults)
    assert [id for id, check in checks.items() if check.unavailable] == ["convolution-bf16", "attention-flash"]
    assert_only_these_fail(checks, {"attention-fp16": "RuntimeError: No available kernel"})


@pytest.mark.long
def test_a_crash_fails_one_check_and_the_rest_still_run(card):
    faults = "linear:float16:crash conv2d:float32:abort"
    checks = card.run("matmul-fp32", "matmul-fp16", "convolution-fp32", "attention-fp32", faults=faults)
    assert_only_these_fail(
        checks, {"matmul-fp16": "crashed (Segmentation fault) in", "convolution-fp32": "Cannot read TensileLibrary.dat"}
    )
    assert checks["matmul-fp32"].status == checks["attention-fp32"].status == "passed"


def test_a_card_without_kernels_fails_once_and_not_twenty_times(card):
    checks = card.run("gpu-kernel", "matmul-fp32", "triton", faults="add:float32:error")
    assert_only_these_fail(checks, {"gpu-kernel": "RuntimeError: HIP error: invalid device function"})
    assert checks["matmul-fp32"].detail == checks["triton"].detail == "the gpu-kernel check failed"


@pytest.mark.long
@pytest.mark.pypi
def test_the_triton_kernel_compiles_for_amd_gpus_and_is_unavailable_on_one_too_old(standin_card, tmp_path):
    command = [standin_card.venv / "bin/python", "-c", COMPILE_FOR, Path(probes.__file__).parent]
    with (tmp_path / "stderr").open("wb") as stderr:
        (tmp_path / "work").mkdir()  # as the runner lays it out
        said = subprocess.check_output(command, stderr=stderr, text=True, cwd=tmp_path / "work")
    assert said.splitlines() == ["True", "True", "Triton 3.7.1 cannot compile for gfx906"]


@pytest.mark.pypi
def test_every_pair_of_gpus_is_copied_between_both_ways(standin_card):
    env = {"STANDIN_GPUS": "gfx1100,gfx1036,gfx1100,gfx1201"}
    verification = Verification(standin_card.venv, "", ("gfx1100", "gfx1201"), 3, env=env)
    chosen = [probe for probe in probes_for(verification) if probe.id in ("gpu-copy", "matmul-fp16")]
    assert run_probes(verification, chosen, Reporter())["gpu-copy"].detail.startswith("6 copies")
    env["STANDIN_FAULTS"] = "to:int32:wrong"
    assert failures(run_probes(verification, chosen, Reporter())) == {
        "gpu-copy": "a copy from GPU 0 to GPU 2 arrived changed"
    }


@pytest.mark.slow
def test_a_hang_is_stopped_and_the_rest_still_run(card):
    checks = card.run("matmul-fp32", "convolution-fp32", "attention-fp32", faults="conv2d:float32:hang", seconds=20)
    assert_only_these_fail(checks, {"convolution-fp32": "hung in hang ("})
    assert checks["attention-fp32"].status == "passed"


@pytest.mark.slow
def test_a_cuda_build_is_not_taken_for_a_rocm_one(real_card):
    if real_card.is_rocm:
        pytest.skip("needs an NVIDIA card")
    assert_only_these_fail(real_card.run("torch"), {"torch": "is a CUDA"})
    assert_only_these_fail(real_card.run("bitsandbytes-library"), {"bitsandbytes-library": "is not a ROCm library"})


@pytest.mark.slow
@pytest.mark.parametrize(
    ("faults", "status", "words"),
    [
        ("", "passed", "QLoRA with packing: loss"),
        ("cross_entropy:float32:zeros", "failed", "the loss is zero"),
        ("cross_entropy:float32:nan", "failed", "not finite"),
        (
            "optimizer_update_32bit:float32:skip optimizer_update_32bit:bfloat16:skip",
            "failed",
            "the loss does not fall",
        ),
    ],
)
def test_axolotl_must_really_learn(real_card, faults, status, words):
    if not any(real_card.venv.glob("lib/*/site-packages/axolotl")):
        pytest.skip("the venv has no axolotl")
    app_checks = load_profile_file(SHIPPED / "apps/axolotl.toml").checks
    check = real_card.run("axolotl-train", faults=faults, app_checks=app_checks)["axolotl-train"]
    assert (check.status, words in check.detail.splitlines()[0]) == (status, True), check.detail
