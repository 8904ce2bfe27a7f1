import os
import random
import shutil
import struct
import subprocess
import zlib

import pytest
import zstandard

from rocmenv.contents.code_objects import gpu_targets, has_code_for
from tests.bench.standin import bitsandbytes_library

HOST = "host-x86_64-unknown-linux-gnu-"


def plain(*targets, code=b"machine code"):
    entries = [(HOST, b""), *((f"hipv4-amdgcn-amd-amdhsa--{target}", code) for target in targets)]
    table, bodies = b"", b""
    start = 32 + sum(24 + len(name) for name, _ in entries)
    for name, body in entries:
        table += struct.pack("<QQQ", start + len(bodies), len(body), len(name)) + name.encode()
        bodies += body
    return b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<Q", len(entries)) + table + bodies


def compressed(bundle, version=3, method=1):
    packed = zstandard.compress(bundle) if method else zlib.compress(bundle)
    sizes = {
        1: struct.pack("<I", len(bundle)),
        2: struct.pack("<II", 24 + len(packed), len(bundle)),
        3: struct.pack("<QQ", 32 + len(packed), len(bundle)),
    }
    return b"CCOB" + struct.pack("<HH", version, method) + sizes[version] + bytes(8) + packed


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize("method", [0, 1])
def test_every_bundle_is_read_however_it_is_stored(link, version, method):
    large = plain("gfx90a:xnack+", "gfx90a:xnack-", code=random.Random(0).randbytes(200_000))
    fatbin = compressed(large, version, method) + bytes(4093) + plain("gfx1100") + compressed(plain("gfx11-generic"))
    assert gpu_targets(link(fatbin=fatbin)) == {"gfx90a", "gfx1100", "gfx11-generic"}


def test_a_name_alone_is_not_code(link):
    source = 'const char *known = "__CLANG_OFFLOAD_BUNDLE__ hipv4-amdgcn-amd-amdhsa--gfx906";'
    fatbin = plain("gfx1030", code=plain("gfx803")) + plain("gfx1201", code=b"")
    assert gpu_targets(link(source=source, fatbin=fatbin)) == {"gfx1030"}


def test_a_damaged_bundle_does_not_hide_the_next(link):
    damaged = bytearray(compressed(plain("gfx906")))
    damaged[32:40] = bytes(8)
    assert gpu_targets(link(fatbin=bytes(damaged) + plain("gfx942") + plain("gfx950")[:50])) == {"gfx942"}


@pytest.mark.parametrize(
    ("held", "target", "expected"),
    [
        ({"gfx1100", "gfx942"}, "gfx1100", True),
        ({"gfx1100"}, "gfx1101", False),
        ({"gfx11-generic"}, "gfx1151", True),
        ({"gfx10-3-generic"}, "gfx1036", True),
        ({"gfx10-3-generic"}, "gfx1010", False),
        (set(), "gfx1100", False),
    ],
)
def test_covers(held, target, expected):
    assert has_code_for(held, target) == expected


def test_a_library_that_hipcc_built(tmp_path):
    if not shutil.which("hipcc"):
        pytest.skip("needs hipcc")
    (tmp_path / "kernel.hip").write_text("#include <hip/hip_runtime.h>\n__global__ void one(int *x) { *x = 1; }\n")
    command = ["hipcc", "--offload-arch=gfx1030", "-shared", "-fPIC", "kernel.hip", "-o", "lib.so"]
    subprocess.run(command, cwd=tmp_path, env=os.environ | {"HIP_PLATFORM": "amd"}, check=True)
    assert gpu_targets(tmp_path / "lib.so") == {"gfx1030"}


@pytest.mark.pypi
def test_the_libraries_in_bitsandbytes_wheel(tmp_path):
    held = {name: gpu_targets(bitsandbytes_library(name, tmp_path)) for name in ("rocm64", "rocm715", "cuda130")}
    numbers = "908 90a 942 1030 1100 1101 1102 1103 1150 1151 1152 1153 1200 1201"
    assert held["rocm64"] == {f"gfx{number}" for number in numbers.split()}
    assert held["rocm715"] > held["rocm64"] | {"gfx950", "gfx1010", "gfx1033"}
    assert held["cuda130"] == set()
