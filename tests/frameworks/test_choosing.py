"""Each framework gets the ROCm build that suits, and torch only comes where something needs it."""

import json
import re
import shlex

import pytest

from tests.apps.upstreams import model_vllm
from tests.bench.cli import Rocmenv, changes, versions
from tests.bench.index import BenchIndex


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One index and one cache, so that `rocm` is built once."""
    with BenchIndex() as index:
        model_vllm(index, ["plain"])
        model_vllm(index, url="https://wheels.vllm.ai/rocm/0.34.0/rocm100", version="0.34.0")
        index.add("flax", requires=["jax[cuda12]"])
        index.add("whisperx", requires=["torch", "faster-whisper", "ctranslate2<4.5"])
        index.add("transformers")
        yield index, {"XDG_CACHE_HOME": str(tmp_path_factory.mktemp("cache"))}


@pytest.fixture
def setup(shared, tmp_path):
    index, cache = shared
    rocmenv = Rocmenv(tmp_path, index.environ() | cache)

    def run(lines, *options, gpu="gfx1100", status=0, dry=True):
        (tmp_path / "requirements.txt").write_text(lines.replace(" + ", "\n"))
        index.requests.clear()
        args = ["-r", "requirements.txt", "--gpu", gpu, "--dry-run" if dry else "--no-verify", *options]
        result = rocmenv.json("setup", *args, status=status)
        assert index.cuda_downloads() == []
        return result

    run.rocmenv, run.index = rocmenv, index
    return run


def devices(result):
    return {it["name"]: (it["version"].partition("+")[0], it["device"]) for it in result["frameworks"]}


def notes(result):
    return {note["package"]: note["text"] for note in result["notes"]}


def options_in(text):
    """The options that a note names, or those that a hint's command adds."""
    return shlex.split(re.search(r"--(override|rocm|python) [^`]*", text)[0])


slow = pytest.mark.slow


@pytest.mark.parametrize(
    "lines",
    [
        "flax",
        *(pytest.param(lines, marks=slow) for lines in ("jax", "jax[cuda12]", "jax[rocm]", "jax[rocm7-local]")),
        pytest.param("--extra-index-url https://stable.repo.amd.com/rocm/whl-next/ + jax[rocm10]", marks=slow),
        pytest.param("jax + jax-rocm7-plugin", marks=slow),
    ],
)
def test_jax_gets_its_plugin_in_step_and_no_torch(setup, lines):
    result = setup(lines)
    found = versions(result)
    assert {name: version for name, version in found.items() if name.startswith("jax")} == dict.fromkeys(
        ("jax", "jaxlib", "jax-rocm10-plugin", "jax-rocm10-pjrt"), "0.12.0"
    )
    assert found["rocm-sdk-device-gfx1100"] == result["stack"]["rocm"] == "10.2.0"
    assert (devices(result), notes(result), result["stack"]["torch"]) == ({"jax": ("0.12.0", "gpu")}, {}, "")
    assert not any("/torch" in request.path for request in setup.index.requests)


@pytest.mark.parametrize(
    "lines", ["jax[cuda12]==0.4.33", pytest.param("jax[rocm7-local]==0.4.33 + jaxlib==0.4.33", marks=slow)]
)
def test_a_pin_with_no_rocm_build_stops_with_a_way_on(setup, lines):
    error = setup(lines, status=1)["error"]
    assert "JAX 0.4.33" in error["summary"]
    assert devices(setup(lines, *options_in(error["hint"]))) == {"jax": ("0.12.0", "gpu")}


@slow
def test_a_pin_that_does_not_even_resolve_gets_the_same_way_on(setup):
    hint = setup("tensorflow==1.15", status=1)["error"]["hint"]
    assert devices(setup("tensorflow==1.15", *options_in(hint))) == {"tensorflow": ("2.21.0", "gpu")}


@slow
@pytest.mark.parametrize("lines", ["jax==0.10.2", "torch + jax==0.10.2"])
def test_the_stack_is_one_that_has_the_pinned_release(setup, lines):
    result = setup(lines)
    assert (result["stack"]["rocm"], versions(result)["jax-rocm7-pjrt"]) == ("7.14.1", "0.10.2")


