"""A user's text stays text, and their secrets stay unseen."""

import pytest

from rocmenv.base.errors import UsageError
from rocmenv.projects.reader import read_requirement_lines


@pytest.mark.parametrize(
    "line",
    [
        "--target=/elsewhere",
        "--python /bin/false",
        "-x",
        "-",
        "--",
        "-numpy",
        "a --reinstall",
        "git+ssh://-oOption=x/a.git",
        "git+https://example.org/a.git@--upload-pack=x",
        "git+https://example.org/a.git@%2Dx",
        "git+git@-oOption=x:a.git",
        'a ; os_name != "x\\n--no-deps"',
        "a @ https://example.org/${TWO_LINES}",
        "-f https://example.org/${TWO_LINES}",
        "a\0b",
    ],
)
def test_nothing_becomes_an_option(context, monkeypatch, line):
    monkeypatch.setenv("TWO_LINES", "a.zip\n--no-deps")
    with pytest.raises(UsageError):
        read_requirement_lines([line], context)


@pytest.mark.parametrize("dependency", ["--no-deps", "-e .", "a\\n--no-deps", "a --no-deps"])
def test_nor_does_a_project_s_dependency(read_project, dependency):
    with pytest.raises(UsageError, match="not a valid requirement"):
        read_project(f'[project]\nname = "app"\ndependencies = ["{dependency}"]')


def test_a_folder_that_starts_with_a_dash_is_passed_on_by_its_full_path(read, write):
    folder = write("-lib/pyproject.toml", '[project]\nname = "lib"\n[build-system]').parent
    assert read("-e -lib").recipe.projects[0].location == str(folder)


@pytest.mark.parametrize(
    "line",
    [
        "--extra-index-url https://me:s3cret@example.org/whl/cu121",
        "-f https://example.org/cu121?token=s3cret",
        "-e git+https://me:s3cret@example.org/a.git",
        "-e git+https://${TOKEN}@example.org/a.git",
        "-e git+https://example.org/a/${TOKEN}",
        "torch @ https://me:s3cret@example.org/torch-2.5.1+cu121-cp311-cp311-linux_x86_64.whl",
    ],
)
def test_changes_hold_no_credentials(read, monkeypatch, line):
    monkeypatch.setenv("TOKEN", "s3cret")
    project = read(line)
    assert project.recipe.changes
    assert "s3cret" not in repr((project.recipe.changes, project.release))


@pytest.mark.parametrize(
    "line",
    [
        "a b @ https://me:s3cret@example.org/a.zip",
        "a @ https://me:${TOKEN}@example.org/a b.zip",
        "-r https://me:s3cret@example.org/r.txt",
        "--index-urls=https://me:s3cret@example.org",
        "--pre https://me:s3cret@example.org",
        "-i htps://me:s3cret@example.org",
        "./absent/${TOKEN}",
        f"a b @ https://me:s3cret{'x' * 200}@example.org/a.zip",
    ],
)
def test_errors_hold_no_credentials(read, monkeypatch, line):
    monkeypatch.setenv("TOKEN", "s3cret")
    with pytest.raises(UsageError) as raised:
        read(line)
    assert "s3cret" not in raised.value.summary + raised.value.hint


def test_a_variable_reaches_the_installer_quoted(read, monkeypatch):
    monkeypatch.setenv("TOKEN", "a/b#c")
    assert read("-i https://me:${TOKEN}@example.org/s").recipe.index_urls == ("https://me:a%2Fb%23c@example.org/s",)
