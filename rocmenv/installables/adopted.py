"""A stack that someone else installed, described from its own files so that no index has to hold it."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from rocmenv.base.errors import RocmenvError
from rocmenv.base.platform import PLATFORM
from rocmenv.base.requirements import minor_of, parse_requirements
from rocmenv.base.system import SYSTEM
from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.rules import Rules
from rocmenv.catalog.stacks import AdoptedPackage, Stack
from rocmenv.contents.distributions import Distribution, distributions_in
from rocmenv.contents.models import Torch
from rocmenv.contents.wheels import repack, tag_of
from rocmenv.indexes.wheel_cache import StackFile


def adopted_stack(installed: Sequence[Distribution], torch: Torch, rocm: str, python: str, catalog: Catalog) -> Stack:
    """The stack of those packages. Where the catalog lists their torch, its index can supply further companions."""
    rules = catalog.rules
    # Triton's plain name comes first, since the resolver would otherwise put a stand-in in its place.
    ordered = sorted(installed, key=lambda found: found.name != rules.triton_names[0])
    packages = tuple(_described(found, python, rules) for found in ordered)
    versions = {package.name: package.version for package in packages}
    if listed := next((stack for stack in catalog.stacks if stack.name == versions["torch"]), None):
        return replace(listed, adopted=packages)
    release, _, local = versions["torch"].partition("+")
    triton = next(filter(versions.__contains__, rules.triton_names), "")
    targets = tuple(torch.device_packages) or torch.targets
    return Stack(
        torch=release,
        rocm=rocm,
        local=local,
        system=SYSTEM,
        hip=minor_of(torch.hip),
        index="",
        layout="per-gpu" if torch.device_packages else "all-devices" if "rocm-sdk-core" in versions else "bundled",
        pythons=(python,),
        glibc="",
        targets=targets,
        math_targets=torch.math_targets or targets,
        companions={},
        triton=triton,
        triton_version=versions.get(triton, "").partition("+")[0],
        download_mb=0,
        installed_mb=0,
        catalogued=False,
        adopted=packages,
    )


def _described(found: Distribution, python: str, rules: Rules) -> AdoptedPackage:
    needs = (need for need in parse_requirements(found.requires) if PLATFORM.applies(need, python))
    tag = tag_of(found.path) if (found.path / "WHEEL").exists() else "py3-none-any"
    return AdoptedPackage(
        name=found.name,
        version=found.version,
        filename=f"{found.name.replace('-', '_')}-{found.version}-{tag}.whl",
        record=hashlib.sha256(repr(_record_of(found)).encode()).hexdigest()[:24],
        requires=tuple(str(it) for it in needs if not (rules.is_family(it.name) or it.name in rules.triton_names)),
    )


def _record_of(found: Distribution) -> bytes:
    record = found.path / "RECORD"
    return record.read_bytes() if record.exists() else bytes(found.path)


def packed_from(venv: Path, file: StackFile) -> Path:
    """An adopted package as a wheel, for a build that needs torch in an environment of its own."""
    for found in distributions_in(venv):
        if (found.name, found.version) == (file.name, file.version):
            return repack(found)
    summary = f"{file.name} {file.version} is no longer installed, and rocmenv knows of no index that has it."
    raise RocmenvError("damaged-environment", summary, "Install it again, or adopt the venv anew, as it is.")
