"""Does this ROCm torch have kernels for these GPUs, and is the release a sound one?"""

from collections.abc import Iterator

from rocmenv.catalog.conditions import among, within
from rocmenv.catalog.gpus import override_value
from rocmenv.catalog.known_bad import Combination, matching
from rocmenv.checks.examined import Examined, listed, quoted
from rocmenv.checks.host_evidence import settings, where_set
from rocmenv.contents.code_objects import covers
from rocmenv.host.machine import Gpu
from rocmenv.host.variables import override_variable
from rocmenv.results import Finding


def kernels(env: Examined) -> Iterator[Finding]:
    for gpu in {(gpu.gfx, env.kernel_target(gpu)): gpu for gpu in env.machine.selected}.values():
        target = env.kernel_target(gpu)
        lacks, absent = _lacks(env, target), _absent_wheels(env, target)
        if (lacks or absent) and not _lacks(env, gpu.gfx) and not _absent_wheels(env, gpu.gfx):
            yield _stale_override(env, gpu)
        elif absent:
            evidence = f"Not installed: {listed(absent)}"
            yield env.found("device-wheel-missing", [evidence], gfx=target, extra=target, version=env.torch_version)
        elif lacks:
            yield _missing_kernels(env, gpu, lacks)


def _lacks(env: Examined, gfx: str) -> str:
    """Why this torch cannot run the target, whichever of its wheels are installed; empty if it can."""
    torch = env.torch
    if gfx not in torch.device_packages and torch.device_packages:
        return f"torch {env.torch_version} has device wheels for {listed(torch.device_packages, 30)}"
    # The catalog speaks only where the files do not.
    compiled = torch.targets or (env.stack.targets if env.stack else ())
    if compiled and not covers(compiled, gfx):
        return f"torch {env.torch_version} was compiled for {listed(compiled, 30)}"
    math = torch.math_targets or (env.stack.math_targets if env.stack else ())
    if math and not torch.device_packages and not covers(math, gfx):
        return f"The rocBLAS in torch {env.torch_version} has kernels for {listed(math, 30)}"
    return ""


def _absent_wheels(env: Examined, gfx: str) -> list[str]:
    return [name for name in env.torch.device_packages.get(gfx, ()) if not env.contents.package(name)]


def _stale_override(env: Examined, gpu: Gpu) -> Finding:
    names = [override_variable(gpu, env.machine.variables)]
    evidence = [*settings(env.host, names), f"torch has kernels for {gpu.gfx}, and none for {env.kernel_target(gpu)}"]
    return env.found("wrong-gfx-override", evidence, case="stale", variable=names[0], **where_set(env.host, names))


def _missing_kernels(env: Examined, gpu: Gpu, why: str) -> Finding:
    evidence = [f"{gpu.name or 'The GPU'} is {gpu.gfx}", why]
    known = env.catalog.targets.get(gpu.gfx)
    for sibling in known.overrides if known else ():
        if not _lacks(env, sibling) and not _absent_wheels(env, sibling):
            return env.found(
                "missing-gfx-kernels", evidence, case="sibling", gfx=gpu.gfx, override=override_value(sibling)
            )
    return env.found("missing-gfx-kernels", evidence, case="no-sibling", gfx=gpu.gfx)


def age(env: Examined) -> Iterator[Finding]:
    for gfx in dict.fromkeys(gpu.gfx for gpu in env.machine.selected):
        floors = env.looks_for("old-torch-for-gpu").items()
        if unmet := [floor for glob, floor in floors if among(gfx, [glob]) and not within(env.hip, floor)]:
            yield env.found(
                "old-torch-for-gpu", [f"torch is for ROCm {env.rocm}, and {gfx} needs {unmet[-1]}"], gfx=gfx
            )


def known_bad(env: Examined) -> Iterator[Finding]:
    selected = env.machine.selected
    now = Combination(
        targets=tuple(dict.fromkeys(gpu.gfx for gpu in selected)),
        torch=env.torch_version.partition("+")[0],
        rocm=env.rocm,
        overridden=any(env.kernel_target(gpu) != gpu.gfx for gpu in selected),
        gpu_count=len(selected),
        other_targets=tuple(gpu.gfx for gpu in env.machine.gpus if not gpu.selected),
        wsl=env.machine.wsl,
    )
    seen_in_files = env.looks_for("known-bad-release")["seen_in_files"].split()
    entries = {id: entry for id, entry in env.catalog.known_bad.items() if id not in seen_in_files}
    for entry in matching(entries, now).values():
        evidence = [f"torch {env.torch_version} on {listed(now.targets)}", f"Source: {entry.source}"]
        case = "listed" if entry.effect == "exclude" else "caution"
        yield env.found("known-bad-release", evidence, case=case, summary=entry.summary, instead=entry.instead)
    for gfx in env.kernel_targets:
        if packs := [path for path in env.torch.empty_packs if f"_{gfx}:" in path]:
            yield env.found("known-bad-release", packs, case="empty-packs", gfx=gfx, files=quoted(*packs))


def hipblaslt(env: Examined) -> Iterator[Finding]:
    bad = env.looks_for("hipblaslt-unsupported")
    hit = [gfx for gfx in env.kernel_targets if among(gfx, bad["gpus"].split())]
    if hit and within(env.torch_version, bad["torch"]):
        yield env.found(
            "hipblaslt-unsupported", [f"torch {env.torch_version} is a nightly that fails on {listed(hit)}"]
        )


def space_in_path(env: Examined) -> Iterator[Finding]:
    if env.contents.has_space and within(env.hip, env.looks_for("space-in-path")["hip"]):
        yield env.found("space-in-path", [f"torch for ROCm {env.rocm} lies in {env.contents.path}"])


CHECKS = (space_in_path, kernels, age, known_bad, hipblaslt)
