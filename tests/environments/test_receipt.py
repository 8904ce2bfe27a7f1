"""Receipts that are old, new or damaged."""

import json
import shutil
from pathlib import Path

import pytest

from rocmenv.environment.receipt import FORMAT, read_receipt
from tests.environments.support import TORCH, add, edit_receipt, installed, says, set_up

FORMAT_1 = Path(__file__).with_name("receipt-format-1.json")  # never regenerate it: users have such files


def test_a_format_1_receipt_opens(tmp_path):
    shutil.copy(FORMAT_1, tmp_path / "rocmenv-receipt.json")
    receipt = read_receipt(tmp_path)
    assert (receipt.request.name, receipt.candidate.stack.name, receipt.previous) == ("app", TORCH, "1")
    assert (receipt.hardware.targets, receipt.added.requirements) == (("gfx1100",), ("wants-triton",))
    assert [(change.package, change.action) for change in receipt.changes] == [("triton", "swap")]


def test_an_environment_with_a_format_1_receipt_can_still_be_changed(rocmenv, venv):
    stored = json.loads(FORMAT_1.read_text())
    stored["candidate"]["stack"]["index"] = read_receipt(venv).candidate.stack.index
    stored["candidate"]["python"] = read_receipt(venv).candidate.python
    (venv / "rocmenv-receipt.json").write_text(json.dumps(stored | {"path": str(venv.resolve()), "previous": ""}))
    add(rocmenv, "wants-torch")
    assert says(venv) == f"1.0 {TORCH}" and "wants-torch" in installed(venv)


@pytest.mark.long
@pytest.mark.parametrize("kind", ["damaged-receipt", "newer-format"])
def test_an_unreadable_receipt_stops_changes_and_nothing_else(rocmenv, venv, kind):
    if kind == "newer-format":
        edit_receipt(venv, format=FORMAT + 1, request="in another shape")
    else:
        (venv / "rocmenv-receipt.json").write_text('{"format": 1, "requ')
    assert set_up(rocmenv, status=1)["error"]["id"] == add(rocmenv, "plain", status=1)["error"]["id"] == kind
    assert [each["status"] for each in rocmenv.json("list")["environments"]] == [kind]
    assert rocmenv.json("prune")["downloads"] == []
    done = rocmenv("run", ".venv", "app")
    assert done.stdout.split() == ["1.0", TORCH] and done.stderr.startswith("warning: ")
    (kept,) = map(Path, rocmenv.json("remove", ".venv")["kept"])  # nothing shows that `activate` is unchanged
    assert (venv.exists(), (kept / "bin/activate").exists(), [*kept.rglob("*.dist-info")]) == (False, True, [])