@slow
def test_a_dependency_too_moves_the_stack(setup):
    result = setup("flax", "--python", "3.11")
    assert (result["stack"]["rocm"], devices(result)) == ("7.14.1", {"jax": ("0.10.2", "gpu")})


@slow
def test_on_a_stack_without_a_build_the_note_names_one_with(setup):
    result = setup("torch + jax", "--rocm", "6.4")
    assert devices(result)["jax"] == ("0.12.2", "cpu")
    assert devices(setup("torch + jax", *options_in(notes(result)["jax"])))["jax"] == ("0.12.0", "gpu")


@pytest.mark.parametrize(
    ("lines", "version"),
    [
        ("tensorflow-rocm + tf-keras", "2.21.0"),
        pytest.param("tensorflow[and-cuda]", "2.21.0", marks=slow),
        pytest.param("tensorflow<2.21", "2.20.0", marks=slow),
    ],
)
def test_tensorflow_is_amds_current_build(setup, lines, version):
    result = setup(lines)
    found = versions(result)
    assert (found["tensorflow-rocm"], found["numpy"]) == (f"{version}+rocm10.2.0", "2.5.5")
    assert found.get("tf-keras", version) == version
    assert not {"tensorflow", "torch"} & found.keys()
    assert devices(result) == {"tensorflow": (version, "gpu")}


@pytest.mark.parametrize("name", ["onnxruntime-rocm", pytest.param("onnxruntime-gpu", marks=slow)])
def test_onnx_runtime_gets_the_plugin_for_the_stacks_rocm(setup, name):
    result = setup(f"torch + {name}", gpu="gfx1201")
    found = versions(result)
    assert [found[it] for it in ("onnxruntime", "onnxruntime-ep-migraphx", "migraphx-libs")] == [
        "1.29.0",
        "1.0.0+rocm10.2.0",
        "2.19.0+rocm10.2.0",
    ]
    assert name not in found and changes(result)[name][0] == "swap"
    assert "must register" in notes(result)["onnxruntime"]


@slow
def test_a_card_with_no_build_is_told_so(setup):
    result = setup("torch + onnxruntime-gpu + faster-whisper", gpu="gfx908")
    assert devices(result)["ctranslate2"] == ("4.9.6", "cpu")
    assert all("no ROCm build for gfx908" in notes(result)[name] for name in ("ctranslate2", "onnxruntime"))


@slow
def test_a_dependencys_cap_leaves_ctranslate2_on_the_cpu_and_says_how_not(setup):
    result = setup("whisperx")
    assert devices(result)["ctranslate2"] == ("4.4.0", "cpu")
    assert devices(setup("whisperx", *options_in(notes(result)["ctranslate2"])))["ctranslate2"][1] == "gpu"


@slow
def test_cupy_is_swapped_or_left_out_with_a_note(setup):
    assert devices(setup("cupy-cuda12x==12.0.0")) == {"cupy": ("14.2.0", "gpu")}
    result = setup("torch + cupy-cuda12x + numpy<2")
    assert "cupy" not in devices(result) and "left out" in notes(result)["cupy"]


def test_ctranslate2_comes_out_of_its_zip_and_survives_a_lock(setup):
    rocmenv, code = setup.rocmenv, "import ctranslate2; print(ctranslate2.built_for)"
    result = setup("torch + faster-whisper", dry=False)
    assert devices(result) == {
        "torch": ("2.14.0", "gpu"),
        "ctranslate2": ("4.9.5", "gpu"),
        "onnxruntime": ("1.32.0", "cpu"),
    }
    assert {"ctranslate2", "onnxruntime"} <= {check["id"] for check in result["checks"]}
    assert rocmenv.python(".venv", code) == "rocm"

    rocmenv("lock", ".venv")
    again = rocmenv.json("setup", "pylock.toml", "--venv", "again", "--no-verify", "--gpu", "gfx1100")
    assert (again["frameworks"], again["notes"]) == (result["frameworks"], result["notes"])
    assert rocmenv.python("again", code) == "rocm"


