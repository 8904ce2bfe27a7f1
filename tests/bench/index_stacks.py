"""A stack's packages, with the names, tags, requirements and folders of the real ones and almost no content.

The shapes are from pytorch's .ci/manywheel, TheRock's external-builds/pytorch and rocm-systems' wheel_splitter.py.
"""

from dataclasses import replace

from packaging.version import Version

from tests.bench.index_sdk import SDK_TAG, sdk_of
from tests.bench.wheels import Package

__all__ = ["SDK_TAG", "sdk_of"]

# The ROCm indexes hold old copies of what torch needs.
MIRRORED = {
    "filelock": "3.13.1",
    "fsspec": "2024.6.1",
    "jinja2": "3.1.4",
    "networkx": "3.3",
    "numpy": "1.26.3",
    "pillow": "11.0.0",
    "rocm-bootstrap": "0.1.0",
    "sympy": "1.13.3",
    "typing-extensions": "4.12.2",
}
_TORCH_NEEDS = ("filelock", "typing-extensions>=4.10.0", "sympy>=1.13.3", "networkx>=2.5.1", "jinja2", "fsspec>=0.8.5")
_FAMILIES = {"gfx110": "gfx110x", "gfx115": "gfx115x", "gfx120": "gfx12-0"}
_TORCH = "from torch import cuda, version\nfrom torch.version import __version__\n"
_TORCH_CUDA = "def is_available():\n    return False\n\n\ndef device_count():\n    return 0\n"
_TORCH_VERSION = """from typing import Optional

__version__ = {version!r}
debug = False
cuda: Optional[str] = {cuda!r}
hip: Optional[str] = {hip!r}
rocm: Optional[str] = {rocm!r}
"""
_ROCM_INIT = "def initialize():\n    import rocm_sdk\n\n    rocm_sdk.initialize_process()\n"
INITIALIZE_ROCM = "from torch import _rocm_init\n\n_rocm_init.initialize()\n"
_BUNDLED_LIBRARIES = ("libamdhip64.so", "libhsa-runtime64.so", "libhipblas.so", "librocblas.so", "libnuma.so.1")


def torch_files(version, hip=None, cuda=None, rocm=None):
    """A torch that imports, says what it was built for, and sees no GPU."""
    described = _TORCH_VERSION.format(version=version, hip=hip, cuda=cuda, rocm=rocm)
    return {"torch/__init__.py": _TORCH, "torch/cuda.py": _TORCH_CUDA, "torch/version.py": described}


def torch_requirements(stack):
    """What ties a stack's torch to the rest of the stack."""
    requires = []
    if stack.triton:
        marker = 'platform_system == "Linux" and platform_machine == "x86_64"'
        requires.append(f"{stack.triton}=={_triton_version(stack)}; {marker}")
    if stack.layout == "all-devices":
        requires.append(f"rocm[device-all,libraries]=={stack.rocm}.*")
    if stack.layout == "per-gpu":
        requires.append(f"rocm[libraries]=={stack.rocm}")
        requires += ["rocm-bootstrap", *_device_extras(stack, "torch", stack.name)]
    return requires


def rocm_files(stack):
    """What a stack's torch holds beyond a CPU build. The libraries and kernels are names without code."""
    if stack.layout == "per-gpu":
        return {"torch/_rocm_init.py": _ROCM_INIT}
    if stack.layout != "bundled":  # pytorch.org's later builds find ROCm's wheels by their RPATH
        return {}
    kernels = (f"rocblas/library/TensileLibrary_lazy_{gfx}.dat" for gfx in stack.math_targets)
    return {f"torch/lib/{name}": name for name in (*_BUNDLED_LIBRARIES, *kernels)} | {
        "torch/share/libdrm/amdgpu.ids": ""
    }


def wheels_of(stack, python):
    """The packages that are built once for each Python."""
    for package in _wheels_of(stack, _tag(stack, python)):
        # AMD's wheel splitter writes these, and their RECORD with hexadecimal hashes.
        is_split = stack.layout == "per-gpu" and (
            package.name in ("torch", "torchvision") or "-device-" in package.name
        )
        yield replace(package, metadata_version="2.4", hex_record=is_split)


