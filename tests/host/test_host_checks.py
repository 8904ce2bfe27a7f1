import re
import tempfile
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from rocmenv.base.errors import RocmenvError
from rocmenv.catalog.faults import Fault
from rocmenv.catalog.load import SHIPPED, load_entries
from rocmenv.host.checks.preflight import host_findings, preflight
from rocmenv.host.facts import Folder, HostFacts, read_host_facts
from rocmenv.host.machine import Blocked, Gpu, Machine
from tests.bench.machines import SimulatedMachine as On
from tests.bench.machines import card, printing
from tests.bench.rocminfo_text import rocminfo_text

FAULTS = load_entries((SHIPPED,), "faults-host.toml", "fault", Fault)
CARD, HALO = ["gfx1100"], ["gfx1151"]
DKMS = {"/var/lib/dkms/amdgpu/kernel-6.18.4-x86_64/log": ""}
STALE_DKMS = {"/var/lib/dkms/amdgpu/kernel-6.8.0-x86_64/log": "", "/etc/modprobe.d/a.conf": "blacklist amdgpu\n"}
SECURE_BOOT = {"/sys/firmware/efi/efivars/SecureBoot-8be4df61-93ca-11d2-aa0d-00e098032b8c": "\x06\0\0\0\x01"}
TWO_ROCMS = {f"/opt/rocm-{version}/lib/libamdhip64.so.{version[0]}": "" for version in ("6.4.0", "7.2.0")}
GCC = {f"/usr/lib/gcc/x86_64-linux-gnu/{number}/crtbegin.o": "" for number in (9, 12)} | {
    "/usr/include/c++/9/limits": ""
}
UNBOUND, NO_NODE = [card("gfx1100", driver="")], [card("gfx1100", in_kfd=False)]


def dmesg(line):
    return {"dmesg": printing(f"[    2.1] {line}\n")}


def wsl(rocminfo, build=26100, **options):
    windows = f"{build}\r\nPCI\\VEN_1002&DEV_744C&REV_C8\\6|31.0.2|AMD Radeon RX 7900 XTX\r\n"
    return On(wsl=True, programs={"rocminfo": printing(rocminfo), "powershell.exe": printing(windows)}, **options)


def override(value):
    return {"HSA_OVERRIDE_GFX_VERSION": value}


