"""Detection and the host's checks on Windows, from planted facts."""

import random
import re
import shutil
import subprocess
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest

from rocmenv.base.errors import RocmenvError
from rocmenv.base.results import Reporter
from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.load import SHIPPED_FOR
from rocmenv.host import registry, windows
from rocmenv.host.checks.preflight import host_findings, prefix_of, preflight
from rocmenv.host.detect import fixed_variables, is_stale_mask
from rocmenv.host.facts import HostFacts
from rocmenv.host.windows import HipAnswer, ask_hip
from rocmenv.plan.models import Hardware
from rocmenv.workflows.readiness import Readiness
from rocmenv.workflows.state import SetupOptions
from tests.bench.windows import ADAPTERS, CHIPS, PlantedWindows, driver_key

CATALOG = Catalog(SHIPPED_FOR["windows"])
LINUX_WORDS = re.compile(r"sudo|export |unset |ROCR_|HSA_|amdgpu|KFD|rocminfo|LD_LIBRARY|&&|/dev/|distribution")
POLICY = rf"{registry.CONTROL}\CI\Policy"


@pytest.fixture
def plant(tmp_path, monkeypatch):
    return partial(PlantedWindows, tmp_path, monkeypatch, CATALOG)


def verdicts(machine):
    return [(gpu.gfx, gpu.index, gpu.selected or gpu.why_not) for gpu in machine.gpus]


def findings(planted, **variables):
    found = host_findings(planted.facts(**variables), CATALOG)
    assert not LINUX_WORDS.search(str(found))
    return {each.id: each for each in found}


def test_one_known_card_needs_only_the_registry(plant):
    planted = plant("virtual", "gfx1201", "nvidia")
    machine = planted.machine()
    assert (verdicts(machine), machine.nvidia, planted.masks_tried) == ([("gfx1201", 0, True)], True, [])
    assert fixed_variables(machine, ["gfx1201"], "") == {}
    facts = planted.facts()
    assert host_findings(facts, CATALOG) == []
    assert msgspec.json.decode(msgspec.json.encode(facts), type=HostFacts) == facts


@pytest.mark.parametrize("order", [["gfx1036", "gfx1201"], ["gfx1201", "gfx1036"]])
def test_the_mask_follows_hips_order_and_not_the_registrys(plant, order):
    planted = plant("gfx1036", "gfx1201")
    planted.ordinals, card = order, order.index("gfx1201")
    machine = planted.machine()
    assert [gpu.gfx for gpu in machine.selected] == ["gfx1201"]
    assert fixed_variables(machine, ["gfx1201"], "11.0.0") == {"HIP_VISIBLE_DEVICES": str(card)}
    assert re.search(rf"HIP_VISIBLE_DEVICES\W+{card}", findings(planted)["igpu-selected"].fix)
    assert findings(planted, HIP_VISIBLE_DEVICES=str(card)) == {}


def test_a_mask_also_counts_an_adapter_that_hip_leaves_out(plant):
    planted = plant("gfx1201", "gfx1036", "gfx803")
    planted.ordinals, planted.unknown_to_hip = ["gfx803", "gfx1036", "gfx1201"], ["gfx803"]
    assert verdicts(planted.machine()) == [
        ("gfx803", 0, "unsupported"),
        ("gfx1036", 1, "display"),
        ("gfx1201", 2, True),
    ]
    assert "unsupported-gpu" in findings(planted)


def test_a_card_that_the_drivers_hip_lacks_still_beats_the_igpu(plant):
    planted = plant("gfx1100", "gfx1036")
    planted.unknown_to_hip = ["gfx1100"]
    assert verdicts(planted.machine()) == [("gfx1100", 0, True), ("gfx1036", 1, "display")]


@pytest.mark.parametrize(("device_list", "hip"), [(True, True), (True, False), (False, True)])
def test_a_removed_card_does_not_count(plant, device_list, hip):
    planted = plant("gfx1100", "gfx1036")
    planted.ordinals, planted.present = ["gfx1036"], [("gfx1036", 0)] * device_list
    planted.hip_fails = None if hip else HipAnswer("failed")
    assert verdicts(planted.machine()) == [("gfx1036", 0, True)]


def test_a_card_that_was_swapped_for_nvidias_is_no_gpu(plant):
    planted = plant("gfx1100", "nvidia")
    planted.ordinals, planted.present = [], [("nvidia", 0)]
    assert "NVIDIA's" in findings(planted)["no-gpu"].summary


def test_hip_names_a_card_that_the_catalog_lacks(plant):
    (gpu,) = plant("gfx1300").machine().gpus
    assert (gpu.gfx, gpu.pci_id, gpu.selected) == ("gfx1300", 0x7FFF, True)


