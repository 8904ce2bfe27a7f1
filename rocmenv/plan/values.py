"""What the planner takes and gives."""

from typing import Literal

from msgspec import Struct

from rocmenv.catalog.stacks import Stack

BitsandbytesChoice = Literal["auto", "wheel", "rocm_enabled", "source"]


class Hardware(Struct, frozen=True, kw_only=True):
    targets: tuple[str, ...]  # distinct; empty means the CPU, which is only ever explicit
    gpu_count: int = 1
    other_targets: tuple[str, ...] = ()  # of GPUs in the machine that are not selected
    glibc: str = ""  # empty when planning for another machine, as is the kernel
    kernel: str = ""
    wsl: bool = False
    system_rocm: str = ""


class Wishes(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The command line's choices. Empty leaves it to the planner."""

    python: str = ""
    rocm: str = ""
    torch: str = ""
    bitsandbytes: BitsandbytesChoice = "auto"


class Pythons(Struct, frozen=True):
    installed: tuple[str, ...]  # full versions where known, such as "3.12.1"
    can_fetch: bool
    without_headers: tuple[str, ...] = ()  # those of the installed that lack Python.h


class Release(Struct, frozen=True, kw_only=True):
    """One version of the thing to install, or a project's files, as its metadata describes it."""

    name: str
    version: str = ""  # empty for requirement files and checkouts
    requires_python: str = ""
    requires_dist: tuple[str, ...] = ()  # PEP 508, markers not yet evaluated
    extras: tuple[str, ...] = ()  # those asked for


class Needs(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """A profile's limits that its metadata does not state."""

    python: str = ""  # version specifiers
    torch: str = ""
    rocm: str = ""
    stacks: tuple[str, ...] = ()  # only these, by name, such as "2.9.0+rocm6.4"
    prefer_stacks: tuple[str, ...] = ()  # what the application tests on; any other is reported as untested
    prefer_python: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()  # only these; globs such as "gfx11*"
    why: str = ""  # shown when these limits leave nothing
    instead: str = ""  # the nearest thing that works then


class BitsandbytesRoute(Struct, frozen=True, kw_only=True):
    kind: Literal["wheel", "source", "rocm_enabled"]
    version: str  # the release to install or to build
    library: str  # the file that its loader will ask for on this stack
    constraint: str = ""  # for a wheel: the range of releases that would do as well


class Reason(Struct, frozen=True):
    topic: str  # application, python, torch, rocm, bitsandbytes or override
    text: str


class Candidate(Struct, frozen=True, kw_only=True):
    release: Release
    stack: Stack
    python: str  # "3.12"
    override: str = ""  # the value of HSA_OVERRIDE_GFX_VERSION, where this stack needs one
    kernel_targets: tuple[str, ...] = ()  # whose kernels will run: the GPUs' own, or the override's
    bitsandbytes: BitsandbytesRoute | None = None  # also set when not asked for directly; None if no route works
    reasons: tuple[Reason, ...] = ()
    warnings: tuple[str, ...] = ()