# The machine, its variables, the one finding as id:severity, and words that it must hold.
SICK = [
    (On(), {}, "no-gpu:error", "scripts/demo.py"),
    (On(nvidia=True, container="docker"), {}, "no-gpu:error", "NVIDIA"),
    (On(wsl=True), {}, "no-gpu:error", "Windows"),
    (On(CARD, driver_loaded=False), {}, "amdgpu-not-loaded:error", "apt install linux-firmware"),
    (On(CARD, driver_loaded=False, distribution="rocky rhel fedora"), {}, "amdgpu-not-loaded:error", "dnf install"),
    (On(CARD, driver_loaded=False, distribution="manjaro arch"), {}, "amdgpu-not-loaded:error", "pacman"),
    (On(CARD, driver_loaded=False, distribution="gentoo"), {}, "amdgpu-not-loaded:error", "sudo modprobe"),
    (
        On(CARD, driver_loaded=False, files={"/proc/cmdline": "ro nomodeset"}),
        {},
        "amdgpu-not-loaded:error",
        "update-grub",
    ),
    (
        On(CARD, driver_loaded=False, files={"/etc/modprobe.d/x.conf": "blacklist amdgpu"}),
        {},
        "amdgpu-not-loaded:error",
        "x.conf",
    ),
    (On([card("gfx1201", driver=""), "gfx1036"], kernel="6.8.0"), {}, "amdgpu-not-loaded:error", "Linux 6.11"),
    (On([card("gfx1100", driver="vfio-pci")]), {}, "amdgpu-not-loaded:error", "bound to vfio-pci"),
    (On([card("gfx942", in_kfd=False)]), {}, "amdgpu-not-loaded:error", "no compute"),
    (On(UNBOUND + CARD), {}, "amdgpu-not-loaded:warning", "has not taken"),
    (
        On(UNBOUND, programs=dmesg("pci 0000:09:00.0: BAR 6: no space for [mem]")),
        {},
        "amdgpu-not-loaded:error",
        "dmesg",
    ),
    (On(UNBOUND, programs=dmesg("pci 0000:03:00.0: BAR 0: no space for [mem]")), {}, "pci-bar-space:error", "Above 4G"),
    (
        On(UNBOUND, programs=dmesg("amdgpu: probe of 0000:03:00.0 failed with error -12")),
        {},
        "pci-bar-space:error",
        "-12",
    ),
    (On(CARD, driver_loaded=False, files=DKMS | SECURE_BOOT), {}, "secure-boot:error", "shim-signed"),
    (On(CARD, driver_loaded=False, files=STALE_DKMS | SECURE_BOOT), {}, "amdgpu-dkms-build-failed:error", "apt purge"),
    (
        On(NO_NODE, programs=dmesg("kfd kfd: skipped device 1002:744c, PCI rejects atomics")),
        {},
        "pcie-atomics:error",
        "1002:744c",
    ),
    (On(NO_NODE), {}, "pcie-atomics:error", "most likely"),
    (On(["gfx803"]), {}, "unsupported-gpu:error", "Vulkan"),
    (On([card("gfx803", in_kfd=False)]), {}, "unsupported-gpu:error", "Vulkan"),
    (On(["gfx803", "gfx1100"]), {}, "unsupported-gpu:warning", "ROCR_VISIBLE_DEVICES=1"),
    (On(["gfx1310"]), {}, "unsupported-gpu:warning", "gpus.toml"),
    (On(HALO, kernel="6.14.0-37-generic"), {}, "kernel-firmware-mismatch:warning", "6.18.4"),
    (On(HALO, kernel="6.14.0-1017-oem"), {}, "kernel-firmware-mismatch:warning", "6.14.0-1018-oem"),
    (On(HALO, files={"/sys/module/amdgpu/version": "6.16.6"}), {}, "kernel-firmware-mismatch:warning", "DKMS"),
    (On([card("gfx1151", mes_firmware=0x83)]), {}, "kernel-firmware-mismatch:error", "0x83"),
    (wsl("WSL environment detected.\nNo WDDM adapters found."), {}, "wsl-driver-mismatch:error", "31.0.2"),
    (wsl(rocminfo_text([]), build=19045), {}, "wsl-driver-mismatch:error", "Windows 11"),
    (wsl(rocminfo_text(CARD), build=19045), {}, "wsl-driver-mismatch:warning", "--rocm 6.4"),
    (On(wsl=True, devices=False), {}, "wsl-driver-mismatch:error", "wsl --update"),
    (wsl("ROCR: unsupported GPU\nhsa api call failure"), {}, "wsl-unsupported-gpu:error", "RX 7900 XTX"),
    (On(CARD, container="docker", devices=False), {}, "container-no-devices:error", "--device /dev/kfd"),
    (On([card("gfx1100", given=False)], container="docker"), {}, "container-no-devices:error", "renderD128"),
    (On([card("gfx942", given=False)]), {}, "container-no-devices:error", "srun"),
    (On(container="docker", kernel="6.10.14-linuxkit"), {}, "container-no-devices:error", "Docker Desktop"),
    (On(wsl=True, container="docker", devices=False), {}, "container-no-devices:error", "--device /dev/dxg"),
    (On(CARD), {"ROCR_VISIBLE_DEVICES": ""}, "visible-devices-mask:error", "unset ROCR_VISIBLE_DEVICES`"),
    (On(CARD * 2), {"ROCR_VISIBLE_DEVICES": "1", "HIP_VISIBLE_DEVICES": "1"}, "visible-devices-mask:error", "Two"),
    (On(CARD * 2), {"HIP_VISIBLE_DEVICES": "0, 1"}, "visible-devices-mask:warning", "'0, 1'"),
    (On(["gfx1201"]), override("11.0.0"), "wrong-gfx-override:error", "pass for gfx1100"),
    (On(["gfx90a"]), override("9.0.8"), "wrong-gfx-override:error", "pass for gfx908"),
    (On(CARD), override(""), "wrong-gfx-override:error", "three numbers"),
    (On(CARD), override("gfx1100"), "wrong-gfx-override:error", "three numbers"),
    (On(CARD), override("11.9.9"), "wrong-gfx-override:error", "gfx1199"),
    (On(HALO), override("11.0.0"), "wrong-gfx-override:warning", "related"),
    (
        On(CARD),
        {"HSA_OVERRIDE_GFX_VERSION_1": "10.3.0"},
        "wrong-gfx-override:error",
        "unset HSA_OVERRIDE_GFX_VERSION_1",
    ),
    (On(["gfx1036", "gfx1100"]), {}, "igpu-selected:warning", "ROCR_VISIBLE_DEVICES=1"),
    (On(["gfx1036", "gfx1100"]), {"HIP_VISIBLE_DEVICES": "0"}, "igpu-selected:warning", "is hidden"),
    (On(["gfx1031", "gfx1100", "gfx1100"]), {}, "mixed-gpu-archs:warning", "ROCR_VISIBLE_DEVICES=1,2"),
    (
        On([card("gfx1151", gib=0.5, gtt_gib=16)], ram_gib=128),
        {},
        "apu-memory-limit:warning",
        "ttm.pages_limit=25165824",
    ),
    (On(["gfx1103"], kernel="6.8.0"), {}, "apu-memory-limit:warning", "2.0 GiB of 66.0 GiB"),
    (
        On(CARD, files=TWO_ROCMS),
        {"LD_LIBRARY_PATH": "/opt/rocm-6.4.0/lib:/opt/rocm-7.2.0/lib"},
        "mixed-rocm-libraries:warning",
        "/opt/rocm-7.2.0/lib",
    ),
    (On(CARD, files=GCC), {}, "miopen-missing-cxx-headers:warning", "libstdc++-12-dev"),
    (
        On(CARD, files={"/proc/mounts": "a / ext4 rw\nb:/h /home nfs4 rw\n", "/home/user/x": ""}),
        {},
        "miopen-database:info",
        "~/.config/miopen",
    ),
]

