"""Loading profiles, and the mistakes in them."""

import ast
import codecs
import re
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rocmenv.base.errors import UsageError
from rocmenv.base.results import Check
from rocmenv.catalog.load import SHIPPED
from rocmenv.catalog.profile_schema import Step, When
from rocmenv.catalog.profiles import PLACEHOLDERS, Profiles, load_profile_file
from rocmenv.plan.conditions import ProfileContext, applicable, fill, holds

SHIPPED_APPS = Profiles((SHIPPED,))


@pytest.mark.parametrize("name", SHIPPED_APPS)
def test_a_shipped_profile_is_complete(name, catalog):
    app = SHIPPED_APPS[name]
    assert app.source and app.checks
    assert any(re.search(r"rocmenv (run|start) \$\{env\}", command) for step in app.steps for command in step.commands)
    for check in app.checks:
        ast.parse(check.script, feature_version=(3, 8))
    for file in (file for file in app.files if file.path.endswith(".py")):
        ast.parse(file.content)
    routes = (app, *app.variants)
    assert {recipe for entry in (*routes, *app.installs) for recipe in entry.builds} <= catalog.builds.recipes.keys()
    named = {name for route in routes if route.needs for name in (*route.needs.stacks, *route.needs.prefer_stacks)}
    assert named <= {stack.name for stack in catalog.stacks}


@pytest.mark.parametrize(
    ("typed", "name"),
    [("ComfyUI", "comfyui"), ("LLaMA-Factory", "llama-factory"), ("llama.cpp", "llama-cpp"), ("kohya_ss", "kohya-ss"),
     ("textgen", "text-generation-webui"), ("openai_whisper", "whisper"), ("torch", "pytorch")],
)  # fmt: skip
def test_a_name_is_found_as_its_project_spells_it(typed, name):
    assert SHIPPED_APPS[typed].name == name


@pytest.mark.parametrize(
    ("text", "key"),
    [
        ('pakage = "x"', "pakage"),
        ('package = "x>=1"', "package"),
        ('versions = "1.2"', "versions"),
        ('requirements = "numpy"', "requirements"),
        ('requirements = ["numpy", "a b"]', "requirements[1]"),
        ('without_dependencies = ["numpy"]', "without_dependencies[0]"),
        ('needs.torch = "2.4"', "needs.torch"),
        ('needs.targets = ["RDNA3"]', "needs.targets[0]"),
        ('package = "x"\ncheckout.url = "https://example.invalid/x"', "checkout"),
        ('checkout = { url = "u", requirements = ["../x.txt"] }', "checkout.requirements[0]"),
        ('[[install]]\n[[install]]\nwhen.unless = [{ rocm = "7" }]', "install[1].when.unless[0].rocm"),
        ('[[step]]\ncommands = ["cd ${folder}"]', "step[0].commands[0]"),
        ("[[step]]\notherwise = true", "step[0].otherwise"),
        ('[[file]]\npath = "/etc/x"\ncontent = ""', "file[0].path"),
        ('[[file]]\npath = "${venv}/../x"\ncontent = ""', "file[0].path"),
        ('[[file]]\npath = "${checkout}/x"\ncontent = ""', "file[0].path"),
        ('[[check]]\nid = "a"', "check[0]"),
        ('[[check]]\nid = "a"\nscript = ""\ninclude = ["absent"]', "check[0].include"),
        ('[[variant]]\nname = "a"\nwhy = ""\n[[variant]]\nname = "a"\nwhy = ""', "variant[1]"),
        ('[[setting]]\nkey = "a"\nproblem = "b"', "setting[0]"),
        ('when.gpus = ["gfx1100"]', "when"),
    ],
)
def test_a_mistake_is_reported_by_file_and_key(tmp_path, text, key):
    path = tmp_path / "mine.toml"
    path.write_text(f'summary = "Mine"\n{text}\n')
    with pytest.raises(UsageError) as caught:
        load_profile_file(path)
    assert caught.value.summary.startswith(f"{path}: ")
    assert key in caught.value.summary.removeprefix(str(path))


@pytest.mark.parametrize("saved", [lambda t: codecs.BOM_UTF8 + t.encode(), lambda t: t.encode("utf-16")])
def test_a_profile_saved_on_windows_reads_the_same(tmp_path, saved):
    path, text = tmp_path / "whisper.toml", (SHIPPED / "apps/whisper.toml").read_text()
    path.write_text(text)
    clean = load_profile_file(path)
    path.write_bytes(saved(text.replace("\n", "\r\n")))
    assert load_profile_file(path) == clean


def test_a_users_file_replaces_only_the_keys_that_it_has(tmp_path):
    (tmp_path / "apps").mkdir()
    (tmp_path / "apps/Whisper.toml").write_text('requirements = ["soundfile"]')
    (tmp_path / "apps/broken.toml").write_text("aliases = [")
    app = Profiles((SHIPPED, tmp_path))["openai-whisper"]
    assert (app.requirements, app.checks) == (("soundfile",), SHIPPED_APPS["whisper"].checks)
    assert len(app.read_from) == 2


NOW = ProfileContext(
    targets=("gfx1100", "gfx1036"),
    gpu_count=2,
    torch="2.9.0",
    rocm="6.4",
    stack="2.9.0+rocm6.4",
    packages=frozenset({"flash-attn"}),
    checks=(Check("triton", "passed", "fine"), Check("attention-flash", "not-run", unavailable=True)),
)


@pytest.mark.parametrize(
    ("when", "expected"),
    [
        (When(), True),
        (When(gpus=("gfx9*", "gfx11*")), True),
        (When(gpus=("cpu",)), False),
        (When(gpus=("gfx11*",), rocm=">=7"), False),
        (When(multi_gpu=True, integrated=False), True),
        (When(system_rocm=">=1"), False),
        (When(stacks=("2.9.*",), torch="<2.10"), True),
        (When(installed=("Flash_Attn",)), True),
        (When(passed=("attention-*",)), False),
        (When(lacking=("attention-*",), says={"triton": "f*"}), True),
        (When(unless=(When(rocm="<6"), When(torch=">2"))), False),
    ],
)
def test_conditions(when, expected):
    assert holds(when, NOW) is expected


def test_otherwise_takes_the_first_of_a_run_that_holds():
    no = When(gpus=("cpu",))
    steps = [
        Step(text="a", when=no), Step(text="b", otherwise=True), Step(text="c", otherwise=True),
        Step(text="d"), Step(text="e", when=no, otherwise=True), Step(text="f", otherwise=True), Step(text="g"),
    ]  # fmt: skip
    assert [step.text for step in applicable(steps, NOW)] == ["b", "d", "g"]


def test_every_placeholder_has_a_value():
    assert "$" not in fill(" ".join(f"${{{name}}}" for name in PLACEHOLDERS), NOW)


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0")) | st.just("${env} $(x) 'a"))
def test_a_path_stays_one_word_of_a_command(path):
    assert shlex.split(fill("ls ${venv}/bin", ProfileContext(venv=path, env="e"), shell=True)) == ["ls", f"{path}/bin"]


def test_every_shipped_profile_is_valid():
    from rocmenv.catalog.catalog import Catalog
    from rocmenv.catalog.load import SHIPPED
    from rocmenv.catalog.profiles import validate_profile

    for path in SHIPPED.glob("apps/*.toml"):
        profile = Catalog((SHIPPED,)).profiles[path.stem]
        assert validate_profile(profile, path) is None
