import pytest

from rocmenv.base.errors import UsageError
from rocmenv.catalog.catalog import Catalog
from rocmenv.plan.stacks import typed_targets


def test_targets_as_people_type_them():
    assert typed_targets("GFX1100, 1100 gfx90a:sramecc+:xnack-", Catalog()) == ("gfx1100", "gfx90a")


@pytest.mark.parametrize(
    ("typed", "hint"),
    [
        ("RX 6700 XT", "Radeon RX 6700 is gfx1031."),
        ("7900xtx", "Radeon RX 7900 is gfx1100."),
        ("mi210", "Instinct MI210 is gfx90a."),
        ("gfx1300", "The known ones are gfx801,"),
    ],
)
def test_a_cards_name_is_refused_with_its_target(typed, hint):
    with pytest.raises(UsageError) as refusal:
        typed_targets(typed, Catalog())
    assert refusal.value.hint.startswith(hint)
