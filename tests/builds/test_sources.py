import tarfile

import pytest

from rocmenv.base.errors import RocmenvError
from rocmenv.base.files import config_dir
from rocmenv.base.results import Reporter
from rocmenv.builds import sources as given
from rocmenv.builds.sources import given_source, recipe_source
from rocmenv.indexes.git import fetch_commit
from rocmenv.plan.builds import build_spec
from rocmenv.plan.models import BuildRequest
from tests.bench.index import make_sdist
from tests.builds.samples import commit, git, write_files


def source_of(text):
    return given_source(str(text), Reporter())


def error_from(action, *args):
    with pytest.raises(RocmenvError) as caught:
        action(*args)
    return caught.value


@pytest.fixture
def repository(tmp_path):
    folder = write_files(tmp_path / "repository", {"setup.py": "first", "inner/setup.py": "inner"})
    first = commit(folder)
    git(folder, "tag", "--annotate", "--message=One", "v1")
    git(folder, "branch", "fix/rocm")
    commit(write_files(folder, {"setup.py": "second"}))
    return folder, first


@pytest.mark.parametrize(
    ("ending", "content"),
    [
        ("", "second"),
        ("@v1", "first"),
        ("@fix/rocm", "first"),
        ("@{commit}", "first"),
        ("@{commit:.8}", "first"),
        ("@main#egg=x&subdirectory=inner", "inner"),
    ],
)
def test_a_git_url_is_read_as_pip_reads_it(tmp_path, repository, ending, content):
    folder, first = repository
    root = source_of(f"git+{folder.as_uri()}{ending.format(commit=first)}").place(tmp_path / "copy")
    assert (root / "setup.py").read_text() == content


def test_a_branch_that_has_moved_is_another_source(repository):
    folder, _ = repository
    before = source_of(f"git+{folder.as_uri()}@main").identity
    assert source_of(f"git+{folder.as_uri()}@main").identity == before
    commit(write_files(folder, {"setup.py": "third"}))
    assert source_of(f"git+{folder.as_uri()}@main").identity != before


@pytest.mark.parametrize(
    ("ending", "id"),
    [
        ("@v9", "unknown-ref"),
        ("@--upload-pack=true", "invalid-ref"),
        ("@main:other", "invalid-ref"),
        ("#subdirectory=../..", "invalid-source"),
        (".tar.gz", "invalid-source"),
        ("-gone", "git-failed"),
    ],
)
def test_a_bad_git_url_says_what_is_wrong(repository, ending, id):
    assert error_from(source_of, f"git+{repository[0].as_uri()}{ending}").id == id


def test_a_url_that_starts_with_a_dash_is_no_option_of_git(tmp_path):
    marker = tmp_path / "ran"
    error = error_from(fetch_commit, f"--upload-pack=touch {marker}", "", tmp_path / "copy", Reporter())
    assert error.id == "git-failed"
    assert not marker.exists()


def test_a_folder_may_start_with_a_dash(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert source_of("-rf") is None
    folder = write_files(tmp_path / "-rf", {"setup.py": ""})
    assert source_of("-rf").label == str(folder)


def test_a_password_in_a_url_is_not_shown(index):
    error = error_from(source_of, f"git+http://me:hunter2@{index.address}/repository.git")
    assert index.address in error.summary
    assert "hunter2" not in error.summary


def test_submodules_come_through_the_mirror(tmp_path, repository, index):
    outer = write_files(
        tmp_path / "outer", {".gitmodules": f'[submodule "a"]\npath = a\nurl = {index.url}/repository\n'}
    )
    commit(outer)
    git(outer, "update-index", "--add", "--cacheinfo", f"160000,{repository[1]},a")
    git(outer, "commit", "--quiet", "--message=Submodule")
    fetch_commit(outer.as_uri(), "", tmp_path / "copy", Reporter(), [(index.url, tmp_path.as_uri())])
    assert (tmp_path / "copy/a/setup.py").read_text() == "first"
    assert index.requests == []


def test_a_folder_is_copied_without_environments_and_earlier_builds(tmp_path, monkeypatch):
    kept = {"setup.py": "", "csrc/build/rules.h": "", "tool": "#!/bin/sh\n"}
    folder = write_files(tmp_path / "project", kept)
    (folder / "shared").symlink_to("../shared")
    write_files(tmp_path, {"shared/common.h": "common"})
    before = source_of(folder).identity
    monkeypatch.setenv("ROCMENV_HOME", str(folder / "store"))
    made = ("build/temp/a.o", "dist/a.tar.gz", "a.egg-info/PKG-INFO", ".venv/pyvenv.cfg", "out/a.whl", "store/cache/a")
    write_files(folder, dict.fromkeys(made, ""))

    assert {source_of(text).identity for text in (folder, folder / "setup.py", folder.as_uri())} == {before}
    copy = source_of(folder).place(tmp_path / "elsewhere/copy")
    assert {path.name for path in copy.iterdir()} == {"setup.py", "csrc", "tool", "shared"}
    assert (copy / "shared/common.h").read_text() == "common"
    assert (copy / "tool").stat().st_mode & 0o100
    (folder / "csrc/build/rules.h").write_text("changed")
    assert source_of(folder).identity != before


def test_a_folder_of_data_is_refused_before_it_is_read(tmp_path):
    folder = write_files(tmp_path / "project", {"setup.py": ""})
    with (folder / "weights.bin").open("wb") as file:
        file.truncate(given.MAX_BYTES + 1)
    assert error_from(source_of, folder).id == "source-too-large"


def test_an_sdist_unpacks_to_its_project_and_anything_else_is_refused(tmp_path):
    sdist = make_sdist(tmp_path, "tiny")
    assert (source_of(sdist).place(tmp_path / "a") / "setup.py").is_file()
    sdist.write_bytes(sdist.read_bytes()[:200])
    assert error_from(source_of(sdist).place, tmp_path / "b").id == "invalid-source"
    with tarfile.open(sdist, "w:gz"):
        pass
    assert not any(source_of(sdist).place(tmp_path / "c").glob("*"))


def test_a_recipes_sdist_must_match_its_pin(tmp_path, index, context, candidate):
    entry = f'[build.tiny]\npackage = "tiny"\nversion = "1.0"\npins."1.0" = "{"0" * 64}"\n'
    write_files(config_dir(), {"profiles/builds.toml": entry})
    for version in ("1.0", "2.0"):
        index.add_sdist("tiny", version)

    def place(version):
        job, chosen = BuildRequest(recipe="tiny", version=version), candidate("2.9.0+rocm6.4", "gfx1100")
        return recipe_source(build_spec(job, chosen, context.catalog), context).place(tmp_path / version)

    assert error_from(place, "1.0").id == "hash-mismatch"
    assert error_from(place, "3.0").id == "no-source"
    assert place("2.0").name == "tiny-2.0"
