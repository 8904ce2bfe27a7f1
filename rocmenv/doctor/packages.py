"""Checks that the other packages, bitsandbytes among them, fit this ROCm torch."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from packaging.specifiers import InvalidSpecifier

from rocmenv.base.requirements import glob_matches, minor_of, version_matches
from rocmenv.base.results import Check, Finding
from rocmenv.base.venv import Venv
from rocmenv.catalog.builds import Flaw
from rocmenv.catalog.stacks import COMPANIONS
from rocmenv.contents.code_objects import has_code_for
from rocmenv.contents.models import InstalledPackage, is_torch_library
from rocmenv.contents.packages import UNOWNED
from rocmenv.doctor.context import DoctorContext, listed, quoted
from rocmenv.doctor.frameworks import slow_attention
from rocmenv.doctor.torch import pulled_in_by
from rocmenv.plan.bitsandbytes import built_with, flaw_of, loader_choice, wanted_library

_BUILT_FOR_ROCM = re.compile(r"rocm(\d+\.\d+)")
_BUILT_FOR_TORCH = re.compile(r"\+.*torch(\d\.\d+)")
_HIP_RUNTIME = re.compile(r"(?:libamdhip64\.so\.|amdhip64_)(\d+)(?:\.dll)?")


def companions(env: DoctorContext) -> Iterator[Finding]:
    for package in filter(None, map(env.contents.package, COMPANIONS)):
        both = f"{package.label} is installed beside torch {env.torch_version}"
        if reasons := [*_cuda_signs(env, package), *_other_build(env, package), *_other_release(env, package)]:
            yield env.found("torch-companion-mismatch", [both, *reasons], package=package.name)
        elif package.version.endswith("+cpu"):
            yield env.found("torch-companion-mismatch", [both], case="cpu", package=package.name)


def _other_release(env: DoctorContext, package: InstalledPackage) -> Iterator[str]:
    release = env.torch_version.partition("+")[0]
    paired = {stack.companions.get(package.name, "") for stack in env.catalog.stacks if stack.torch == release} - {""}
    if not _accepts(package, env.torch_version):
        yield f"It requires torch{package.torch_pin}"
    elif paired and not package.torch_pin.startswith("==") and minor_of(package.version) not in map(minor_of, paired):
        yield f"torch {release} goes with {package.name} {min(paired)}"


def _accepts(package: InstalledPackage, torch: str) -> bool:
    try:
        return version_matches(torch, package.torch_pin)
    except InvalidSpecifier:
        return True


def _cuda_signs(env: DoctorContext, package: InstalledPackage) -> Iterator[str]:
    if links := list(filter(env.catalog.rules.is_cuda_library, package.links)):
        yield f"Its libraries link {listed(links, 3)}"
    elif re.search(r"\+cu\d", package.version):
        yield f"Its version is {package.version}"


def _other_build(env: DoctorContext, package: InstalledPackage) -> Iterator[str]:
    if package.unresolved:
        yield f"It needs symbols that this torch lacks, such as {package.unresolved[0]}"
    rocm = _BUILT_FOR_ROCM.search(package.version)
    runtimes = {match[1] for soname in package.links if (match := _HIP_RUNTIME.fullmatch(soname))}
    if runtimes and env.hip.partition(".")[0] not in runtimes:
        yield f"It links HIP {min(runtimes)}, and torch brings HIP {env.hip}"
    elif package.name in COMPANIONS and rocm and rocm[1] != minor_of(env.rocm):
        yield f"It was built for ROCm {rocm[1]}"
    if (torch := _BUILT_FOR_TORCH.search(package.version)) and torch[1] != minor_of(env.torch_version):
        yield f"It was built for torch {torch[1]}"


def extensions(env: DoctorContext) -> Iterator[Finding]:
    rules, cuda_only = env.catalog.rules, env.looks_for("cuda-only-package")["pure_python"].split()
    for package in env.contents.packages:
        name = package.name
        if rules.is_family(name) or rules.is_cuda_runtime(name) or name in rules.harmless_cuda_binaries:
            continue
        if signs := list(_cuda_signs(env, package)):
            yield _cuda_only(env, package, signs)
        elif not env.torch.hip:
            continue
        elif _is_extension(package) and (signs := list(_other_build(env, package))):
            yield env.found("extension-abi-mismatch", signs, package=package.label, torch=f"torch {env.torch_version}")
        elif name in cuda_only and not _is_rocm_build(env, package):
            yield _cuda_only(env, package, [rules.packages[name].reason], case="by-rule")


def _is_extension(package: InstalledPackage) -> bool:
    return "torch" in package.version or any(map(is_torch_library, package.links))


def _is_rocm_build(env: DoctorContext, package: InstalledPackage) -> bool:
    parts = [package, *filter(None, map(env.contents.package, set(package.requires) - {"torch"}))]
    return any("rocm" in part.version or any("hip" in soname for soname in part.links) for part in parts)


def _cuda_only(env: DoctorContext, package: InstalledPackage, evidence: list[str], case: str = "") -> Finding:
    if pullers := pulled_in_by(env.contents, package.name):
        evidence = [*evidence, f"Pulled in by {listed(pullers, 3)}"]
    rule = env.catalog.rules.packages.get(package.name)
    other = rule and (rule.instead or rule.replacement)
    instead = f"In its place: {other}." if other else ""
    # Without torch there is no stack for a repair to keep, and a framework's ROCm build is better than its removal.
    name = env.framework_of(package)
    case = case if rule or name in env.frameworks else "no-rule"
    framework = name if name in env.frameworks or not env.torch.hip else ""
    return env.found(
        "cuda-only-package",
        evidence,
        case=case,
        framework=framework,
        package=package.label,
        instead=instead,
        name=package.name,
        python=env.python,
    )


def tritons(env: DoctorContext) -> Iterator[Finding]:
    if damage := env.contents.triton_damage:
        torch = env.contents.package("torch")
        asked = (name for name in env.catalog.rules.triton_names if torch and name in torch.requires)
        strays = [line.partition(" ")[0] for line in damage if line.endswith(UNOWNED)]
        folders = quoted(
            *(str(Venv(Path(env.contents.path)).site_for(env.contents.interpreter.version) / it) for it in strays)
        )
        case = "stray" if len(strays) == len(damage) else ""
        yield env.found(
            "triton-conflict", damage, case=case, folders=folders, wanted=next(asked, "the one that torch came with")
        )


def flash_attention(env: DoctorContext) -> Iterator[Finding]:
    wants = env.looks_for("flash-attn-backend")
    package, variable, value = env.contents.package(wants["package"]), wants["variable"], wants["value"]
    compiled = any(glob_matches(module, [wants["module"]]) for module in env.contents.modules)
    if package and not compiled and env.contents.variables.get(variable) != value:
        yield env.found("flash-attn-backend", [f"{package.label} is installed, and {variable} is not {value}"])


def leftovers(env: DoctorContext) -> Iterator[Finding]:
    if names := [package.name for package in env.cuda_runtime]:
        values = {"size": env.cuda_runtime_size, "python": env.python, "packages": quoted(*names)}
        yield env.found("leftover-nvidia-packages", [listed(names)], **values)


def library(env: DoctorContext) -> Iterator[Finding]:
    package = env.contents.package("bitsandbytes")
    if not package or not env.contents.bitsandbytes:  # a checkout keeps its libraries elsewhere
        return
    variable, chosen = _library_choice(env, package)
    if chosen not in env.contents.bitsandbytes:
        held = [name for name in env.contents.bitsandbytes if "rocm" in name or "hip" in name]
        asks = f"For HIP {env.hip}, {package.label} asks for {chosen}"
        evidence = [asks, f"It has {listed(held, 8)}" if held else "It has no ROCm library at all"]
        yield env.found("bnb-binary-missing", evidence, case="variable" if variable else "", variable=variable)
        return
    targets = env.contents.bitsandbytes[chosen]
    if lacking := [gfx for gfx in env.kernel_targets if targets and not has_code_for(targets, gfx)]:
        evidence = [f"{package.label} loads {chosen}, which has code for {listed(targets, 30)}"]
        yield env.found("bnb-bad-build", evidence, gfx=listed(lacking))
    release = package.version.partition("+")[0]
    flaw = flaw_of(env.catalog.bitsandbytes, release, chosen, env.kernel_targets, own_build=package.edited)
    if flaw and flaw.built_with:
        evidence = [f"{package.label} loads {chosen} on {listed(env.kernel_targets)}", f"Source: {flaw.source}"]
        case = "variable" if variable else "flawed"
        yield env.found("bnb-bad-build", evidence, case=case, library=chosen, flaw=flaw.summary, variable=variable)
    elif flaw:
        yield env.found("nan-loss", [f"{package.label} is installed"], case="bitsandbytes", flaw=flaw.summary)


def flaw_shown(env: DoctorContext, checks: Sequence[Check]) -> Flaw | None:
    """The flaw of a bitsandbytes library that loaded and then failed a check, even if the catalog knows of none."""
    package, computing = env.contents.package("bitsandbytes"), env.looks_for("bnb-bad-build")["computing"].split()
    failed = [check.id for check in checks if check.status == "failed" and check.id in computing]
    if not package or not failed or not version_matches(package.version, ">=0"):
        return None
    hip = built_with(_library_choice(env, package)[1])
    return Flaw(
        summary=f"it failed the {failed[0]} check on this machine",
        versions=f"=={package.version.partition('+')[0]}",
        built_with=hip and f"=={hip}",
    )


def _library_choice(env: DoctorContext, package: InstalledPackage) -> tuple[str, str]:
    """Which library bitsandbytes loads: the variable that decides, if one does, and the file's name."""
    forcing = env.looks_for("bnb-binary-missing")
    value = env.contents.variables.get(forcing["variable"])
    if value is not None and version_matches(package.version, forcing["honoured_by"]):
        return forcing["variable"], forcing[f"on_{env.machine.system}"].replace("{value}", value)
    data = env.catalog.bitsandbytes
    chosen = loader_choice(data, package.version, env.hip, env.contents.bitsandbytes)
    return "", chosen or wanted_library(data, package.version, env.hip)


PACKAGE_CHECKS = (library, companions, tritons, extensions, flash_attention, slow_attention, leftovers)
