"""Retagging, inspection and the cache, on made-up wheels."""

import base64
import csv
import hashlib
import subprocess

import pytest

from rocmenv.base.errors import RocmenvError
from rocmenv.builds import cache as store
from rocmenv.builds.compile import WheelContents, inspect_wheel
from rocmenv.catalog.catalog import Catalog
from rocmenv.contents.wheels import UnpackedWheel
from rocmenv.plan.builds import build_spec
from rocmenv.plan.models import BuildRequest
from tests.bench.index import make_wheel
from tests.builds import samples

IDENTITY = "some commit"


@pytest.fixture
def order(candidate):
    def make(*targets, recipe="extension", stack="2.9.0+rocm6.4"):
        return build_spec(BuildRequest(recipe=recipe), candidate(stack, *targets), Catalog())

    return make


def test_a_retagged_wheel_is_whole_and_installs(tmp_path, make_venv):
    files = {"tiny/a,b.py": "", "tiny-1.0+cu130.data/scripts/tool": "#!/bin/sh\necho ran\n"}
    original = make_wheel(tmp_path, "tiny", "1.0+cu130", ["Quack_Kernels>=1", "quack-kernels-docs"], files=files)
    wheel = UnpackedWheel(original, tmp_path / "unpacked").pack("rocm6.4.torch2.9.0", ["quack-kernels"], tmp_path)

    assert wheel.name == "tiny-1.0+rocm6.4.torch2.9.0-py3-none-any.whl"
    members, info = samples.members(wheel), "tiny-1.0+rocm6.4.torch2.9.0.dist-info"
    assert members[f"{info}/METADATA"].decode().splitlines()[2:] == [
        "Version: 1.0+rocm6.4.torch2.9.0",
        "Requires-Dist: quack-kernels-docs",
    ]
    record = {row[0]: row[1] for row in csv.reader(members.pop(f"{info}/RECORD").decode().splitlines())}
    digests = {name: base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode() for name, data in members.items()}
    assert record == {name: f"sha256={digest[:-1]}" for name, digest in digests.items()} | {f"{info}/RECORD": ""}
    samples.install(wheel, env := make_venv())
    assert subprocess.check_output([env / "bin" / "tool"]) == b"ran\n"


def test_a_cuda_build_or_a_cpu_build_is_rejected(tmp_path, order):
    def refusal(order):
        with pytest.raises(RocmenvError) as caught:
            inspect_wheel(tmp_path, sorted(tmp_path.glob("*.so")), order, Catalog().rules)
        return caught.value.id

    def link(*args):
        subprocess.run(
            ["c++", "-shared", "-Wl,--no-as-needed", *args, "-x", "c++", "/dev/null"], cwd=tmp_path, check=True
        )

    link("-o", "libcudart.so.13", "-Wl,-soname,libcudart.so.13")
    link("-o", "cpu.so")
    assert refusal(order("gfx1100")) == "no-gpu-code"
    assert refusal(order("gfx803", recipe="llama-cpp-python-vulkan")) == "no-gpu-code"
    link("-o", "cuda.so", "libcudart.so.13")
    assert refusal(order("gfx1100")) == "built-for-cuda"


def keep(tmp_path, order, glibc="2.17", version="1.0"):
    wheel = make_wheel(tmp_path, "tiny", version, files={"targets": " ".join(order.targets) + glibc})
    return store.store_build(order, IDENTITY, wheel, WheelContents(targets=order.targets, glibc=glibc)).wheel


def test_the_cache_serves_only_the_same_code_stack_and_flags_for_gpus_that_it_covers(tmp_path, order, monkeypatch):
    wheel = keep(tmp_path, order("gfx1030", "gfx1100"))
    assert store.find_build(order("gfx1100"), IDENTITY).wheel == wheel
    assert not store.find_build(order("gfx1100", "gfx1201"), IDENTITY)
    assert not store.find_build(order("gfx1100"), "other code")
    assert not store.find_build(order("gfx1100", stack="2.8.0+rocm6.4"), IDENTITY)
    monkeypatch.setenv("CXXFLAGS", "-O0")
    assert not store.find_build(order("gfx1100"), IDENTITY)


def test_a_rebuild_replaces_its_forerunner_and_no_other(tmp_path, order):
    other, first = keep(tmp_path, order("gfx906")), keep(tmp_path, order("gfx1100"))
    second = keep(tmp_path, order("gfx1100"), version="1.1")
    assert store.find_build(order("gfx1100"), IDENTITY).wheel == second
    assert (other.exists(), first.exists()) == (True, False)


def test_a_wheel_from_a_newer_system_is_not_served(tmp_path, order):
    keep(tmp_path, order("gfx1100"), glibc="2.999")
    assert not store.find_build(order("gfx1100"), IDENTITY)


@pytest.mark.parametrize("damage", [b"", b"\xff{"])
@pytest.mark.parametrize("name", ["build.json", "tiny-1.0-py3-none-any.whl"])
def test_a_damaged_entry_is_built_again(tmp_path, order, name, damage):
    keep(tmp_path, order("gfx1100")).with_name(name).write_bytes(damage)
    assert not store.find_build(order("gfx1100"), IDENTITY)
    assert keep(tmp_path, order("gfx1100")) == store.find_build(order("gfx1100"), IDENTITY).wheel
