from itertools import islice

import pytest

from rocmenv.base.errors import RocmenvError
from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.load import SHIPPED
from rocmenv.catalog.profile_schema import ProfileLimits
from rocmenv.plan.candidates import rank_candidates
from rocmenv.plan.models import Hardware, Pythons, Release, StackRequest


class Planner:
    """`releases` is a list of them, or one release's requirement lines in a string, separated by "|"."""

    def __init__(self, catalog):
        self.catalog = catalog

    def ranked(self, gpus, releases="torch", *, needs=None, installed=("3.11", "3.12"), fetch=True, host=(), **wishes):
        if isinstance(releases, str):
            releases = [Release(name="app", requires_dist=tuple(releases.split("|")))]
        hardware = Hardware(targets=tuple(gpus.split()), **dict(host))
        pythons = Pythons(installed, fetch)
        return rank_candidates(
            self.catalog, releases, needs or ProfileLimits(), hardware, StackRequest(**wishes), pythons
        )

    def best(self, *args, **options):
        return next(self.ranked(*args, **options))

    def first(self, count, *args, **options):
        return list(islice(self.ranked(*args, **options), count))

    def refusal(self, *args, **options):
        with pytest.raises(RocmenvError) as caught:
            self.best(*args, **options)
        return caught.value


@pytest.fixture(scope="session")
def catalog():
    return Catalog((SHIPPED,))


@pytest.fixture(scope="session")
def planner(catalog):
    return Planner(catalog)


@pytest.fixture
def planner_with(tmp_path):
    """A planner whose catalog has one file of the user's laid over it."""

    def make(filename, text):
        (tmp_path / filename).write_bytes(text if isinstance(text, bytes) else text.encode())
        return Planner(Catalog((SHIPPED, tmp_path)))

    return make


@pytest.fixture(scope="session")
def axolotl():
    """What these releases' metadata on PyPI says of the stack."""
    table = (
        ("0.21.0", ">=3.12", "torch<2.15.0,>=2.13.0", "0.50.2"),
        ("0.19.0", ">=3.10", "torch<=2.13.0,>=2.11.0", "0.50.2"),
        ("0.18.0", ">=3.10", "torch<=2.12.1,>=2.11.0", "0.49.1"),
        ("0.17.0", ">=3.10", "torch>=2.9.1", "0.49.1"),
    )
    return [
        Release(
            name="axolotl",
            version=version,
            requires_python=python,
            requires_dist=(torch, f'bitsandbytes=={bitsandbytes}; sys_platform != "darwin"'),
        )
        for version, python, torch, bitsandbytes in table
    ]
