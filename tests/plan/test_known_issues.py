"""The known issues of AMD's release notes."""

import pytest

from rocmenv.plan.candidates import next_stack

CASES = [
    ("gfx1201", {}, ("7.14", "7.14.1", "10.0", "10.0.0")),
    ("gfx950", {"gpu_count": 8}, ("10.1.0",)),
    ("gfx1151", {"wsl": True}, ("10.2.0",)),
    ("gfx1103", {"wsl": True}, ("10.2.0",)),
]


@pytest.mark.parametrize("lines", ["torch", "torch>=2.13,<2.15", "torch==2.13.0", "torch==2.14.1"])
@pytest.mark.parametrize(("gpu", "host", "bad"), CASES)
def test_a_stack_with_a_known_issue_is_neither_picked_nor_offered(planner, gpu, host, bad, lines):
    candidates = list(planner.ranked(gpu, lines, host=host))
    assert not {each.stack.rocm for each in candidates} & set(bad)
    assert not [rocm for rocm in bad if f"--rocm {rocm} " in next_stack(candidates[0], candidates)]


def test_the_issue_holds_only_where_amd_says(planner):
    assert planner.best("gfx1151").stack.name == "2.14.0+rocm10.2.0"
    assert planner.best("gfx1100", host={"wsl": True}).stack.name == "2.14.0+rocm10.2.0"
    assert planner.best("gfx1151", host={"wsl": True}).stack.name == "2.14.0+rocm10.1.0"
    assert planner.best("gfx950", "torch==2.13.0").stack.rocm == "10.1.0"


def test_one_with_a_workaround_can_be_asked_for(planner):
    best = planner.best("gfx1201", rocm="10.0.0")
    assert best.stack.rocm == "10.0.0"
    assert "TORCH_BLAS_PREFER_HIPBLASLT=0" in best.warnings[0]
