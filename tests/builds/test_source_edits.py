"""Compilers that get bitsandbytes' 4-bit product wrong, and what its recipe does about them."""

import pytest
from msgspec import structs

from rocmenv.base.errors import CandidateError, UsageError
from rocmenv.base.files import config_dir
from rocmenv.base.results import Reporter
from rocmenv.builds import cache as store
from rocmenv.builds.compile import edit_source
from rocmenv.builds.toolchain import RocmInstallation, best_for
from rocmenv.catalog.catalog import Catalog
from rocmenv.plan.builds import build_obstacle, build_spec, expected_wheel
from rocmenv.plan.models import BuildRequest
from tests.builds import samples

KERNEL = "csrc/gemm_4bit_simt.cu"
FLOAT_MOVE = "v += __builtin_amdgcn_mov_dpp(v, 1, 2, 3, 1);\n"
BIT_MOVE = "v += __uint_as_float(__builtin_amdgcn_mov_dpp(__float_as_uint(v), 1, 2, 3, 1));\n"


def order_of(candidate, stack, recipe="bitsandbytes", version=""):
    return build_spec(BuildRequest(recipe=recipe, version=version), candidate(stack, "gfx1100"), Catalog())


@pytest.mark.parametrize(
    ("stack", "before", "after"),
    [
        ("2.9.0+rocm6.4", FLOAT_MOVE * 2, BIT_MOVE * 2),
        ("2.9.0+rocm6.3", FLOAT_MOVE, BIT_MOVE),
        ("2.9.0+rocm6.4", BIT_MOVE, BIT_MOVE),
        ("2.10.0+rocm7.0", FLOAT_MOVE, FLOAT_MOVE),
    ],
)
def test_on_rocm_6_a_float_moves_between_lanes_as_bits(tmp_path, candidate, stack, before, after):
    samples.write_files(tmp_path, {KERNEL: before})
    edit_source(order_of(candidate, stack), tmp_path, Reporter())
    assert (tmp_path / KERNEL).read_text() == after


def test_an_edit_does_not_write_through_a_link(tmp_path, candidate):
    outside = samples.write_files(tmp_path / "outside", {KERNEL: FLOAT_MOVE})
    (tmp_path / "copy").mkdir()
    (tmp_path / "copy" / "csrc").symlink_to(outside / "csrc")
    with pytest.raises(UsageError, match="leads out of"):
        edit_source(order_of(candidate, "2.9.0+rocm6.4"), tmp_path / "copy", Reporter())
    assert (outside / KERNEL).read_text() == FLOAT_MOVE


def test_only_the_wheels_that_may_be_wrong_leave_the_cache(candidate, monkeypatch):
    """The folders are those that the first release gave these orders."""
    for name in store._FLAG_VARIABLES:
        monkeypatch.delenv(name, raising=False)

    def folder(stack, recipe):
        spec = structs.replace(order_of(candidate, stack, recipe), python="3.11")
        return store._cache_folder(spec, "code").name

    assert folder("2.9.0+rocm6.4", "bitsandbytes") != "1cb45ca232f0fc8dfac4"
    assert folder("2.10.0+rocm7.0", "bitsandbytes") == "8ad7ea33b51de24c7ab4"
    assert folder("2.5.1+rocm6.2", "bitsandbytes-rocm_enabled") == "8c931d9ba871305b251d"
    assert folder("2.9.0+rocm6.4", "llama-cpp-python-hip") == "dfda713f9e107958f728"


def test_0_51_is_not_built_for_gfx11_by_a_compiler_before_rocm_7_2(candidate):
    job, catalog = BuildRequest(recipe="bitsandbytes", version="0.51.0"), Catalog()
    with pytest.raises(CandidateError, match=r"needs HIP >=7\.2") as caught:
        expected_wheel(job, candidate("2.10.0+rocm7.1", "gfx1030", "gfx1151"), catalog)
    assert "4-bit product" in caught.value.hint
    assert not build_obstacle(catalog, candidate("2.10.0+rocm7.1", "gfx1030", "gfx1201", "gfx906"), job)
    order = order_of(candidate, "2.13.0+rocm7.2", version="0.51.0")
    assert best_for(order, [RocmInstallation(config_dir(), "7.1")]) is None


@pytest.mark.parametrize("edit", ['file = "../x", old = "a"', 'file = "x", old = "("', 'file = "x", old = "a"'])
def test_a_mistake_in_an_edit_is_reported(edit):
    entry = f"[build.mine]\ncases = [{{ edits = [{{ {edit}, new = '\\1' }}] }}]"
    samples.write_files(config_dir(), {"profiles/builds.toml": entry})
    with pytest.raises(UsageError, match="edits"):
        _ = Catalog().builds
