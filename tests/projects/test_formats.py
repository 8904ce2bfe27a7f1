"""Projects as they are published: conda's file, locks, scripts, URLs, and the choice among a folder's lists."""

import subprocess
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st
from packaging.specifiers import SpecifierSet

from rocmenv.base.errors import UsageError
from rocmenv.installables.project import read_folder
from rocmenv.installables.repository import Repository, parse_repository
from rocmenv.installables.request import is_repository, parse_request
from rocmenv.projects import conda, lock_files, python_version, script
from rocmenv.projects.reader import read_requirement_lines
from rocmenv.session import Session
from tests.projects.support import commit, versions

PLAN = ("--gpu", "gfx1100", "--dry-run")
ENVIRONMENT = """\
name: demo
channels: [pytorch]
dependencies:
  - python=3.8.5
  - cudatoolkit=11.8
  - ffmpeg
  - conda-forge::pytorch
  - pip:
      - plain<2
"""


@pytest.mark.pypi
@pytest.mark.parametrize("typed", [("-r", "environment.yml"), (".",)])
def test_a_conda_environment_becomes_a_venv_on_the_nearest_python(run, write, index, typed):
    write("environment.yml", ENVIRONMENT)
    write("setup.cfg", "[metadata]\nname = demo\nversion = 0\n[options]\ninstall_requires = torch\n")
    result = run("setup", *typed, *PLAN)
    assert versions(result)["plain"] == "1.0" and "+rocm" in versions(result)["torch"]
    assert f"Python {result['stack']['python']} is the nearest to environment.yml's 3.8" in str(result["reasons"])
    assert "left out: ffmpeg" in str(result["warnings"]) and index.cuda_downloads() == []


def test_conda_names_are_looked_up_with_their_versions(write, index, context):
    for name, version in (("opencv-python", "4.5.5.64"), ("jq", "0.1"), ("tool", "2.0"), ("mpv", "1.0")):
        index.add(name, version)
    lines = ["opencv=4.5.5", "jq=1.6", "tool=1.0=py39_0", "mpv=1.0=h7b6447c_0", "libpng", "plain=2", "unheard-of"]
    pip = {"pip": ["plain==1.0", "-r file:more.txt"]}
    write("env/more.txt", "wants-torch\n")
    path = write("env/a.yaml", yaml.dump({"dependencies": [*lines, {"sel(win)": "x"}, {"sel(linux)": "numpy"}, pip]}))
    project = read_requirement_lines((), Session(context.catalog, index.sources(), context.reporter), files=[path])
    assert project.recipe.requirements == ("opencv-python==4.5.5.*", "tool", "numpy", "plain==1.0", "wants-torch")
    assert project.warnings[0].endswith("left out: jq, unheard-of.")


@pytest.mark.parametrize(
    ("written", "specifier", "build"),
    [
        ("numpy", "", ""),
        ("numpy=1.26", "==1.26.*", ""),
        ("numpy = 1.26", "==1.26.*", ""),
        ("numpy==1.26.4", "==1.26.4", ""),
        ("numpy 1.26*", "==1.26.*", ""),
        ("numpy 1.26.4 py310_0", "==1.26.4", "py310_0"),
        ("numpy=*=*cuda*", "", "*cuda*"),
        ("conda-forge/label/x::NumPy >= 1.2, <2", ">=1.2,<2", ""),
        ("numpy[version='>=1,<2', build=py*]", ">=1,<2", ""),
        ("numpy 1.24.*|1.26.*", "==1.26.*", ""),
        ("numpy=9e", "", ""),
    ],
)
def test_match_specs(written, specifier, build):
    spec = conda._parse(written, "here")
    assert (spec.name, spec.specifier, spec.build) == ("numpy", specifier, build)


@given(st.text("ab1.*=<>!~,| []':", max_size=30))
def test_any_match_spec_is_a_range_or_is_refused(text):
    try:
        assert isinstance(SpecifierSet(conda._parse(f"name{text}", "here").specifier), SpecifierSet)
    except UsageError as error:
        assert error.summary.startswith("here: ")


TREES = st.recursive(
    st.sampled_from(["pip", "python=3.10", "pytorch", "", "-e", 3.1, None]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(["pip", "sel(linux)", "x"]), inner),
    max_leaves=6,
)


@given(TREES)
def test_any_yaml_gives_entries_or_names_its_line(tree):
    nodes = yaml.compose(yaml.dump([tree]), Loader=yaml.BaseLoader).value
    try:
        assert all(entry.where.startswith("env.yml:") for entry in conda._entries(nodes, "env.yml"))
    except UsageError as error:
        assert error.summary.startswith("env.yml:")


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("formats")


NAMES = st.lists(st.from_regex(r"[a-z][a-z0-9]{0,6}", fullmatch=True), unique=True, max_size=5)
SAVED = st.tuples(st.sampled_from(["\n", "\r\n", " \n"]), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))


