import contextlib
import os
import time
from pathlib import Path

import pytest

from rocmenv.base.errors import UsageError
from rocmenv.plan.models import LocalProject
from rocmenv.projects import reader
from rocmenv.projects.reader import read_requirement_lines

PACKAGE = '[project]\nname = "{}"\ndependencies = [{}]\noptional-dependencies.x = ["scipy"]\n[build-system]'


def test_a_nested_file_is_found_from_the_file_that_names_it(read, write):
    base = write("more/base.txt", "-r deep/a b.txt\n-c pins.txt\nnumpy")
    deep = write("more/deep/a b.txt", "torch==2.5.1+cu121".encode("utf-16"))
    pins = write("more/pins.txt", "numpy<2\n-r further.txt")
    further = write("more/further.txt", "scipy<2")
    write("pins.txt", "wrong")
    project = read("--requirement more\\base.txt")
    assert project.recipe.requirements == ("torch==2.5.1", "numpy")
    assert project.recipe.constraints == ("numpy<2", "scipy<2")
    assert project.inputs[1:] == (base, deep, pins, further)
    assert project.recipe.changes[0].required_by == ("more/deep/a b.txt:1",)


def test_a_constraint_on_torch_reaches_the_planner_and_installs_nothing(read, write):
    write("pins.txt", "torch==2.5.1+cu121\nnumpy<2")
    project = read("-c pins.txt")
    assert (project.release.requires_dist, project.recipe.requirements) == (("torch==2.5.1",), ())


def test_files_that_name_each_other_are_read_once(read, write):
    write("other.txt", "-r requirements.txt\n-r other.txt\nb")
    assert read("a\n-r other.txt\n-r other.txt").recipe.requirements == ("a", "b")


def test_an_editable_folder_brings_its_own_dependencies_translated(read, write):
    folder = write("lib/pyproject.toml", PACKAGE.format("My_Lib", '"torch==2.5.1+cu121"')).parent
    recipe = read("my-lib[x]\n-e lib").recipe
    assert recipe.projects == (LocalProject(name="my-lib", location=str(folder), editable=True),)
    assert recipe.requirements == ("torch==2.5.1", "scipy")


@pytest.mark.parametrize("line", ["./lib[x]", "lib/[x]", "lib[x] @ ./lib", "file:lib#egg=lib[x]", ".\\lib[x]"])
def test_a_plain_folder_is_installed_as_a_copy(read, write, line):
    write("lib/pyproject.toml", PACKAGE.format("lib", ""))
    recipe = read(line).recipe
    assert ([project.editable for project in recipe.projects], recipe.requirements) == ([False], ("scipy",))


def test_a_folder_passes_its_marker_on(read, write):
    write("lib/pyproject.toml", PACKAGE.format("lib", '"numpy"'))
    assert read("./lib ; python_version < '3.12'").recipe.requirements == ('numpy ; python_version < "3.12"',)


def test_a_dot_means_the_project_wherever_the_user_stands(write, context):
    folder = write("lib/pyproject.toml", PACKAGE.format("lib", "")).parent
    project = read_requirement_lines((), context, files=[write("lib/requirements/dev.txt", "-e .")])
    assert project.recipe.projects[0].location == str(folder)


def test_a_submodule_that_was_not_fetched_is_explained(read, write):
    write("sub/.keep")
    with pytest.raises(UsageError, match="has no pyproject") as raised:
        read("-e ./sub")
    assert "git submodule update" in raised.value.hint


def test_a_local_wheel_is_named_by_its_url(read, write):
    wheel = write("a $b é/lib-1.0-py3-none-any.whl")
    project = read("a $b é/lib-1.0-py3-none-any.whl")
    assert (project.recipe.requirements, project.inputs[-1]) == ((f"lib @ {wheel.as_uri()}",), wheel)


def test_what_is_typed_for_add_is_read_like_a_file(write, context):
    folder = write("lib/pyproject.toml", PACKAGE.format("lib", "")).parent
    recipe = read_requirement_lines(["torch==2.5.1+cu121", "lib", "-e ./lib[x]"], context, base=Path.cwd()).recipe
    assert (recipe.requirements, recipe.projects[0].location) == (("torch==2.5.1", "scipy"), str(folder))


def test_depth_is_limited(read, write):
    for depth in range(reader.MAX_DEPTH + 1):
        write(f"{depth}.txt", f"-r {depth + 1}.txt")
    with pytest.raises(UsageError, match="inside one another"):
        read("-r 0.txt")


def test_files_that_each_name_the_next_twice_take_linear_time(read, write):
    for depth in range(30):
        write(f"{depth}.txt", f"-r {depth + 1}.txt\n-r ./{depth + 1}.txt")
    write("30.txt", "a")
    assert len(read("-r 0.txt").inputs) == 32


def test_the_total_size_is_limited(read, write):
    for number in range(6):
        write(f"{number}.txt", ("#" * 1023 + "\n") * 3000)
    with pytest.raises(UsageError, match="16 MiB"):
        read("".join(f"-r {number}.txt\n" for number in range(6)))


def test_a_pipe_named_in_a_file_is_not_waited_for(read):
    os.mkfifo("pipe")
    with pytest.raises(UsageError, match="no file"):
        read("-r pipe")


def seconds(action):
    start = time.process_time()
    action()
    return time.process_time() - start


@pytest.mark.parametrize("line", ["p{0}==1.{0}+cu121 ; os_name == 'posix'", "p=={0} --hash=sha256:{0:064}"])
def test_ten_times_the_lines_take_about_ten_times_as_long(read, line):
    small, large = ("\n".join(map(line.format, range(count))) for count in (400, 4000))
    read(small)
    assert seconds(lambda: read(large)) < 25 * seconds(lambda: read(small))


@pytest.mark.parametrize("piece", ["a", " ", "[", "(", "'", "1.", "+", "${", "://", "a-", " -", "@", ";", "?", "a,"])
@pytest.mark.parametrize("start", ["", "torch==1", "a[", "-f ", "a ; ", "https://a/", "git+https://a/b#egg=", "a=1="])
def test_one_long_line_is_dealt_with_quickly(read, start, piece):
    def attempt():
        with contextlib.suppress(UsageError):
            read(start + piece * (90_000 // len(piece)) + "!")

    assert seconds(attempt) < 1
