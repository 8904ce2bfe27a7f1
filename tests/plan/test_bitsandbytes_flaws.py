"""The planner against the libraries that are known to give a wrong 4-bit product."""

import re
from itertools import islice

import pytest
from hypothesis import given
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet

from rocmenv.base.errors import RocmenvError
from rocmenv.catalog.profile_schema import ProfileLimits
from rocmenv.plan.bitsandbytes import loader_choice

GPUS = ["gfx906", "gfx90a", "gfx942", "gfx1030", "gfx1031", "gfx1100", "gfx1103", "gfx1151", "gfx1201"]
TORCHES = ["", "<2.6", "==2.7.1", "==2.9.1", "==2.10.0", "==2.11.0", "<2.12", "==2.13.0"]
PINS = [None, "", "==0.49.2", "==0.50.1", "==0.50.2", "==0.51.0", ">=0.50.2", "<0.51"]


def is_wrong(version, library, targets):
    """The measured table, kept apart from the catalog that it tests."""
    number = (re.findall(r"rocm(\d+)", library) or [""])[0]
    on_rdna3 = any(target.startswith("gfx11") for target in targets)
    return (
        version.startswith("0.49.")
        or (version.startswith("0.50.") and number.startswith("6"))
        or (version == "0.51.0" and on_rdna3 and number in ("63", "64", "70", "71"))
    )


def could_be_installed(catalog, candidate):
    """Each release and library that the route allows, now or in a later pip install."""
    route, data = candidate.bitsandbytes, catalog.bitsandbytes
    if route.kind == "wheel" or not route.version.startswith("0.50."):  # the recipe patches 0.50
        yield route.version, route.library
    for version in SpecifierSet(route.constraint).filter(data.wheels) if route.kind == "wheel" else ():
        shipped = [f"libbitsandbytes_rocm{hip.replace('.', '')}.so" for hip in data.wheels[version].libraries]
        yield version, loader_choice(data, version, candidate.stack.hip, shipped) or ""


@pytest.mark.long
@given(
    st.lists(st.sampled_from(GPUS), min_size=1, max_size=2, unique=True),
    st.sampled_from(TORCHES),
    st.sampled_from(PINS),
    st.sampled_from(["auto", "auto", "wheel", "source"]),
)
def test_a_flawed_library_is_picked_only_by_force_and_with_a_warning(planner, gpus, torch, pin, choice):
    lines = f"torch{torch}" + ("" if pin is None else f"|bitsandbytes{pin}")
    try:
        candidates = list(islice(planner.ranked(" ".join(gpus), lines, bitsandbytes=choice), 20))
    except RocmenvError as error:
        assert error.hint
        return
    for each in (each for each in candidates if each.bitsandbytes):
        if any(is_wrong(*library, each.kernel_targets) for library in could_be_installed(planner.catalog, each)):
            assert choice == "wheel"
            assert any("Check what bitsandbytes" in warning for warning in each.warnings)


@pytest.mark.parametrize(
    ("gpu", "lines", "rocm", "kind", "version"),
    [
        ("gfx1100", "torch==2.10.0|bitsandbytes", "7.1", "wheel", "0.50.2"),
        ("gfx1201", "torch==2.10.0|bitsandbytes", "7.1", "wheel", "0.51.0"),
        ("gfx90a", "torch==2.9.1|bitsandbytes", "6.4", "wheel", "0.51.0"),
        ("gfx1100", "torch<2.11|bitsandbytes<0.51", "7.1", "wheel", "0.50.2"),
        ("gfx1100", "torch<2.10|bitsandbytes", "6.4", "source", "0.50.1"),
        ("gfx1100", "torch<2.10|bitsandbytes>=0.50.2", "6.4", "source", "0.50.2"),
        ("gfx1100", "torch<2.6|bitsandbytes", "6.2", "rocm_enabled", "0.43.2.dev0"),
    ],
)
def test_another_release_stack_or_build_avoids_it(planner, gpu, lines, rocm, kind, version):
    best = planner.best(gpu, lines)
    assert (best.stack.rocm, best.bitsandbytes.kind, best.bitsandbytes.version) == (rocm, kind, version)


def test_where_nothing_avoids_it_the_error_says_what_would(planner):
    error = planner.refusal("gfx1100", "torch==2.6.0|bitsandbytes")
    assert "libbitsandbytes_rocm64.so" in error.summary
    assert planner.best("gfx1100", "bitsandbytes", torch=re.search(r"wheel is (\S+)\.", error.hint)[1]).warnings == ()


def test_a_sound_wheel_beats_a_tested_stack_that_needs_the_systems_compiler(planner):
    needs = ProfileLimits(prefer_stacks=("2.7.1+rocm6.3",))
    assert planner.best("gfx1100", "bitsandbytes", needs=needs).bitsandbytes.kind == "wheel"
    assert planner.best("gfx90a", "bitsandbytes", needs=needs).stack.name == "2.7.1+rocm6.3"


def test_a_forced_route_still_prefers_a_sound_stack(planner):
    best = planner.best("gfx1100", "torch<2.11|bitsandbytes==0.50.2", bitsandbytes="wheel", rocm="6.4-7.0")
    assert (best.stack.rocm, best.warnings) == ("7.0", ())


def test_a_users_flaw_on_a_whole_wheel_still_counts(planner_with):
    planner = planner_with("bitsandbytes.toml", '[wheel."0.51.0"]\nflaw = "it hangs"\n[wheel."0.49.2"]\nflaw = ""\n')
    assert planner.best("gfx1100", "bitsandbytes").bitsandbytes.version == "0.50.2"
    assert planner.best("gfx1100", "bitsandbytes==0.49.2").bitsandbytes.kind == "wheel"
