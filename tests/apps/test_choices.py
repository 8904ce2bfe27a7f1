"""What each shipped profile chooses for a card, and what it then says. No package is resolved."""

from urllib.parse import unquote

import pytest
import yaml

from rocmenv.base.errors import RocmenvError
from rocmenv.base.files import replace_file
from rocmenv.base.results import Check, Reporter
from rocmenv.config.config import load_config
from rocmenv.doctor.config import ConfigRules
from rocmenv.environment.receipt import Request
from rocmenv.installables.project import open_installable
from rocmenv.installables.request import Goal
from rocmenv.plan.conditions import ProfileContext, applicable, next_steps, profile_context, profile_files
from rocmenv.plan.models import Hardware, StackRequest
from rocmenv.session import Session
from rocmenv.workflows.starts import filled_start
from tests.apps.upstreams import EXLLAMAV2_WHEELS, model_vllm


@pytest.fixture
def choose(catalog, index, upstreams, monkeypatch):
    monkeypatch.setattr("rocmenv.installables.base.can_fetch_python", lambda config: True)
    index.add("exllamav2", "0.3.2", ["torch>=2.2.0"])
    for version in "0.0.9", "1.7.4":
        index.add("exllamav3", version, ["torch>=2.6.0"])

    def choose(name, target, *extras, gpus=1, system_rocm="", specifier="", **wishes):
        mirrors = [*map("=".join, index.mirrors), *upstreams.mirror.split()]
        context = Session(catalog, load_config(index.pypi_url, mirrors, lambda url: False), Reporter())
        hardware = Hardware(targets=(target,) if target != "cpu" else (), gpu_count=gpus, system_rocm=system_rocm)
        request = Request(kind="application", name=name, extras=extras, specifier=specifier)
        goal = Goal(
            request=request, hardware=hardware, explicit_gpu=True, wishes=StackRequest(**wishes), interpreters={}
        )
        subject = open_installable(goal, context)
        candidate = next(subject.candidates(goal.wishes))
        situation = profile_context(catalog, candidate, hardware, env=name, checkout=subject.checkout)
        start = filled_start(subject.profile, situation)
        steps = [*next_steps(subject.profile, situation), f"cd {start.cwd} && {' '.join(start.command)}"]
        return candidate, subject.requirements(candidate), "\n".join(steps)

    return choose


def refusal(choose, *arguments, **options):
    with pytest.raises(RocmenvError) as caught:
        choose(*arguments, **options)
    return f"{caught.value.summary} {caught.value.hint}"


def urls(recipe):
    return [unquote(line.rpartition("/")[2]) for line in recipe.requirements if "://" in line]


def test_exllamav2_takes_the_release_wheel_for_each_row_of_its_matrix(choose):
    rows = [(rocm, torch, minor) for rocm, torch, minors in EXLLAMAV2_WHEELS for minor in minors]
    assert len(rows) == 27
    for rocm, torch, minor in rows:
        _, recipe, _ = choose("exllamav2", "gfx1030", rocm=rocm, torch=torch, python=f"3.{minor}")
        assert urls(recipe) == [f"exllamav2-0.3.2+rocm{rocm}.torch{torch}-cp3{minor}-cp3{minor}-linux_x86_64.whl"]
        assert "tokenizers" in recipe.requirements and not recipe.builds


@pytest.mark.parametrize(
    ("extras", "wishes"), [((), {"torch": "2.9.1"}), ((), {"rocm": "5.6", "python": "3.12"}), (("source",), {})]
)
def test_exllamav2_is_built_where_no_wheel_matches_exactly(choose, extras, wishes):
    _, recipe, _ = choose("exllamav2", "gfx1030", *extras, **wishes)
    assert [(job.recipe, job.version) for job in recipe.builds] == [("exllamav2", "0.3.2")]
    assert not [line for line in recipe.requirements if line.startswith("exllamav2")]


def test_exllamav2_names_what_works_on_a_card_that_needs_rocm_7(choose):
    assert "exllamav3" in refusal(choose, "exllamav2", "gfx1151")
    assert "no CPU kernels" in refusal(choose, "exllamav2", "cpu")


def test_exllamav3_is_for_rdna_on_rocm_10(choose):
    candidate, recipe, _ = choose("exllamav3", "gfx1201")
    assert candidate.stack.name == "2.13.0+rocm10.0.0"
    assert urls(recipe) == ["exllamav3-1.7.4+rocm10.0.torch2.13.0-cp313-cp313-linux_x86_64.whl"]
    assert choose("exllamav3", "gfx1100", "source", python="3.11")[1].builds[0].recipe == "exllamav3"
    assert "wave32" in refusal(choose, "exllamav3", "gfx942")
    assert "No release" in refusal(choose, "exllamav3", "gfx1100", specifier="==0.0.9")


