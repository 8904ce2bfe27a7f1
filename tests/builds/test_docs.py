"""The example workflow, and the recipes as the docs describe them."""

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

DOCS = Path(__file__).parents[2] / "docs"
WORKFLOW = DOCS / "rocm-wheels.yml"


def run_step(job, name, folder, **variables):
    workflow = yaml.safe_load(WORKFLOW.read_text())
    script = next(step["run"] for step in workflow["jobs"][job]["steps"] if step.get("name") == name)
    tools = samples.write_files(
        folder.parent / "bin", {"rocmenv": f'#!/bin/sh\nexec {sys.executable} -m rocmenv "$@"\n'}
    )
    env = os.environ | workflow["env"] | variables | {"PATH": f"{tools}:{os.environ['PATH']}"}
    done = subprocess.run(
        ["bash", "-eo", "pipefail", "-c", script], cwd=folder, env=env, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr


def test_the_workflows_pass_actionlint():
    if not shutil.which("actionlint"):
        pytest.skip("needs actionlint")
    own = (DOCS.parent / ".github" / "workflows").glob("*.yml")
    done = subprocess.run(["actionlint", WORKFLOW, *own], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "")


@pytest.mark.long
@pytest.mark.pypi
def test_the_workflows_own_steps_build_a_wheel_with_no_system_rocm(tmp_path, index, hipcc):
    source = samples.extension(tmp_path / "checkout", before='assert "_rocm_sdk_devel" in os.environ["ROCM_HOME"]')
    run_step("matrix", "List the combinations", source, GITHUB_OUTPUT=str(tmp_path / "output"))
    rows = json.loads((tmp_path / "output").read_text().removeprefix("rows="))["include"]
    assert len(rows) == 6
    assert set(re.findall(r"(?<!needs\.)matrix\.(\w+)", WORKFLOW.read_text())) <= set(rows[0])

    row = next(row for row in rows if row["layout"] != "bundled")
    samples.serve_sdk(index, f"{row['torch']}+rocm{row['rocm']}", hipcc)
    python = "{}.{}".format(*sys.version_info)
    run_step("build", "Build", source, ROCM=row["rocm"], TORCH=row["torch"], PYTHON=python, GPUS="gfx90a,gfx1030")
    (wheel,) = (source / "dist").iterdir()
    assert wheel.name.startswith(f"tiny_ext-1.2+rocm{row['rocm']}.torch{row['torch']}-")
    assert not any("gfx1030" in name for name in index.rocm_downloads())


def test_the_docs_list_every_recipe_and_key_and_their_example_loads():
    listing = (DOCS / "building.md").read_text()
    reference = (DOCS / "catalog.md").read_text().partition("\n## Build recipes\n")[2].partition("\n## ")[0]
    for name, recipe in Catalog().builds.recipes.items():
        assert f"| `{name}` | {recipe.version}".strip() + " |" in listing
    for key in BuildRecipe.__struct_fields__:
        assert f"`{key}`" in reference
    example = re.search(r"(?s)```toml\n(.*?)```", reference)[1]
    samples.write_files(config_dir(), {"profiles/builds.toml": example})
    assert Catalog().builds.recipe("my-kernels").requires == ("einops",)
