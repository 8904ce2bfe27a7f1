"""Checks for a Python, and for a whole ROCm torch whose libraries load and whose kernels suit these GPUs."""

from collections.abc import Iterator
from pathlib import Path

from rocmenv.base.requirements import glob_matches, numbers, version_matches
from rocmenv.base.results import Finding
from rocmenv.base.venv import Venv
from rocmenv.catalog.gpus import Combination, matching, override_value
from rocmenv.contents.code_objects import has_code_for
from rocmenv.contents.models import Contents
from rocmenv.doctor.context import DoctorContext, listed, quoted
from rocmenv.host.checks.preflight import system_libraries, triton_build
from rocmenv.host.machine import Gpu, override_variable


def interpreter(env: DoctorContext) -> Iterator[Finding]:
    python = env.contents.interpreter
    command, packages = Venv(Path()).python, Venv(Path()).site_for(python.version).parent
    if not python.exists:
        evidence = f"{command} leads to {python.target}, which does not exist"
        yield env.found("dead-interpreter", [evidence], python=python.version)
    elif python.running_version not in ("", python.version):
        evidence = f"{command} is now Python {python.running_version}, and the packages are in {packages}"
        yield env.found("dead-interpreter", [evidence], case="upgraded")
    elif env.torch.python not in ("", python.version):
        evidence = f"torch's extension module is for Python {env.torch.python}, and this is Python {python.version}"
        yield env.found("unsupported-python", [evidence], case="wheel")


def python_has_wheels(env: DoctorContext) -> Iterator[Finding]:
    if env.torch.hip:
        return
    for gfx in (gfx for gfx in env.targets if gfx in env.catalog.targets):
        usable = {gfx, *env.catalog.targets[gfx].overrides}
        stacks = (stack for stack in env.catalog.stacks if usable & set(stack.targets) & set(stack.math_targets))
        pythons = sorted({python for stack in stacks for python in stack.pythons}, key=numbers)
        if pythons and env.contents.interpreter.version not in pythons:
            span = f"Python {pythons[0]} to {pythons[-1]}"
            evidence = f"This is Python {env.contents.interpreter.version}, and torch for {gfx} is built for {span}"
            yield env.found("unsupported-python", [evidence], pythons=span)


def presence(env: DoctorContext) -> Iterator[Finding]:
    if env.torch.damage:
        yield env.found("broken-torch-install", env.torch.damage)
    elif not env.contents.torch and not env.contents.package("torch"):
        users = [package.name for package in env.contents.packages if "torch" in package.requires]
        if users or (env.contents.recorded and env.contents.recorded.torch):
            yield env.found("torch-missing", [f"It is required by {listed(users) or 'the receipt'}"])
        elif not env.contents.recorded and not env.frameworks:
            yield env.found("torch-missing", [], case="unneeded")


def build(env: DoctorContext) -> Iterator[Finding]:
    torch, recorded = env.torch, env.contents.recorded
    if torch.hip or not torch.version or torch.damage or (recorded and recorded.for_cpu and not torch.cuda):
        return
    kind = f"the CUDA {torch.cuda} build" if torch.cuda else "the CPU build"
    evidence = [f"torch {torch.version} is {kind}: torch/version.py gives no HIP version", *_how_it_came(env)]
    if traces := _traces_of_rocm(env.contents):
        yield env.found("torch-replaced-by-later-install", [*evidence, traces], build=kind)
    elif torch.cuda:
        yield env.found("cuda-torch-on-amd", evidence, case="both-vendors" if env.machine.nvidia else "")
    else:
        yield env.found("cpu-torch", evidence)


def _traces_of_rocm(contents: Contents) -> str:
    if contents.recorded and "+rocm" in contents.recorded.torch:
        return f"rocmenv installed torch {contents.recorded.torch}"
    left = [
        package.label
        for package in contents.packages
        if "rocm" in package.version or package.name.endswith("triton-rocm") or package.name == "rocm-sdk-core"
    ]
    return f"Left from a ROCm torch: {listed(left, 3)}" if left else ""


def _how_it_came(env: DoctorContext) -> Iterator[str]:
    if not env.torch.cuda:
        return
    if pullers := pulled_in_by(env.contents, "torch"):
        yield f"Pulled in by {listed(pullers, 3)}: PyPI's torch is the CUDA build"
    if env.cuda_runtime:
        yield f"{len(env.cuda_runtime)} NVIDIA packages came with it, and take {env.cuda_runtime_size}"


