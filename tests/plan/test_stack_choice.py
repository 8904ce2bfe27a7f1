import pytest

from rocmenv.catalog.profile_schema import ProfileLimits
from rocmenv.plan.candidates import next_stack


def reason(candidate, topic):
    return next(each.text for each in candidate.reasons if each.topic == topic)


@pytest.mark.parametrize(
    "gpu",
    [
        "gfx908",
        "gfx90a",
        "gfx942",
        "gfx950",
        "gfx1010",
        "gfx1031",
        "gfx1033",
        "gfx1100",
        "gfx1103",
        "gfx1151",
        "gfx1201",
    ],
)
def test_axolotl_gets_native_wheels_for_this_gpu_alone(planner, axolotl, gpu):
    best = planner.best(gpu, axolotl)
    assert (best.release.version, best.stack.name, best.python) == ("0.21.0", "2.14.0+rocm10.2.0", "3.12")
    assert (best.override, best.kernel_targets) == ("", (gpu,))
    assert (best.bitsandbytes.kind, best.bitsandbytes.library) == ("wheel", "libbitsandbytes_rocm715.so")
    assert [each.topic for each in best.reasons] == ["application", "python", "torch", "rocm", "bitsandbytes"]


@pytest.mark.parametrize(
    ("gpu", "requirement", "stack", "override"),
    [
        ("gfx900", "torch", "2.9.1+rocm6.3", ""),
        ("gfx906", "torch", "2.9.1+rocm6.3", ""),
        ("gfx90c", "torch", "2.9.1+rocm6.3", "9.0.0"),
        ("gfx942", "torch==2.3.1", "2.3.1+rocm6.0", ""),
        ("gfx1010", "torch<2", "1.13.1+rocm5.2", "10.3.0"),
        ("gfx1030", "torch==2.1.2", "2.1.2+rocm5.6", ""),
        ("gfx1033", "torch==2.1.2", "2.1.2+rocm5.6", "10.3.0"),
        ("gfx1031", "torch<2.13", "2.12.0+rocm10.1.0", ""),
        ("gfx1031", "torch==2.14.1", "2.14.1+rocm7.14", "10.3.0"),
        ("gfx1101", "torch==2.5.1", "2.5.1+rocm6.2", "11.0.0"),
        ("gfx1101", "torch==2.6.0", "2.6.0+rocm6.2.4", ""),
        ("gfx1103", "torch==2.11.0", "2.11.0+rocm7.2", "11.0.2"),
        ("gfx1103", "torch==2.4.1", "2.4.1+rocm6.1", "11.0.0"),
        ("gfx1151", "torch<2.12", "2.11.0+rocm7.2", ""),
        ("gfx1201", "torch==2.7.0", "2.7.0+rocm6.3", ""),
        ("gfx1201", "torch>=2.15", "2.15.0+rocm10.2.0", ""),
        ("gfx1100", "torchvision==0.22.1", "2.7.1+rocm6.3", ""),
        ("gfx1100", "Torch==2.5.1+cu121", "2.5.1+rocm6.2", ""),
        (
            "gfx1100",
            "torch==2.8.0; sys_platform == 'linux'|torch==2.2.2; sys_platform == 'darwin'",
            "2.8.0+rocm6.4",
            "",
        ),
    ],
)
def test_stack_and_override(planner, gpu, requirement, stack, override):
    best = planner.best(gpu, requirement)
    assert (best.stack.name, best.override) == (stack, override)


def test_a_target_that_torch_lists_and_rocblas_lacks_needs_the_override(planner):
    best = planner.best("gfx1103", rocm="7.2")
    assert "gfx1103" in best.stack.targets
    assert reason(best, "override") == "HSA_OVERRIDE_GFX_VERSION=11.0.2 runs gfx1103 as gfx1102 on this stack."


def test_the_reason_says_why_a_newer_torch_was_passed_over(planner, axolotl):
    assert "2.14.1+rocm7.14 comes in far larger wheels" in reason(planner.best("gfx1100", axolotl), "torch")
    assert "2.14.1+rocm7.14 needs an override" in reason(planner.best("gfx1031", axolotl), "torch")