def saved(path, lines, how):
    path.write_bytes(how[0].join([*lines, ""]).encode(how[1]))
    return path


@given(NAMES, SAVED, st.sampled_from(["", "#!/usr/bin/env python", '"""Text."""']))
def test_a_script_block_is_read_however_it_is_saved(scratch, names, how, first):
    block = ["# /// script", "# dependencies = [", *(f'#   "{name}",' for name in names), "# ]", "#", "# ///"]
    path = saved(scratch / "run.py", [first, *block, "# a comment", "print(1)"], how)
    assert script.read(path, None).metadata.dependencies == tuple(names)


@given(NAMES, SAVED, st.sampled_from(['source = { registry = "x" }', "markers = { main = \"extra == 'a'\" }"]))
def test_a_lock_gives_its_versions_however_it_is_saved(scratch, names, how, more):
    tables = [line for name in names for line in ("[[package]]", f'name = "{name}"', 'version = "1.2+cu121"', more)]
    path = saved(scratch / "uv.lock", tables or ["package = []"], how)
    assert lock_files.read(path, None).versions == tuple(f"{name}==1.2" for name in names)


@given(st.sampled_from(["3.11", "3.11.4", "cpython-3.11.4-linux-x86_64-gnu", "python3.11", "cpython@3.11"]), SAVED)
def test_python_version_files(scratch, text, how):
    path = saved(scratch / ".python-version", ["# 3.9", text, "3.12"], how)
    assert python_version.read(path, None).python == "==3.11.*"


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("a.py", "# /// script\n# dependencies = []\nprint()\n", "a.py:1: the script block is not closed"),
        ("a.py", "\n# /// script\n# dependencies = [x]\n# ///\n", "line 3"),
        ("a.py", "# /// script\n# ///\n\n# /// script\n# ///\n", "a.py:4: this is a second"),
        ("a.py", "import torch\n", "has no `# /// script` block"),
        ("a.yml", "dependencies:\n\t- numpy\n", "a.yml:2 is not valid YAML"),
        ("a.yml", "learning_rate: 1\n", "not a conda environment"),
        ("a.yml", "dependencies:\n  - numpy; os_name\n", "a.yml:2: 'numpy; os_name' is not a conda package"),
        ("Pipfile", "[packages]\n", "reads no requirements"),
    ],
)
def test_a_wrong_file_is_explained(write, context, name, content, said):
    with pytest.raises(UsageError) as caught:
        read_requirement_lines((), context, files=[write(name, content)])
    assert said in caught.value.summary


def test_a_script_is_translated_with_its_uv_table(write, context):
    block = [
        'requires-python = ">=3.11"',
        'dependencies = ["torch==2.9.1+cu128", "lib"]',
        "[tool.uv.sources]",
        'lib = { git = "https://example.invalid/lib", tag = "v1" }',
    ]
    path = write("run.py", "\n# ".join(["# /// script", *block, "///"]))
    project = read_requirement_lines((), context, files=[path])
    assert project.recipe.requirements == ("torch==2.9.1", "lib @ git+https://example.invalid/lib@v1")
    assert project.release.requires_python == ">=3.11"


@pytest.mark.pypi
def test_a_lock_gives_the_versions_as_far_as_the_stack_allows(run, write):
    write("pyproject.toml", '[project]\nname = "demo"\ndependencies = ["torch", "plain", "numpy", "wants-torch[gpu]"]')
    locked = {"torch": "2.9.1+cu128", "plain": "1.0", "numpy": "0.1", "nvidia-cublas-cu12": "13.0"}
    write("uv.lock", "".join(f'[[package]]\nname = "{name}"\nversion = "{it}"\n' for name, it in locked.items()))
    write(".python-version", "3.11\n")
    result = run("setup", "uv.lock", *PLAN)
    found = versions(result)
    assert found["torch"].startswith("2.9.1+rocm") and found["plain"] == "1.0" and "nvidia-cublas-cu12" not in found
    assert result["stack"]["python"] == "3.11"
    assert "(not 0.1)" in str(result["warnings"]) and "wants-torch 1.0 has no extra [gpu]" in str(result["warnings"])


@pytest.mark.parametrize(
    ("name", "source"),
    [
        ("uv.lock", 'source = { git = "https://example.invalid/lib.git?branch=main#abc123" }'),
        (
            "poetry.lock",
            'source = { type = "git", url = "https://example.invalid/lib.git", resolved_reference = "abc123" }',
        ),
    ],
)
def test_a_lock_gives_the_commit(write, read_project, name, source):
    write(f"app/{name}", f'[[package]]\nname = "lib"\nversion = "1"\n{source}\n')
    project = read_project('[project]\nname = "a"\ndependencies = ["lib[x] @ git+https://example.invalid/lib@main"]')
    assert project.recipe.requirements == ("lib[x] @ git+https://example.invalid/lib.git@abc123",)


