"""Setup's checks on Windows, with PyPI's Windows torch standing in for ROCm's. It computes on the CPU."""

from dataclasses import replace
from email.parser import BytesHeaderParser
from pathlib import Path

import pytest

from tests.bench import standin
from tests.bench.index import BenchIndex
from tests.bench.index_stacks import rocm_files, torch_requirements, wheels_of
from tests.bench.index_upstream import forwarded
from tests.bench.standin.repack import kept, repack
from tests.bench.standin.wheels import rocm_version
from tests.windows.wine import PYTHON, rocmenv_for

pytestmark = [pytest.mark.wine, pytest.mark.slow, pytest.mark.pypi, pytest.mark.timeout(1800)]

STACK = f"{standin.TORCH}+rocm10.0.0"
UNUSED = ("torch/include/", "torch/bin/", "torch/share/")


def torch_wheel(stack):
    source = forwarded("torch", "windows")[f"torch-{stack.torch}-cp312-cp312-win_amd64.whl"]
    needs = BytesHeaderParser().parsebytes(source.metadata()).get_all("Requires-Dist")
    listed = next(package for package in wheels_of(stack, PYTHON) if package.name == "torch")
    listed = replace(listed, requires=[*needs, *torch_requirements(stack)])
    own = Path(standin.__file__).parent
    added = {f"torch/_standin/{name}": (own / name).read_bytes() for name in ("runtime.py", "faults.py")}
    changes = {name: lambda _, content=content: content for name, content in (added | rocm_files(stack)).items()}
    changes["torch/__init__.py"] = lambda old: old + b"\nimport torch._standin.runtime\n"
    changes["torch/version.py"] = lambda old: rocm_version(old.decode(), stack)

    def make(folder):
        with source.open() as wheel:
            repack(wheel, folder, listed, changes=changes, leave_out=UNUSED)

    return next(kept("torch-windows", (added, listed, UNUSED), make).glob("*.whl"))


def test_setup_verifies_an_environment_for_the_planted_gpu(wine, tmp_path):
    with BenchIndex(system="windows", real_pypi=True) as index:
        index.publish(torch_wheel(index.stack(STACK)), STACK)
        rocmenv = rocmenv_for(wine, index, tmp_path)
        (rocmenv.cwd / "requirements.txt").write_text("torch\n")
        arguments = ("-r", "requirements.txt", "--venv", r"C:\verified", "--torch", STACK, "--python", PYTHON)
        result = rocmenv.json("setup", *arguments, env={"STANDIN_GPUS": "gfx1100"})
    assert (result["status"], result["gpus"]) == ("verified", ["gfx1100"])
    assert len([check for check in result["checks"] if check["status"] == "passed"]) >= 5