@pytest.mark.parametrize("target", ["gfx803", "gfx900", "gfx906", "gfx90c"])
def test_llama_cpp_takes_vulkan_where_rocm_has_dropped_the_card(choose, target):
    candidate, recipe, _ = choose("llama.cpp", target)
    assert [job.recipe for job in recipe.builds] == ["llama-cpp-python-vulkan"]
    assert (candidate.stack.torch, candidate.stack.rocm, candidate.kernel_targets) == ("", "", (target,))
    assert "ROCm has dropped" in candidate.reasons[0].text


@pytest.mark.parametrize(
    ("target", "wish", "rocm"),
    [("gfx1100", "", "10.2.0"), ("gfx1100", "6", "6.4"), ("gfx90a", "7.2", "7.2"), ("gfx906", "6", "6.3")],
)
def test_llama_cpp_is_built_with_hip_for_the_rocm_that_is_asked_for(choose, target, wish, rocm):
    candidate, recipe, _ = choose("llama.cpp", target, rocm=wish)
    assert [job.recipe for job in recipe.builds] == ["llama-cpp-python-hip"]
    assert (candidate.stack.torch, candidate.stack.rocm) == ("", rocm)
    assert not [reason for reason in candidate.reasons if "torch's wheel" in reason.text]


def test_llama_cpp_refuses_what_it_cannot_honour(choose):
    assert refusal(choose, "llama.cpp", "gfx1100", rocm="6.2").endswith("works is --rocm 6.3.")
    assert "no use for --torch" in refusal(choose, "llama.cpp", "gfx1100", torch="2.13")
    assert "no use for --rocm" in refusal(choose, "llama.cpp", "gfx1100", "vulkan", rocm="7")
    assert "two ways" in refusal(choose, "llama.cpp", "gfx1100", "vulkan", "hip")


@pytest.mark.parametrize(
    ("target", "warned"), [("gfx1103", True), ("gfx90c", True), ("gfx1100", False), ("cpu", False)]
)
def test_llama_cpp_warns_of_an_igpu(choose, target, warned):
    assert any("shares its memory" in warning for warning in choose("llama.cpp", target)[0].warnings) is warned


@pytest.fixture
def kobold(upstreams):
    upstreams.repository("KoboldAI/KoboldAI-Client", {"aiserver.py": ""})
    upstreams.repository("henk717/KoboldAI", {"aiserver.py": ""}, branch="united")


@pytest.mark.parametrize(
    ("target", "extras", "gpus", "stack", "override", "untested"),
    [
        ("gfx1030", (), 1, "1.12.1+rocm5.1.1", "", False),
        ("gfx1030", (), 2, "1.13.1+rocm5.2", "", False),
        ("gfx1033", (), 1, "1.13.1+rocm5.2", "10.3.0", False),
        ("gfx1030", ("united",), 1, "2.1.2+rocm5.6", "", False),
        ("gfx1100", ("united",), 1, "2.14.0+rocm10.2.0", "", True),
        ("gfx1201", (), 1, "2.14.0+rocm10.2.0", "", True),
    ],
)
def test_koboldai_stays_on_its_pins_where_they_work(choose, kobold, target, extras, gpus, stack, override, untested):
    candidate, recipe, steps = choose("koboldai", target, *extras, gpus=gpus)
    assert (candidate.stack.name, candidate.override) == (stack, override)
    assert any("untested" in warning for warning in candidate.warnings) is untested
    pins = [line.rpartition("==")[2] for line in recipe.requirements if line.startswith("transformers")]
    assert pins == ["4.36.1" if extras else "4.24.0"]
    assert ("koboldai-united" in steps, "UMA Frame Buffer" in steps) == (bool(extras), target == "gfx1033")


@pytest.fixture
def localai(upstreams):
    hipblas = "--extra-index-url https://download.pytorch.org/whl/rocm7.0\ntorch==2.10.0+rocm7.0\n"
    files = {f"backend/python/{name}/requirements-hipblas.txt": hipblas for name in ("transformers", "rerankers")}
    files |= {
        "backend/python/rerankers/requirements.txt": "grpcio",
        "backend/python/rerankers/requirements-after.txt": "six",
    }
    upstreams.repository("mudler/LocalAI", files | {"backend/python/mlx/requirements.txt": "mlx"})


@pytest.mark.parametrize(("wish", "rocm"), [("", "7.0"), ("6.4", "6.4"), ("10", "10.2.0")])
def test_a_localai_backend_has_its_files_on_any_rocm(choose, localai, wish, rocm):
    candidate, recipe, steps = choose("localai", "gfx1100", "rerankers", rocm=wish)
    assert candidate.stack.rocm == rocm
    assert set(recipe.requirements) == {"torch", "grpcio", "six", "grpcio-tools>=1.62"} and not recipe.index_urls
    assert "rerankers/backend.py" in steps