@pytest.mark.parametrize(
    ("gpus", "requirement", "host", "cause", "nearest"),
    [
        ("gfx1100", "torch==2.1.2", {}, "memory access faults", "2.3.1+rocm6.0"),
        ("gfx1201", "torch==2.3.1", {}, "no kernels for gfx1201", "2.7.1+rocm6.3"),
        ("gfx1151", "torch==2.10.0", {}, "Strix Halo", "2.11.0+rocm7.2"),
        ("gfx906", "torch==2.13.0", {}, "no kernels for Vega", "2.9.1+rocm6.3"),
        ("gfx1010", "torch==2.9.1", {}, "RDNA 1 crashes", "2.12.0+rocm10.1.0"),
        ("gfx1030", "torch==1.12.1", {"gpu_count": 2}, "garbage", "1.13.1+rocm5.2"),
        ("gfx1030", "torch==2.1.2", {"glibc": "2.41"}, "executable stack", "2.3.1+rocm6.0"),
        ("gfx90a", "torch==2.8.0", {"glibc": "2.17"}, "needs glibc 2.28", "2.5.1+rocm6.2"),
        ("gfx1100", "torch==2.16.0", {}, "torch==2.16.0", "--torch 2.16.0 looks for it"),
        ("gfx1100", "torchvision==0.15.2", {}, "torchvision==0.15.2", "with torchvision 0.18.1"),
    ],
)
def test_a_pin_with_no_build_names_the_cause_and_the_nearest(planner, gpus, requirement, host, cause, nearest):
    error = planner.refusal(gpus, requirement, host=host)
    assert (error.id, error.exit_code) == ("no-stack", 1)
    assert cause in error.summary
    assert nearest in error.hint


def test_a_card_that_cannot_run_it_gets_what_does(planner, axolotl):
    polaris, vega = planner.refusal("gfx803", axolotl), planner.refusal("gfx906", axolotl)
    assert polaris.id == "unsupported-gpu"
    assert "Vulkan" in polaris.hint
    assert "axolotl 0.21.0 needs torch>=2.13.0,<2.15.0" in vega.summary
    assert "2.9.1+rocm6.3" in vega.hint
    assert "llama.cpp" in vega.hint
    assert planner.refusal("gfx1300").id == "unknown-target"


def test_mixed_gpus_share_an_override_only_if_all_can(planner):
    assert planner.best("gfx1030 gfx1032", rocm="7.2").kernel_targets == ("gfx1030",)
    assert planner.best("gfx1100 gfx1031").kernel_targets == ("gfx1100", "gfx1031")
    assert "Unlike GPUs" in planner.best("gfx1100 gfx1031").warnings[-1]
    assert "no kernels for gfx1031" in planner.refusal("gfx1100 gfx1031", rocm="7.2").summary
    assert "--gpu gfx906 or --gpu gfx1031" in planner.refusal("gfx906 gfx1031").hint


@pytest.mark.parametrize(
    ("gpu", "options", "words"),
    [
        ("gfx1033", {}, "NaN"),
        ("gfx90c", {}, "unreliable"),
        ("gfx1100", {"host": {"other_targets": ("gfx803",)}}, "Polaris"),
        ("gfx1100", {"host": {"wsl": True}, "rocm": "6.4"}, "WSL"),
    ],
)
def test_warnings(planner, gpu, options, words):
    assert words in " ".join(planner.best(gpu, **options).warnings)
    assert planner.best("gfx1100").warnings == ()


def test_cpu_is_only_ever_explicit(planner, axolotl):
    best = planner.best("", axolotl[1:], python="3.11")
    assert (best.stack.name, best.kernel_targets, best.bitsandbytes.constraint) == ("2.13.0+cpu", (), "")
    assert all(each.stack.layout != "cpu" for each in planner.ranked("gfx1100", axolotl[:1]))
    assert planner.refusal("", rocm="7.2").exit_code == 2
    assert planner.refusal("", bitsandbytes="source").exit_code == 2