def pulled_in_by(contents: Contents, name: str) -> list[str]:
    """The packages that need it, directly or not, and that nothing else needs. Those that pin it come first."""
    needed_by: dict[str, list[str]] = {}
    for package in contents.packages:
        for required in package.requires:
            needed_by.setdefault(required, []).append(package.name)
    above, queue = set[str](), [name]
    while queue:
        fresh = set(needed_by.get(queue.pop(), ())) - above
        above |= fresh
        queue += fresh
    tops = [package for package in contents.packages if package.name in above and package.name not in needed_by]
    tops = tops or [package for package in contents.packages if name in package.requires]
    return [package.label for package in sorted(tops, key=lambda package: "==" not in package.torch_pin)]


def drift(env: DoctorContext) -> Iterator[Finding]:
    if env.contents.recorded and env.contents.recorded.drift:
        yield env.found("environment-drift", env.contents.recorded.drift)


TORCH_CHECKS = (interpreter, presence, build, python_has_wheels, drift)


def kernels(env: DoctorContext) -> Iterator[Finding]:
    for gpu in {(gpu.gfx, env.kernel_target(gpu)): gpu for gpu in env.machine.selected}.values():
        target = env.kernel_target(gpu)
        lacks, absent = _lacks(env, target), _absent_wheels(env, target)
        if (lacks or absent) and can_run(env, gpu.gfx):
            evidence = f"torch has kernels for {gpu.gfx}, and none for {target}"
            yield env.wrong_override(override_variable(gpu, env.machine.variables), "stale", evidence)
        elif absent:
            evidence = f"Not installed: {listed(absent)}"
            yield env.found("device-wheel-missing", [evidence], gfx=target, extra=target, version=env.torch_version)
        elif lacks:
            yield _missing_kernels(env, gpu, lacks)


def _lacks(env: DoctorContext, gfx: str) -> str:
    """Why this torch cannot run the target, whichever of its wheels are installed; empty if it can."""
    torch = env.torch
    if gfx not in torch.device_packages and torch.device_packages:
        return f"torch {env.torch_version} has device wheels for {listed(torch.device_packages, 30)}"
    # The catalog speaks only where the files do not.
    compiled = torch.targets or (env.stack.targets if env.stack else ())
    if compiled and not has_code_for(compiled, gfx):
        return f"torch {env.torch_version} was compiled for {listed(compiled, 30)}"
    math = torch.math_targets or (env.stack.math_targets if env.stack else ())
    if math and not torch.device_packages and not has_code_for(math, gfx):
        return f"The rocBLAS in torch {env.torch_version} has kernels for {listed(math, 30)}"
    return ""


def _absent_wheels(env: DoctorContext, gfx: str) -> list[str]:
    return [name for name in env.torch.device_packages.get(gfx, ()) if not env.contents.package(name)]


def can_run(env: DoctorContext, gfx: str) -> bool:
    return not _lacks(env, gfx) and not _absent_wheels(env, gfx)


def _missing_kernels(env: DoctorContext, gpu: Gpu, why: str) -> Finding:
    id, evidence = "missing-gfx-kernels", [f"{gpu.name or 'The GPU'} is {gpu.gfx}", why]
    for sibling in env.target(gpu.gfx).overrides if env.machine.system == "linux" else ():
        if can_run(env, sibling):
            return env.found(id, evidence, case="sibling", gfx=gpu.gfx, override=override_value(sibling))
    return env.found(id, evidence, case="no-sibling", gfx=gpu.gfx)


def age(env: DoctorContext) -> Iterator[Finding]:
    id = "old-torch-for-gpu"
    for gfx in env.targets:
        floors = (floor for glob, floor in env.looks_for(id).items() if glob_matches(gfx, [glob]))
        if unmet := [floor for floor in floors if not version_matches(env.hip, floor)]:
            yield env.found(id, [f"torch is for ROCm {env.rocm}, and {gfx} needs {unmet[-1]}"], gfx=gfx)


