import pytest

from rocmenv.base.errors import UsageError
from rocmenv.catalog.catalog import Catalog
from rocmenv.plan.stacks import typed_targets


def test_targets_as_people_type_them():
    assert typed_targets("GFX1100, 1100 gfx90a:sramecc+:xnack-", Catalog()) == ("gfx1100", "gfx90a")


@pytest.mark.parametrize(
    ("typed", "targets"),
    [
        ("RX 7900 XTX", "gfx1100"),
        ("7900xtx", "gfx1100"),
        ("AMD Radeon(TM) RX 9060 XT 16GB", "gfx1200"),
        ("Radeon 780M", "gfx1103"),
        ("rx 7700 xt; RX7700S", "gfx1101 gfx1102"),
        ("mi210, gfx90a, MI300X", "gfx90a gfx942"),
        ("RX 580", "gfx803"),
        ("Steam Deck", "gfx1033"),
    ],
)
def test_a_cards_name_stands_for_its_target(typed, targets):
    assert typed_targets(typed, Catalog()) == tuple(targets.split())


def test_every_product_leads_to_its_own_target():
    catalog = Catalog()
    for gfx, target in catalog.targets.items():
        assert {typed_targets(name, catalog) for name in target.products if " to " not in name} <= {(gfx,)}


@pytest.mark.parametrize(
    ("typed", "id", "hint"),
    [
        ("7700", "ambiguous-target", "Radeon RX 7700 XT is gfx1101. Radeon Pro W7700 is gfx1101. Radeon RX 7700S is"),
        ("RX 6800M", "unknown-target", "Radeon RX 6800 is gfx1030."),  # another chip, for all its number
        ("RTX 4090", "unknown-target", "The known ones are"),
        ("Radeon", "unknown-target", "The known ones are"),
        ("gfx1300", "unknown-target", "The known ones are gfx801,"),
    ],
)
def test_an_uncertain_name_is_refused_with_the_choices(typed, id, hint):
    with pytest.raises(UsageError) as refusal:
        typed_targets(typed, Catalog())
    assert refusal.value.id == id and refusal.value.hint.startswith(hint)
