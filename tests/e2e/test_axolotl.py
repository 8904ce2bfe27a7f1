"""The real command, real uv and real axolotl, with torch served from loopback. Both environments share one uv cache."""

import json
import math
import shutil
import struct
from contextlib import contextmanager
from pathlib import Path

import pytest
import zstandard

from rocmenv.base.files import replace_file
from rocmenv.base.venv import Venv
from rocmenv.contents.elf import find_section, open_binary
from tests.bench import standin
from tests.bench.index import BenchIndex
from tests.bench.machines import NO_NAMESPACES, SimulatedMachine, namespaces_work
from tests.bench.rig import MISSING, find_rig, stub_libraries
from tests.e2e.user import SHARED_HOME, User, by_id

pytestmark = [pytest.mark.pypi, pytest.mark.timeout(900)]

SETUP = ("setup", "axolotl==0.19.0", "--python", standin.PYTHON, "--json")
ROCM_STACK = f"{standin.TORCH}+rocm10.1.0"
TINY_MODEL = """
import tokenizers, transformers
words = "<pad> <s> </s> <unk> one two three four five six".split()
vocabulary = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: n for n, word in enumerate(words)}, "<unk>"))
vocabulary.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
special = dict(zip(("pad_token", "bos_token", "eos_token", "unk_token"), words))
transformers.PreTrainedTokenizerFast(tokenizer_object=vocabulary, **special).save_pretrained("model")
transformers.set_seed(0)
sizes = dict(vocab_size=32, hidden_size=64, intermediate_size=128, num_hidden_layers=2, num_attention_heads=2)
transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes)).save_pretrained("model")
"""
LORA = """
base_model: ./model
datasets: [{path: ./data.jsonl, ds_type: json, type: completion}]
dataset_num_proc: 1
output_dir: ./out
adapter: lora
lora_r: 8
lora_alpha: 16
lora_target_linear: true
lora_mlp_kernel: false
lora_qkv_kernel: false
lora_o_kernel: false
lora_embedding_kernel: false
bf16: false
sequence_len: 32
micro_batch_size: 2
gradient_accumulation_steps: 1
learning_rate: 0.01
max_steps: 8
save_steps: 8
logging_steps: 1
"""


@pytest.fixture(scope="module")
def index(tmp_path_factory):
    standin.cpu_torch()
    with BenchIndex(real_pypi=True) as index:
        yield index
    shutil.rmtree(tmp_path_factory.getbasetemp() / SHARED_HOME, ignore_errors=True)  # gigabytes


@pytest.fixture(scope="module")
def radeon_owner(index, tmp_path_factory):
    rig = find_rig()
    if not rig or not namespaces_work():
        pytest.skip(NO_NAMESPACES if rig else MISSING)
    standin.serve(index, ROCM_STACK)
    folder = tmp_path_factory.mktemp("radeon")
    stub_libraries(rig, standin.bitsandbytes_library("rocm715", folder), folder / "rocm")
    # The stubs bring in the rig's real HIP runtime. It needs a newer libstdc++ than the one torch would load.
    hip = {"STANDIN_ROCM": str(folder / "rocm"), "LD_PRELOAD": f"{rig}/rocm/lib/libstdc++.so.6"}
    return User(index, folder, SimulatedMachine(["gfx1100"], rig=rig), **hip)


@pytest.fixture(scope="module")
def radeon_setup(radeon_owner):
    return json.loads(radeon_owner.rocmenv(*SETUP))


@pytest.fixture
def bitsandbytes(radeon_owner, radeon_setup):
    prefix = radeon_owner.rocmenv("run", "axolotl", "--", "printenv", "VIRTUAL_ENV").strip()
    return Venv(Path(prefix)).site_packages / "bitsandbytes"


@contextmanager
def set_aside(paths):
    for path in paths:
        path.rename(path.with_suffix(".aside"))
    try:
        yield
    finally:
        for path in paths:
            path.with_suffix(".aside").replace(path)


def without_code_for(library, gfx):
    """The real library, with the real bundle's entry for one GPU relabelled."""
    with open_binary(library) as binary:
        section = find_section(binary, ".hip_fatbin")
    data = library.read_bytes()
    header, packed = data[section.start :][:32], data[section.start + 32 : section.stop]
    bundle = zstandard.ZstdDecompressor(max_window_size=1 << 31).decompressobj().decompress(packed)
    packed = zstandard.compress(bundle[: 1 << 16].replace(f"--{gfx}".encode(), b"--gfx1199"))
    fatbin = header[:8] + struct.pack("<Q", 32 + len(packed)) + header[16:] + packed
    return data[: section.start] + fatbin.ljust(len(section), b"\0") + data[section.stop :]


