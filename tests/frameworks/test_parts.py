"""The catalog's builds, the planner's choice among stacks, and the hook that loads libraries."""

import ast
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from packaging.requirements import Requirement

from rocmenv.base.errors import RocmenvError, UsageError
from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.load import SHIPPED, SHIPPED_FOR
from rocmenv.catalog.profile_schema import ProfileLimits
from rocmenv.plan.candidates import rank_candidates
from rocmenv.plan.frameworks import offers, unserved, why_no_offer
from rocmenv.plan.models import Hardware, Pythons, Release, StackRequest

CATALOG = Catalog((SHIPPED,))
NAMES = list(CATALOG.frameworks.entries)


def ranked(target, *lines, catalog=CATALOG, torch=True, **wishes):
    release, pythons = Release(name="app", requires_dist=lines), Pythons(("3.10.13", "3.11.7", "3.12.1"), False)
    hardware, request = Hardware(targets=(target,)), StackRequest(**wishes)
    return rank_candidates(catalog, [release], ProfileLimits(), hardware, request, pythons, torch=torch)


@pytest.mark.parametrize("name", NAMES)
def test_each_check_runs_on_the_oldest_python(name):
    tree = ast.parse(CATALOG.frameworks.check_file(name).read_text(), feature_version=(3, 8))
    assert "check" in {node.name for node in tree.body if isinstance(node, ast.FunctionDef)}


@settings(max_examples=8)
@given(
    st.sampled_from(["gfx942", "gfx1031", "gfx1100"]),
    st.sampled_from(["jax", "jax==0.10.2", "tensorflow<2.20", "onnxruntime-gpu", "ctranslate2", "cupy-cuda12x"]),
)
def test_no_stack_serves_a_framework_that_the_first_does_not(target, line):
    missing = [
        unserved(CATALOG, each, [Requirement(line)]) for each in ranked(target, line, "torch>=2.12", python="3.12")
    ]
    assert missing[0] == min(missing)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("wishes", [{"rocm": "6.4"}, {"python": "3.10"}], ids=["rocm", "python"])
def test_the_option_that_a_note_names_has_a_build(name, wishes):
    made = next(ranked("gfx1100", **wishes))
    if not offers(CATALOG, name, made):
        option, value = why_no_offer(CATALOG, name, made).split("`")[1].split()
        made = next(ranked("gfx1100", **wishes | {option.removeprefix("--"): value}))
    assert offers(CATALOG, name, made)


def test_on_windows_only_ctranslate2_has_a_build():
    catalog = Catalog(SHIPPED_FOR["windows"])
    made = next(ranked("gfx1100", catalog=catalog))
    assert [name for name in NAMES if offers(catalog, name, made)] == ["ctranslate2"]
    assert offers(catalog, "ctranslate2", made)[0].build.archive.endswith("-Windows.zip")
    assert not offers(CATALOG, "jax", replace(made, stack=replace(made.stack, system="windows")))


def test_a_hint_names_no_torch_where_none_is_installed():
    with pytest.raises(RocmenvError) as refused:
        next(ranked("gfx1201", rocm="5.7", torch=False))
    assert "--rocm" in refused.value.hint and "--torch" not in refused.value.hint


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('[build.jax-rocm10]\nversions = { "0.13.0" = "3.12" }', "not a range"),
        ('[build.mine]\nlike = "cupy"\nframework = "paddle"', '"paddle" is not defined'),
        ('[framework.paddle]\ntitle = "Paddle"\npackages = ["paddle"]\nasked_by = []', "It has no check"),
    ],
)
def test_a_mistake_in_the_users_file_is_named(tmp_path, text, said):
    (tmp_path / "frameworks.toml").write_text(text)
    with pytest.raises(UsageError, match=said):
        Catalog((SHIPPED, tmp_path)).frameworks  # noqa: B018


def test_libraries_are_loaded_before_the_import_that_needs_them(tmp_path):
    site = tmp_path / "a [venv]" / "site-packages"
    (lib := site / "sdk").mkdir(parents=True)
    for name, source, needs in (
        ("libz1.so.1", "int z(void) { return 7; }", ()),
        ("liba1.so.1", "int z(void); int a(void) { return z(); }", ("-l:libz1.so.1",)),
        ("user.so", "int a(void); int use(void) { return a(); }", ("-l:liba1.so.1",)),
    ):
        link = ["-shared", "-fPIC", f"-Wl,-soname,{name}", "-o", lib / name, f"-L{lib}", *needs]
        subprocess.run(["gcc", "-xc", "-", *link], input=source, text=True, check=True)
    (lib / "libbroken.so").write_text("")
    (site / "user.py").write_text(
        f"import ctypes, os\nprint(ctypes.CDLL({str(lib / 'user.so')!r}).use(), os.environ['SDK'])"
    )
    start = f"import sys; from rocmenv.environment.preload import Preloads; sys.path.append({str(site)!r}); "
    hook = "sys.meta_path.insert(0, Preloads({'user': (('sdk/lib*',), {'SDK': 'sdk'})})); "

    def run(code):
        return subprocess.run([sys.executable, "-c", start + code], capture_output=True, text=True)

    assert "liba1.so.1: cannot open" in run("import user").stderr
    assert run(hook + "import user").stdout == f"7 {lib}\n"
