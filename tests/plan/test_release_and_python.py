import itertools

import pytest

from rocmenv.base.errors import NetworkError
from rocmenv.catalog.profile_schema import ProfileLimits
from rocmenv.plan.candidates import MAX_RELEASES
from rocmenv.plan.models import Release


def app(*lines, version="1.0", **fields):
    return Release(name="app", version=version, requires_dist=lines, **fields)


def test_an_older_release_is_taken_with_the_reason(planner, axolotl):
    best = planner.best("gfx1100", axolotl, python="3.11")
    assert best.release.version == "0.19.0"
    assert "axolotl 0.21.0" in best.reasons[0].text
    assert "needs Python >=3.12" in best.reasons[0].text


def test_older_metadata_is_not_read_until_it_is_needed(planner, axolotl):
    releases = iter(axolotl)
    planner.first(8, "gfx1100", releases)
    assert next(releases).version == "0.19.0"


def test_an_older_release_gets_its_turn_within_a_dozen_tries(planner, axolotl):
    ninth = planner.first(12, "gfx1100", axolotl)[8]
    assert ninth.release.version == "0.19.0"
    assert "0.21.0 did not work" in ninth.reasons[0].text


def test_the_search_for_an_older_release_ends(planner):
    count = itertools.count()
    assert planner.refusal("gfx1100", (app("torch==0.4", version=str(n)) for n in count)).id == "no-stack"
    assert next(count) == MAX_RELEASES


def test_a_release_without_metadata_is_not_taken_for_one_without_needs(planner):
    assert planner.refusal("gfx906", [app("torch>=2.13"), app(version="0.0.1")]).id == "no-stack"


@pytest.mark.parametrize(
    ("installed", "requires", "python", "words"),
    [
        (("3.10", "3.11", "3.12", "3.13"), "", "3.12", "is installed"),
        (("3.10",), "", "3.10", "is installed"),
        (("3.10", "3.13"), ">=3.11", "3.13", "is installed"),
        (("3.10",), ">=3.10.11", "3.10", "is installed"),
        (("3.11",), ">=3.12", "3.12", "fetched"),
        (("3.9",), "", "3.12", "fetched"),
        (("3.11",), "three", "3.11", "is installed"),
    ],
)
def test_an_installed_python_comes_first(planner, installed, requires, python, words):
    best = planner.best("gfx1100", [app("torch", requires_python=requires)], installed=installed)
    assert (best.python, best.stack.name) == (python, "2.14.0+rocm10.2.0")
    assert words in best.reasons[1].text


def test_without_the_python_it_stops_and_names_the_release_that_works(planner, axolotl):
    error = planner.refusal("gfx1100", axolotl, installed=("3.11",), fetch=False)
    assert error.id == "python-unavailable"
    assert "Install Python 3.12" in error.hint
    assert "axolotl==0.19.0" in error.hint


def test_a_failing_index_does_not_hide_that_answer(planner, axolotl):
    def releases():
        yield axolotl[0]
        raise NetworkError("network", "No answer.")

    assert planner.refusal("gfx1100", releases(), installed=("3.11",), fetch=False).id == "python-unavailable"


def test_where_nothing_can_be_fetched_the_stack_follows_the_installed_python(planner):
    assert planner.best("gfx1100", installed=("3.9.2",), fetch=False).stack.name == "2.8.0+rocm6.4"
    release = app("torch", requires_python=">=3.10.11")
    assert planner.refusal("gfx1100", [release], installed=("3.10.4",), fetch=False).id == "python-unavailable"


@pytest.mark.parametrize(
    ("typed", "python"), [("3.10", "3.10"), ("python3.13", "3.13"), ("3.11.9", "3.11"), ("3.14t", "3.14t")]
)
def test_the_python_option(planner, typed, python):
    assert {each.python for each in planner.first(5, "gfx1100", python=typed)} == {python}


def test_a_python_that_nothing_serves(planner, axolotl):
    assert "--python 3.12" in planner.refusal("gfx1100", axolotl[:1], python="3.11").hint
    assert "torch has no such build" in planner.refusal("gfx1100", "torch==2.3.1", python="3.13").summary
    error = planner.refusal("gfx1100", "torch==2.3.1", needs=ProfileLimits(python=">=3.13"))
    assert (error.id, "have 3.8, 3.9, 3.10, 3.11, 3.12" in error.summary) == ("no-python", True)


def test_markers_tie_torch_to_the_python(planner):
    lines = "torch==2.4.1; python_version < '3.12'|torch==2.9.1; python_version >= '3.12'"
    for each in planner.ranked("gfx1100", lines):
        assert each.stack.torch == ("2.4.1" if each.python in ("3.8", "3.9", "3.10", "3.11") else "2.9.1")


@pytest.mark.parametrize(("extras", "torch"), [((), "2.14.0"), (("old_gpu",), "2.6.0"), (("all",), "2.6.0")])
def test_extras_count_when_they_are_asked_for(planner, extras, torch):
    release = app(
        "torch", "not a requirement", "torch<2.7; extra == 'old-gpu'", "app[old-gpu]; extra == 'all'", extras=extras
    )
    assert planner.best("gfx1100", [release]).stack.torch == torch
