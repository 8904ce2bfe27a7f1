"""The first promise, judged by what the index was asked for."""

import pytest

from tests.bench.cli import changes, versions
from tests.bench.index import make_wheel

AMD, BUNDLED, ALL_DEVICES = "2.14.0+rocm10.2.0", "2.13.0+rocm7.2", "2.14.1+rocm7.14"
IMPORTS_TORCH = "import torch\nopen('{0}/__init__.py', 'a').write('built_with = %r;' % torch.__version__)\n"


@pytest.mark.parametrize("stack", [AMD, BUNDLED, ALL_DEVICES])
def test_a_dependency_that_asks_for_cuda_gets_none(rocmenv, index, stack):
    result = rocmenv.setup("wants-cuda-indirectly", "--torch", stack)

    assert index.cuda_downloads() == []
    found = versions(result)
    assert found["torch"] == stack
    assert found["numpy"] == "99.0", "the ROCm index's old copy must not win"
    assert "nvidia-ml-py" in found
    assert not {"xformers", "only-for-xformers", "nvidia-cublas-cu12"} & found.keys()
    assert changes(result) == {
        "xformers": ("drop", ["wants-xformers"]),
        "nvidia-cublas-cu12": ("drop", ["wants-nvidia"]),
        "triton": ("swap", ["wants-triton"]),
    }
    assert (
        rocmenv.python("wants-cuda-indirectly", "import triton.backends.amd, torch; print(torch.__version__)") == stack
    )


def test_no_cuda_even_where_the_index_has_neither_ranges_nor_metadata(rocmenv, index):
    index.ranges = index.pep658 = False
    assert versions(rocmenv.setup("wants-cuda-indirectly"))["torch"] == AMD
    assert index.cuda_downloads() == []


def test_only_these_gpus_device_wheels_are_installed(rocmenv):
    found = versions(rocmenv.setup("wants-torch", gpu="gfx1031,gfx90a"))
    devices = {name.rpartition("-")[2] for name in found if "-device-" in name}
    assert devices == {"gfx1031", "gfx90a"}
    assert {"amd-torch-device-gfx90a", "rocm-sdk-device-gfx1031"} <= found.keys()
    assert rocmenv.python("wants-torch", "import rocm_sdk; print(rocm_sdk.target_family)") == "gfx1031"


@pytest.mark.parametrize("static", [False, True], ids=["while-resolving", "while-installing"])
@pytest.mark.parametrize("declared", [["torch"], []], ids=["declared", "undeclared"])
def test_an_sdist_is_built_with_the_rocm_torch(rocmenv, index, static, declared):
    options = {"build_requires": ["setuptools", *declared], "static": static}
    index.add_sdist("extension", before_setup=IMPORTS_TORCH.format("extension"), **options)
    index.add("app", requires=["extension"])

    rocmenv.setup("app")

    assert rocmenv.python("app", "import extension; print(extension.built_with)") == AMD
    assert index.cuda_downloads() == []


@pytest.mark.long
def test_an_old_sdist_gets_the_tools_that_it_does_not_declare(rocmenv, index):
    index.add_sdist("old", before_setup="import pkg_resources, numpy")
    index.add("app", requires=["old"])
    assert versions(rocmenv.setup("app"))["old"] == "1.0"


@pytest.mark.long
def test_a_build_for_one_stack_is_not_reused_for_another(rocmenv, index):
    index.add("app", requires=["builds-with-torch"])
    for stack in (AMD, BUNDLED):
        rocmenv.setup("app", "--torch", stack, "--venv", stack)
        assert rocmenv.python(stack, "import builds_with_torch as b; print(b.built_with)") == stack


def test_a_build_that_needs_a_cuda_runtime_fails_without_fetching_it(rocmenv, index):
    index.add_sdist("extension", build_requires=["setuptools", "nvidia-cublas"])
    index.add("app", requires=["extension"])
    assert "nvidia-cublas" in rocmenv.setup("app", status=1)["error"]["summary"]
    assert index.cuda_downloads() == []


def test_a_runtime_that_the_rules_know_only_by_pattern_is_dropped(rocmenv, index):
    index.add("nvidia-brand-new-cu14", requires=["plain"])
    index.add("middle", requires=["nvidia-brand-new-cu14"])
    index.add("app", requires=["middle"])
    result = rocmenv.setup("app", "--dry-run")
    assert not {"nvidia-brand-new-cu14", "plain"} & versions(result).keys()
    assert changes(result) == {"nvidia-brand-new-cu14": ("drop", ["middle"])}
    assert index.cuda_downloads() == []


def test_a_companion_that_a_dependency_asks_for_comes_from_the_stack(rocmenv, index):
    index.add("middle", requires=["torchaudio", "torchvision>=0.20"])
    index.add("app", requires=["middle"])
    found = versions(rocmenv.setup("app", "--torch", BUNDLED, "--dry-run"))
    assert (found["torchvision"], found["torchaudio"]) == ("0.28.0+rocm7.2", "2.11.0+rocm7.2")
    assert index.cuda_downloads() == []


def test_a_swap_brings_its_replacement_unless_a_marker_rules_it_out(rocmenv, index):
    index.add("faiss-cpu")
    index.add("middle", requires=["onnxruntime-gpu", 'faiss-gpu; sys_platform == "win32"', 'xformers; extra == "fast"'])
    index.add("app", requires=["middle"])
    result = rocmenv.setup("app", "--dry-run")
    assert "onnxruntime" in versions(result)
    assert "faiss-cpu" not in versions(result)
    assert changes(result) == {"onnxruntime-gpu": ("swap", ["middle"])}


@pytest.mark.long
def test_a_package_with_an_index_of_its_own_never_comes_from_pypi(rocmenv, index):
    index.add("middle", requires=["torchcodec"])
    index.add("app", requires=["middle"])
    assert versions(rocmenv.setup("app", "--dry-run"))["torchcodec"] == "1.0.0+cpu"

    index.remove("torchcodec", "2.14.0+cpu")
    assert changes(rocmenv.setup("app")) == {"torchcodec": ("drop", ["middle"])}
    assert index.cuda_downloads() == []


def test_a_cuda_wheel_named_by_a_dependency_is_refused(rocmenv, index, tmp_path):
    wheel = make_wheel(tmp_path, "kernels", "1.0+cu121")
    index.add("app", requires=["plain"])
    folder = tmp_path / "project"
    folder.mkdir()
    middle = make_wheel(folder, "middle", requires=[f"kernels @ {wheel.as_uri()}"])
    (folder / "requirements.txt").write_text(f"{middle}\n")
    assert rocmenv.setup("-r", folder / "requirements.txt", status=1)["error"]["id"] == "cuda-build"


def test_the_cpu_stack_takes_pypis_triton_and_nothing_else_of_cudas(rocmenv, index):
    found = versions(rocmenv.setup("wants-cuda-indirectly", gpu="cpu"))
    assert found["torch"].endswith("+cpu")
    assert [name.partition("-")[0] for name in index.cuda_downloads()] == ["triton"]
