"""What is known about an environment without running it. A report stores these, so a change raises its version."""

from msgspec import Struct

from rocmenv.base.results import Check, Framework


def is_torch_library(soname: str) -> bool:
    return soname.removeprefix("lib").startswith(("torch.", "torch_", "c10"))


class RocmNeeds(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The ROCm libraries that a package needs, and that the loader would not find."""

    missing: dict[str, str] = {}  # soname -> a file that needs it
    in_wheels: dict[str, str] = {}  # soname -> the folder in which another package has it
    built_on: str = ""  # the ROCm that its search path names


class InstalledPackage(Struct, frozen=True, kw_only=True, omit_defaults=True):
    name: str
    version: str
    requires: tuple[str, ...] = ()  # names, without those of its extras
    torch_pin: str = ""  # the versions of torch that it accepts
    links: tuple[str, ...] = ()  # the sonames that its libraries need
    unresolved: tuple[str, ...] = ()  # a few of the torch symbols that they need and this torch lacks
    rocm: RocmNeeds | None = None  # None unless it links ROCm by itself, and not through torch
    numpy_1_module: str = ""  # one of its files that was compiled for NumPy 1 alone
    size: int = 0  # in bytes; measured only for NVIDIA's runtime
    edited: bool = False  # rocmenv built it, with its recipe's edits to the source

    @property
    def label(self) -> str:
        return f"{self.name} {self.version}"


class Interpreter(Struct, frozen=True, kw_only=True):
    version: str = ""  # of site-packages: "3.12"
    target: str = ""  # where bin/python leads
    exists: bool = True
    running_version: str = ""  # what that file is now, if its name says
    has_headers: bool = True
    has_compiler: bool = True
    cc: str = ""  # the variable CC, if it names no program
    runtime: tuple[str, ...] = ()  # the DLLs of the Visual C++ runtime that lie beside it


class Torch(Struct, frozen=True, kw_only=True):
    version: str  # the first three are from torch/version.py
    hip: str = ""
    cuda: str = ""
    python: str = ""  # that its extension module is for
    damage: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()  # compiled in; empty if the files do not say
    math_targets: tuple[str, ...] = ()  # that the rocBLAS in its wheels has files for
    device_packages: dict[str, tuple[str, ...]] = {}  # target -> what the extra for it installs
    empty_packs: tuple[str, ...] = ()
    lacks_distributed: bool = False
    has_fused_attention: bool = False


class Libraries(Struct, frozen=True, kw_only=True):
    """How a ROCm torch's libraries would load."""

    missing: dict[str, str] = {}  # soname -> a file that needs it
    shadowing: tuple[str, ...] = ()  # files on LD_LIBRARY_PATH that win over the wheels' own
    preloaded: bool = False  # torch loads ROCm's wheels by full path, so the library path does not choose among ROCms
    executable_stack: tuple[str, ...] = ()
    native_hsa_runtime: tuple[str, ...] = ()
    own_libstdcxx: str = ""  # conda's
    lacking_glibcxx: dict[str, str] = {}  # a symbol version that it lacks -> a file that needs it


class Amdsmi(Struct, frozen=True, kw_only=True):
    importable: bool = False
    library: str = ""  # the one that the bindings would load; empty if there is none
    unresolved: tuple[str, ...] = ()
    bundled_bindings: str = ""  # a folder that pip can install them from


class ModifiedFile(Struct, frozen=True):
    package: str
    path: str  # relative to site-packages
    is_gone: bool


class ReceiptFacts(Struct, frozen=True, kw_only=True):
    """From the receipt of an environment that rocmenv made."""

    torch: str = ""
    targets: tuple[str, ...] = ()  # none for the CPU
    app: str = ""
    drift: tuple[str, ...] = ()
    adopted: bool = False  # someone else installed its stack
    frameworks: tuple[Framework, ...] = ()
    failed: tuple[Check, ...] = ()  # of its last checks

    @property
    def for_cpu(self) -> bool:
        return not self.targets


class PluginGaps(Struct, frozen=True, kw_only=True):
    missing: dict[str, tuple[str, ...]] = {}  # a plug-in of the application -> its unmet requirements
    left_out: dict[str, str] = {}  # a plug-in -> why setup could not install them
    setup: str = ""  # what `rocmenv setup` takes for the application


class Contents(Struct, frozen=True, kw_only=True):
    name: str  # as a command takes it
    path: str  # with links resolved
    has_space: bool = False  # in that path, which a report may shorten
    path_length: int = 0  # likewise
    workarounds: dict[str, str] = {}  # "ZLUDA" or "DirectML" -> how it shows
    conda: bool = False
    interpreter: Interpreter = Interpreter()
    packages: tuple[InstalledPackage, ...] = ()
    modules: tuple[str, ...] = ()  # compiled modules at the top of site-packages
    torch: Torch | None = None
    libraries: Libraries = Libraries()
    modified: tuple[ModifiedFile, ...] = ()  # among the stack's files
    triton_damage: tuple[str, ...] = ()
    bitsandbytes: dict[str, tuple[str, ...]] = {}  # each of its libraries -> the targets in it
    amdsmi: Amdsmi = Amdsmi()
    rocm_toolkit: str = ""  # where torch would look for hipcc
    variables: dict[str, str] = {}  # those that the checks read
    plugins: PluginGaps | None = None
    recorded: ReceiptFacts | None = None

    def package(self, name: str) -> InstalledPackage | None:
        return next((package for package in self.packages if package.name == name), None)
