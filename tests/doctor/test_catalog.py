import runpy
from pathlib import Path

import pytest

from rocmenv.base.errors import UsageError
from rocmenv.catalog.faults import load_log_patterns
from rocmenv.catalog.load import SHIPPED
from rocmenv.host.checks.finding import filled
from tests.doctor.venvs import CATALOG

ROOT = Path(__file__).parents[2]
FAULTS, SIGNS = CATALOG.faults, load_log_patterns((SHIPPED,), CATALOG.faults)
DOCTORS_OWN = {
    "check-crashed",
    "environment-drift",
    "files-modified",
    "leftover-nvidia-packages",
    "no-gpu",
    "plugin-requirements-missing",
    "self-test-failed",
}


def test_the_troubleshooting_page_is_current():
    script = runpy.run_path(str(ROOT / "scripts/troubleshooting.py"))
    assert script["PAGE"].read_text() == script["page"](), "run `python scripts/troubleshooting.py`"


def test_a_log_can_point_to_every_kind():
    assert FAULTS.keys() - {id for sign in SIGNS.values() for id in sign.points_to} == DOCTORS_OWN


def test_no_kind_follows_from_itself():
    def consequences(id, depth=0):
        assert depth < len(FAULTS)
        return {id}.union(*(consequences(other, depth + 1) for other in FAULTS[id].causes))

    assert [id for id, fault in FAULTS.items() if any(id in consequences(other) for other in fault.causes)] == []


def test_texts_read_whole_without_facts():
    texts = {id: (fault.summary, fault.fix, fault.confirm, *fault.fix_on.values()) for id, fault in FAULTS.items()}
    assert [id for id in texts if any("${" in filled(text, FAULTS[id], {}) for text in texts[id])] == []


@pytest.mark.parametrize(
    ("entry", "problem"),
    [
        ('says = ["x"]\npoints_to = { cpu-troch = 50 }', 'points_to: "cpu-troch" is not defined'),
        ('says = ["x"]\nwith_signs = ["adm"]', 'with_signs: "adm" is not defined'),
        ('says = ["* anything"]', "says"),
        ('says = ["{open"]', "says"),
        ('says = [""]', "says"),
    ],
)
def test_a_mistake_in_a_users_sign_is_named(tmp_path, entry, problem):
    (tmp_path / "faults-logs.toml").write_text(f"[sign.mine]\n{entry}\n")
    with pytest.raises(UsageError, match=f"faults-logs.toml: sign.mine.{problem}"):
        load_log_patterns((SHIPPED, tmp_path), FAULTS)