@pytest.mark.parametrize(
    ("wishes", "stack"),
    [
        ({"rocm": "6.2"}, "2.5.1+rocm6.2"),
        ({"rocm": "6.2", "torch": "2.6"}, "2.6.0+rocm6.2.4"),
        ({"rocm": "6"}, "2.9.1+rocm6.4"),
        ({"rocm": "7.1"}, "2.13.0+rocm7.1"),
        ({"rocm": "10.0"}, "2.13.0+rocm10.0.0"),
        ({"rocm": " ROCm7.2"}, "2.14.1+rocm7.2"),
        ({"torch": "2.13.0+rocm7.2"}, "2.13.0+rocm7.2"),
        ({"torch": "2.10"}, "2.10.0+rocm7.1"),
        ({"torch": ">=2.8,<2.9"}, "2.8.0+rocm6.4"),
        ({"torch": "2.7-2.9"}, "2.9.1+rocm6.4"),
    ],
)
def test_rocm_and_torch_options(planner, wishes, stack):
    assert planner.best("gfx1100", **wishes).stack.name == stack


@pytest.mark.parametrize(
    ("wishes", "id", "hint"),
    [
        ({"rocm": "5.7"}, "no-stack", "--rocm 6.0 "),
        ({"rocm": "7.2.4"}, "unknown-stack", "--rocm 7.2 "),
        ({"rocm": "6.4", "torch": "2.13"}, "unknown-stack", "--rocm 7.1 --torch 2.13.0"),
        ({"torch": "latest"}, "invalid-version", "rocmenv matrix"),
        ({"torch": "2.13.0+cu130"}, "invalid-version", "Leave out +cu130"),
        ({"torch": "2.13.0+cpu"}, "invalid-version", "--gpu cpu"),
        ({"python": "two"}, "invalid-python", "3.12"),
    ],
)
def test_options_that_cannot_be_met(planner, wishes, id, hint):
    error = planner.refusal("gfx1100", **wishes)
    assert error.id == id
    assert hint in error.hint


def test_a_tested_stack_comes_first_even_with_an_override(planner):
    needs = ProfileLimits(prefer_stacks=("2.1.2+rocm5.6",))
    deck, newer = planner.best("gfx1033", needs=needs), planner.best("gfx1201", needs=needs)
    assert (deck.stack.name, deck.override) == ("2.1.2+rocm5.6", "10.3.0")
    assert "untested" in newer.warnings[0]
    assert planner.best("", needs=needs).stack.name == "2.1.2+cpu"


def test_a_profiles_limits_speak_for_themselves(planner):
    needs = ProfileLimits(rocm=">=10", targets=("gfx1*",), why="It needs wave32", instead="Use another.")
    error = planner.refusal("gfx942", needs=needs)
    assert (error.summary, error.hint) == ("app does not run on gfx942. It needs wave32.", "Use another.")
    assert "cannot use --rocm 7.2" in planner.refusal("gfx1100", needs=needs, rocm="7.2").summary
    assert "Strix Halo" in planner.refusal("gfx1151", needs=ProfileLimits(stacks=("*+rocm6.4",))).summary


def test_a_dozen_tries_cover_really_different_choices(planner):
    tries = planner.first(12, "gfx1100", installed=("3.12",))
    assert {each.stack.layout for each in tries} == {"per-gpu", "all-devices", "bundled"}
    assert len({each.stack.torch.rpartition(".")[0] for each in tries}) >= 6
    assert len({each.python for each in tries}) == 4
    assert tries[-1].stack.torch == "2.4.1"


def test_the_next_stack_has_another_rocm(planner, axolotl):
    failed = planner.best("gfx1100", axolotl)
    assert next_stack(failed, planner.ranked("gfx1100", axolotl)).endswith(": --rocm 10.1.0 --torch 2.13.0.")
    failed = planner.best("gfx1031", axolotl)
    assert next_stack(failed, planner.ranked("gfx1031", axolotl)).endswith(": --rocm 10.1.0 --torch 2.13.0.")
    only = planner.best("gfx942", "torch==2.3.1")
    assert next_stack(only, planner.ranked("gfx942", "torch==2.3.1")) == ""
    assert next_stack(only, planner.ranked("gfx803")) == ""
