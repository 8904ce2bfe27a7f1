"""One venv for each fault that doctor can see without running anything. Each must give that finding alone."""

import shutil

import pytest

from rocmenv.catalog.faults import Fault
from rocmenv.catalog.load import SHIPPED, load_entries
from rocmenv.doctor.diagnosis import diagnose
from rocmenv.doctor.report import read_report, write_report
from tests.bench.machines import SimulatedMachine, printing
from tests.doctor.venvs import BUNDLED, CATALOG, PER_GPU, Venv, facts_of, findings_of, hip_library, library, put, said

CASES = []
TORCH_SYMBOL = "_ZN3c104cuda9SetDeviceEi"
WSL_ROCMINFO = """WSL environment detected.
*******
Agent 1
*******
  Name:                    gfx1100
  Marketing Name:          AMD Radeon RX 7900 XTX
  Node:                    1
  Device Type:             GPU
*** Done ***
"""
WSL = SimulatedMachine(wsl=True, programs={"rocminfo": printing(WSL_ROCMINFO)})


def case(id, says, severity="error", gpus=("gfx1100",), python="3.11", conda=False, folder="work", **options):
    def register(build):
        machine = options.pop("machine", SimulatedMachine(gpus))
        CASES.append(
            pytest.param(id, says, severity, machine, python, conda, folder, options, build, id=build.__name__)
        )

    return register


def cuda_torch(venv):
    venv.torch("2.13.0+cu130", cuda="13.0", requires=["nvidia-cublas", "triton==3.7.1"]).add("triton", "3.7.1")
    return venv.add("nvidia-cublas", files={"nvidia/libcublas.so.13": bytes(3_000_000)})


@case("cuda-torch-on-amd", ["Pulled in by trainer 2.0", "1 NVIDIA packages", "3 MB", "--fix"])
def plain_pip(venv):
    cuda_torch(venv).add("helper", requires=["torch>=2"]).add("trainer", "2.0", ["helper", 'other; extra == "x"'])
    venv.add("torchvision", "0.28.0", files={"torchvision/_C.so": library(needs=("libcudart.so.13",))})


@case("cuda-torch-on-amd", ["does not change conda", "rocmenv setup -r"], conda=True)
def conda_with_cuda_torch(venv):
    cuda_torch(venv)


@case("cuda-torch-on-amd", ["NVIDIA GPU"], "warning", machine=SimulatedMachine(["gfx1100"], nvidia=True))
def cards_of_both_vendors(venv):
    cuda_torch(venv)


@case("not-env-nvidia-machine", ["NVIDIA"], "info", machine=SimulatedMachine(["gfx1036"], nvidia=True))
def nvidia_card_beside_a_display_igpu(venv):
    cuda_torch(venv)


@case("not-env-nvidia-machine", ["ROCm build"], "warning", machine=SimulatedMachine(nvidia=True))
def rocm_torch_on_an_nvidia_machine(venv):
    venv.stack()


@case("cpu-torch", ["2.13.0+cpu", "--index-url"])
def cpu_torch(venv):
    venv.torch("2.13.0+cpu")


@case("torch-replaced-by-later-install", ["torchaudio 2.11.0+rocm7.2", "Pulled in by pinner 1.0"])
def later_install(venv):
    cuda_torch(venv.stack().uninstall("torch")).add("pinner", requires=["torch==2.13.0"])


@case("torch-missing", ["peft"])
def torch_uninstalled(venv):
    venv.add("peft", requires=["torch"])


@case("broken-torch-install", ["torch/_utils.py"])
def lost_files(venv):
    venv.stack(files={"torch/_utils.py": ""})
    (venv.site / "torch/_utils.py").unlink()


@case("broken-torch-install", ["torch-2.12.0", "torch-2.13.0"])
def two_installs(venv):
    venv.torch("2.12.0+rocm7.2", hip="7.2.0").stack()


@case("broken-torch-install", ["folder is left"])
def folder_left_by_an_uninstall(venv):
    put(venv.site / "torch/lib/leftover.so")


@case("dead-interpreter", ["bin/python3.11, which does not exist", "Install Python 3.11"])
def python_removed(venv):
    shutil.rmtree(venv.stack().base)


