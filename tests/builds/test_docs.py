"""The workflow and the recipes in docs/building.md."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from rocmenv.base.files import config_dir
from rocmenv.catalog.builds import BuildRecipe
from rocmenv.catalog.catalog import Catalog
from tests.builds import samples

PAGE = (Path(__file__).parents[2] / "docs" / "building.md").read_text()


def example(language):
    return re.search(rf"(?s)```{language}\n(.*?)```", PAGE)[1]


def run_step(job, name, folder, **variables):
    workflow = yaml.safe_load(example("yaml"))
    script = next(step["run"] for step in workflow["jobs"][job]["steps"] if step.get("name") == name)
    tools = samples.write_files(
        folder.parent / "bin", {"rocmenv": f'#!/bin/sh\nexec {sys.executable} -m rocmenv "$@"\n'}
    )
    env = os.environ | workflow["env"] | variables | {"PATH": f"{tools}:{os.environ['PATH']}"}
    done = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", script], cwd=folder, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def test_the_workflow_passes_actionlint(tmp_path):
    if not shutil.which("actionlint"):
        pytest.skip("needs actionlint")
    samples.write_files(tmp_path, {"rocm-wheels.yml": example("yaml")})
    done = subprocess.run(["actionlint", "rocm-wheels.yml"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


@pytest.mark.pypi
def test_the_workflows_own_steps_build_a_wheel_with_no_system_rocm(tmp_path, index, hipcc):
    source = samples.extension(tmp_path / "checkout", before='assert "_rocm_sdk_devel" in os.environ["ROCM_HOME"]')
    run_step("matrix", "List the combinations", source, GITHUB_OUTPUT=str(tmp_path / "output"))
    rows = json.loads((tmp_path / "output").read_text().removeprefix("rows="))["include"]
    assert len(rows) == 6
    assert set(re.findall(r"(?<!needs\.)matrix\.(\w+)", example("yaml"))) <= set(rows[0])

    row = next(row for row in rows if row["layout"] != "bundled")
    samples.serve_sdk(index, f"{row['torch']}+rocm{row['rocm']}", hipcc)
    python = "{}.{}".format(*sys.version_info)
    run_step("build", "Build", source, ROCM=row["rocm"], TORCH=row["torch"], PYTHON=python, GPUS="gfx90a,gfx1030")
    (wheel,) = (source / "dist").iterdir()
    assert wheel.name.startswith(f"tiny_ext-1.2+rocm{row['rocm']}.torch{row['torch']}-")
    assert not any("gfx1030" in name for name in index.rocm_downloads())


def test_the_page_lists_every_recipe_and_key_and_its_example_loads():
    for name, recipe in Catalog().builds.recipes.items():
        assert f"| `{name}` | {recipe.version}".strip() + " |" in PAGE
    for key in BuildRecipe.__struct_fields__:
        assert f"`{key}`" in PAGE
    samples.write_files(config_dir(), {"profiles/builds.toml": example("toml")})
    assert Catalog().builds.recipe("my-kernels").requires == ("einops",)