@pytest.mark.parametrize(("code", "fix"), [(0, "Adrenalin"), (43, "Adrenalin"), (22, "Enable device")])
def test_a_card_without_its_driver_stops_setup_and_the_igpu_is_no_fallback(plant, code, fix):
    planted = plant("gfx1036", "gfx1201")
    planted.ordinals, planted.present = ["gfx1036"], [("gfx1036", 0), ("gfx1201", code)]
    if not code:  # Microsoft's basic driver
        planted.keys[rf"{ADAPTERS}\0001"] = {"MatchingDeviceId": r"PCI\CC_0300"}
    assert fix in findings(planted)["windows-driver"].fix
    with pytest.raises(RocmenvError, match="gfx1201"):
        preflight(planted.machine(), CATALOG)


def test_a_disabled_igpu_takes_no_number_and_is_no_fault(plant):
    planted = plant("gfx1036", "gfx1201")
    planted.ordinals, planted.present = ["gfx1201"], [("gfx1036", 22), ("gfx1201", 0)]
    assert fixed_variables(planted.machine(), ["gfx1201"], "") == findings(planted) == {}
    masks = ({}, {"HIP_VISIBLE_DEVICES": "1"})
    assert [is_stale_mask(mask, ["gfx1201"], planted.machine(), planted.machine) for mask in masks] == [False, True]


@pytest.mark.parametrize(
    ("variables", "seen"),
    [
        ({"ROCR_VISIBLE_DEVICES": "9", "HSA_OVERRIDE_GFX_VERSION": "x"}, [0, 1]),
        ({"HIP_VISIBLE_DEVICES": ""}, [0, 1]),
        ({"HIP_VISIBLE_DEVICES": "", "CUDA_VISIBLE_DEVICES": "1"}, [1]),
        ({"HIP_VISIBLE_DEVICES": "0", "CUDA_VISIBLE_DEVICES": "1"}, [0]),
        ({"HIP_VISIBLE_DEVICES": "1,,00"}, [0, 1]),
        ({"HIP_VISIBLE_DEVICES": "GPU-0000000400000000,7,0"}, [1]),
        ({"HIP_VISIBLE_DEVICES": "1 "}, []),  # as `set HIP_VISIBLE_DEVICES=1 && ...` leaves it
    ],
)
def test_masks_act_as_in_hips_source(plant, variables, seen):
    assert [gpu.index for gpu in plant("gfx1100", "gfx1100").machine(**variables).visible] == seen


def test_a_mask_that_hides_everything_is_traced_to_windows_settings(plant):
    planted = plant("gfx1100")
    planted.keys[r"HKEY_CURRENT_USER\Environment"] = {"hip_visible_devices": "1"}
    assert "your account's" in findings(planted, HIP_VISIBLE_DEVICES="1")["visible-devices-mask"].fix


def test_any_machine_selects_what_its_mask_leaves_and_gets_no_linux_advice(plant):
    chance = random.Random(13)
    for _ in range(60):
        chips = chance.choices(list(CHIPS), k=chance.randrange(5))
        planted = plant(*chips)
        chance.shuffle(planted.ordinals)
        planted.unknown_to_hip = chance.choice([(), ["gfx803"]])
        machine = planted.machine()
        mask = fixed_variables(machine, [gpu.gfx for gpu in machine.selected], "").get("HIP_VISIBLE_DEVICES")
        left = [planted.ordinals[int(entry)] for entry in mask.split(",")] if mask else planted.ordinals
        assert left == [gpu.gfx for gpu in machine.selected], chips
        findings(planted, CUDA_VISIBLE_DEVICES=chance.choice(["", "0", "1,5", "-1"]))


@pytest.mark.parametrize(("outcome", "warned"), [("timeout", True), ("no-adapter", True), ("failed", False)])
def test_a_silent_hip_is_only_a_warning(plant, outcome, warned):
    planted = plant("gfx1100")
    planted.hip_fails = HipAnswer(outcome, said="it said so")
    assert [found.severity for found in findings(planted).values()] == ["warning"] * warned


HIP = """
struct properties { char name[256], uuid[16], luid[8]; unsigned mask; unsigned long long memory; char a[100];
                    int integrated; char b[760], architecture[256], c[56]; };
int hipGetDeviceCount(int *count) { printf("HIP Library Path: x"); %s; *count = getenv("CUDA_VISIBLE_DEVICES") ? 0 : 1; return 0; }
int hipGetDevicePropertiesR0600(struct properties *p, int device) {
    *p = (struct properties){.name = "Radeon", .uuid = "0000000300000000", .memory = 1ull << 34, .architecture = "gfx90a:xnack-"};
    return 0;
}
"""  # noqa: E501