HEALTHY = [
    (On(CARD * 4, nvidia=True), {}),
    (On(["gfx1036", "gfx1100"]), {"ROCR_VISIBLE_DEVICES": "1"}),
    (On(["gfx1033"], ram_gib=15, distribution="steamos arch"), override("10.3.0")),
    (On(CARD), override("11.0.0")),
    (On(["gfx1031", "gfx1100"]), {"HSA_OVERRIDE_GFX_VERSION_1": "10.3.0", "HIP_VISIBLE_DEVICES": "0"}),
    (On([card("gfx942", pci_id=0x74A0, gib=96)] * 4, ram_gib=512), {}),
    (On([card("gfx942", partitions=8)] * 2), {"ROCR_VISIBLE_DEVICES": "2,3", "CUDA_VISIBLE_DEVICES": "0,1"}),
    (On([card("gfx90a", given=False), "gfx90a"], container="docker"), {}),
    (On([card("gfx1100", driver="vfio-pci"), card("gfx1036", driver=""), "gfx1201"]), {}),
    (On(HALO, kernel="6.14.0-1020-oem"), {}),
    (On([card("gfx1151", gib=96, gtt_gib=15)], ram_gib=31), {}),
    (On(CARD, files=DKMS | SECURE_BOOT | GCC | {"/usr/include/c++/12/limits": ""}), {}),
    (On(CARD, files=TWO_ROCMS), {"LD_LIBRARY_PATH": "/opt/rocm-7.2.0/lib:/opt/rocm-7.2.0/lib/:/nowhere"}),
    (wsl(rocminfo_text(HALO, wsl=True)), {}),
]


def findings(facts, catalog):
    """As replayed from a report, and whatever room the real disk has."""
    stored = msgspec.json.encode(replace(facts, temp_folder=None))
    return host_findings(msgspec.json.decode(stored, type=HostFacts), catalog)


def words(found):
    return "\n".join([found.summary, *found.evidence, found.fix])


@pytest.mark.parametrize(("machine", "variables", "expected", "said"), SICK, ids=[row[2] for row in SICK])
def test_a_fault_gives_its_one_finding(gather, catalog, machine, variables, expected, said):
    [found] = findings(gather(machine, **variables), catalog)
    assert f"{found.id}:{found.severity}" == expected
    assert said in words(found)
    assert "${" not in words(found)


