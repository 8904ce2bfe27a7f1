import runpy
from pathlib import Path

import pytest

from rocmenv.plan.packages import decide, translate_extras

ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize(
    ("name", "runtime"),
    [
        ("nvidia-cublas-cu12", True),
        ("NVIDIA_cuDNN.cu13", True),
        ("nvidia-something-new", True),
        ("cuda-bindings", True),
        ("nccl4py", True),
        ("cudf-cu12", True),
        ("spconv-cu118", True),
        ("nvidia-ml-py", False),
        ("nvidia-riva-client", False),
        ("pynvml", False),
        ("cudatext", False),
        ("cupy-cuda12x", False),  # it has a rule of its own
    ],
)
def test_cuda_runtimes(catalog, name, runtime):
    assert catalog.rules.is_cuda_runtime(name) == runtime


def test_the_family(catalog):
    inside = ["torch", "TorchVision", "rocm", "rocm_sdk_device_gfx1100", "amd-torch-device-gfx12-0"]
    outside = ["numpy", "torchao", "torchsde", "rocm-bootstrap", "triton"]
    assert list(filter(catalog.rules.is_family, inside + outside)) == inside


def test_cuda_libraries(catalog):
    inside = ["libcudart.so.13", "libtorch_cuda.so", "libcublasLt.so.12", "libnvjpeg-d896b5a1.so.13.1.0.59"]
    outside = ["libcurl.so.4", "libcups.so.2", "libtorch_hip.so", "librccl.so.1", "libamdhip64.so.7"]
    assert list(filter(catalog.rules.is_cuda_library, inside + outside)) == inside


@pytest.mark.parametrize(
    ("url", "cuda"),
    [
        ("https://download.pytorch.org/whl/cu121", True),
        ("https://download.pytorch.org/whl/nightly/cu92/torch_stable.html", True),
        ("https://data.pyg.org/whl/torch-2.1.0%2Bcu118.html", True),
        ("https://example.org/flash_attn-2.8.3+cu12torch2.8cxx11abiTRUE-cp312-cp312-linux_x86_64.whl", True),
        ("https://storage.googleapis.com/jax-releases/jax_cuda_releases.html", True),
        ("https://pypi.nvidia.com", True),
        ("https://download.pytorch.org/whl/rocm7.2", False),
        ("https://example.org/docu12/simple", False),
    ],
)
def test_cuda_urls(catalog, url, cuda):
    assert catalog.rules.is_cuda_url(url) == cuda


@pytest.mark.parametrize(
    ("name", "gpu", "rocm", "action", "detail"),
    [
        ("xformers", "gfx1100", "", "drop", "SDPA"),
        ("mslk", "gfx1100", "", "drop", "SDPA"),
        ("flash-attn", "gfx942", "", "drop", "rocmenv add flash-attn"),
        ("nvidia-nccl-cu12", "gfx1100", "", "drop", "NVIDIA's runtime"),
        ("nvidia-ml-py", "gfx1100", "", "keep", "binding"),
        ("deepspeed", "gfx90a", "", "keep", "hipcc"),
        ("deepspeed-kernels", "gfx90a", "", "drop", "ZeRO"),
        ("apex", "gfx942", "10.1", "keep", "==1.14.*"),
        ("apex", "gfx942", "7.2", "drop", "unrelated"),
        ("transformer-engine", "gfx942", "", "drop", "ROCm/TransformerEngine"),
        ("transformer-engine-torch", "gfx1100", "", "drop", "bf16"),
        ("cupy-cuda12x", "", "", "drop", "NumPy"),
        ("onnxruntime-gpu", "gfx1100", "", "swap", "onnxruntime"),
        ("faiss-gpu", "gfx1100", "", "swap", "faiss-cpu"),
        ("auto-gptq", "gfx1100", "", "drop", "gptqmodel"),
        ("sageattention", "gfx1100", "", "keep", "<2"),
        ("mamba-ssm", "gfx1100", "", "build", "recipe='mamba-ssm'"),
        ("mamba-ssm", "gfx1100", "6.0", "drop", "transformers' own Mamba"),
        ("causal-conv1d", "", "", "drop", "no ROCm"),
        ("torchao", "gfx1100", "", "keep", "TORCHAO_FORCE_SKIP_LOADING_SO_FILES"),
        ("torchcodec", "gfx1100", "", "keep", "/whl/cpu"),
        ("torchcodec", "gfx1100", "6.4", "keep", ">=0.8,<0.10"),
        ("flashinfer-python", "gfx942", "", "drop", "amd-flashinfer"),
        ("tensorrt-cu12-libs", "gfx1100", "", "drop", "MIGraphX"),
        ("vllm", "gfx942", "", "drop", "rocmenv setup vllm"),
    ],
)
def test_decisions(planner, name, gpu, rocm, action, detail):
    decision = decide(planner.catalog, planner.best(gpu, rocm=rocm))[name]
    assert decision.action == action
    assert detail in f"{decision.reason} {decision!r}"


def test_flash_attn_is_built_on_request_where_it_can_be(planner):
    built, dropped = (
        decide(planner.catalog, planner.best(gpu), ["Flash_Attn"])["flash-attn"] for gpu in ("gfx942", "gfx1030")
    )
    assert (built.action, built.build.recipe) == ("build", "flash-attn")
    assert dropped.action == "drop"
    assert "cannot be built for gfx1030" in dropped.reason
    assert "rocmenv add" not in dropped.reason


def test_an_unlisted_runtime_that_is_asked_for_is_dropped(planner):
    assert decide(planner.catalog, planner.best("gfx1100"), ["cudf-cu12"])["cudf-cu12"].action == "drop"


@pytest.mark.parametrize(
    ("gpu", "rocm", "own", "from_stack"),
    [
        ("gfx1100", "10.1", "triton", True),
        ("gfx1100", "7.2", "triton-rocm", True),
        ("gfx1100", "6.4", "pytorch-triton-rocm", True),
        ("", "", "triton", False),
    ],
)
def test_triton_is_swapped_and_never_dropped(planner, gpu, rocm, own, from_stack):
    decisions = decide(planner.catalog, planner.best(gpu, rocm=rocm))
    for name in planner.catalog.rules.triton_names:
        expected = ("keep", "") if name == own else ("swap", own)
        assert (decisions[name].action, decisions[name].replacement) == expected
        assert decisions[name].from_stack_index == from_stack


@pytest.mark.parametrize(
    ("written", "translated"),
    [
        ("jax[cuda12_pip,k8s]>=0.4; python_version > '3'", 'jax[k8s]>=0.4; python_version > "3"'),
        ("TensorFlow[and_cuda]==2.18.0", "TensorFlow==2.18.0"),
        ("jax[k8s] >= 0.4", None),
        ("other[cuda]", None),
        ("https://example.org/a[1].whl", None),
    ],
)
def test_extras(catalog, written, translated):
    requirement, changes = translate_extras(catalog, written)
    assert requirement == (translated or written)
    assert len(changes) == bool(translated)


def test_every_loss_comes_with_what_to_use_instead(catalog):
    for name, rule in catalog.rules.entries.items():
        for outcome in (rule, *rule.cases):
            assert outcome.action != "drop" or (outcome.loses and outcome.instead), name
            assert not outcome.recipe or catalog.builds.recipe(outcome.recipe).package == name
            assert not catalog.rules.is_cuda_runtime(outcome.replacement)


def test_the_table_in_the_docs_is_current():
    script = runpy.run_path(str(ROOT / "scripts" / "package_table.py"))
    page = script["PAGE"].read_text()
    assert script["updated"](page) == page, "Run scripts/package_table.py"
