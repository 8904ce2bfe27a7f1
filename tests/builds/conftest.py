import json
import sys
import venv

import pytest

from rocmenv.base.results import Reporter
from rocmenv.base.venv import Venv
from rocmenv.builds import toolchain as rocm
from rocmenv.catalog.catalog import Catalog
from rocmenv.cli.main import main
from rocmenv.plan.models import Candidate, Release
from rocmenv.session import Session
from tests.bench.index import BenchIndex
from tests.bench.index_stacks import torch_files
from tests.builds.samples import real_hipcc, write_files


@pytest.fixture(autouse=True)
def no_other_rocm(monkeypatch, tmp_path):
    monkeypatch.setattr(rocm, "SIDE_BY_SIDE", tmp_path / "opt")
    for name in ("ROCM_PATH", "ROCM_HOME", "CMAKE_PREFIX_PATH", "CMAKE_ARGS", "VULKAN_SDK"):
        monkeypatch.delenv(name, raising=False)


def _served(monkeypatch, **options):
    with BenchIndex(**options) as index:
        for name, value in index.environ().items():
            monkeypatch.setenv(name, value)
        yield index
        assert [name for name in index.cuda_downloads() if name.endswith(".whl")] == []


@pytest.fixture
def index(monkeypatch):
    """Its setuptools is real. The other build tools are empty, for builds that never call them."""
    for index in _served(monkeypatch):
        for name in ("psutil", "cmake", "ninja"):
            index.add(name, "3.99")
        yield index


@pytest.fixture
def real_index(monkeypatch):
    yield from _served(monkeypatch, real_pypi=True)


@pytest.fixture
def hipcc():
    return real_hipcc()


@pytest.fixture
def make_venv(tmp_path):
    """Not made by rocmenv. Its torch only says what it is."""

    def make(torch="2.4.0+rocm5.2", hip="5.2.21151", name="env"):
        folder = tmp_path / name
        venv.create(folder, symlinks=True)
        write_files(Venv(folder).site_packages, torch_files(torch, hip=hip))
        return folder

    return make


@pytest.fixture
def rocmenv(capsys):
    """Runs a command with --json, and gives its exit code and its result."""

    def run(command, *args):
        code = main([command, "--json", *map(str, args)])
        captured = capsys.readouterr()
        run.output = captured.out + captured.err
        return code, json.loads(captured.out)

    return run


@pytest.fixture
def context(index):
    return Session(Catalog(), index.sources(), Reporter())


@pytest.fixture
def candidate():
    stacks = {stack.name: stack for stack in Catalog().stacks}

    def make(stack, *targets):
        python = "{}.{}".format(*sys.version_info)
        return Candidate(release=Release(name="app"), stack=stacks[stack], python=python, kernel_targets=targets)

    return make