@pytest.mark.parametrize(("machine", "variables"), HEALTHY)
def test_a_healthy_machine_gives_nothing(gather, catalog, machine, variables):
    assert findings(gather(machine, **variables), catalog) == []


def test_every_supported_target_is_healthy(gather, catalog):
    for gfx in (gfx for gfx, target in catalog.targets.items() if not target.unsupported):
        assert findings(gather(On([gfx])), catalog) == [], gfx


def test_every_kind_is_triggered_in_this_file():
    below = {"kfd-permission", "container-device-permission", "kfd-invalid-argument", "tmp-no-space"}
    below |= {"libatomic-missing", "libquadmath-missing"}  # in tests/doctor/test_host_needs.py
    below |= {"wsl-dxg-not-enabled"}  # in tests/doctor/test_kinds.py
    assert {row[2].partition(":")[0] for row in SICK} | below == {id for id in FAULTS if not FAULTS[id].log_only}


def test_every_placeholder_has_a_default():
    for fault in FAULTS.values():
        for entry in (fault, *fault.cases.values()):
            texts = " ".join([entry.summary, entry.fix, *entry.fix_on.values()])
            assert set(re.findall(r"\$\{(\w+)\}", texts)) <= fault.defaults.keys()


@pytest.mark.parametrize(
    ("container", "device", "id", "said"),
    [
        ("", {}, "kfd-permission", 'usermod -aG render "$USER"'),
        ("", {"listed": True}, "kfd-permission", "Log out"),
        ("", {"gid": 0, "group": "root", "mode": 0o600}, "kfd-permission", "udev"),
        ("docker", {"group": ""}, "container-device-permission", "--group-add 993"),
        ("podman", {"gid": 65534}, "container-device-permission", "keep-groups"),
    ],
)
def test_a_forbidden_device(gather, refuse, catalog, container, device, id, said):
    refuse("dev/kfd", "EACCES")
    facts = gather(On(CARD, container=container))
    assert [(each.path, each.error, each.mode) for each in facts.machine.blocked] == [("/dev/kfd", "EACCES", 0o660)]
    # Only root can give a file to another group.
    owned = Blocked(**{"path": "/dev/kfd", "error": "EACCES", "gid": 993, "group": "render", "mode": 0o660} | device)
    [found] = findings(replace(facts, machine=replace(facts.machine, blocked=(owned,))), catalog)
    assert (found.id, found.severity) == (id, "error")
    assert said in found.fix


def test_a_devices_group_is_looked_up(read, refuse, tmp_path):
    refuse("dev/kfd", "EACCES")
    files = {"/etc/group": f"video:x:99998:\nrender:x:{tmp_path.stat().st_gid}:other,{tmp_path.owner()}\n"}
    [device] = read(On(CARD, files=files)).blocked
    assert (device.group, device.listed) == ("render", True)


def test_invalid_argument_gets_no_group_advice(gather, refuse, catalog):
    refuse("dev/kfd", "EINVAL")
    [found] = findings(gather(On([card("gfx1036", driver="vfio-pci"), "gfx1201"])), catalog)
    assert found.id == "kfd-invalid-argument"
    assert "gfx1036" in words(found)
    assert "usermod" not in found.fix


def test_a_hung_rocminfo_is_a_warning(gather, catalog, monkeypatch):
    monkeypatch.setattr("rocmenv.host.linux.SECOND_OPINION_TIMEOUT", 0.1)
    [found] = findings(gather(On(CARD, programs={"rocminfo": "exec /bin/sleep 60"})), catalog)
    assert (found.id, found.severity) == ("kfd-invalid-argument", "warning")


def test_a_database_that_root_left_behind(gather, refuse, catalog):
    refuse("user.ukdb", "EACCES")
    [found] = findings(gather(On(CARD, files={"/home/user/.cache/miopen/3.4/user.ukdb": ""})), catalog)
    assert (found.id, found.evidence) == ("miopen-database", ("~/.cache/miopen is not writable",))


@pytest.mark.parametrize(("kind", "translates"), [("DMA-FQ", True), ("identity", False)])
def test_the_iommus_mode_is_read(gather, kind, translates):
    files = {"/sys/bus/pci/devices/0000:03:00.0/iommu_group/type": kind}
    assert gather(On(CARD, files=files)).iommu_translates is translates