@pytest.mark.parametrize(
    ("first", "outcome"), [("", "whole"), ("return 100", "no-adapter"), ("abort()", "failed"), ("pause()", "timeout")]
)
def test_hip_is_asked_in_a_child_that_may_crash_or_hang(tmp_path, monkeypatch, first, outcome):
    if not shutil.which("gcc"):
        pytest.skip("needs gcc")
    source = "#include <stdio.h>\n#include <stdlib.h>\n#include <unistd.h>" + HIP % first
    subprocess.run(["gcc", "-shared", "-fPIC", "-xc", "-o", tmp_path / "hip", "-"], input=source, text=True, check=True)
    monkeypatch.setattr(windows, "HIP_TIMEOUT", 0.3 if outcome == "timeout" else 60)
    answer = ask_hip(tmp_path / "hip", {"CUDA_VISIBLE_DEVICES": "5"}, "")
    expected = [("gfx90a", "GPU-0000000300000000", 1 << 34)] * (outcome == "whole")
    assert (answer.outcome, [(gpu.gfx, gpu.uuid, gpu.memory_bytes) for gpu in answer.gpus]) == (outcome, expected)


class Notes(Reporter, list):
    note = list.append


@pytest.fixture
def before_download(plant, monkeypatch):
    planted = plant("gfx1201")
    for name, value in planted.environ.items():
        monkeypatch.setenv(name, value)

    def check(venv="/v", python=None, packages=()):
        """The id of the stop, and what was said."""
        session = SimpleNamespace(machine=planted.machine(), catalog=CATALOG, reporter=Notes())
        resolution = SimpleNamespace(
            candidate=SimpleNamespace(stack=SimpleNamespace(rocm="10.2.0")),
            stack=["torch"],
            python=python,
            packages=[SimpleNamespace(name=name) for name in packages],
        )
        try:
            Readiness(Hardware(targets=("gfx1201",)), SetupOptions(), session, Path(venv)).require(resolution)
        except RocmenvError as error:
            return error.id, f"{error} {error.hint}"
        return "", "\n".join(session.reporter)

    return planted, check


def test_the_path_may_have_78_characters(before_download):
    _, check = before_download
    assert (check("/" + "x" * 77), check("/" + "x" * 78)[0]) == (("", ""), "path-too-long")


def test_the_visual_c_runtime_may_come_with_the_python(before_download, tmp_path):
    planted, check = before_download
    (planted.system / "msvcp140.dll").rename(tmp_path / "msvcp140.dll")
    id, said = check()
    assert (id, "msvcp140.dll" in said, "winget install" in said) == ("vc-runtime-missing", True, True)
    assert check(python=tmp_path / "python.exe") == ("", "")


def test_build_tools_are_needed_only_for_triton(before_download):
    planted, check = before_download
    assert check(packages=["triton-windows"]) == ("", "")
    planted.stdlib.unlink()
    id, said = check(packages=["triton-windows"])
    assert (id, "Not installed: the Windows SDK." in said, check()) == ("msvc-missing", True, ("", ""))


@pytest.mark.parametrize(("version", "id"), [("v14.29.30133.00", "vc-runtime-missing"), ("v14.44.35211.00", "")])
def test_triton_needs_a_recent_runtime(before_download, version, id):
    planted, check = before_download
    planted.keys[r"HKEY_LOCAL_MACHINE\SOFTWARE\Microsoft\VisualStudio\14.0\VC\Runtimes\x64"] = {"Version": version}
    assert (check(packages=["triton-windows"])[0], check()[0]) == (id, "")


@pytest.mark.parametrize(("state", "warned"), [(0, False), (1, True), (2, False)])
def test_smart_app_control_is_named_and_stops_nothing(before_download, state, warned):
    planted, check = before_download
    planted.keys[POLICY] = {"VerifiedAndReputablePolicyState": state}
    id, said = check()
    assert (id, "Smart App Control" in said, "windows-app-control" in findings(planted)) == ("", warned, warned)


@pytest.mark.parametrize(("release", "warned"), [("26.8.1", True), ("26.11.1", False), ("27.1.1", False), ("", False)])
def test_an_older_driver_is_named_and_stops_nothing(before_download, release, warned):
    planted, check = before_download
    planted.keys[rf"{ADAPTERS}\0000"] = driver_key("gfx1201", release)
    id, said = check()
    assert (id, "Install Adrenalin 26.11.2" in said) == ("", warned)


def test_a_venvs_launcher_leads_to_its_python(tmp_path):
    (tmp_path / "pyvenv.cfg").write_text(f"home = {tmp_path}/Jo Müller/Python312\r\n", encoding="utf-8")
    assert prefix_of(tmp_path / "Scripts/python.exe") == tmp_path / "Jo Müller/Python312"
