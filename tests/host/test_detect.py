import shutil
import time

import msgspec
import pytest

from rocmenv.host import detect
from rocmenv.host.kfd_nodes import NODES
from rocmenv.host.linux import DEVICES
from rocmenv.host.machine import Machine
from tests.bench.machines import SimulatedMachine, card, printing
from tests.bench.rocminfo_text import rocminfo_text

WINDOWS = (
    "26100\r\nPCI\\VEN_1002&DEV_164E&SUBSYS_0&REV_C1\\4&1|32.0.1|AMD Radeon(TM) Graphics\r\n"
    "PCI\\VEN_1002&DEV_7550&SUBSYS_0&REV_C0\\6&2|32.0.1|AMD Radeon RX 9070 XT\r\n"
)


def verdicts(machine):
    return [(gpu.gfx, gpu.why_not or gpu.selected) for gpu in machine.gpus]


def test_every_target_is_found_without_rocm(read, catalog):
    machine = read(SimulatedMachine(list(catalog.targets)))
    assert [(gpu.gfx, gpu.integrated) for gpu in machine.gpus] == [
        (gfx, target.integrated) for gfx, target in catalog.targets.items()
    ]


def test_a_desktop(read):
    machine = read(SimulatedMachine(["gfx1100"], files={"/opt/rocm/.info/version": "6.4.3-128\n"}))
    [gpu] = machine.selected
    assert (gpu.name, gpu.memory_bytes, gpu.uuid) == ("Radeon RX 7900 XTX", 24 << 30, "GPU-a1b2c3d4e5f60718")
    assert (machine.system_rocm, machine.system_rocm_path) == ("6.4.3", "/opt/rocm")
    assert (machine.kernel, machine.distribution, machine.container) == ("6.18.4", ("ubuntu", "debian"), "")
    assert msgspec.json.decode(msgspec.json.encode(machine), type=Machine) == machine


def test_the_real_kernels_version_is_read(catalog):
    assert detect.read_machine(catalog, environ={}).kernel[0].isdigit()


def test_the_newest_system_rocm_is_chosen_by_number(read):
    files = {f"/opt/rocm-{version}/.info/version": version for version in ("7.2.0", "10.1.0")}
    assert read(SimulatedMachine(files=files)).system_rocm == "10.1.0"
    assert read(SimulatedMachine(files=files), ROCM_PATH="/opt/rocm-7.2.0").system_rocm == "7.2.0"


def test_libdrms_list_names_a_card_by_revision(read):
    files = {"/usr/share/libdrm/amdgpu.ids": "1.0.0\n744C,\tC8,\tRX 7900 XTX\n744C,\tFF,\tRX 7900 GRE\n"}
    assert read(SimulatedMachine(["gfx1100"], files=files)).gpus[0].name == "RX 7900 GRE"


@pytest.mark.parametrize(
    ("gpus", "expected"),
    [
        (["gfx1036", "gfx1201"], ["display", True]),
        (["gfx1151"], [True]),
        ([card("gfx942", pci_id=0x74A0), "gfx90a"], [True, True]),
        (["gfx803", "gfx1100"], ["unsupported", True]),
        (["gfx803", "gfx1151"], ["unsupported", True]),
        ([card("gfx1201", driver=""), "gfx1036"], ["display", "no-driver"]),
        ([card("gfx1310", driver=""), "gfx1036"], ["display", "no-driver"]),
        ([card("gfx1201", driver="vfio-pci"), "gfx1036"], [True, "other-driver"]),
        ([card("gfx1100", in_kfd=False), "gfx1100"], [True, "not-in-kfd"]),
    ],
)
def test_selection(read, gpus, expected):
    assert [verdict for _, verdict in verdicts(read(SimulatedMachine(gpus)))] == expected


def test_an_mi300a_is_integrated_and_selected(read):
    gpus = read(SimulatedMachine([card("gfx942", pci_id=0x74A0)] * 2)).gpus
    assert [(gpu.integrated, gpu.selected) for gpu in gpus] == [(True, True)] * 2


def test_partitions_are_gpus_that_no_uuid_can_name(read):
    gpus = read(SimulatedMachine([card("gfx942", partitions=8)] * 2)).gpus
    assert [(gpu.index, gpu.uuid, gpu.memory_bytes) for gpu in gpus] == [(index, "", 24 << 30) for index in range(16)]


def test_a_node_with_no_pci_domain_is_not_listed_twice(catalog, tmp_path):
    devices = SimulatedMachine(["gfx900"]).write(tmp_path) / DEVICES
    (devices / "0000:03:00.0").rename(devices / "0001:03:00.0")
    assert verdicts(detect.read_machine(catalog, tmp_path, {})) == [("gfx900", True)]


def test_pci_finds_a_card_with_no_driver(read):
    machine = read(SimulatedMachine(["gfx1031"], driver_loaded=False))
    assert (verdicts(machine), machine.driver_loaded) == ([("gfx1031", "no-driver")], False)
    assert machine.gpus[0].name == "Radeon RX 6700 / Radeon RX 6750"


def test_an_nvidia_card_is_noted_and_not_listed(read):
    machine = read(SimulatedMachine(["gfx1100"], nvidia=True))
    assert (verdicts(machine), machine.nvidia) == ([("gfx1100", True)], True)


def test_a_container_renumbers_the_gpus_that_it_is_given(read):
    machine = read(SimulatedMachine([card("gfx90a", given=False), "gfx90a"], container="podman"))
    assert [(gpu.why_not, gpu.index, gpu.node) for gpu in machine.gpus] == [("withheld", None, None), ("", 0, 1)]
    assert machine.container == "podman"


