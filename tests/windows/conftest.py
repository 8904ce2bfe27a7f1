import os

import pytest

from tests.bench.index import BenchIndex
from tests.windows.wine import MISSING, RX_7900_XTX, RealWindows, Wine, rocmenv_for


@pytest.fixture(scope="session")
def wine(tmp_path_factory):
    """Windows with one Radeon. A test that changes the registry or the drive C puts it back."""
    if not (rig := os.environ.get("ROCMENV_TEST_WINE")):
        pytest.skip(MISSING)
    if rig == "native":
        yield RealWindows()
        return
    with Wine(rig, tmp_path_factory.mktemp("wine")) as running:
        running.set_adapters(RX_7900_XTX)
        yield running


@pytest.fixture
def index():
    with BenchIndex(system="windows") as server:
        yield server


@pytest.fixture
def rocmenv(wine, index, tmp_path):
    return rocmenv_for(wine, index, tmp_path)