def test_localai_says_which_image_suits_the_card(choose, localai):
    for target, image, other in ("gfx1100", "hipblas", "vulkan"), ("gfx1103", "vulkan", "hipblas"):
        steps = choose("localai", target)[2]
        assert f"gpu-{image}" in steps and f"gpu-{other}" not in steps and "transformers/backend.py" in steps
    assert "gpu-vulkan" in refusal(choose, "localai", "gfx900")
    assert "It has: rerankers, transformers." in refusal(choose, "localai", "gfx1100", "mlx")
    assert "one name" in refusal(choose, "localai", "gfx1100", "rerankers", "transformers")


@pytest.mark.parametrize(
    ("target", "system_rocm", "build"),
    [("gfx1100", "7.2.1", "amd"), ("gfx1100", "", "vulkan"), ("gfx1103", "7.2.1", "vulkan"), ("cpu", "", "cpu-only")],
)
def test_textgen_takes_the_llama_cpp_that_can_load(choose, upstreams, target, system_rocm, build):
    names = {"full": ("amd", "cpu_only", "nowheels"), "portable": ("vulkan",)}
    files = {f"requirements/{kind}/requirements_{name}.txt": f"for-{name}" for kind in names for name in names[kind]}
    upstreams.repository("oobabooga/textgen", files)
    _, recipe, steps = choose("textgen", target, system_rocm=system_rocm)
    assert {line.replace("_", "-") for line in recipe.requirements} - {"torch", "for-nowheels"} == {f"for-{build}"}
    assert "checkouts/text-generation-webui &&" in steps


def test_vllm_and_its_torch_come_from_its_own_index(rocmenv, index):
    model_vllm(index, ["plain"])
    index.add("vllm", "0.37.0", ["torch==2.14.0", "nvidia-cublas"])
    packages = rocmenv("setup", "vllm", "--gpu", "gfx942", "--dry-run").ok().packages
    assert (packages["vllm"], packages["torch"]) == ("0.36.0+rocm100", "2.13.0+rocm10.0.0")
    assert (packages["flash-attn"], packages["plain"], packages["triton"][:5]) == ("2.8.3", "2.0", "3.8.0")
    assert {name.rpartition("-")[2] for name in packages if "-device-" in name} == {"gfx942"}


def test_a_named_vllm_has_an_index_to_itself(choose, index):
    model_vllm(index, url="https://wheels.vllm.ai/rocm/0.34.0/rocm100", version="0.34.0")
    assert choose("vllm", "gfx1100", specifier="==0.34.0")[0].release.version == "0.34.0+rocm100"
    assert "has no vllm==0.2.0" in refusal(choose, "vllm", "gfx1100", specifier="==0.2.0")
    assert "llama-cpp" in refusal(choose, "vllm", "gfx1030", specifier="==0.34.0")


@pytest.mark.parametrize(
    ("check", "advice"),
    [
        (Check("axolotl-train", "passed", "loss 4 to 2; sdpa with varlen"), "works, with sample packing too"),
        (Check("axolotl-train", "passed", "loss 4 to 2; sdpa without varlen"), "add `sdpa_varlen: false`"),
        (Check("axolotl-train", "not-run"), "not proved on this card yet"),
    ],
)
def test_axolotl_names_the_attention_that_its_check_found(catalog, check, advice):
    lines = next_steps(
        catalog.profiles["axolotl"], ProfileContext(targets=("gfx1100",), checks=(check,), env="axolotl")
    )
    (attention,) = [line for line in lines if line.startswith("Attention")]
    assert advice in attention
    assert not [line for line in lines if "AOTRITON" in line]  # setup itself sets the switch


@pytest.mark.parametrize(
    ("targets", "bf16", "fp16"), [(("gfx1100",), "auto", None), (("gfx1031",), False, True), ((), False, None)]
)
def test_axolotls_first_run_suits_the_card(catalog, tmp_path, targets, bf16, fp16):
    app, situation = catalog.profiles["axolotl"], ProfileContext(targets=targets, venv=str(tmp_path))
    for path, content in profile_files(app, situation).items():
        replace_file(path, content)
    config = tmp_path / "share/axolotl-first-run/qlora.yml"
    keys = yaml.safe_load(config.read_text())
    assert (keys["bf16"], keys.get("fp16"), keys.get("lora_mlp_kernel")) == (bf16, fp16, None if targets else False)
    assert (tmp_path / "share" / keys["datasets"][0]["path"]).is_file()
    assert ConfigRules(tuple(applicable(app.settings, situation)), situation).findings(config) == ()
