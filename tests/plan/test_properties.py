from itertools import islice

from hypothesis import given
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet

from rocmenv.base.errors import RocmenvError
from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.gpus import Combination, matching, override_target
from rocmenv.catalog.load import SHIPPED
from rocmenv.catalog.rules import RuleAction
from rocmenv.plan.packages import decide

SHIPPED_CATALOG = Catalog((SHIPPED,))
TORCHES = sorted({stack.torch for stack in SHIPPED_CATALOG.stacks})
gpus = st.lists(st.sampled_from(sorted(SHIPPED_CATALOG.targets)), min_size=1, max_size=2, unique=True)
operators = st.sampled_from(["==", ">=", "<", "~="])
torch_pins = st.just("") | st.builds(str.__add__, operators, st.sampled_from([*TORCHES, "0.4.1", "9.0"]))
bitsandbytes_pins = st.builds(str.__add__, operators, st.sampled_from(["0.41.1", "0.49.1", "0.50.0", "0.50.2", "0.60"]))
typed = st.text("0123456789.*+-<>=!~, rocmdevt", max_size=10) | st.text(max_size=5)


@given(gpus, torch_pins, st.none() | bitsandbytes_pins, st.sampled_from(["", "2.17", "2.35", "2.41"]))
def test_every_candidate_keeps_every_rule(planner, targets, torch, bitsandbytes, glibc):
    lines = f"torch{torch}" + (f"|bitsandbytes{bitsandbytes}" if bitsandbytes else "")
    try:
        candidates = list(islice(planner.ranked(" ".join(targets), lines, host={"glibc": glibc}), 30))
    except RocmenvError as error:
        assert error.summary.endswith(".")
        assert error.hint
        return
    assert len({(each.stack.name, each.python) for each in candidates}) == len(candidates) > 0
    assert not candidates[0].override or all(each.override for each in candidates)
    for each in candidates:
        stack = each.stack
        assert stack.torch in SpecifierSet(torch)
        assert each.python in stack.pythons
        assert set(each.kernel_targets) <= set(stack.targets) & set(stack.math_targets)
        assert each.kernel_targets == ((override_target(each.override),) if each.override else tuple(targets))
        assert bool(each.override) != (set(targets) <= set(stack.targets) & set(stack.math_targets))
        assert not bitsandbytes or SpecifierSet(bitsandbytes).contains(each.bitsandbytes.version, prereleases=True)
        now = Combination(
            targets=tuple(targets), torch=stack.torch, rocm=stack.rocm, overridden=bool(each.override), glibc=glibc
        )
        assert all(entry.effect != "exclude" for entry in matching(planner.catalog.known_bad, now).values())


@given(gpus, st.sampled_from(TORCHES))
def test_the_nearest_build_that_an_error_names_really_works(planner, targets, torch):
    try:
        assert planner.best(" ".join(targets), f"torch=={torch}").stack.torch == torch
    except RocmenvError as error:
        if error.id == "no-stack":
            name = error.hint.split("is torch ")[1].split()[0].removesuffix(".")
            assert planner.best(" ".join(targets), torch=name).stack.name == name


@given(typed, typed, st.sampled_from(["", "3.12"]) | typed)
def test_any_option_text_gives_a_plan_or_an_answer(planner, rocm, torch, python):
    try:
        assert planner.best("gfx1100", rocm=rocm, torch=torch, python=python).reasons
    except RocmenvError as error:
        assert error.hint


@given(typed)
def test_a_range_that_the_catalog_accepts_is_a_valid_one(text):
    try:
        RuleAction(action="keep", reason="", constraint=text)
    except ValueError as error:
        assert "version range" in str(error)
    else:
        assert len(SpecifierSet(text)) or not text


def test_no_decision_leads_to_a_package_that_is_itself_replaced(planner):
    for stack in planner.catalog.stacks:
        try:
            candidate = planner.best("" if stack.layout == "cpu" else "gfx90a", torch=stack.name)
        except RocmenvError:
            assert "gfx90a" not in stack.targets
            continue
        decisions = decide(planner.catalog, candidate, ["flash-attn"])
        for decision in decisions.values():
            assert decision.replacement not in decisions or decisions[decision.replacement].action == "keep"
            assert (decision.action == "build") == bool(decision.build)