def known_bad(env: DoctorContext) -> Iterator[Finding]:
    selected = env.machine.selected
    now = Combination(
        targets=env.targets,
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


def hipblaslt(env: DoctorContext) -> Iterator[Finding]:
    bad = env.looks_for("hipblaslt-unsupported")
    hit = [gfx for gfx in env.kernel_targets if glob_matches(gfx, bad["gpus"].split())]
    if hit and version_matches(env.torch_version, bad["torch"]):
        evidence = f"torch {env.torch_version} is a nightly that fails on {listed(hit)}"
        yield env.found("hipblaslt-unsupported", [evidence])


def space_in_path(env: DoctorContext) -> Iterator[Finding]:
    if env.contents.has_space and env.machine.system == "windows":
        yield env.found("space-in-path", [f"torch lies in {env.contents.path}"], case="windows")
    elif env.contents.has_space and version_matches(env.hip, env.looks_for("space-in-path")["hip"]):
        yield env.found("space-in-path", [f"torch for ROCm {env.rocm} lies in {env.contents.path}"])


KERNEL_CHECKS = (space_in_path, kernels, age, known_bad, hipblaslt)


def found_by_loader(env: DoctorContext) -> Iterator[Finding]:
    libraries = env.contents.libraries
    system = system_libraries(env.catalog)
    needs = {soname: f"{user} needs {soname}" for soname, user in libraries.missing.items()}
    yield from (env.found(system[soname], [need]) for soname, need in needs.items() if soname in system)
    if evidence := [need for soname, need in needs.items() if soname not in system]:
        yield env.found("rocm-library-not-found", evidence[:5], rocm=env.rocm)
    if libraries.shadowing:
        evidence = [f"LD_LIBRARY_PATH{env.set_in('LD_LIBRARY_PATH')} leads to {listed(libraries.shadowing, 2)}"]
        yield env.found("mixed-rocm-libraries", evidence, case="venv", **env.where_set("LD_LIBRARY_PATH"))


def executable_stack(env: DoctorContext) -> Iterator[Finding]:
    files = env.contents.libraries.executable_stack
    if files and version_matches(env.machine.glibc, env.looks_for("execstack-glibc241")["glibc"]):
        evidence = [f"This is glibc {env.machine.glibc}", f"It is asked for by {listed(Path(f).name for f in files)}"]
        yield env.found("execstack-glibc241", evidence, files=quoted(*files))


def wsl_runtime(env: DoctorContext) -> Iterator[Finding]:
    files = env.contents.libraries.native_hsa_runtime
    if not (env.machine.wsl and files):
        return
    id, evidence = "wsl-bundled-hsa-runtime", [f"This is WSL, and torch has {listed(files)}"]
    if version_matches(env.hip, env.looks_for(id)["hip"]):
        yield env.found(id, evidence, files=quoted(*files))
    elif env.machine.variables.get("HSA_ENABLE_DXG_DETECTION") != "1":
        yield env.found("wsl-dxg-not-enabled", evidence)


def libstdcxx(env: DoctorContext) -> Iterator[Finding]:
    libraries = env.contents.libraries
    if libraries.lacking_glibcxx:
        lacking = list(libraries.lacking_glibcxx.items())[-2:]
        evidence = [f"{libraries.own_libstdcxx} lacks {name}, which {user} needs" for name, user in lacking]
        yield env.found("libstdcxx-too-old", evidence, prefix=quoted(str(Path(libraries.own_libstdcxx).parent.parent)))


def amdsmi(env: DoctorContext) -> Iterator[Finding]:
    smi = env.contents.amdsmi
    if smi.unresolved and smi.library:
        yield env.found("amdsmi-mismatch", [f"{smi.library} lacks {listed(smi.unresolved)}"], python=env.python)
    elif smi.unresolved:
        yield env.found("amdsmi-mismatch", ["There is no libamd_smi.so for it to load"], python=env.python)
    if not smi.importable and (user := _affected_package(env, "amdsmi-missing")):
        folder = {"folder": quoted(smi.bundled_bindings)} if smi.bundled_bindings else {}
        evidence = "There is no amdsmi in site-packages"
        yield env.found("amdsmi-missing", [evidence], package=user, python=env.python, **folder)


def compilers(env: DoctorContext) -> Iterator[Finding]:
    python = env.contents.interpreter
    if python.exists and any(map(env.contents.package, env.catalog.rules.triton_names)):
        yield from triton_build(python, env)
    if not env.contents.rocm_toolkit and _affected_package(env, "deepspeed-cuda-home"):
        evidence = "ROCM_HOME is not set, hipcc is not on PATH, and /opt/rocm does not exist"
        yield env.found("deepspeed-cuda-home", [evidence])


def _affected_package(env: DoctorContext, id: str) -> str:
    """The first installed package of those that a fault lists; empty if there is none."""
    return next(filter(env.contents.package, env.looks_for(id)["packages"].split()), "")


LIBRARY_CHECKS = (found_by_loader, executable_stack, wsl_runtime, libstdcxx, amdsmi, compilers)