def _wheels_of(stack, tag):
    hip, rocm = (f"{stack.hip}.0", stack.rocm) if stack.hip else (None, None)
    files = torch_files(stack.name, hip=hip, rocm=rocm) | rocm_files(stack)
    if stack.layout == "per-gpu":
        files["torch/__init__.py"] = INITIALIZE_ROCM + files["torch/__init__.py"]
    requires, scripts = [*_TORCH_NEEDS, *torch_requirements(stack)], {"torchrun": "torch.distributed.run:main"}
    yield Package("torch", stack.name, requires, files, tag, f">={stack.pythons[0]}", scripts)
    for name, public in stack.companions.items():
        yield from _companion(stack, name, public, tag)
    if stack.triton:
        version = _triton_version(stack)
        files = {"triton/__init__.py": f"__version__ = {version!r}\n", "triton/backends/amd/__init__.py": ""}
        yield Package(stack.triton, version, (), files, tag)
    if stack.layout == "cpu":
        yield Package("torchcodec", "1.0.0+cpu", tag=tag)
    if stack.layout == "per-gpu":
        yield Package("apex", f"1.{stack.torch.split('.')[1]}.0+{stack.local}", ["torch"], tag=tag)
        for gfx in stack.targets:
            yield _device_wheel("torch", stack.name, gfx, tag, f"rocm-sdk-device-{gfx}=={stack.rocm}")
        for family in dict.fromkeys(filter(None, map(_family, stack.targets))):
            images = {f"torch/lib/aotriton.images/amd-{family}/flash/attn_fwd.aks2": family}
            yield replace(_device_wheel("torch", stack.name, family, tag), files=images)


def _device_wheel(name, version, gfx, tag, *requires):
    """It writes into the folder of the package whose kernels it holds, and requires that package."""
    files = {f"{name}/.kpack/{name}_{gfx}.kpack": gfx.ljust(4096)}
    return Package(f"amd-{name}-device-{gfx}", version, [f"{name} == {version}", *requires], files, tag)


def padded(stack, python, gfx, scale):
    """The wheels that carry the weight when one GPU is set up, together as large as the catalog says the stack is."""
    shares = {"torch": 95, stack.triton: 5}
    if stack.layout == "per-gpu":
        # The megabytes that profiles/stacks.toml adds up.
        shares = {"torch": 225, stack.triton: 248, f"amd-torch-device-{gfx}": 200, f"rocm-sdk-device-{gfx}": 233}
        shares |= {"rocm-sdk-core": 419, "rocm-sdk-libraries": 261}
    if stack.layout == "all-devices":
        shares = {f"rocm-sdk-device-{target}": 72 / len(stack.math_targets) for target in stack.math_targets}
        shares |= {"torch": 17, stack.triton: 3, "rocm-sdk-core": 4, "rocm-sdk-libraries": 4}
    packages = [package for package in (*wheels_of(stack, python), *sdk_of(stack)) if package.name in shares]
    per_share = stack.download_mb * 10**6 * scale / sum(shares[package.name] for package in packages)
    return [replace(package, padding=int(shares[package.name] * per_share)) for package in packages]


def _companion(stack, name, public, tag):
    version = f"{public}+{stack.local}"
    # The newest companions no longer pin torch, and one torchaudio serves several.
    if name == "torchaudio":
        pin = [] if public.startswith("2.11.0") else ["torch>=2.11"]
        requires = [f"torch=={stack.torch}"] if Version(public) < Version("2.11") else pin
    else:
        pin = f"torch=={stack.torch}" if Version(public) < Version("0.29.1") else "torch>=2.14.0"
        requires = ["numpy", pin, "pillow>=5.3.0"]
    if name == "torchvision" and stack.layout == "per-gpu":
        requires += ["rocm-bootstrap", *_device_extras(stack, name, version)]
        yield from (_device_wheel(name, version, gfx, tag) for gfx in stack.targets)
    yield Package(name, version, requires, tag=tag)


def _device_extras(stack, name, version):
    return [
        f'amd-{name}-device-{part} == {version}; extra == "{extra}"'
        for gfx in stack.targets
        for part in filter(None, (gfx, _family(gfx) if name == "torch" else None))
        for extra in (f"device-{gfx}", "device-all")
    ]


def _family(gfx):
    return _FAMILIES.get(gfx[:-1])


def _triton_version(stack):
    return stack.triton_version + (f"+git669b31ac.{stack.local}" if stack.layout == "per-gpu" else "")


def _tag(stack, python):
    abi = "cp" + python.replace(".", "")
    if stack.system == "windows":
        return f"{abi.removesuffix('t')}-{abi}-win_amd64"
    untagged = stack.layout == "per-gpu" or stack.glibc == "2.17"
    return f"{abi.removesuffix('t')}-{abi}-{'linux' if untagged else 'manylinux_2_28'}_x86_64"
