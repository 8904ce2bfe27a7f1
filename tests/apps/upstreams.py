"""What applications publish outside PyPI, served from a folder: repositories, and models of their release files."""

import os
import subprocess
from pathlib import Path

import pytest
from msgspec.structs import replace

from rocmenv.indexes.client import IndexClient
from rocmenv.indexes.releases import releases
from tests.bench import index_stacks
from tests.bench.index import make_wheel

HOSTS = ("github.com", "huggingface.github.io")
VLLM_INDEX, VLLM_STACK, VLLM_VERSION = "https://wheels.vllm.ai/rocm", "2.13.0+rocm10.0.0", "0.36.0"
VLLM_TARGETS = ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1101", "gfx1150", "gfx1151", "gfx1200", "gfx1201"]
# ROCm, torch and the Python minor versions, from the project's release workflow.
EXLLAMAV2_WHEELS = [
    ("5.6", "2.2.2", (10, 11)),
    ("6.0", "2.3.1", (10, 11, 12)),
    ("6.1", "2.4.0", (10, 11, 12)),
    ("6.2", "2.5.0", (10, 11, 12)),
    ("6.2.4", "2.6.0", (10, 11, 12, 13)),
    ("6.3", "2.7.0", (10, 11, 12, 13)),
    ("6.4", "2.8.0", (10, 11, 12, 13)),
    ("6.4", "2.9.0", (10, 11, 12, 13)),
]


def folder_in(variable):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} is not set; see docs/development.md")
    return Path(os.environ[variable])


def git(folder, *args):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid", "-c", "protocol.file.allow=always"]
    return subprocess.run(["git", *identity, *args], cwd=folder, check=True, capture_output=True, text=True).stdout


class Upstreams:
    """`https://HOST/PATH` is the folder HOST/PATH, and `mirror` says so to rocmenv."""

    def __init__(self, root):
        self.root = root

    @property
    def mirror(self):
        return " ".join(f"https://{host}={(self.root / host).as_uri()}" for host in HOSTS)

    def repository(self, name, files, *, branch="main", tag=""):
        """A new commit on github.com/`name`."""
        folder = self.root / "github.com" / name
        for path, text in files.items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text)
        git(folder, "init", "--quiet", f"--initial-branch={branch}")
        git(folder, "add", *files)
        git(folder, "commit", "--quiet", "--message", "Change")
        if tag:
            git(folder, "tag", tag)
        return folder

    def link_clones(self, clones):
        """Real repositories, from a folder of OWNER/NAME clones."""
        for clone in clones.glob("*/*"):
            link = self.root / "github.com" / clone.relative_to(clones)
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(clone)

    def release(self, repository, tag, name, version, requires=(), wheel_tag="py3-none-any"):
        folder = self.root / "github.com" / repository / "releases/download" / tag
        folder.mkdir(parents=True, exist_ok=True)
        return make_wheel(folder, name, version, requires, tag=wheel_tag)

    def model_exllamav2(self, requires):
        for rocm, torch, minors in EXLLAMAV2_WHEELS:
            for minor in minors:
                version, tag = f"0.3.2+rocm{rocm}.torch{torch}", f"cp3{minor}-cp3{minor}-linux_x86_64"
                self.release("turboderp-org/exllamav2", "v0.3.2", "exllamav2", version, requires, tag)

    def model_release_files(self, index):
        """Each asks for what its project's PyPI release asks for."""

        def on_pypi(name, specifier=""):
            return next(releases(IndexClient(index.sources()), name, specifier))

        self.model_exllamav2(on_pypi("exllamav2", "==0.3.2").requires_dist)
        v3 = on_pypi("exllamav3")
        version, tag = f"{v3.version}+rocm10.0.torch2.13.0", "cp313-cp313-linux_x86_64"
        self.release("turboderp-org/exllamav3", f"v{v3.version}", "exllamav3", version, v3.requires_dist, tag)
        for name, version in ("gradio", "4.37.2"), ("gradio_client", "1.0.2"):
            needs = on_pypi(name, f"=={version}").requires_dist
            self.release("oobabooga/gradio", "4.37.2-custom.21", name, f"{version}+custom.21", needs)
        for name in "llama_cpp_binaries", "ik_llama_cpp_binaries":
            for build in "rocm7.2", "vulkan", "cpu":
                tag = "py3-none-linux_x86_64"
                self.release("oobabooga/llama-cpp-binaries", "v0.138.0", name, f"0.138.0+{build}", (), tag)
        self.release("deepbeepmeep/chumpy", "v0.71", "chumpy", "0.71", on_pypi("chumpy").requires_dist)
        self.release("deepbeepmeep/smplfitter", "v0.2.10", "smplfitter", "0.2.10", ["numpy", "scipy"])
        folder = self.root / "huggingface.github.io/autogptq-index/whl/rocm561/auto-gptq"
        folder.mkdir(parents=True)
        tag = "cp38-cp38-manylinux_2_17_x86_64.manylinux2014_x86_64"
        make_wheel(folder, "auto_gptq", "0.5.1+rocm5.6.1", on_pypi("auto-gptq", "==0.5.1").requires_dist, tag=tag)


def model_vllm(index, requires=(), url=VLLM_INDEX, version=VLLM_VERSION):
    """An index with AMD's stack, wheels of vLLM's own making, and a vllm that pins them all, for nine GPUs.

    As tools/vllm-rocm/therock_wheels.py has it: torch is AMD's with another pin on Triton, the rest of the stack is
    links to AMD's index, and the compiler is not there.
    """
    amds, tag = index.stack(VLLM_STACK), "cp312-cp312-manylinux_2_35_x86_64"
    stack = replace(amds, index=url, triton_version="3.8.0", pythons=("3.12",), free_threaded=())
    index.stacks.insert(0, stack)
    index.remove("rocm-sdk-devel", stack)
    devices = (
        f"{owner}-device-{gfx}" for owner in ("rocm-sdk", "amd-torch", "amd-torchvision") for gfx in VLLM_TARGETS
    )
    for name in ("rocm", "rocm-sdk-core", "rocm-sdk-libraries", "torchvision", "torchaudio", *devices):
        index.link(name, stack, to=amds)
    own = {"flash-attn": "2.8.3", "amd-aiter": "0.1.20", "amdsmi": "27.0.0+6b0e43f3"}
    for name, pinned in own.items():
        index.add(name, pinned, stack=stack, tag=tag)
    pins = [f"torch=={stack.name}", index_stacks.torch_requirements(stack)[0].partition(";")[0]]
    pins += [f"{name}=={pinned}+{stack.local}" for name, pinned in stack.companions.items()]
    pins += [f"{name}=={pinned}" for name, pinned in own.items()]
    pins += [f"amd-torch-device-{gfx}=={stack.name}" for gfx in VLLM_TARGETS]
    pins += [f"rocm-sdk-device-{gfx}=={stack.rocm}" for gfx in VLLM_TARGETS]
    index.add("vllm", f"{version}+rocm100", [*pins, *requires], stack=stack, tag=tag)
