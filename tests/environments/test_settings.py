"""The catalog's run-time settings: which apply, and that the hook, the receipt and the lock agree on them."""

import json
import re

import msgspec
import pytest
from msgspec.structs import replace
from packaging import pylock

from rocmenv.base.errors import UsageError
from rocmenv.base.results import Check, Reporter
from rocmenv.base.text import read_toml
from rocmenv.catalog.catalog import Catalog
from rocmenv.environment.environment import LOCK_NAME
from rocmenv.environment.receipt import Package, Receipt, Request
from rocmenv.install.resolution import Resolution
from rocmenv.plan.models import Candidate, Hardware, Release, RequirementSet, StackRequest
from rocmenv.workflows.checking import try_settings, with_warnings
from rocmenv.workflows.create import with_resolution
from tests.bench import standin
from tests.bench.cli import PYTHON, Rocmenv
from tests.bench.index import BenchIndex
from tests.bench.machines import SimulatedMachine
from tests.environments.support import TORCH, add, needs_namespaces, output, publish_app, records, set_up, site

SWITCH, BLAS = "TORCH_ROCM_AOTRITON_ENABLE_EXPERIMENTAL", "TORCH_BLAS_PREFER_HIPBLASLT"
SEGMENTS = dict.fromkeys(("PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF"), "expandable_segments:False")
FAST = {"MIOPEN_FIND_MODE": "FAST"}
AMD = "2.13.0+rocm10.1.0"


def draft(gpu, stack=AMD, app="", packages=(), env=None, earlier=None):
    catalog = Catalog()
    stack = next(one for one in catalog.stacks if re.fullmatch(stack.replace("+", r"\+"), one.name))
    candidate = Candidate(release=Release(name="app"), stack=stack, python=PYTHON)
    receipt = earlier or Receipt(
        request=Request(kind="application"),
        wishes=StackRequest(),
        hardware=Hardware(targets=(gpu,) if gpu else ()),
        candidate=candidate,
        recipe=RequirementSet(),
        packages=(Package("torch", stack.name),),
        app=app,
    )
    plan = Resolution(
        candidate=candidate,
        recipe=RequirementSet(),
        locked=tuple(pylock.Package(name=name) for name in packages),
        env=env or {},
    )
    return with_resolution(receipt, plan, catalog)


def own_settings(home, text):
    path = home / ".config/rocmenv/profiles/settings.toml"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def agreed(venv):
    """The variables that the receipt and the lock both list, and that the venv's Python really gets."""
    env = json.loads((venv / "rocmenv-receipt.json").read_text())["env"]
    assert read_toml(venv / LOCK_NAME)["tool"]["rocmenv"]["env"] == env
    seen = json.loads(output(venv / "bin" / "python", "-c", "import json, os; print(json.dumps(dict(os.environ)))"))
    assert {name: seen[name] for name in {*env, *SEGMENTS, *FAST, SWITCH, "OURS"} if name in seen} == env
    return env


@pytest.mark.parametrize(
    ("gpu", "options", "env"),
    [
        ("gfx1201", {"app": "axolotl"}, SEGMENTS),
        ("gfx1030", {"app": "comfyui"}, SEGMENTS | FAST),
        ("gfx1151", {"app": "whisper"}, SEGMENTS | FAST),
        ("gfx1100", {"packages": ["diffusers"]}, SEGMENTS | FAST),
        ("gfx1201", {"packages": ["unsloth", "diffusers"]}, SEGMENTS),
        ("gfx1201", {"stack": r"2.1\d.0+rocm10.0.0", "packages": ["unsloth"]}, SEGMENTS | {BLAS: "0"}),
        ("gfx1100", {"stack": "2.12.0+rocm7.14.*", "packages": ["transformers"]}, SEGMENTS | {BLAS: "1"}),
        ("gfx1100", {"packages": ["transformers"]}, SEGMENTS),
        ("gfx950", {}, {"NCCL_PROTO": "LL128,Simple"}),
        ("gfx950", {"stack": "2.13.0+rocm7.2"}, {}),
        ("gfx942", {"app": "comfyui"}, {}),
        ("gfx1030", {"stack": "1.13.1+rocm5.2"}, {}),
        ("", {"stack": "2.13.0+cpu", "app": "comfyui"}, {}),
        ("gfx1100", {"env": {"PYTORCH_CUDA_ALLOC_CONF": "x"}}, {"PYTORCH_CUDA_ALLOC_CONF": "x"}),
    ],
)
def test_the_settings_follow_the_gpu_the_stack_and_the_application(gpu, options, env):
    assert draft(gpu, **options).env == env