@case("dead-interpreter", ["now Python 3.12"])
def python_upgraded(venv):
    (venv.stack().base / "bin/python3.11").rename(venv.base / "bin/python3.12")
    put(venv.base / "include/python3.11/Python.h")
    (venv.base / "bin/python3.11").symlink_to("python3.12")


@case("unsupported-python", ["for Python 3.12"])
def wheel_for_another_python(venv):
    venv.stack(files={"torch/_C.cpython-312-x86_64-linux-gnu.so": ""})


@case("unsupported-python", ["Python 3.8", "gfx1201"], gpus=["gfx1201"], python="3.8")
def python_older_than_the_gpu(venv):
    venv.torch("2.4.1+cpu")


@case("missing-gfx-kernels", ["gfx1031", "export HSA_OVERRIDE_GFX_VERSION=10.3.0"], gpus=["gfx1031"])
def kernels_by_the_catalog(venv):
    venv.stack()


@case("missing-gfx-kernels", ["compiled for gfx90a, gfx942\n"])
def kernels_by_the_arch_list(venv):
    source = 'const char *first = "x", *flags = "gfx90a gfx942", *other = "gfx1100";'
    venv.stack(files={"torch/lib/libtorch_python.so": library(source)})


@case("missing-gfx-kernels", ["compiled for gfx942\n"])
def kernels_by_the_code_objects(venv):
    venv.torch("2.9.0a0+git1234", hip="7.0.1", files={"torch/lib/libtorch_hip.so": hip_library("gfx942:xnack-")})


@case("missing-gfx-kernels", ["rocBLAS", "11.0.2"], gpus=["gfx1103"])
def listed_but_not_in_rocblas(venv):
    venv.stack(files={f"torch/lib/rocblas/library/TensileLibrary_lazy_{gfx}.dat": "" for gfx in ("gfx1100", "gfx1102")})


@case("device-wheel-missing", ["amd-torch-device-gfx1100", f"torch[device-gfx1100]=={PER_GPU}"])
def no_device_extra(venv):
    venv.stack(PER_GPU, devices=[])


@case("device-wheel-missing", ["Not installed: amd-torch-device-gfx110x\n"])
def no_family_wheel(venv):
    venv.stack(PER_GPU).uninstall("amd_torch_device_gfx110x")


@case(
    "wrong-gfx-override",
    ["none for gfx1030", "~/.bashrc"],
    machine=SimulatedMachine(["gfx1031"], files={"home/user/.bashrc": "export HSA_OVERRIDE_GFX_VERSION=10.3.0\n"}),
    HSA_OVERRIDE_GFX_VERSION="10.3.0",
)
def override_left_from_older_wheels(venv):
    venv.stack(PER_GPU, devices=["gfx1031"])


@case("old-torch-for-gpu", ["ROCm 5.6", ">=6.0"], gpus=["gfx1102"], HSA_OVERRIDE_GFX_VERSION="11.0.0")
def rocm_5_on_rdna_3(venv):
    venv.stack("2.2.2+rocm5.6")


@case("known-bad-release", ["segfaults on 7.1"], gpus=["gfx1151"])
def listed_release(venv):
    venv.stack("2.13.0+rocm7.1")


@case("known-bad-release", ["rm ", "torch_gfx90a:xnack-.kpack"], gpus=["gfx90a"])
def stub_kernel_packs(venv):
    packs = {"torch/.kpack/torch_gfx90a.kpack": bytes(5000), "torch/.kpack/torch_gfx90a:xnack-.kpack": bytes(100)}
    venv.stack(PER_GPU, devices=["gfx90a"], files=packs)


@case("hipblaslt-unsupported", ["dev20241015"])
def nightly_of_october_2024(venv):
    venv.torch("2.6.0.dev20241015+rocm6.2", hip="6.2.41133")


@case("space-in-path", ["New Volume"], folder="New Volume")
def space(venv):
    venv.stack("2.9.1+rocm6.4")


@case("execstack-glibc241", ["patchelf --clear-execstack ", "torch/lib/libamdhip64.so"], glibc="2.41")
def executable_stack(venv):
    venv.stack(files={"torch/lib/libamdhip64.so": library(flags=("-Wl,-z,execstack",))})