@pytest.mark.parametrize(
    ("files", "read", "passed_over"),
    [
        ({"requirements.txt": "a b c", "requirements-rocm.txt": "a b"}, "a b", "requirements.txt"),
        ({"requirements.txt": "a b c", "requirements_amd.txt": "d"}, "d a b c", ""),
        ({"requirements.txt": "a", "requirements_versions.txt": "a==1"}, "a==1", "requirements.txt"),
        ({"requirements/base.txt": "a", "requirements/dev.txt": "b", "requirements/ui.txt": "c"}, "a", "ui.txt"),
        ({"Requirements_All.txt": "a", "requirements-test.txt": "b", "env.yaml": "seed:"}, "a", ""),
        (
            {"requirements.txt": "a", "environment.yml": "dependencies:", "requirements-rocm-windows.txt": "b"},
            "a",
            "environment.yml",
        ),
    ],
)
def test_which_lists_of_a_folder_are_read(write, context, files, read, passed_over):
    for name, lines in files.items():
        write(name, lines.replace(" ", "\n"))
    project = read_folder(Path.cwd(), (), context)
    assert " ".join(project.recipe.requirements) == read
    assert " ".join(path.name for path in project.passed_over) == passed_over


def test_a_list_is_passed_over_in_silence_only_if_it_repeats_the_metadata(write, read_project):
    write("app/requirements.txt", "a\n")
    write("app/requirements-train.txt", "b\n")
    project = read_project('[project]\nname = "demo"\ndependencies = ["a"]')
    assert [path.name for path in project.passed_over] == ["requirements-train.txt"]


def test_extras_are_named_where_only_they_use_the_gpu(read_project):
    text = '[project]\nname = "a"\noptional-dependencies = { worker = ["torch"], ui = ["gradio"], test = ["jax"] }'
    assert read_project(text).warnings == (
        "What uses the GPU is in its extras (worker). To get one, set up 'app[worker]'.",
    )
    assert read_project(text, ["worker"]).warnings == ()


def test_of_several_names_the_one_with_a_profile_leads(write, context):
    listed = write("more.txt")
    request = parse_request(["torch==2.9.1", "plain", "axolotl", "whisper"], ["more.txt"], None, context)
    assert (request.name, request.also) == ("axolotl", ("openai-whisper", "plain", "torch==2.9.1", f"-r {listed}"))


@pytest.mark.pypi
def test_several_names_make_one_environment(run, write):
    result = run("setup", "torch==2.9.1", "plain<2", "wants-xformers", *PLAN)
    found = versions(result)
    assert found["torch"].startswith("2.9.1+rocm") and found["plain"] == "1.0" and "wants-xformers" in found
    assert result["path"] == str(Path(".venv").absolute())


@pytest.mark.parametrize(
    ("typed", "parts"),
    [
        ("github.com/o/app/", {}),
        ("https://www.github.com/o/app?tab=readme-ov-file#install", {}),
        ("git+https://github.com/o/app@fix/a#subdirectory=py", {"ref": "fix/a", "inside": "py"}),
        ("https://github.com/o/app/tree/v1/demo[ui]", {"ref": "v1", "inside": "demo", "extras": "[ui]"}),
        ("git@github.com:o/app.git", {"url": "git@github.com:o/app.git"}),
        ("ssh://git@host/o/app@v1", {"url": "ssh://git@host/o/app", "ref": "v1"}),
    ],
)
def test_addresses(typed, parts):
    assert is_repository(typed) and parse_repository(typed).name == "app"
    assert parse_repository(typed) == Repository(**{"url": "https://github.com/o/app"} | parts)


@given(st.text("ab./@#-%2F", max_size=20))
def test_a_clone_always_lands_in_the_current_folder(tail):
    try:
        name = parse_repository(f"https://github.com/{tail}").name
    except UsageError as error:
        assert error.id == "invalid-repository"
    else:
        assert Path("here", name).parent == Path("here") and not name.startswith((".", "-"))


@pytest.mark.pypi
@pytest.mark.slow
def test_a_url_is_cloned_here_and_the_clone_is_the_users(run, write, tmp_path):
    write(tmp_path / "hub/o/app/requirements.txt", "plain\n")
    commit(tmp_path / "hub/o/app")
    setup = ("setup", "https://github.com/o/app", "--mirror", f"https://github.com={(tmp_path / 'hub').as_uri()}")
    assert versions(run(*setup, *PLAN))["plain"] == "2.0" and not Path("app").exists()
    assert run(*setup, "--gpu", "gfx1100", "--no-verify")["path"] == str(Path("app/.venv").absolute())
    assert subprocess.check_output(["git", "-C", "app", "branch", "--show-current"], text=True) == "main\n"
    write("app/mine.txt", "mine")
    assert run(*setup, "--gpu", "gfx1100", "--no-verify")["action"] == "unchanged"
    assert run("setup", "https://github.com/other/app", *PLAN, exits=2)["error"]["id"] == "folder-exists"
    run("remove", "./app/.venv", "--yes")
    assert Path("app/mine.txt").read_text() == "mine"
