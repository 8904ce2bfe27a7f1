"""Checks each package that uses the GPU, with or without torch."""

import os
from collections.abc import Iterator

from rocmenv.base.requirements import glob_matches, is_specifier, minor_of, version_matches
from rocmenv.base.results import Finding, Framework
from rocmenv.catalog.gpus import Combination, matching
from rocmenv.contents.models import InstalledPackage, RocmNeeds
from rocmenv.doctor.context import DoctorContext, listed, quoted

SLOW_ATTENTION = "slow-attention"
_NOT_FOUND = "rocm-library-not-found"


def rocm_frameworks(env: DoctorContext) -> tuple[Framework, ...]:
    """The frameworks other than torch whose ROCm build is installed."""
    builds = ((name, part) for name, parts in env.frameworks.items() for part in parts if _is_rocm_build(env, part))
    return tuple({name: Framework(name, part.version, "gpu") for name, part in builds}.values())


def _is_rocm_build(env: DoctorContext, package: InstalledPackage) -> bool:
    entry = env.catalog.frameworks.entries[env.framework_of(package)]
    return package.rocm is not None or package.name in (*entry.rocm_names, *entry.own_names)


def _recorded_device(env: DoctorContext, name: str) -> str:
    """Where setup said that a framework would compute, unless it has been replaced since."""
    recorded, versions = env.contents.recorded, {part.version for part in env.frameworks.get(name, ())}
    told = (it for it in (recorded.frameworks if recorded else ()) if it.name == name and it.version in versions)
    return next((it.device for it in told), "")


def on_cpu(env: DoctorContext) -> Iterator[Finding]:
    """Beside a ROCm torch, a framework that does no harm on the CPU is most often there for its utilities."""
    on_gpu = {it.name for it in rocm_frameworks(env)}
    for name, parts in env.frameworks.items():
        entry, device = env.catalog.frameworks.entries[name], _recorded_device(env, name)
        asked = [part for part in parts if entry.is_asked_by([part.name])]
        for_cuda = any(env.catalog.rules.is_cuda_library(soname) for part in parts for soname in part.links)
        if name in on_gpu or for_cuda or not asked or (device == "gpu" and not any(part.links for part in asked)):
            continue
        is_plain = not entry.on_cpu and not any("cuda" in part.name or "gpu" in part.name for part in asked)
        is_meant = device == "cpu" or (env.torch.hip and is_plain)
        evidence = f"{listed(part.label for part in asked)}: no library links ROCm's, and there is no ROCm plugin"
        yield env.found(
            "framework-on-cpu", [evidence], case="meant" * bool(is_meant), framework=name, on_cpu=entry.on_cpu
        )


def rocm_libraries(env: DoctorContext) -> Iterator[Finding]:
    """One finding for each framework, and for each other package."""
    found = {}
    for package in env.contents.packages:
        if package.rocm and (finding := _unmet(env, package, package.rocm)):
            found[finding.summary.partition(" needs ")[0]] = finding
    yield from found.values()


def _unmet(env: DoctorContext, package: InstalledPackage, needs: RocmNeeds) -> Finding | None:
    name, case, wheels = env.framework_of(package), "", listed(needs.in_wheels)
    values = {"library": next(iter(needs.missing or needs.in_wheels), ""), "built": needs.built_on, "rocm": env.rocm}
    values |= {} if name in env.catalog.frameworks.entries else {"program": package.label}
    built = [f"It was built on ROCm {needs.built_on}"] * bool(needs.built_on)
    if needs.missing:
        evidence = f"{package.label} needs {listed(needs.missing)}"
        # Any other package may hold a backend for each kind of GPU, and load only those that it can.
        case = "" if name in env.catalog.advice.keys() - {"other"} or "rocm" in package.label else "optional"
    elif not wheels or _recorded_device(env, name) == "gpu" or "rocm" in package.requires:
        return None
    elif not env.torch.hip:
        case, evidence = "off-path", f"{package.label} needs {wheels}"
        values["folders"] = quoted(os.pathsep.join(dict.fromkeys(needs.in_wheels.values())))
    elif needs.built_on not in ("", minor_of(env.rocm)):
        case, evidence = "other-rocm", f"{package.label} needs {wheels}"
    else:
        return None
    return env.found(_NOT_FOUND, [evidence, *built], case=case, framework=name, **values)


def known_bad_packages(env: DoctorContext) -> Iterator[Finding]:
    entries = {id: entry for id, entry in env.catalog.known_bad.items() if entry.package}
    for package in env.contents.packages:
        now = Combination(targets=env.targets, package=package.name, version=package.version)
        for entry in matching(entries, now).values():
            evidence = [f"{package.label} on {listed(env.targets)}", f"Source: {entry.source}"]
            name = env.framework_of(package)
            yield env.found("known-bad-release", evidence, case="listed", framework=name, summary=entry.summary)


def numpy_abi(env: DoctorContext) -> Iterator[Finding]:
    id, numpy = "numpy-abi-mismatch", env.contents.package("numpy")
    if not (numpy and version_matches(numpy.version, ">=2")):
        return
    for package in env.contents.packages:
        too_old = env.looks_for(id).get(package.name)
        if package.numpy_1_module or (too_old and version_matches(package.version, too_old)):
            evidence = [f"{package.label} is installed beside {numpy.label}"]
            evidence += [f"{package.numpy_1_module} asks only for NumPy 1's API"] * bool(package.numpy_1_module)
            yield env.found(id, evidence, package=package.label, numpy=numpy.label, python=env.python)


def slow_attention(env: DoctorContext) -> Iterator[Finding]:
    wants = env.looks_for(SLOW_ATTENTION)
    gates = (gpus for span, gpus in wants.items() if is_specifier(span) and version_matches(env.torch_version, span))
    globs = " ".join(gates).split()
    gated, value = (
        [gfx for gfx in env.kernel_targets if glob_matches(gfx, globs)],
        env.contents.variables.get(wants["variable"]),
    )
    is_used = any(map(env.contents.package, wants["users"].split()))
    # setup sets it to 0 where the fused kernel has failed its check.
    is_settled = value == "1" or (value == "0" and env.contents.recorded)
    is_settled = is_settled or any(map(env.contents.package, wants["setters"].split()))
    if gated and not is_settled and (is_used or env.torch.has_fused_attention):
        evidence = f"On {listed(gated)}, torch {env.torch_version} uses it only if {wants['variable']} is 1"
        yield env.found(SLOW_ATTENTION, [evidence], case="" if is_used else "unused", gfx=listed(gated))


FRAMEWORK_CHECKS = (known_bad_packages, rocm_libraries, numpy_abi)
