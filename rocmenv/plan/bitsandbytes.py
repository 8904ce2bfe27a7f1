"""Which file bitsandbytes' loader opens, and whether that file is flawed.

The loader goes by torch's HIP version, never by the system's ROCm or the GPU.
"""

import re
from collections.abc import Collection

from rocmenv.catalog.bitsandbytes import Bitsandbytes, Flaw, Loader
from rocmenv.catalog.conditions import among, within
from rocmenv.plan.versions import numbers

_MINORS = range(100)


def wanted_library(data: Bitsandbytes, version: str, hip: str) -> str:
    """The name that this release tries first, for `torch.version.hip`. Empty for a release with no known loader."""
    loader = _loader(data, version)
    return _name(loader, *numbers(hip)[:2]) if loader else ""


def loader_choice(data: Bitsandbytes, version: str, hip: str, present: Collection[str]) -> str | None:
    """The one of the `present` file names that it opens, its fallback included."""
    loader = _loader(data, version)
    if loader is None:
        return None
    major, minor = numbers(hip)[:2]
    minors = [*reversed(_MINORS[: minor + 1]), *_MINORS[minor + 1 :]] if loader.falls_back else [minor]
    return next((name for other in minors if (name := _name(loader, major, other)) in present), None)


def built_with(library: str) -> str:
    """The HIP version in a library's name; empty if it has none."""
    named = re.search(r"rocm(\d)(\d+)", library)
    return f"{named[1]}.{named[2]}" if named else ""


def flaw_of(
    data: Bitsandbytes, version: str, library: str, targets: Collection[str], *, own_build: bool
) -> Flaw | None:
    """What is known to be wrong with this release's library on any of these targets."""
    wheel = data.wheels.get(version)
    if wheel and wheel.flaw is not None:
        return Flaw(summary=wheel.flaw, versions=f"=={version}") if wheel.flaw else None
    holding = (
        flaw
        for flaw in data.flaws.values()
        if within(version, flaw.versions)
        and not (own_build and flaw.patched)
        and within(built_with(library), flaw.built_with)
        and (not flaw.gpus or any(among(target, flaw.gpus) for target in targets))
    )
    return next(holding, None)


def _loader(data: Bitsandbytes, version: str) -> Loader | None:
    return next((loader for loader in reversed(data.loaders.values()) if within(version, loader.versions)), None)


def _name(loader: Loader, major: int, minor: int) -> str:
    early = loader.hipblaslt_from and (major, minor) < numbers(loader.hipblaslt_from)[:2]
    name = loader.before_hipblaslt if early else loader.library
    return name.replace("{major}", str(major)).replace("{minor}", str(minor)).replace("{sum}", str(major * 10 + minor))