def test_a_users_entry_wins_and_a_shipped_one_can_be_turned_off(home):
    own_settings(
        home,
        '[setting.expandable-segments-off]\nenabled = false\n[setting.x]\nenv.MIOPEN_FIND_MODE = "1"\nwhy = "Ours"',
    )
    assert draft("gfx1100", app="comfyui").env == {"MIOPEN_FIND_MODE": "1"}


@pytest.mark.parametrize("line", ['when.unless = [{ rocm = "7" }]', 'when.gpu = ["gfx942"]', 'env."A B" = "1"'])
def test_a_mistake_is_named_by_file_and_entry(home, line):
    own_settings(home, f"[setting.rccl-without-ll]\n{line}")
    with pytest.raises(UsageError) as caught:
        draft("gfx942")
    assert f"{home}/.config/rocmenv/profiles/settings.toml: setting.rccl-without-ll" in caught.value.summary


def results(**others):
    statuses = dict.fromkeys(("attention_fp16", "attention_flash", "triton", "train"), "passed") | others
    return tuple(
        Check(id.replace("_", "-"), status.replace("unavailable", "not-run"), unavailable=status == "unavailable")
        for id, status in statuses.items()
    )


GATED = results(attention_flash="unavailable")


@pytest.mark.parametrize(
    ("with_it", "without", "value"),
    [
        (results(), None, "1"),
        (results(triton="failed"), None, "1"),
        (results(attention_flash="failed"), GATED, "0"),
        (results(attention_fp16="failed", attention_flash="not-run"), GATED, "0"),
        (results(train="failed"), GATED, "0"),
        (results(train="failed"), results(train="failed"), "1"),
        (results(attention_fp16="failed"), results(attention_fp16="failed"), None),
        (results(attention_fp16="not-run", attention_flash="not-run"), None, None),
    ],
)
def test_the_switch_is_kept_only_where_the_checks_pass_with_it(tmp_path, with_it, without, value):
    def hook_sets_it():
        return any(f"'{SWITCH}': '1'" in hook.read_text() for hook in tmp_path.rglob("*.pth"))

    def run(receipt):
        assert not hook_sets_it()
        return with_it if receipt.env[SWITCH] == "1" else without

    receipt = try_settings(tmp_path, draft("gfx1200"), run, ["train"], Reporter())
    assert receipt.env.get(SWITCH) == value
    assert hook_sets_it() == (value == "1")
    assert receipt.checks == (without if without and value != "1" else with_it)
    warnings = [setting.warning for setting in with_warnings(receipt, Catalog()).settings]
    assert any("slow kernel" in warning for warning in warnings) == (value == "0")
    assert draft("gfx1200", earlier=receipt).env.get(SWITCH) == value
    assert SWITCH not in draft("gfx1200", TORCH, earlier=receipt).env


def test_the_switch_is_not_proved_by_checks_that_ran_with_the_users_own_value(tmp_path, monkeypatch):
    monkeypatch.setenv(SWITCH, "0")
    assert SWITCH not in try_settings(tmp_path, draft("gfx1200"), lambda _: results(), [], Reporter()).env


def test_a_setting_that_no_longer_applies_is_dropped():
    earlier = draft("gfx1201", r"2.1\d.0+rocm10.0.0", packages=["unsloth"])
    earlier = msgspec.convert(msgspec.to_builtins(earlier), Receipt)
    assert draft("gfx1201", packages=["unsloth"], earlier=replace(earlier, status="verified")).env == SEGMENTS