def test_a_full_temporary_folder(gather, catalog):
    facts = gather(On(CARD), TMPDIR="/home/user/t")
    assert facts.temp_folder.path == "~/t"
    [found] = host_findings(replace(facts, temp_folder=Folder(path="/tmp", free_bytes=1 << 29)), catalog)
    assert (found.id, found.evidence) == ("tmp-no-space", ("/tmp has 0.5 GiB free",))


def test_an_override_that_suits_the_card_but_not_the_igpu(gather, catalog):
    found = findings(gather(On(["gfx1201", "gfx1151"]), **override("12.0.1")), catalog)
    assert [(each.id, each.severity) for each in found] == [
        ("wrong-gfx-override", "warning"),
        ("igpu-selected", "warning"),
    ]


@pytest.mark.parametrize(
    ("path", "line"),
    [
        ("~/.bashrc", "export HSA_OVERRIDE_GFX_VERSION=10.3.0"),
        ("~/.zshrc", "[ -e /dev/kfd ] && export A=1 HSA_OVERRIDE_GFX_VERSION='10.3.0'"),
        ("~/.config/fish/conf.d/rocm.fish", "set -gx HSA_OVERRIDE_GFX_VERSION 10.3.0"),
        ("/etc/environment", "HSA_OVERRIDE_GFX_VERSION=10.3.0"),
        ("/venv/bin/activate", "  export HSA_OVERRIDE_GFX_VERSION=10.3.0\r"),
    ],
)
def test_the_file_that_sets_a_variable_is_named(gather, catalog, path, line):
    text = f"# export HSA_OVERRIDE_GFX_VERSION=9.0.0\nunset HSA_OVERRIDE_GFX_VERSION\n{line}\n"
    machine = On(CARD, files={path.replace("~", "/home/user"): text})
    [found] = findings(gather(machine, VIRTUAL_ENV="/venv", **override("10.3.0")), catalog)
    assert f"remove it from {path}:3." in found.fix


def test_the_root_cause_holds_back_the_rest(gather, catalog):
    machine = On(["gfx1151", "gfx1100"], driver_loaded=False, kernel="6.12.0", files=GCC | DKMS)
    found = findings(gather(machine, HIP_VISIBLE_DEVICES="7", **override("")), catalog)
    assert [each.id for each in found] == ["amdgpu-dkms-build-failed"]


CARDS = st.builds(
    card,
    st.sampled_from(["gfx803", "gfx1036", "gfx1100", "gfx942", "gfx1310"]),
    driver=st.sampled_from(["amdgpu", "amdgpu", "", "vfio-pci"]),
    in_kfd=st.booleans(),
    given=st.booleans(),
)
MASKS = st.dictionaries(
    st.sampled_from(["ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "HSA_OVERRIDE_GFX_VERSION"]),
    st.sampled_from(["", "0", "1", "1,0", "GPU-a1", "11.0.0"]),
)


@given(st.builds(On, st.lists(CARDS, max_size=3), driver_loaded=st.booleans(), devices=st.booleans()), MASKS)
def test_setup_goes_on_exactly_when_a_gpu_is_selected(catalog, simulated, variables):
    with tempfile.TemporaryDirectory() as root:
        facts = read_host_facts(catalog, simulated.write(Path(root)), variables)
    assert len(facts.machine.gpus) == len(simulated.gpus)
    try:
        preflight(facts.machine, catalog)
    except RocmenvError as error:
        assert not facts.machine.selected
        assert error.hint
        assert host_findings(facts, catalog)[0].severity == "error"
        assert (error.id == "no-gpu") == (not simulated.gpus)
    else:
        assert facts.machine.selected


def test_preflight_warns_only_of_what_setup_cannot_settle(read, catalog):
    machine = read(On(["gfx1201", "gfx1100", "gfx1036"]))
    assert [each.id for each in preflight(machine, catalog)] == ["mixed-gpu-archs"]


def test_preflight_stops_on_a_cpu_that_has_no_wheels(catalog):
    with pytest.raises(RocmenvError, match="aarch64"):
        preflight(Machine(gpus=(Gpu(gfx="gfx1100", selected=True),), architecture="aarch64"), catalog)
