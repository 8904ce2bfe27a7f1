"""The hook's masks and allocator options, against the rules of ray, torch, axolotl and ROCm."""

import json
import os
import runpy
import shutil
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.load import SHIPPED
from rocmenv.environment import startup
from rocmenv.environment.variables import pci_ids
from rocmenv.host.detect import read_machine
from rocmenv.host.kfd_nodes import NODES
from rocmenv.host.machine import Gpu, after_masks
from tests.bench.captures import CAPTURES
from tests.bench.cli import Rocmenv
from tests.bench.index import BenchIndex
from tests.bench.machines import FIRST_RUN, SimulatedMachine, card, slurm_job
from tests.environments.support import TORCH, needs_namespaces, output

ROCR, HIP, CUDA = (f"{name}_VISIBLE_DEVICES" for name in ("ROCR", "HIP", "CUDA"))
ORDINAL, OVERRIDE = "GPU_DEVICE_ORDINAL", "HSA_OVERRIDE_GFX_VERSION"
CUDA_CONF, HIP_CONF, CONF = ALLOCATOR = [f"PYTORCH_{part}ALLOC_CONF" for part in ("CUDA_", "HIP_", "")]
OFF = dict.fromkeys((CUDA_CONF, CONF), "expandable_segments:False")
CATALOG = Catalog((SHIPPED,))
GPUS = [Gpu(gfx="gfx942", index=index, uuid=f"GPU-{index + 1:016x}") for index in range(4)]


def settings(site="/nowhere", targets=(), override="", env=None):
    return startup.Settings("/venv", str(site), targets, pci_ids(), override, env or {}, {}, {}, False)


def masks(environ):
    return {name: environ[name] for name in (ROCR, HIP, CUDA, ORDINAL) if name in environ}


@st.composite
def agreeing_masks(draw):
    entries = st.lists(st.sampled_from(GPUS), min_size=1, unique_by=id)
    left = draw(st.none() | entries)
    found = {ROCR: ",".join(draw(st.sampled_from([gpu.uuid, str(gpu.index)])) for gpu in left)} if left else {}
    upper = draw(st.lists(st.integers(0, len(left or GPUS) - 1), min_size=1, unique=True))
    names = draw(st.sampled_from([(), (HIP,), (CUDA,), (HIP, CUDA), (CUDA, ORDINAL), (HIP, CUDA, ORDINAL)]))
    return found | dict.fromkeys(names, ",".join(map(str, upper)))


