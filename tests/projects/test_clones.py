"""A clone of an application gets that application's profile."""

from pathlib import Path

import pytest

from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.load import SHIPPED
from rocmenv.plan.models import StackRequest
from tests.projects.support import open_folder

PACKAGE = '[project]\nname = "{}"\ndependencies = ["torch"]\noptional-dependencies.own = ["peft"]\n[build-system]'


@pytest.fixture
def catalog(write):
    write(
        "profiles/apps/web-ui.toml",
        'summary = "x"\ncheckout = {url = "https://example.org/web-ui", requirements = ["needs/amd.txt"]}',
    )
    tool = write(
        "profiles/apps/tool.toml",
        'summary = "x"\npackage = "tool"\n[[install]]\nwhen.extras = ["fast"]\nrequirements = ["speedup"]',
    )
    return Catalog((SHIPPED, tool.parent.parent))


def best_recipe(subject):
    return subject.requirements(next(subject.candidates(StackRequest())))


def test_an_axolotl_clone_is_installed_from_its_folder_with_axolotl_s_checks(write, context):
    folder = write("renamed/pyproject.toml", PACKAGE.format("axolotl")).parent
    subject = open_folder(Path("renamed"), (), context)
    assert "axolotl-train" in [check.id for check in subject.profile.checks]
    assert [project.location for project in best_recipe(subject).projects] == [str(folder)]


def test_extras_may_be_the_project_s_or_the_profile_s(write, context):
    folder = write("a/pyproject.toml", PACKAGE.format("tool")).parent
    assert best_recipe(open_folder(folder, ("own", "fast"), context)).requirements == ("torch", "peft", "speedup")
    assert "no extra [slow]" in open_folder(folder, ("slow",), context).warnings[0]


@pytest.mark.parametrize(
    ("folder", "files"),
    [
        ("Web_UI-main", {}),
        ("renamed", {"pyproject.toml": '[project]\nname = "Web.UI"\ndependencies = ["for-nvidia"]'}),
        ("renamed", {".git/config": '[remote "origin"]\n\turl = git@example.org:fork/web-ui.git'}),
    ],
)
def test_a_checkout_is_read_as_its_profile_says(write, context, folder, files):
    for name, content in {**files, "needs/amd.txt": "for-amd", "requirements.txt": "for-nvidia"}.items():
        write(f"{folder}/{name}", content)
    assert best_recipe(open_folder(Path(folder), (), context)).requirements == ("for-amd",)


@pytest.mark.parametrize(
    ("folder", "files"),
    [
        ("axolotl", {"requirements.txt": "numpy"}),
        ("web-ui", {"requirements.txt": "numpy"}),
        ("web-ui", {"pyproject.toml": PACKAGE.format("plugin"), "needs/amd.txt": ""}),
        ("a", {"pyproject.toml": PACKAGE.format("pytorch")}),
    ],
)
def test_a_like_name_is_not_enough(write, context, folder, files):
    for name, content in files.items():
        write(f"{folder}/{name}", content)
    assert open_folder(Path(folder), (), context).profile is None
