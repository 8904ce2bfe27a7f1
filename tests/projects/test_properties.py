"""Seeded properties of the reader, with `packaging` as the judge."""

from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from rocmenv.base.errors import UsageError
from rocmenv.projects.entries import negated
from rocmenv.projects.poetry import specifier
from rocmenv.projects.reader import read_requirement_lines

quick = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
pytestmark = pytest.mark.usefixtures("write")

names = st.lists(st.sampled_from(["Ab", "x9", "Q", "lib"]), min_size=1, max_size=3).flatmap(
    lambda parts: st.sampled_from("-_.").map(lambda joint: joint.join(parts))
)
releases = st.lists(st.integers(0, 12), min_size=2, max_size=3)
versions = releases.map(lambda parts: ".".join(map(str, parts)))
clauses = st.builds(str.__add__, st.sampled_from(["==", ">=", "<", "~=", "!=", "<=", ">"]), versions)
MARKERS = ['python_version < "3.12"', "sys_platform == 'linux'", 'os_name == "nt" or python_version >= "3.11"']
requirements = st.builds(
    "{}{}{}{}".format,
    names,
    st.sampled_from(["", "[a]", "[B_c, a]"]),
    st.lists(clauses, max_size=3).map(",".join),
    st.sampled_from(["", *(f"; {marker}" for marker in MARKERS)]),
)
nvidia_lines = st.builds(
    str.format,
    st.sampled_from(
        [
            "torch=={0}+cu{1}",
            "torchaudio>={0}+cu{1}",
            "xformers=={0}+cu{1}",
            "nvidia-cublas-cu12=={0}",
            "--extra-index-url https://example.org/whl/cu{1}",
            "-f https://example.org/whl/torch-{0}%2Bcu{1}.html",
            "https://example.org/torch-{0}%2Bcu{1}-cp311-cp311-linux_x86_64.whl",
            "k @ https://example.org/k-{0}+cu{1}torch2.5-cp311-cp311-linux_x86_64.whl",
            "k @ https://example.org/cu{1}/k-{0}-cp311-cp311-linux_x86_64.whl",
        ]
    ),
    versions,
    st.sampled_from(["92", "118", "121", "130"]),
)
WORDS = r"""a torch 1.0 == = @ ; [ ] ( ) , ' " # \ - -- -e -r -f --hash= + +cu121 . ./ / ~ % %00 ${ } ${HOME} : * é
    git+ https:// file: #egg= .whl -1-py3-none-any python_version extra in ~= < and"""
PIECES = (*WORDS.split(), *" \n\t\0")


def lines_of(recipe):
    return recipe.requirements + recipe.constraints + recipe.index_urls + recipe.find_links


@quick
@given(requirements)
def test_an_ordinary_requirement_keeps_its_meaning(context, line):
    (text,) = read_requirement_lines([line], context).recipe.requirements
    before, after = Requirement(line), Requirement(text)
    assert (after.name, after.specifier, after.marker) == (
        canonicalize_name(before.name),
        before.specifier,
        before.marker,
    )
    assert after.extras == set(map(canonicalize_name, before.extras))


@quick
@given(st.lists(requirements | nvidia_lines, max_size=6), st.randoms(use_true_random=False))
def test_layout_makes_no_difference(context, lines, random):
    def untidy(line):
        cut = random.randrange(1, len(line) + 1)
        broken = line if line[cut - 1] == " " else line[:cut] + "\\\n" + line[cut:]
        return (
            random.choice(["", "  ", "\t", "\n", "# -r note \\\n"]) + broken + random.choice(["", " ", "\u00a0# -e x"])
        )

    tidy = read_requirement_lines(lines, context)
    assert lines_of(read_requirement_lines(map(untidy, lines), context).recipe) == lines_of(tidy.recipe)


@quick
@given(st.lists(nvidia_lines | requirements, max_size=8))
def test_no_trace_of_cuda_is_left_and_a_second_pass_changes_nothing(context, lines):
    first = read_requirement_lines(lines, context).recipe
    assert not any("cu" in line or "nvidia" in line for line in lines_of(first))
    second = read_requirement_lines(first.requirements, context).recipe
    assert (second.requirements, second.changes) == (first.requirements, ())


@settings(quick, max_examples=600)
@given(st.lists(st.sampled_from(PIECES), max_size=9).map("".join))
def test_any_text_is_refused_or_gives_plain_lines(context, text):
    try:
        project = read_requirement_lines([text], context, base=Path.cwd())
    except UsageError as error:
        assert error.summary and error.hint
    else:
        assert all(line[0].isalnum() and line.isprintable() and " -" not in line for line in lines_of(project.recipe))
        assert all(map(Requirement, project.release.requires_dist))


@given(st.sampled_from(MARKERS), st.integers(8, 15))
def test_a_negated_marker_holds_where_the_marker_does_not(marker, minor):
    python = {"python_version": f"3.{minor}"}
    assert Marker(negated(marker)).evaluate(python) != Marker(marker).evaluate(python)


@given(releases.filter(any), releases)
def test_poetry_s_caret_keeps_the_first_part_that_is_not_zero(floor, other):
    kept = next(at for at, part in enumerate(floor) if part) + 1
    padded_floor, padded = ([*parts, 0][:3] for parts in (floor, other))
    allowed = SpecifierSet(specifier("^" + ".".join(map(str, floor)))).contains(".".join(map(str, other)))
    assert allowed == (padded >= padded_floor and padded[:kept] == padded_floor[:kept])
