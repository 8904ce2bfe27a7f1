import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from msgspec.structs import replace

from tests.bench.index import BenchIndex

ROOT = Path(__file__).parents[2]
AMD = "2.13.0+rocm10.1.0"


def check(index, *options):
    command = [sys.executable, ROOT / "scripts/check_catalog.py", *options]
    return subprocess.run(command, env=os.environ | index.environ(), capture_output=True, text=True)


@pytest.fixture
def index():
    with BenchIndex(auth=("me", "hunter2")) as running:
        yield running


def alter(index, name, **changes):
    stack = index.stack(name)
    index.remove_stack(stack)
    index.add_stack(replace(stack, **changes))


@pytest.mark.long
def test_indexes_that_match_the_catalog_give_no_difference(index):
    done = check(index)
    assert (done.returncode, done.stdout) == (0, f"Stacks in the catalog: {len(index.stacks)}. Differences: 0.\n")


@pytest.mark.long
def test_each_kind_of_drift_is_named_and_nothing_else(index, monkeypatch):
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    amd, old = index.stack(AMD), index.stack("2.15.0+rocm10.0")
    index.remove_stack("2.9.0+rocm6.4")
    index.remove("torch", "2.10.0+rocm7.0")
    index.remove("amd-torch-device-gfx1031", "2.12.0+rocm7.14.1")
    index.add_stack(replace(amd, torch="2.16.0", pythons=("3.13",)))
    index.add_stack(replace(amd, torch="2.17.0rc1"))
    index.add_stack(
        replace(old, rocm="10.3", local="rocm10.3", index=old.index.replace("10.0", "10.3"), pythons=("3.13",))
    )
    alter(index, AMD, targets=(*amd.targets[1:], "gfx1300"))
    alter(index, "2.8.0+rocm6.4", pythons=("3.7", "3.10", "3.11", "3.12", "3.13", "3.14"))
    alter(index, "2.9.1+rocm6.3", triton="triton-rocm", triton_version="3.5.2")
    alter(index, "2.5.1+rocm6.2", glibc="2.28", companions={"torchvision": "0.20.2", "torchaudio": "2.5.1"})
    alter(index, "2.14.1+rocm7.14", layout="bundled")
    index.fail("rocm5.5/", 503)
    done = check(index, "--json")
    assert done.returncode == 1 and "hunter2" not in done.stdout + done.stderr
    found = [" ".join(entry.values()) for entry in json.loads(done.stdout)["differences"]]
    assert found[:-1] == [
        "changed 2.13.0+rocm10.1.0 has device extras gfx1300",
        "changed 2.13.0+rocm10.1.0 lacks device extras gfx908",
        "changed 2.14.1+rocm7.14 layout is bundled, not all-devices",
        "changed 2.5.1+rocm6.2 glibc is 2.28, not 2.17",
        "changed 2.8.0+rocm6.4 has Python 3.14",
        "changed 2.8.0+rocm6.4 lacks Python 3.9",
        "changed 2.9.1+rocm6.3 Triton is triton-rocm, not pytorch-triton-rocm",
        "changed 2.9.1+rocm6.3 Triton's version is 3.5.2, not 3.5.1",
        "gone 2.12.0+rocm7.14.1 amd-torch-device-gfx1031==2.12.0+rocm7.14.1, which its torch needs",
        "gone 2.5.1+rocm6.2 torchvision 0.20.1; the index has 0.20.0, 0.20.2",
        "gone 2.9.0+rocm6.4 not on https://download.pytorch.org/whl/rocm6.4",
        "gone https://download.pytorch.org/whl/rocm7.0 it has no torch, so all of its stacks are gone",
        "new 2.15.0+rocm10.3 on https://download.pytorch.org/whl/rocm10.3, for Python 3.13",
        "new 2.16.0+rocm10.1.0 on https://stable.repo.amd.com/rocm/whl-next, for Python 3.13",
    ]
    assert found[-1].startswith("unchecked https://download.pytorch.org/whl/rocm5.5 ") and "503" in found[-1]


def test_with_no_network_nothing_is_called_gone(index, monkeypatch):
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    index.__exit__()
    done = check(index)
    assert done.returncode == 1
    assert {line.split()[0] for line in done.stdout.splitlines()[:-1]} == {"unchecked"}


def test_the_scheduled_workflow_fails_with_the_differences_in_its_summary(index, tmp_path):
    workflow = yaml.safe_load((ROOT / ".github/workflows/catalog.yml").read_text())
    assert workflow[True]["schedule"]  # YAML reads `on` as true
    index.stacks.clear()
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    env = os.environ | index.environ() | {"GITHUB_STEP_SUMMARY": str(tmp_path / "summary"), "PATH": path}
    step = workflow["jobs"]["compare"]["steps"][-1]["run"]
    assert (
        subprocess.run(["bash", "-eo", "pipefail", "-c", step], cwd=ROOT, env=env, capture_output=True).returncode == 1
    )
    assert (tmp_path / "summary").read_text().startswith("    gone  https://")
