"""What stays on the CPU or loses a feature is said last, and in the JSON."""

import zipfile

import pytest

from rocmenv.contents.distributions import read_distributions
from rocmenv.contents.nvcc import extension_gate, seeks_nvcc
from tests.bench.wheels import Package
from tests.install.test_failures import repository

JIT = """import shutil
_C = None
if shutil.which("nvcc"):
    from torch.utils.cpp_extension import load
"""
GATED = """from setuptools import setup
CUDA_HOME = CUDAExtension = None  # as torch.utils.cpp_extension gives the first on ROCm
setup(name="demo", version="0", py_modules=[], ext_modules=[CUDAExtension("demo._C", ["op.cu"])] if CUDA_HOME else [])
"""


def notes(result):
    return {note["package"]: note["text"] for note in result["notes"]}


@pytest.mark.long
def test_notes_are_planned_found_and_kept(rocmenv, index):
    index.add("gsplat", "1.4.0", ["torch"])
    index.add("splatter", requires=["torch"], files={"splatter/__init__.py": JIT})
    (rocmenv.cwd / "requirements.txt").write_text("gsplat\nwants-xformers\nwants-nvidia\nspconv-cu118\nsplatter\n")
    setup = ("setup", "-r", "requirements.txt", "--no-verify", "--gpu", "gfx1100")
    planned = notes(rocmenv.json(*setup, "--dry-run"))
    assert planned.keys() == {"gsplat", "xformers", "spconv-cu118"}
    assert "You lose its rasterizer" in planned["gsplat"] and "You lose memory_efficient" in planned["xformers"]

    last_lines = rocmenv(*setup).stdout.partition("is ready")[2]
    found = notes(rocmenv.json(*setup))  # with nothing to do
    assert found == planned | {"splatter": found["splatter"]} and "splatter/__init__.py" in found["splatter"]
    assert all(f"note: {name}: {text}" in last_lines for name, text in found.items())
    for added in ("plain", "wants-triton"):  # without a whole resolution, and with one
        assert notes(rocmenv.json("add", added, "--no-verify")) == found


@pytest.mark.slow
def test_a_note_goes_with_its_package(rocmenv, index):
    index.add("splatter", files={"splatter/__init__.py": JIT})
    rocmenv.setup("plain", "--venv", ".venv")
    assert notes(rocmenv.json("add", "splatter", "--no-verify")).keys() == {"splatter"}
    assert rocmenv.json("uninstall", "splatter", "--no-verify", "--yes")["notes"] == []


@pytest.mark.slow
@pytest.mark.pypi
@pytest.mark.parametrize("kind", ["folder", "sdist", "git"])
def test_a_skipped_extension_is_said(rocmenv, index, tmp_path, kind):
    line = "demo"
    if kind == "sdist":
        index.add_sdist("demo", before_setup="CUDA_HOME = None\nif CUDA_HOME:\n    CUDAExtension('a', [])")
    else:
        (tmp_path / "demo").mkdir()
        (tmp_path / "demo/setup.py").write_text(GATED)
        line = f"-e {tmp_path}/demo" if kind == "folder" else f"demo @ git+{repository(tmp_path / 'demo', 'demo')}"
    (rocmenv.cwd / "requirements.txt").write_text(f"torch\n{line}\n")
    if kind != "git":  # uv asks a repository with static metadata for no more than that
        assert "ROCm has no CUDA_HOME" in notes(rocmenv.setup("-r", "requirements.txt", "--dry-run"))["demo"]
    assert "ROCm has no CUDA_HOME" in notes(rocmenv.setup("-r", "requirements.txt"))["demo"]


@pytest.mark.parametrize(
    ("script", "gate"),
    [
        (GATED, "CUDA_HOME"),
        ("if torch.cuda.is_available() and CUDA_HOME is not None:\n    extension = CUDAExtension", "CUDA_HOME"),
        ('if shutil.which("nvcc"):\n    modules = [CUDAExtension("a", [])]', "nvcc"),
        ("if CUDA_HOME or ROCM_HOME:\n    extension = CUDAExtension", ""),
        ("if CUDA_HOME:\n    print(1)\nmodules = [CUDAExtension('a', [CUDA_HOME])]", ""),
        ("print CUDAExtension(", ""),
    ],
)
def test_the_gate_of_an_extension(tmp_path, script, gate):
    (tmp_path / "setup.py").write_text(script)
    assert extension_gate(tmp_path) == gate


@pytest.mark.parametrize(
    ("files", "is_found"),
    [
        ({"p/jit.py": JIT}, True),
        ({"p/jit.py": 'call(["nvcc"], stdout=DEVNULL)', "p/op.cu": ""}, True),
        ({"p/jit.py": 'os.path.join(home, "bin", "nvcc")', "p/op.cu": ""}, True),
        ({"p/jit.py": JIT + "elif torch.version.hip: pass"}, False),
        ({"p/collect_env.py": JIT}, False),
        ({"p/report.py": 'run(["nvcc", "--version"])'}, False),
        ({"p/jit.py": 'load(extra_cuda_cflags={"nvcc": []})  # nvcc is optional', "p/op.cu": ""}, False),
    ],
)
def test_what_counts_as_looking_for_nvcc(tmp_path, files, is_found):
    zipfile.ZipFile(Package("p", files=files).save(tmp_path)).extractall(tmp_path)
    (found,) = read_distributions(tmp_path)
    assert bool(seeks_nvcc(found)) == is_found
