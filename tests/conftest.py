"""Every test gets an empty home folder, and none of this machine's pip, uv or GPU settings.

A test fails if it makes a request to anything but loopback and the package index.
"""

import os
import re
import shutil
from pathlib import Path

import pytest
from hypothesis import settings

from tests.bench.captures import NO_CAPTURES, NO_HISTORY
from tests.bench.cli import Rocmenv
from tests.bench.index import BenchIndex
from tests.bench.index_upstream import upstream_hosts
from tests.bench.proxy import RefusingProxy

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")

os.environ.setdefault("PYENV_ROOT", str(Path.home() / ".pyenv"))
os.environ.update(
    UV_PYTHON_DOWNLOADS="never",
    AXOLOTL_DO_NOT_TRACK="1",
    DO_NOT_TRACK="1",
    HF_HUB_DISABLE_TELEMETRY="1",
    WANDB_MODE="disabled",
    PIP_DISABLE_PIP_VERSION_CHECK="1",
)
_PROXY = RefusingProxy()
os.environ.update(_PROXY.environ(upstream_hosts()))
_PERSONAL = re.compile(
    r"ROCMENV_(?!TEST_)|XDG_|VIRTUAL_ENV$|CONDA_PREFIX$|HSA_|\w+_VISIBLE_DEVICES$|SLURM_"
    r"|(PIP|UV)_(FIND_LINKS|(BUILD_)?CONSTRAINT|EXTRA_INDEX_URL|INDEX|CONFIG_FILE)$"
)


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("home")
    for name in filter(_PERSONAL.match, list(os.environ)):
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(folder))
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    yield folder
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture
def index():
    with BenchIndex() as server:
        yield server


@pytest.fixture
def rocmenv(index, tmp_path):
    (tmp_path / "work").mkdir()
    return Rocmenv(tmp_path / "work", index.environ())


@pytest.fixture
def proxy():
    """A test that expects a refusal calls `proxy.take()`."""
    return _PROXY


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if strays := dict.fromkeys(_PROXY.take()):
        complaint = f"Requests to neither loopback nor the package index were refused: {', '.join(strays)}"
        report.outcome, report.longrepr = "failed", f"{complaint}\n{report.longreprtext}"
    return report


def pytest_sessionfinish(session):
    skipped = session.config.pluginmanager.get_plugin("terminalreporter").stats.get("skipped", ())
    unexcused = [each for each in skipped if not any(why in each.longreprtext for why in (NO_CAPTURES, NO_HISTORY))]
    if os.environ.get("ROCMENV_TEST_NO_SKIPS") and unexcused:
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