@slow
def test_a_bundle_holds_the_rocm_build(setup):
    rocmenv = setup.rocmenv
    setup("faster-whisper + tensorflow", dry=False)
    rocmenv("bundle", ".venv", "-o", "bundle")
    setup.index.requests.clear()
    again = rocmenv.json("setup", "bundle", "--venv", "again", "--no-verify", "--gpu", "gfx1100")
    assert setup.index.downloads() == []
    assert (devices(again)["tensorflow"][1], devices(again)["ctranslate2"][1]) == ("gpu", "gpu")
    assert rocmenv.python("again", "import ctranslate2; print(ctranslate2.built_for)") == "rocm"


@slow
def test_the_guard_keeps_the_builds_in_place(setup):
    setup("jax + tensorflow", dry=False)
    pip = ["run", ".venv", "--", "python", "-m", "pip", "install", "--dry-run", "-i", setup.index.pypi_url]
    for line, status in ("plain", 0), ("jax==0.12.2", 1), ("tensorflow", 1), ("jax-cuda12-plugin", 1), ("torch", 1):
        setup.rocmenv(*pip, line, status=status)


def test_a_project_with_no_framework_gets_no_rocm_until_something_is_added(setup):
    result = setup("plain", dry=False)
    assert versions(result).keys() == {"plain", "pip"}
    assert "`rocmenv add torch`" in "".join(notes(result).values())

    result = setup.rocmenv.json("add", "wants-torch", "--no-verify")
    assert (devices(result), notes(result)) == ({"torch": ("2.14.0", "gpu")}, {})


@slow
def test_add_brings_a_framework_and_then_torch_on_the_same_rocm(setup):
    setup("plain", "--python", "3.11", dry=False)
    assert devices(setup.rocmenv.json("add", "flax", "--no-verify")) == {"jax": ("0.10.2", "gpu")}
    result = setup.rocmenv.json("add", "torch", "--no-verify")
    assert (result["stack"]["name"], devices(result)["jax"]) == ("2.12.0+rocm7.14.1", ("0.10.2", "gpu"))
    assert setup("plain==1.0", dry=False)["stack"] == result["stack"]


@slow
@pytest.mark.parametrize(
    ("lines", "has_torch"), [("transformers", True), ("transformers + jax", False), ("xformers", True)]
)
def test_torch_is_implied(setup, lines, has_torch):
    assert ("torch" in versions(setup(lines))) == has_torch


@slow
@pytest.mark.parametrize(
    ("name", "framework"),
    [("jax", "jax"), ("tensorflow", "tensorflow"), ("faster-whisper", "ctranslate2"), ("flax", "jax")],
)
def test_by_name(setup, name, framework):
    result = setup.rocmenv.json("setup", name, "--gpu", "gfx1100", "--dry-run")
    assert devices(result)[framework][1] == "gpu" and "torch" not in versions(result)


@slow
def test_a_profile_stops_on_a_card_that_has_no_build(setup):
    error = setup.rocmenv.json("setup", "faster-whisper", "--gpu", "gfx942", "--dry-run", status=1)["error"]
    assert "no ROCm build for gfx942" in error["summary"]
    result = json.loads(setup.rocmenv(*shlex.split(error["hint"].splitlines()[-1])[1:]).stdout)
    assert devices(result)["ctranslate2"][1] == "cpu"


def test_a_project_that_names_vllm_gets_its_stack(setup):
    result = setup("torch==2.8.0 + vllm==0.34.0 + plain")
    found = versions(result)
    assert (found["vllm"], found["torch"], found["plain"]) == ("0.34.0+rocm100", "2.13.0+rocm10.0.0", "2.0")


@slow
@pytest.mark.parametrize("pin", ["==0.27.1", "<0.11"])
def test_a_vllm_with_no_rocm_build_stops_with_a_way_on(setup, pin):
    hint = setup(f"torch + vllm{pin}", status=1)["error"]["hint"]
    assert versions(setup(f"torch + vllm{pin}", *options_in(hint)))["vllm"] == "0.36.0+rocm100"