def test_the_plan_gives_the_reasons_and_says_whose_value_wins(rocmenv, index):
    publish_app(index)
    command = ("setup", "app", "--gpu", "gfx1100", "--torch", TORCH, "--python", PYTHON, "--dry-run")
    text = rocmenv(*command, env={"PYTORCH_ALLOC_CONF": "max_split_size_mb:64"}).stdout
    assert "PYTORCH_CUDA_ALLOC_CONF=expandable_segments:False\n    With expandable segments" in text
    assert "Your own value of PYTORCH_ALLOC_CONF wins" in text
    assert f"{SWITCH}=1, once the checks pass with it" in text


def test_a_lock_lists_the_settings_but_does_not_freeze_them(rocmenv, venv, home):
    assert agreed(venv) == SEGMENTS
    rocmenv("lock")
    assert read_toml(rocmenv.cwd / "pylock.toml")["tool"]["rocmenv"]["env"] == SEGMENTS
    own_settings(home, '[setting.expandable-segments-off]\nenv = { OURS = "1" }')
    assert rocmenv.setup("pylock.toml", "--venv", "locked")["env"] == agreed(rocmenv.cwd / "locked") == {"OURS": "1"}


def test_add_brings_the_settings_of_what_it_adds(rocmenv, index, venv):
    index.add("diffusers", "1.0")
    assert add(rocmenv, "diffusers")["env"] == agreed(venv) == SEGMENTS | FAST


def test_an_environment_from_before_the_settings_gets_them_in_place(rocmenv, index, home):
    own_settings(home, "[setting.expandable-segments-off]\nenabled = false")
    publish_app(index)
    set_up(rocmenv)
    own_settings(home, "")
    venv = rocmenv.cwd / ".venv"
    path, before = venv / "rocmenv-receipt.json", records(venv)
    old = {key: value for key, value in json.loads(path.read_text()).items() if not key.startswith("settings")}
    path.write_text(json.dumps(old))
    assert set_up(rocmenv, "--dry-run")["action"] == "planned"
    assert agreed(venv) == {}
    assert set_up(rocmenv)["action"] == "installed"
    assert (agreed(venv), records(venv)) == (SEGMENTS, before)
    assert set_up(rocmenv)["action"] == "unchanged"


def test_an_environment_with_no_checks_is_not_verified(rocmenv):
    (rocmenv.cwd / "bare.toml").write_text('summary = "Bare"\nrequirements = ["plain"]\ntorch = false\nrocm = false')
    text = rocmenv("setup", "bare.toml", "--gpu", "cpu", "--python", PYTHON).stdout
    assert ", unverified.\nIt has no torch and no check of its own" in text


# As torch does on a gated card, this refuses the fused kernels without the switch. With it, they give NaN.
GATE = f"""
import os, torch.nn.attention
from torch.nn import functional
import contextlib

@contextlib.contextmanager
def only(backend):
    if os.environ.get("{SWITCH}") != "1":
        raise RuntimeError("No available kernel. Aborting execution.")
    sound = functional.scaled_dot_product_attention
    functional.scaled_dot_product_attention = lambda *args, **options: sound(*args, **options) * float("nan")
    yield
    functional.scaled_dot_product_attention = sound

torch.nn.attention.sdpa_kernel = only
"""


@pytest.mark.long
@pytest.mark.pypi
@needs_namespaces
def test_a_card_whose_fused_attention_is_wrong_verifies_without_the_switch_and_is_told(tmp_path):
    with BenchIndex(real_pypi=True) as index:
        standin.serve(index, standin.STACK)
        rocmenv, venv = Rocmenv(tmp_path, index.environ(), SimulatedMachine(["gfx1200"])), tmp_path / ".venv"
        (tmp_path / "requirements.txt").write_text("torch\nnumpy")
        command = ("setup", "-r", "requirements.txt", "--torch", standin.STACK, "--python", PYTHON)
        assert rocmenv.json(*command, "--no-verify")["env"] == SEGMENTS
        (site(venv) / "gate.py").write_text(GATE)
        (site(venv) / "gate.pth").write_text("import sys; sys.orig_argv[1].endswith('probes') and __import__('gate')")
        result = rocmenv.json(*command)
    assert result["status"] == "verified"
    assert result["env"] == agreed(venv) == SEGMENTS | {SWITCH: "0"}
    assert any("slow kernel" in warning for warning in result["warnings"])