@case("rocm-library-not-found", ["libtorch_hip.so needs libroctx64.so.99\n"])
def wheel_that_needs_a_system_rocm(venv):
    needs = ("libc.so.6", "libc10.so", "libroctx64.so.99")
    venv.stack(files={"torch/lib/libtorch_hip.so": library(needs=needs), "torch/lib/libc10.so": library()})


@case("mixed-rocm-libraries", ["old/libMIOpen.so.1"], "warning", LD_LIBRARY_PATH="{folder}/old")
def library_path_shadows_the_wheels(venv):
    files = {"torch/lib/libtorch_hip.so": library(needs=("libMIOpen.so.1",)), "torch/_rocm_init.py": ""}
    put(venv.stack(PER_GPU, files=files).site / "_rocm_sdk_libraries/lib/libMIOpen.so.1")
    put(venv.as_released().path.parent / "old/libMIOpen.so.1")


@case("libstdcxx-too-old", ["lacks GLIBCXX_3.4.30", "conda install -p "], conda=True)
def old_libstdcxx(venv):
    venv.stack(files={"torch/lib/libhsa-runtime64.so": library(flags=("-Wl,-soname,GLIBCXX_3.4.30",))})
    put(venv.path / "lib/libstdc++.so.6", library(flags=("-Wl,-soname,GLIBCXX_3.4.29",)))


@case("wsl-bundled-hsa-runtime", ["rm ", "torch/lib/libhsa-runtime64.so"], machine=WSL)
def native_runtime_under_wsl(venv):
    venv.stack("2.9.1+rocm6.4", files={"torch/lib/libhsa-runtime64.so": library()})


@case("wsl-dxg-not-enabled", ["HSA_ENABLE_DXG_DETECTION=1"], machine=WSL)
def runtime_that_can_bridge_to_wsl(venv):
    venv.stack(files={"torch/lib/libhsa-runtime64.so": library()})


@case("torch-companion-mismatch", ["torchaudio", "libtorch_cuda.so"])
def torchaudio_from_pypi(venv):
    files = {"torchaudio/lib/libtorchaudio.so": library(needs=("libtorch_cuda.so",))}
    venv.stack().uninstall("torchaudio").add("torchaudio", "2.11.0", files=files)


@case("torch-companion-mismatch", ["requires torch==2.12.0"])
def torchvision_that_pins_another_torch(venv):
    venv.stack().uninstall("torchvision").add("torchvision", "0.27.0+rocm7.2", ["torch (==2.12.0)"])


@case("torch-companion-mismatch", ["goes with torchvision 0.28.0"])
def torchvision_that_pins_nothing(venv):
    venv.stack().uninstall("torchvision").add("torchvision", "0.25.0+rocm7.2.0.git82df5f59", ["torch"])


@case("torch-companion-mismatch", ["built for ROCm 7.1"])
def torchvision_of_another_rocm(venv):
    venv.stack().uninstall("torchvision").add("torchvision", "0.28.0+rocm7.1", ["torch==2.13.0"])


@case("triton-conflict", ["triton 3.8.0 and triton-rocm 3.7.1", "only triton-rocm"])
def two_tritons(venv):
    venv.stack().add("triton", "3.8.0")


@case("triton-conflict", ["has lost 1 of its files"])
def one_of_two_tritons_uninstalled(venv):
    venv.stack().add("triton", "3.8.0").uninstall("triton")


@case("triton-conflict", ["triton/backends/intel"])
def stray_backend(venv):
    put(venv.stack().site / "triton/backends/intel/compiler.py")


def bitsandbytes(venv, version, *names, targets=("gfx1100",)):
    files = {f"bitsandbytes/libbitsandbytes_{name}.so": hip_library(*targets) for name in names}
    venv.add("bitsandbytes", version, ["torch"], files | {"bitsandbytes/libbitsandbytes_cpu.so": library()})


@case("bnb-binary-missing", ["libbitsandbytes_rocm72.so", "no ROCm library at all"])
def cuda_only_bitsandbytes(venv):
    bitsandbytes(venv.stack(), "0.48.2", "cuda128")


@case("bnb-binary-missing", ["asks for libbitsandbytes_rocm86.so", "rocm72"])
def loader_that_adds_up_the_version(venv):
    bitsandbytes(venv.stack(PER_GPU), "0.49.2", "rocm72")