def test_the_real_rocminfo_and_detect_see_the_same_card(radeon_owner):
    (radeon_owner.folder / "rocminfo.txt").write_text(radeon_owner.shell("rocminfo"))
    for source in ((), ("--rocminfo", "rocminfo.txt")):
        (gpu,) = json.loads(radeon_owner.rocmenv("detect", "--json", *source))["gpus"]
        assert (gpu["gfx"], gpu["selected"]) == ("gfx1100", True)


def test_setup_on_a_radeon_gives_a_verified_axolotl_with_no_cuda_build(radeon_setup, index):
    versions = {package["name"]: package["version"] for package in radeon_setup["packages"]}
    assert (versions["axolotl"], versions["torch"]) == ("0.19.0", ROCM_STACK)
    assert [name for name in versions if name.startswith("rocm-sdk-device")] == ["rocm-sdk-device-gfx1100"]
    assert "xformers" not in versions
    assert set(index.cuda_downloads()) == set()
    checks = by_id(radeon_setup)
    assert [id for id, check in checks.items() if check["status"] != "passed"] == ["attention-efficient"]
    assert checks["bitsandbytes-library"]["detail"].endswith("loaded libbitsandbytes_rocm715.so, with code for gfx1100")
    assert checks["axolotl-train"]["detail"].startswith("QLoRA with packing: loss")


def test_verification_leaves_the_bytecode_that_training_needs(bitsandbytes):
    for module in ("axolotl/train", "axolotl/cli/main", "transformers/trainer", "torch/_dynamo/eval_frame"):
        path = bitsandbytes.parent / module
        assert (path.parent / "__pycache__" / f"{path.name}.cpython-311.pyc").exists(), module


@pytest.mark.long
def test_without_its_rocm_library_the_bitsandbytes_check_fails_and_says_why(radeon_owner, bitsandbytes):
    with set_aside(list(bitsandbytes.glob("libbitsandbytes_rocm*.so"))):  # all, or the loader takes a neighbour
        check = by_id(json.loads(radeon_owner.rocmenv("doctor", "axolotl", "--json", status=1)))["bitsandbytes-library"]
    assert check["status"] == "failed"
    assert "loaded no native library" in check["detail"]
    assert "No compatible ROCm binary found" in check["detail"]


@pytest.mark.long
def test_without_code_for_the_gpu_the_bitsandbytes_check_fails_and_says_why(radeon_owner, bitsandbytes):
    library = bitsandbytes / "libbitsandbytes_rocm715.so"
    changed = without_code_for(library, "gfx1100")
    with set_aside([library]):
        replace_file(library, changed)
        check = by_id(json.loads(radeon_owner.rocmenv("doctor", "axolotl", "--json", status=1)))["bitsandbytes-library"]
    assert check["status"] == "failed"
    assert "loaded libbitsandbytes_rocm715.so, but it holds no code for gfx1100, only for gfx1010" in check["detail"]


@pytest.mark.long
def test_on_the_cpu_axolotl_train_trains_a_lora_with_falling_loss(index, tmp_path):
    standin.serve(index, f"{standin.TORCH}+cpu")
    user = User(index, tmp_path)
    result = json.loads(user.rocmenv(*SETUP, "--gpu", "cpu", "--venv", "env"))
    assert {check["status"] for check in result["checks"]} == {"passed"}
    assert [name for name in index.cuda_downloads() if not name.startswith("triton-")] == []

    user.rocmenv("run", "env", "--", "python", "-c", TINY_MODEL)
    (tmp_path / "data.jsonl").write_text('{"text": "one two three four five six"}\n' * 32)
    (tmp_path / "lora.yml").write_text(LORA)
    user.rocmenv("run", "env", "--", "axolotl", "train", "lora.yml")
    history = json.loads((tmp_path / "out/checkpoint-8/trainer_state.json").read_text())["log_history"]
    losses = [step["loss"] for step in history if "loss" in step]
    assert len(losses) == 8
    assert all(map(math.isfinite, losses))
    assert 0 < losses[-1] < 0.9 * losses[0]
    assert (tmp_path / "out/adapter_model.safetensors").exists()
