"""The real command line, and AMD's own programs beside it, on simulated machines."""

import json
import os
import shlex
import subprocess
import sys

import pytest

from rocmenv.catalog.gpus import override_target
from rocmenv.host.rocminfo import parse_rocminfo
from tests.bench import rig
from tests.bench.machines import NO_NAMESPACES, SimulatedMachine, card, namespaces_work
from tests.bench.rocminfo_text import rocminfo_text

pytestmark = pytest.mark.skipif(not namespaces_work(), reason=NO_NAMESPACES)
RIG = rig.find_rig()
needs_rig = pytest.mark.skipif(not RIG, reason=rig.MISSING)
DETECT = [sys.executable, "-m", "rocmenv", "detect"]
HIP_DEVICES = """
import ctypes
hip, count, name = ctypes.CDLL("libamdhip64.so.6"), ctypes.c_int(), ctypes.create_string_buffer(256)
hip.hipGetDeviceCount(ctypes.byref(count))
print([(hip.hipDeviceGetName(name, 256, device), name.value.decode())[1] for device in range(count.value)])
"""


def test_detect_shows_a_table():
    done = SimulatedMachine(["gfx1036", "gfx1100"]).run(DETECT)
    assert done.stdout.splitlines()[:3] == [
        "GPU  TARGET   FAMILY  NAME                 KIND        MEMORY    SELECTED",
        "0    gfx1036  RDNA 2  AMD Radeon Graphics  integrated  1.0 GiB   no: a discrete GPU is present",
        "1    gfx1100  RDNA 3  Radeon RX 7900 XTX   discrete    24.0 GiB  yes",
    ]
    assert (done.returncode, done.stderr) == (0, "")


def test_detect_imports_nothing_slow():
    done = SimulatedMachine(["gfx1100"]).run([sys.executable, "-X", "importtime", *DETECT[1:]])
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "rocmenv.host.linux" in imported
    assert not imported & {"requests", "rich", "psutil", "filelock", "yaml", "zstandard", "packaging.requirements"}


def test_detect_without_a_gpu_says_what_else_to_do():
    done = SimulatedMachine().run(DETECT)
    assert (done.returncode, done.stdout) == (1, "")
    assert "--gpu" in done.stderr
    assert "scripts/demo.py" in done.stderr


def test_detect_lists_a_gpu_that_it_may_not_open():
    done = SimulatedMachine(["gfx1100"], denied=["/dev/kfd"]).run([*DETECT, "--json"])
    result = json.loads(done.stdout)
    assert [(gpu["gfx"], gpu["selected"]) for gpu in result["gpus"]] == [("gfx1100", False)]
    assert (done.returncode, result["error"]["id"]) == (1, "kfd-permission")


def test_saved_output_from_stdin_owes_nothing_to_this_machine():
    environ = os.environ | {"ROCR_VISIBLE_DEVICES": ""}
    command = [*DETECT, "--json", "--rocminfo", "-"]
    done = SimulatedMachine(["gfx90a"]).run(command, input=rocminfo_text(["gfx1201"]), env=environ)
    assert [(gpu["gfx"], gpu["selected"]) for gpu in json.loads(done.stdout)["gpus"]] == [("gfx1201", True)]


def test_amds_own_detector_agrees():
    gpus = ["gfx906", "gfx90a", "gfx942", "gfx950", "gfx1010", "gfx1031", "gfx1036", "gfx1103", "gfx1151", "gfx1201"]
    theirs = "from rocm_bootstrap.detect import detect_gpus; print(*(gpu.target.name for gpu in detect_gpus()))"
    machine = SimulatedMachine(gpus)
    ours = [gpu["gfx"] for gpu in json.loads(machine.run([*DETECT, "--json"]).stdout)["gpus"]]
    assert sorted(ours) == sorted(machine.run([sys.executable, "-c", theirs]).stdout.split()) == sorted(gpus)


@needs_rig
def test_the_real_rocminfo_describes_the_same_gpus(read):
    machine = SimulatedMachine([card("gfx90a", given=False), "gfx1100", "gfx1036"], rig=RIG)
    report = parse_rocminfo(machine.run(["rocminfo"]).stdout)
    fields = ("gfx", "name", "pci_id", "uuid", "node", "memory_bytes")
    ours, theirs = (
        [[getattr(gpu, key) for key in fields] for gpu in gpus] for gpus in (read(machine).visible, report.gpus)
    )
    assert (report.outcome, len(theirs), theirs) == ("whole", 2, ours)