@case("bnb-binary-missing", ["unset BNB_ROCM_VERSION"], BNB_ROCM_VERSION="")
def blank_variable(venv):
    bitsandbytes(venv.stack(), "0.50.2", "rocm72")


@case("bnb-bad-build", ["code for gfx942", "covers gfx1100"])
def library_for_another_gpu(venv):
    bitsandbytes(venv.stack(), "0.50.2", "rocm72", targets=("gfx942",))


@case("nan-loss", ["0.49.2", "NaN"], "warning")
def release_with_nan(venv):
    bitsandbytes(venv.stack(), "0.49.2", "rocm72")


@case("cuda-only-package", ["libcudart.so.12", "Pulled in by app 1.0", "SDPA"])
def xformers_that_links_cuda(venv):
    venv.stack().add("xformers", "0.0.35", files={"xformers/_C.so": library(needs=("libcudart.so.12",))})
    venv.add("app", requires=["xformers"])


@case("cuda-only-package", ["mslk"], "warning")
def xformers_with_no_kernels(venv):
    venv.stack().add("xformers", "0.0.36", ["torch", "mslk"]).add("mslk", "0.0.0")


def extension(venv, version="1.0", symbol=TORCH_SYMBOL, needs=()):
    venv.stack(files={"torch/lib/libc10.so": library(f"void {TORCH_SYMBOL}(void) {{}}")})
    code = library(f"void {symbol}(void); void use(void) {{ {symbol}(); }}", needs=("libc10.so", *needs))
    venv.add("kernels-ext", version, files={"kernels_ext.so": code})


@case("extension-abi-mismatch", ["kernels-ext", "_ZN3c104cuda9SetDeviceEa"])
def symbol_of_another_torch(venv):
    extension(venv, symbol="_ZN3c104cuda9SetDeviceEa")


@case("extension-abi-mismatch", ["HIP 6", "torch 2.9"])
def wheel_of_another_stack(venv):
    extension(venv, "0.3.2+rocm6.4.torch2.9.0", needs=("libamdhip64.so.6",))


@case("flash-attn-backend", ["export FLASH_ATTENTION_TRITON_AMD_ENABLE=TRUE"])
def triton_backend_not_switched_on(venv):
    venv.stack().add("flash-attn", "2.8.3")


def amdsmi(venv, *symbols):
    lookups = "".join(f"{name} = _libraries['libamd_smi.so'].{name}\n" for name in symbols)
    venv.add("amdsmi", "7.0.2", files={"amdsmi/amdsmi_wrapper.py": lookups})
    put(venv.site / "torch/lib/libamd_smi.so", library("void amdsmi_init(void) {}"))


@case("amdsmi-mismatch", ["lacks amdsmi_get_cpu_affinity_with_scope"])
def bindings_newer_than_the_library(venv):
    amdsmi(venv.stack(), "amdsmi_init", "amdsmi_get_cpu_affinity_with_scope")


@case("amdsmi-missing", ["vllm", "_rocm_sdk_core/share/amd_smi"])
def vllm_without_bindings(venv):
    put(venv.stack(PER_GPU).add("vllm").site / "_rocm_sdk_core/share/amd_smi/setup.py")


@case("deepspeed-cuda-home", ["ROCM_HOME"], "warning")
def deepspeed_without_a_toolkit(venv):
    venv.stack().add("deepspeed")


@case("missing-python-headers", ["sudo apt install gcc python3.11-dev"], "warning")
def no_headers(venv):
    shutil.rmtree(venv.stack().base / "include")


@case(
    "missing-python-headers",
    ["sudo dnf install gcc"],
    "warning",
    machine=SimulatedMachine(["gfx1100"], "fedora"),
    CC="",
)
def no_compiler(venv):
    venv.stack()


@case("leftover-nvidia-packages", ["take 3 MB", "pip uninstall nvidia-cublas`"], "warning")
def uninstall_and_reinstall(venv):
    cuda_torch(venv).add("nvidia-ml-py").uninstall("torch").uninstall("triton").stack()


