import pytest

from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.load import SHIPPED
from rocmenv.plan.models import StackRequest
from rocmenv.plan.uncatalogued import uncatalogued_stacks

AMD, PYTORCH = "https://stable.repo.amd.com/rocm/whl-next", "https://download.pytorch.org/whl"
HELD = {
    AMD: ["2.16.0+rocm10.3.0", "2.15.0+rocm10.3.0", "2.15.0+rocm10.2.0", "2.13.0+rocm10.2.0", "2.9.0"],
    AMD.replace("stable", "nightly"): ["2.17.0a0+rocm10.4.0a20270102", "2.17.0a0+rocm10.4.0a20270101"],
    f"{PYTORCH}/rocm10.1": ["2.16.0+rocm10.1"],
    f"{PYTORCH}/rocm7.2": ["2.14.2+rocm7.2", "2.14.1+rocm7.2"],
    f"{PYTORCH}/nightly/rocm10.1": ["2.17.0.dev20270102+rocm10.1", "2.17.0.dev20270101+rocm10.1"],
    f"{PYTORCH}/cpu": ["2.16.0+cpu", "2.16.0+cpu.cxx11.abi"],
}


def holdings(url):
    return [(version, ("3.12", "3.13")) for version in HELD.get(url, ())]


@pytest.mark.parametrize(
    ("wishes", "names"),
    [
        ({"rocm": "10.3"}, ["2.15.0+rocm10.3.0", "2.16.0+rocm10.3.0"]),
        ({"torch": "2.16"}, ["2.16.0+rocm10.1", "2.16.0+rocm10.3.0"]),
        ({"torch": "2.14.2"}, ["2.14.2+rocm7.2"]),
        ({"rocm": "10.2", "torch": "2.13"}, ["2.13.0+rocm10.2.0"]),
        ({"rocm": "6.4", "torch": "2.13"}, []),
        ({"torch": "nightly"}, ["2.17.0.dev20270102+rocm10.1", "2.17.0a0+rocm10.4.0a20270102"]),
        ({"torch": "nightly", "rocm": "10.1"}, ["2.17.0.dev20270102+rocm10.1"]),
        ({"torch": "2.17.0.dev20270101"}, ["2.17.0.dev20270101+rocm10.1"]),
    ],
)
def test_the_index_says_what_exists(catalog, wishes, names):
    assert sorted(stack.name for stack in uncatalogued_stacks(catalog, StackRequest(**wishes), holdings)) == names


def test_cpu_torch_beyond_the_catalog(catalog):
    assert [stack.name for stack in uncatalogued_stacks(catalog, StackRequest(torch="2.16"), holdings, cpu=True)] == [
        "2.16.0+cpu"
    ]


@pytest.mark.parametrize("wishes", [{}, {"rocm": "7.2"}, {"torch": "2.13", "rocm": "10"}])
def test_no_index_is_asked_for_what_the_catalog_has(catalog, wishes):
    assert uncatalogued_stacks(catalog, StackRequest(**wishes), pytest.fail) == ()


def test_they_are_planned_like_any_other_and_only_on_request(planner):
    catalog = Catalog((SHIPPED,))
    for torch in ("2.16", "nightly"):
        catalog.stacks += uncatalogued_stacks(catalog, StackRequest(torch=torch), holdings)
    extended = type(planner)(catalog)
    best = extended.best("gfx1031", torch="2.16")
    assert (best.stack.name, best.stack.layout, best.stack.triton) == ("2.16.0+rocm10.3.0", "per-gpu", "triton")
    assert "not in the catalog" in best.warnings[0]
    assert "nightly" in extended.best("gfx1100", torch="nightly").stack.index
    assert not any(each.stack.nightly for each in extended.ranked("gfx1100"))
    assert "torch<2.15" in extended.refusal("gfx1100", "torch<2.15", torch="2.16").summary