@pytest.fixture(scope="module")
def site_with_ray(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    (site / "ray").mkdir()
    return site


@given(before=agreeing_masks())
def test_with_ray_the_same_gpus_are_visible_through_hips_mask_alone(site_with_ray, before):
    after = startup.with_variables(settings(site_with_ray), before)
    assert after_masks(GPUS, after) == after_masks(GPUS, before)
    assert after.keys() == ({ROCR, HIP} if ROCR in before else before.keys())
    assert startup.with_variables(settings(site_with_ray), before | after) == after
    assert startup.with_variables(settings(), before) == before


@given(before=agreeing_masks())
def test_a_check_narrows_every_mask_to_the_first_gpu_and_adds_none_beside_rocrs(before):
    with mock.patch.dict(os.environ, before | {"ROCMENV_DEVICE": "cuda"}, clear=True):
        runpy.run_path(str(SHIPPED / "apps/include/tiny_model.py"))
        after = masks(os.environ)
    assert after_masks(GPUS, after) == after_masks(GPUS, before)[:1]
    assert len({value for name, value in after.items() if name != ROCR}) <= 1
    assert after.keys() == (before.keys() or {HIP})


@pytest.mark.parametrize(("cards", "hips"), [(1, {HIP: "0"}), (2, {})])
def test_beside_an_igpu_hips_mask_is_set_where_it_overrules_no_choice(tmp_path, cards, hips):
    root = SimulatedMachine(["gfx1036", *["gfx1100"] * cards]).write(tmp_path)
    found = startup.gpu_variables(settings(targets=("gfx1100",)), {}, str(root))
    assert found.pop(ROCR).count("GPU-") == cards
    assert found == hips


@pytest.mark.slow
@needs_namespaces
def test_the_real_ray_takes_the_masks(tmp_path):
    code = """import json, os
from ray._private.accelerators import AMDGPUAcceleratorManager as ray
ids = ray.get_current_process_visible_accelerator_ids()
ray.set_current_process_visible_accelerator_ids(ids[-1:])
print(json.dumps([ids, dict(os.environ)]))"""
    (tmp_path / "requirements.txt").write_text("torch\nray==2.61.0\n")
    with BenchIndex(real_pypi=True) as index:
        Rocmenv(tmp_path, index.environ()).setup("-r", "requirements.txt", "--torch", TORCH, gpu="gfx1100,gfx942")
    for machine in (FIRST_RUN["gfx942-slurm"], SimulatedMachine(["gfx1036", "gfx1100", "gfx1100"])):
        ids, in_a_task = json.loads(output(*machine.command([tmp_path / ".venv/bin/python", "-c", code])))
        assert (ids, in_a_task[HIP], masks(in_a_task).keys()) == (["0", "1"], "1", {ROCR, HIP})


@needs_namespaces
def test_the_hook_and_run_drop_slurms_copies_of_the_mask_for_ray(rocmenv, index):
    index.add("ray", "2.61.0", files={"ray/__init__.py": ""})
    (rocmenv.cwd / "requirements.txt").write_text("torch\nray\n")
    rocmenv.setup("-r", "requirements.txt", "--torch", TORCH, gpu="gfx942")
    show = "import json, os; print(json.dumps(dict(os.environ)))"
    by_the_hook = json.loads(output(rocmenv.cwd / ".venv/bin/python", "-c", show, env=slurm_job(2)))
    lines = replace(rocmenv, machine=FIRST_RUN["gfx942-slurm"])("run", ".venv", "--", "env").stdout.splitlines()
    assert masks(by_the_hook) == masks(dict(line.partition("=")[::2] for line in lines)) == {ROCR: "0,1", HIP: "0,1"}


def in_force_under_axolotl(environ):
    """axolotl 0.21.0 fills the first of two names that is unset. torch then reads the first of three that is set."""
    unset = [name for name in (CONF, CUDA_CONF) if name not in environ]
    environ = environ | dict.fromkeys(unset[:1], "expandable_segments:True")
    value = next(environ[name] for name in ALLOCATOR if name in environ)
    return dict(option.split(":") for option in value.split(",") if option)


@pytest.mark.parametrize("inherited", [{}, OFF])
@pytest.mark.parametrize("name", ALLOCATOR)
@pytest.mark.parametrize("options", [{}, {"max_split_size_mb": "512"}, {"expandable_segments": "True"}])
def test_the_users_allocator_options_stay_in_force_under_any_name(inherited, name, options):
    value = ",".join(map(":".join, options.items()))
    environ = startup.with_variables(settings(env=OFF), inherited | {name: value})
    off = {"expandable_segments": "False"}  # torch's default
    assert environ[name] == value
    assert off | in_force_under_axolotl(environ) == off | options
    assert startup.with_variables(settings(env=OFF), environ) == environ


def test_the_allocator_defaults_stand_where_the_user_sets_nothing():
    assert startup.with_variables(settings(env=OFF), {}) == OFF
    assert startup.with_variables(settings(), {HIP_CONF: "a:1"}) == {HIP_CONF: "a:1"}


def before_linux_5_15(root):
    for path in (root / NODES).glob("*/properties"):
        path.write_text("".join(row for row in path.read_text().splitlines(True) if "gfx_target" not in row))
    return root


def captured(tree, root):
    (root / NODES).parent.mkdir(parents=True)
    (root / NODES).symlink_to(tree)
    (root / "dev/dri").mkdir(parents=True)
    for device in ["kfd", *(f"dri/renderD{minor}" for minor in range(128, 256))]:
        (root / "dev" / device).touch()
    return root


TREES = {
    **{name: machine.write for name, machine in FIRST_RUN.items() if not machine.wsl},
    "partitions": SimulatedMachine([card("gfx942", partitions=2), "gfx90a"]).write,
    "old-kernel": lambda root: before_linux_5_15(SimulatedMachine(["gfx90c", "gfx1031"]).write(root)),
    **{tree.parent.name: lambda root, tree=tree: captured(tree, root) for tree in CAPTURES.glob("kfd/*/nodes")},
}


@pytest.mark.parametrize("tree", sorted(TREES))
def test_the_hook_and_detection_find_the_same_gpus(tree, tmp_path):
    root = TREES[tree](tmp_path)
    usable = [gpu for gpu in read_machine(CATALOG, root, {}).gpus if gpu.index is not None]
    assert usable
    assert startup.present_gpus(pci_ids(), str(root)) == [(gpu.gfx, gpu.uuid or str(gpu.index)) for gpu in usable]


@pytest.mark.parametrize(
    ("machine", "change", "names"),
    [
        (SimulatedMachine(["gfx90c", "gfx1031"]), before_linux_5_15, {OVERRIDE, ROCR, HIP}),
        (SimulatedMachine(["gfx1031"]), lambda root: shutil.rmtree(root / "sys"), {OVERRIDE}),
        (SimulatedMachine(["gfx1031"], wsl=True), Path, {OVERRIDE, "HSA_ENABLE_DXG_DETECTION"}),
        (SimulatedMachine(), Path, set()),
    ],
    ids=["old-kernel", "hidden-sysfs", "wsl-after-a-build-elsewhere", "no-gpu"],
)
def test_the_override_is_set_where_the_driver_does_not_name_the_gpu(tmp_path, machine, change, names):
    change(machine.write(tmp_path))
    assert startup.gpu_variables(settings(targets=("gfx1031",), override="10.3.0"), {}, str(tmp_path)).keys() == names


@needs_namespaces
def test_an_environment_knows_its_card_by_pci_id_on_an_old_kernel(rocmenv):
    node = {f"{NODES}/1/properties": f"simd_count 80\ndevice_id {0x73DF}\ndrm_render_minor 128\n"}
    old = replace(rocmenv, machine=SimulatedMachine(["gfx1031"], files=node))
    old.setup("pytorch", "--venv", "env", "--torch", TORCH, gpu=None)
    code = f"import os; print(os.environ.get({OVERRIDE!r}))"
    assert output(*old.machine.command([rocmenv.cwd / "env/bin/python", "-c", code])) == "10.3.0"
    assert old("run", "./env", "--", "true").stderr == ""