def test_a_node_that_a_cgroup_hides_is_not_a_driver_fault(catalog, tmp_path):
    root = SimulatedMachine(["gfx90a", "gfx942"]).write(tmp_path)
    (root / NODES / "1/properties").unlink()
    assert verdicts(detect.read_machine(catalog, root, {})) == [("gfx942", True), ("gfx90a", "withheld")]


@pytest.mark.parametrize(("error", "expected"), [("EPERM", [True, "withheld"]), ("EACCES", ["no-access"] * 2)])
def test_one_forbidden_render_node_stops_the_runtime_unless_a_cgroup_forbids_it(read, refuse, error, expected):
    refuse("renderD129", error)
    assert [verdict for _, verdict in verdicts(read(SimulatedMachine(["gfx90a"] * 2)))] == expected


@pytest.mark.parametrize(
    ("variables", "visible", "selected"),
    [
        ({"HSA_OVERRIDE_GFX_VERSION": "10.3.0"}, ["gfx1100", "gfx1036"], ["gfx1100"]),
        ({"ROCR_VISIBLE_DEVICES": "1,0"}, ["gfx1036", "gfx1100"], ["gfx1100"]),
        ({"HIP_VISIBLE_DEVICES": "1"}, ["gfx1036"], ["gfx1036"]),
        ({"HIP_VISIBLE_DEVICES": "0", "CUDA_VISIBLE_DEVICES": "1"}, ["gfx1100"], ["gfx1100"]),
        ({"ROCR_VISIBLE_DEVICES": "1", "HIP_VISIBLE_DEVICES": "1"}, [], []),
        ({"CUDA_VISIBLE_DEVICES": ""}, [], []),
    ],
)
def test_variables(read, variables, visible, selected):
    machine = read(SimulatedMachine(["gfx1100", "gfx1036"]), **variables)
    assert ([gpu.gfx for gpu in machine.visible], [gpu.gfx for gpu in machine.selected]) == (visible, selected)
    assert machine.variables == variables


def test_rocminfo_is_not_run_when_the_kernel_has_the_answer(read):
    assert read(SimulatedMachine(["gfx1100"], programs={"rocminfo": "exit 1"}), "for-names").rocminfo == "not-run"


def test_rocminfo_tells_that_a_target_newer_than_the_catalog_is_integrated(read):
    text = rocminfo_text(["gfx1170", "gfx1100"], apus=["gfx1170"])
    machine = read(SimulatedMachine(["gfx1170", "gfx1100"], programs={"rocminfo": printing(text)}))
    assert verdicts(machine) == [("gfx1170", "display"), ("gfx1100", True)]


@pytest.mark.parametrize(
    ("script", "outcome"),
    [
        ("exec /bin/sleep 60", "timeout"),
        ("exit 0", "empty"),
        ("kill -SEGV $$", "empty"),
        (printing("hsa api call failure at: x\nCall returned HSA_STATUS_ERROR: A generic error"), "failed"),
        (printing(rocminfo_text([])), "whole"),
    ],
    ids=["hangs", "silent", "crashes", "fails", "omits"],
)
def test_a_bad_rocminfo_costs_no_gpu(read, monkeypatch, script, outcome):
    monkeypatch.setattr("rocmenv.host.linux.SECOND_OPINION_TIMEOUT", 0.2 if outcome == "timeout" else 30)
    started = time.monotonic()
    machine = read(SimulatedMachine(["gfx1201"], programs={"rocminfo": script}), "always")
    assert (verdicts(machine), machine.rocminfo) == ([("gfx1201", True)], outcome)
    assert time.monotonic() - started < 30


def test_rocminfo_serves_alone_where_sysfs_is_hidden(catalog, tmp_path):
    simulated = SimulatedMachine(["gfx1100"], programs={"rocminfo": printing(rocminfo_text(["gfx1100"]))})
    shutil.rmtree(simulated.write(tmp_path) / "sys")
    assert verdicts(detect.read_machine(catalog, tmp_path, simulated.environ(tmp_path))) == [("gfx1100", True)]


def test_wsl_asks_rocminfo_without_the_users_override_or_mask(read):
    guard = '[ "$HSA_OVERRIDE_GFX_VERSION$ROCR_VISIBLE_DEVICES$HSA_ENABLE_DXG_DETECTION" = 1 ] || exit 1\n'
    programs = {"rocminfo": guard + printing(rocminfo_text(["gfx1100", "gfx1201"], wsl=True))}
    machine = read(
        SimulatedMachine(wsl=True, programs=programs), HSA_OVERRIDE_GFX_VERSION="10.3.0", ROCR_VISIBLE_DEVICES="1"
    )
    assert (machine.wsl, verdicts(machine)) == (True, [("gfx1100", "masked"), ("gfx1201", True)])


def test_wsl_without_rocm_asks_windows(read):
    machine = read(SimulatedMachine(wsl=True, programs={"powershell.exe": printing(WINDOWS)}))
    assert verdicts(machine) == [("gfx1036", "not-in-runtime"), ("gfx1201", True)]
    assert machine.gpus[1].index == 0
    assert machine.gpus[1].name == "AMD Radeon RX 9070 XT"


def test_wsl_believes_a_rocminfo_that_lists_no_gpu(read):
    programs = {"powershell.exe": printing(WINDOWS), "rocminfo": printing(rocminfo_text([], wsl=True))}
    assert {gpu.why_not for gpu in read(SimulatedMachine(wsl=True, programs=programs)).gpus} == {"not-in-runtime"}