@pytest.mark.parametrize(("id", "says", "severity", "machine", "python", "conda", "folder", "options", "build"), CASES)
def test_fault(tmp_path, id, says, severity, machine, python, conda, folder, options, build):
    venv = Venv(tmp_path / folder, python, conda)
    build(venv)
    facts = facts_of(venv, machine, **{name: text.format(folder=venv.path.parent) for name, text in options.items()})
    findings = diagnose(facts, CATALOG)
    assert [(found.id, found.severity) for found in findings] == [(id, severity)]
    assert [text for text in says if text not in said(findings[0])] == []
    assert "${" not in said(findings[0])

    write_report(tmp_path / "report.json", facts)
    replayed = diagnose(read_report(tmp_path / "report.json"), CATALOG)
    assert [(found.id, found.severity, found.summary) for found in replayed] == [(id, severity, findings[0].summary)]


def test_every_fault_that_files_can_show_has_a_case():
    faults = load_entries((SHIPPED,), "faults.toml", "fault", Fault)
    visible = {id for id, fault in faults.items() if not fault.log_only and not fault.probe_only}
    elsewhere = {"check-crashed", "environment-drift", "files-modified"}  # test_diagnosis.py and test_modified.py
    elsewhere |= {"framework-on-cpu", "numpy-abi-mismatch", "slow-attention"}  # test_frameworks.py
    elsewhere |= {"plugin-requirements-missing"}  # tests/apps
    assert visible - {param.values[0] for param in CASES} == elsewhere


@pytest.mark.parametrize(
    "gfx",
    [
        "gfx908",
        "gfx90a",
        "gfx942",
        "gfx950",
        "gfx1010",
        "gfx1030",
        "gfx1032",
        "gfx1100",
        "gfx1103",
        "gfx1151",
        "gfx1201",
    ],
)
def test_a_healthy_machine_of_each_family_gives_nothing(tmp_path, gfx):
    venv = Venv(tmp_path).stack(PER_GPU, devices=[gfx]).add("nvidia-ml-py").add("peft", requires=["torch>=1.13"])
    bitsandbytes(venv, "0.50.2", "rocm72", "rocm715", targets=(gfx,))
    notes = [("slow-attention", "info")] if gfx == "gfx1103" else []
    assert [(found.id, found.severity) for found in findings_of(venv, SimulatedMachine([gfx]))] == notes


@pytest.mark.parametrize(
    ("gfx", "stack", "variables"),
    [
        ("gfx906", "2.9.1+rocm6.3", {}),
        ("gfx1031", BUNDLED, {"HSA_OVERRIDE_GFX_VERSION": "10.3.0"}),
        ("gfx1101", BUNDLED, {"HSA_OVERRIDE_GFX_VERSION": "11.0.0"}),
        ("gfx1201", "2.7.1+rocm6.3", {}),
    ],
)
def test_sound_older_wheels_give_nothing(tmp_path, gfx, stack, variables):
    assert findings_of(Venv(tmp_path).stack(stack), SimulatedMachine([gfx]), **variables) == ()


def test_packages_that_fit_give_nothing(tmp_path):
    venv = Venv(tmp_path / "New Volume")
    extension(venv, "0.3.2+rocm7.2.torch2.13.0", needs=("libamdhip64.so.7",))
    amdsmi(venv, "amdsmi_init")
    venv.add("vllm").add("deepspeed").add("flash-attn").add(
        "torchao", files={"ao.so": library(needs=("libcudart.so.13",))}
    )
    venv.add("xformers", "0.0.36", ["mslk"]).add("mslk", "1.0+rocm7.2")
    put(venv.site / "torch/lib/libamdhip64.so", library(flags=("-Wl,-z,execstack",)))
    assert findings_of(venv, ROCM_HOME="/opt/rocm", FLASH_ATTENTION_TRITON_AMD_ENABLE="TRUE") == ()


def test_torch_in_the_base_python_is_examined(tmp_path):
    venv = Venv(tmp_path).add("peft", requires=["torch"])
    own, venv.site = venv.site, venv.base / "lib/python3.11/site-packages"
    venv.torch("2.13.0+cpu")
    assert [found.id for found in findings_of(venv)] == ["torch-missing"]
    put(own.parents[2] / "pyvenv.cfg", "include-system-site-packages = true\n")
    assert [found.id for found in findings_of(venv)] == ["cpu-torch"]
