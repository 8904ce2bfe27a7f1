"""Each row runs and gives figures. Whether they meet their targets is for a quiet machine to say."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.bench.machines import NO_NAMESPACES, namespaces_work

BENCHMARK = Path(__file__).parents[2] / "scripts/benchmark.py"
FIGURES = {
    "radeon": 2,
    "verified": 1,
    "distant": 1,
    "gigabit": 4,
    "uncapped": 4,
    "dry-run": 1,
    "in-use": 6,
    "second-app": 2,
    "startup": 6,
    "memory": 14,
}
ROWS = [pytest.param(*row, marks=pytest.mark.slow) for row in FIGURES.items()]


def benchmark(*arguments):
    return subprocess.run([sys.executable, BENCHMARK, *arguments], capture_output=True, text=True)


def test_an_unknown_row_is_refused_with_the_choices():
    done = benchmark("fastest")
    assert done.returncode == 2
    assert all(name in done.stderr for name in FIGURES)


@pytest.mark.long
@pytest.mark.pypi
@pytest.mark.timeout(3600)
@pytest.mark.parametrize(("row", "count"), [*ROWS, ("scaling", 2)])
def test_a_row_gives_its_figures(row, count):
    if not namespaces_work():
        pytest.skip(NO_NAMESPACES)
    done = benchmark(row, "--repeat", "1", "--scale", "0.01", "--json")
    figures = json.loads(done.stdout)
    assert [figure["ours"][0].isdigit() for figure in figures] == [True] * count, done.stderr
    assert done.returncode == (not all(figure["met"] for figure in figures))
