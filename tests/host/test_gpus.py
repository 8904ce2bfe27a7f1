from collections import Counter

import pytest
from rocm_bootstrap.targets import ALL_TARGETS

from rocmenv.base.errors import UsageError
from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.gpus import override_target, override_value
from rocmenv.catalog.load import SHIPPED


def test_a_pci_id_has_one_target(catalog):
    ids = Counter(id for target in catalog.targets.values() for id in target.pci_ids + target.accelerator_apu_ids)
    assert max(ids.values()) == 1


def test_every_stacks_target_is_described(catalog):
    assert {gfx for stack in catalog.stacks for gfx in stack.targets + stack.math_targets} <= catalog.targets.keys()


def test_no_stack_serves_an_unsupported_target(catalog):
    assert not any(catalog.targets[gfx].unsupported for stack in catalog.stacks for gfx in stack.targets)


def test_an_override_keeps_the_major_version(catalog):
    for gfx, target in catalog.targets.items():
        assert {other[:-2] for other in target.overrides} <= {gfx[:-2]}


def test_override_values_agree_with_amds_table(catalog):
    shared = [target for target in ALL_TARGETS if target.name in catalog.targets]
    assert len(shared) > 20
    for target in shared:
        value = f"{target.major}.{target.minor}.{target.stepping}"
        assert (override_value(target.name), override_target(value)) == (value, target.name)


def test_a_user_adds_a_gpu_and_changes_one_key(tmp_path):
    (tmp_path / "gpus.toml").write_text('[gpu.gfx1310]\npci_ids = [0x7fff]\n[gpu.gfx1103]\noverrides = ["gfx1100"]\n')
    targets = Catalog((SHIPPED, tmp_path)).targets
    assert targets["gfx1310"].pci_ids == (0x7FFF,)
    assert (targets["gfx1103"].overrides, targets["gfx1103"].integrated) == (("gfx1100",), True)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("[gpu.navi31]", "gpu.navi31"),
        ("[gpus.gfx1100]", "gpus"),
        ("[gpu.gfx1100]\nintegratd = true", "integratd"),
        ('[gpu.gfx1100]\noverrides = ["gfx1399"]', "gpu.gfx1100.overrides"),
    ],
)
def test_a_mistake_is_named_by_file_and_key(tmp_path, text, named):
    (tmp_path / "gpus.toml").write_text(text)
    with pytest.raises(UsageError, match=f"{tmp_path}/gpus.toml: .*{named}"):
        _ = Catalog((SHIPPED, tmp_path)).targets
