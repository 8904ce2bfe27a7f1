from tests.apps import support


def test_the_pages_show_what_was_recorded():
    for path in support.PAGES:
        page = path.read_text()
        assert "<!-- end -->" in page
        assert page == support.with_tables(page), "run: python -m tests.apps.support"


def test_every_profile_was_tried_on_the_commonest_cards():
    resolved = support.read_record()["resolved"]
    assert sorted(resolved) == support.SUBJECTS
    assert all({"gfx1100", "gfx1201"} <= cells.keys() <= set(support.TARGETS) for cells in resolved.values())


def test_each_family_is_tried(catalog):
    families = {catalog.targets[gfx].family for gfx in support.TARGETS}
    assert {target.family for target in catalog.targets.values()} - families == {"GCN 3", "CDNA 5"}
