import json
import re

import pytest

from rocmenv.cli.main import main
from rocmenv.host.detect import machine_from_rocminfo, read_machine
from rocmenv.host.kfd_nodes import NODES
from tests.bench.captures import CAPTURES, listed_gpus, needs_captures, rocminfo_files

pytestmark = needs_captures
ERRORS = {
    "err-permission-no-user-name.txt": ("kfd-permission", "usermod -aG video"),
    "err-permission-though-member.txt": ("kfd-permission", "Log out and in again"),
    "err-permission-not-member.txt": ("container-device-permission", "keep-groups"),
    "err-kfd-invalid-argument.txt": ("kfd-invalid-argument", "Reboot"),
    "err-kfd-invalid-argument-container.txt": ("kfd-invalid-argument", "Reboot"),
    "err-module-not-loaded.txt": ("amdgpu-not-loaded", "nomodeset"),
    "err-wsl-unsupported-gpu.txt": ("wsl-unsupported-gpu", "without WSL"),
    "err-wsl-no-wddm-adapter.txt": ("wsl-driver-mismatch", "Adrenalin"),
    "wsl-cpu-only.txt": ("wsl-unsupported-gpu", "without WSL"),
    "mi300a-cpu-only.txt": ("no-gpu", "failed to start"),
}
TREES = {
    "8x-mi210": [("gfx90a", False)] * 8,
    "mi300x-cpx": [("gfx942", False)] * 63,
    "mi308x-partitioned": [("gfx942", False)] * 32,
    "2x-vega10-old": [("gfx900", False)] * 2,
    "gfx1201-plus-igpu": [("gfx1201", False), ("gfx1036", True)],
    "rx7900-cut": [("gfx1100", False)],
    "rx470-2018": [("gfx803", False)],
    "bristol-ridge-apu-2017": [("gfx801", True)],
}


@pytest.mark.parametrize("file", rocminfo_files())
def test_rocminfo_gives_the_listed_answer(file, capsys):
    code = main(["detect", "--json", "--rocminfo", str(CAPTURES / "rocminfo" / file)])
    result, listed = json.loads(capsys.readouterr().out), listed_gpus(file)
    assert [(gpu["gfx"], gpu["name"], int(gpu["pci_id"], 16), gpu["integrated"]) for gpu in result["gpus"]] == listed
    has_card = any(not integrated for *_, integrated in listed)
    assert [gpu["selected"] for gpu in result["gpus"]] == [not (has_card and integrated) for *_, integrated in listed]
    assert code == (0 if listed else 1)
    if not listed:
        assert result["error"]["id"] == ERRORS[file][0]
        assert ERRORS[file][1] in result["error"]["hint"]


@pytest.mark.parametrize("file", [file for file in rocminfo_files() if file not in ERRORS])
def test_a_capture_survives_pasting(file, catalog):
    text = (CAPTURES / "rocminfo" / file).read_text()
    pasted = "me@box:~$ rocminfo\n```\n" + re.sub(r"(?m)^ *", "> ", text).replace("*", "") + "```\nme@box:~$ "
    assert machine_from_rocminfo(pasted.replace("\n", "\r\n"), catalog) == machine_from_rocminfo(text, catalog)


@pytest.mark.parametrize("tree", sorted(path.parent.name for path in CAPTURES.glob("kfd/*/nodes")))
def test_kfd_gives_the_listed_answer(tree, catalog, tmp_path):
    (tmp_path / NODES).parent.mkdir(parents=True)
    (tmp_path / NODES).symlink_to(CAPTURES / "kfd" / tree / "nodes")
    (tmp_path / "dev/dri").mkdir(parents=True)
    for device in ["kfd", *(f"dri/renderD{minor}" for minor in range(128, 256))]:
        (tmp_path / "dev" / device).touch()
    machine = read_machine(catalog, tmp_path, {})
    assert [(gpu.gfx, gpu.integrated) for gpu in machine.gpus] == TREES[tree]
    assert {gpu.gfx for gpu in machine.selected} == {TREES[tree][0][0]}
    assert [gpu.index for gpu in machine.gpus] == list(range(len(machine.gpus)))
