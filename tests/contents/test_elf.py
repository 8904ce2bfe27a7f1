import os
import random
import sysconfig
from pathlib import Path

import pytest
from elftools.elf.elffile import ELFFile

from rocmenv.contents.code_objects import gpu_targets
from rocmenv.contents.elf import glibc_floor, read_elf


def test_needs_and_search_path(link):
    flags = ["-Wl,-rpath,$ORIGIN/../lib:/opt/my rocm/lib"]
    elf = read_elf(link("libext.so.1", ["libcudart.so.13", "libtorch.so"], flags))
    assert elf.needed[:2] == ("libcudart.so.13", "libtorch.so")
    assert elf.runpath == ("$ORIGIN/../lib", "/opt/my rocm/lib")
    assert not elf.executable_stack


def test_an_old_style_rpath_and_an_executable_stack(link):
    elf = read_elf(link(flags=["-Wl,--disable-new-dtags,-rpath,/opt/rocm/lib,-z,execstack"]))
    assert (elf.runpath, elf.executable_stack) == (("/opt/rocm/lib",), True)


def test_the_glibc_floor_is_the_newest_symbol_version_by_number(link):
    calls = "void *getrandom(), *qsort_r(); void *used[] = {getrandom, qsort_r};"  # GLIBC_2.25 and GLIBC_2.8
    assert glibc_floor(link(source=calls)) == "2.25"
    assert glibc_floor(link(flags=["-nostdlib"])) == ""


def test_it_agrees_with_pyelftools_on_the_libraries_of_this_environment():
    paths = sorted(Path(sysconfig.get_path("platlib")).rglob("*.so"))[:12]
    assert paths
    for path in paths:
        with path.open("rb") as file:
            tags = ELFFile(file).get_section_by_name(".dynamic").iter_tags("DT_NEEDED")
            assert read_elf(path).needed == tuple(tag.needed for tag in tags)


@pytest.mark.parametrize(
    "make",
    [
        lambda path: None,
        Path.touch,
        Path.mkdir,
        os.mkfifo,
        lambda path: path.symlink_to(path),
        lambda path: path.write_text("INPUT(libncurses.so.6 -ltinfo)\n" * 9),
        lambda path: path.write_bytes(b"\x7fELF\x01\x01" + bytes(200)),
    ],
    ids=["missing", "empty", "folder", "fifo", "loop", "linker script", "32-bit"],
)
def test_anything_else_is_not_a_library(tmp_path, make):
    make(path := tmp_path / "lib.so")
    assert (read_elf(path), glibc_floor(path), gpu_targets(path)) == (None, "", frozenset())


def test_a_cut_file_gives_the_right_answer_or_none_and_a_damaged_one_never_raises(link, tmp_path):
    original = link(needs=["libhipblas.so.3"], fatbin=b"CCOB\x02\x00\x01\x00" + bytes(40))
    data, path, chance = original.read_bytes(), tmp_path / "lib.so", random.Random(0)
    for _ in range(400):
        path.write_bytes(data[: chance.randrange(len(data))])
        assert read_elf(path) in (None, read_elf(original))
        damaged = bytearray(data)
        for _ in range(12):  # the headers are at the two ends
            damaged[chance.choice([chance.randrange(6, 700), -chance.randrange(1, 4500)])] = chance.choice(b"\0\1\xff")
        path.write_bytes(damaged)
        read_elf(path), glibc_floor(path)
        assert gpu_targets(path) == frozenset()
