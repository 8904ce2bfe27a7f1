"""A real Jupyter kernel, from PyPI."""

from tests.bench.cli import Rocmenv
from tests.bench.index import BenchIndex
from tests.environments.support import add, output

CELL = """
from jupyter_client.manager import start_new_kernel

manager, client = start_new_kernel(kernel_name="mine", startup_timeout=120)
try:
    client.execute_interactive("import later, sys; print(later.__version__, sys.prefix)", timeout=120)
finally:
    manager.shutdown_kernel(now=True)
"""


def test_a_kernel_registered_once_imports_a_package_after_two_more_changes(tmp_path):
    with BenchIndex(real_pypi=True) as index:
        rocmenv, python = Rocmenv(tmp_path, index.environ()), tmp_path / ".venv/bin/python"
        (tmp_path / "requirements.txt").write_text("ipykernel\njupyter_client\n")
        rocmenv.setup("-r", "requirements.txt")
        output(python, "-m", "ipykernel", "install", "--user", "--name", "mine")
        for version in ("1.0", "2.0"):
            index.add("later", version)
            add(rocmenv, f"later=={version}")
    assert output(python, "-c", CELL).split() == ["2.0", str(tmp_path / ".venv")]