@needs_rig
def test_the_real_rocminfo_supplies_a_missing_name_under_an_override():
    no_name = {"/sys/bus/pci/devices/0000:03:00.0/product_name": ""}
    machine, environ = (
        SimulatedMachine(["gfx1031"], rig=RIG, files=no_name),
        os.environ | {"HSA_OVERRIDE_GFX_VERSION": "10.3.0"},
    )
    lie = machine.run(["rocminfo"], env=environ).stdout
    live = json.loads(machine.run([*DETECT, "--json"], env=environ).stdout)
    saved = json.loads(subprocess.check_output([*DETECT, "--json", "--rocminfo", "-"], input=lie, text=True))
    assert (parse_rocminfo(lie).gpus[0].gfx, live["system"]["rocminfo"]) == ("gfx1030", "whole")
    for result in (live, saved):
        assert [(gpu["gfx"], gpu["name"]) for gpu in result["gpus"]] == [("gfx1031", "AMD Radeon RX 6700 XT")]


@needs_rig
@pytest.mark.parametrize(
    ("options", "outcome"),
    [
        ({"driver_loaded": False}, "not-loaded"),
        ({"denied": ["/dev/kfd"]}, "cannot-open"),
        ({"devices": False}, "cannot-open"),
    ],
)
def test_the_real_rocminfos_complaints_are_understood(options, outcome):
    assert parse_rocminfo(SimulatedMachine(["gfx1100"], rig=RIG, **options).run(["rocminfo"]).stdout).outcome == outcome


def each_with(machine, settings, argv):
    """One namespace for all, since making it costs more than the programs do."""
    commands = (shlex.join(["env", *map("=".join, variables.items()), *argv]) for variables in settings)
    return machine.run(["sh", "-c", "; echo @@; ".join(commands)]).stdout.split("@@\n")


@needs_rig
def test_overrides_are_read_as_the_real_runtime_reads_them():
    values = [
        "10.3.0",
        "9.0.10",
        " 10.3.0",
        "10.03.0",
        "",
        "10.3",
        "10.3.0 ",
        "10.3.0.0",
        "9.0.a",
        "gfx1030",
        '"10.3.0"',
    ]
    settings = [{"HSA_OVERRIDE_GFX_VERSION": value} for value in values]
    outputs = each_with(SimulatedMachine(["gfx1031"], rig=RIG), settings, ["rocminfo"])
    assert ["".join(gpu.gfx for gpu in parse_rocminfo(text).gpus) for text in outputs] == list(
        map(override_target, values)
    )


@needs_rig
def test_masks_are_read_as_the_real_hip_runtime_reads_them(read):
    values = ["", "2,0", "0,0,1", "0, 1", "01", "1,", "-1", "0,7,1", "GPU-a2", "gpu-A2", "GPU-a", "GPU-XX", "all"]
    rocr, hip, cuda = (f"{name}_VISIBLE_DEVICES" for name in ("ROCR", "HIP", "CUDA"))
    settings = [{name: value} for name in (rocr, hip) for value in values]
    settings += [
        {cuda: ""},
        {cuda: "1", hip: ""},
        {cuda: "1", hip: "2"},
        {rocr: "2,1", cuda: "1"},
        {rocr: "1", hip: "1"},
    ]
    machine, real = SimulatedMachine(["gfx1100", "gfx1030", "gfx1031"]), rig.hip_environ(RIG)
    outputs = each_with(machine, [each | real for each in settings], [sys.executable, "-IS", "-c", HIP_DEVICES])
    for variables, output in zip(settings, outputs, strict=True):
        assert str([gpu.name for gpu in read(machine, **variables).visible]) == output.strip(), variables


@needs_rig
def test_stand_in_math_libraries_let_a_library_load(tmp_path):
    def compile(name, source, *link):
        command = ["gcc", "-xc", "-", "-shared", "-fPIC", "-o", tmp_path / name, f"-Wl,-soname,{name}", *link]
        subprocess.run(command, input=source, text=True, check=True)

    compile("libhipblas.so.2", "void hipblasCreate(void) {}")
    compile(
        "user.so", "void hipblasCreate(void); void f(void) { hipblasCreate(); }", f"-L{tmp_path}", "-l:libhipblas.so.2"
    )
    load = [sys.executable, "-IS", "-c", "import ctypes, sys; ctypes.CDLL(sys.argv[1], 2)", tmp_path / "user.so"]
    environ = os.environ | rig.hip_environ(RIG, tmp_path / "stubs")
    assert subprocess.run(load, env=environ, capture_output=True).returncode == 1
    rig.stub_libraries(RIG, tmp_path / "user.so", tmp_path / "stubs")
    assert subprocess.run(load, env=environ).returncode == 0
