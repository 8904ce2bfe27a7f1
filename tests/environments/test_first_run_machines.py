"""`setup pytorch` on AMD's wheels, with a torch that computes, on the machines that a first run meets."""

import signal

import pytest

from rocmenv.catalog.load import SHIPPED
from tests.bench import standin
from tests.bench.cli import PYTHON, Rocmenv
from tests.bench.index import BenchIndex
from tests.bench.machines import FIRST_RUN
from tests.environments.support import needs_namespaces

pytestmark = [
    pytest.mark.pypi,
    needs_namespaces,
    pytest.mark.skipif(PYTHON != standin.PYTHON, reason="the stand-in torch is for Python 3.11"),
]
STACK = f"{standin.TORCH}+rocm10.1.0"


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    """One home folder, so that torch is fetched and unpacked once."""
    with BenchIndex(real_pypi=True) as index:
        standin.serve(index, STACK)
        yield index.environ() | {"HOME": str(tmp_path_factory.mktemp("first-run"))}


@pytest.mark.long
@pytest.mark.parametrize("name", FIRST_RUN)
def test_setup_verifies_with_no_variable_from_the_user(shared, tmp_path, name):
    machine = FIRST_RUN[name]
    options = ("--venv", "env", "--python", PYTHON, "--torch", STACK)
    rocmenv = Rocmenv(tmp_path, shared, machine)
    result = rocmenv.json("setup", "pytorch", *options)
    (seen,) = (check["detail"] for check in result["checks"] if check["id"] == "gpu-visible")
    wanted = [card.gfx for card in machine.cards if card.given and card.gfx == machine.cards[-1].gfx]
    assert result["status"] == "verified"
    assert seen == "torch sees " + ", ".join(f"Stand-in GPU ({gfx})" for gfx in wanted)
    if len(wanted) > 1:
        assert_that_a_check_keeps_to_one_gpu(rocmenv)


def assert_that_a_check_keeps_to_one_gpu(rocmenv):
    count = "import torch; print(torch.cuda.device_count())"
    tiny_model = (SHIPPED / "apps/include/tiny_model.py").read_text()
    python = ("run", "./env", "--", "python", "-c")
    assert rocmenv(*python, tiny_model + count, env={"ROCMENV_DEVICE": "cuda"}).stdout == "1\n"
    # Narrowing only some of the masks is fatal on this stack.
    rocmenv(*python, count, env={"HIP_VISIBLE_DEVICES": "0"}, status=-signal.SIGABRT)
