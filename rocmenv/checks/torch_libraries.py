"""Would this ROCm torch's libraries load, and can it compile at run time?"""

from collections.abc import Iterator
from pathlib import PurePath

from rocmenv.catalog.conditions import within
from rocmenv.checks.examined import Examined, listed, quoted
from rocmenv.checks.host_evidence import set_in, where_set
from rocmenv.checks.host_needs import system_libraries, triton_build
from rocmenv.results import Finding


def found_by_loader(env: Examined) -> Iterator[Finding]:
    libraries = env.contents.libraries
    system = system_libraries(env.catalog)
    needs = {soname: f"{user} needs {soname}" for soname, user in libraries.missing.items()}
    yield from (env.found(system[soname], [need]) for soname, need in needs.items() if soname in system)
    if evidence := [need for soname, need in needs.items() if soname not in system]:
        yield env.found("rocm-library-not-found", evidence[:5], rocm=env.rocm)
    if libraries.shadowing:
        evidence = [f"LD_LIBRARY_PATH{set_in(env.host, 'LD_LIBRARY_PATH')} leads to {listed(libraries.shadowing, 2)}"]
        yield env.found("mixed-rocm-libraries", evidence, case="venv", **where_set(env.host, ["LD_LIBRARY_PATH"]))


def executable_stack(env: Examined) -> Iterator[Finding]:
    files = env.contents.libraries.executable_stack
    if files and within(env.machine.glibc, env.looks_for("execstack-glibc241")["glibc"]):
        evidence = [
            f"This is glibc {env.machine.glibc}",
            f"It is asked for by {listed(PurePath(f).name for f in files)}",
        ]
        yield env.found("execstack-glibc241", evidence, files=quoted(*files))


def wsl_runtime(env: Examined) -> Iterator[Finding]:
    files = env.contents.libraries.native_hsa_runtime
    if not (env.machine.wsl and files):
        return
    bridged = env.machine.variables.get("HSA_ENABLE_DXG_DETECTION") == "1"
    if within(env.hip, env.looks_for("wsl-bundled-hsa-runtime")["hip"]):
        yield env.found(
            "wsl-bundled-hsa-runtime", [f"This is WSL, and torch has {listed(files)}"], files=quoted(*files)
        )
    elif not bridged:
        yield env.found("wsl-bundled-hsa-runtime", [f"This is WSL, and torch has {listed(files)}"], case="bridge")


def libstdcxx(env: Examined) -> Iterator[Finding]:
    libraries = env.contents.libraries
    if libraries.lacking_glibcxx:
        lacking = list(libraries.lacking_glibcxx.items())[-2:]
        evidence = [f"{libraries.own_libstdcxx} lacks {name}, which {user} needs" for name, user in lacking]
        yield env.found(
            "libstdcxx-too-old", evidence, prefix=quoted(str(PurePath(libraries.own_libstdcxx).parent.parent))
        )


def amdsmi(env: Examined) -> Iterator[Finding]:
    smi = env.contents.amdsmi
    if smi.unresolved:
        evidence = (
            f"{smi.library} lacks {listed(smi.unresolved)}"
            if smi.library
            else "There is no libamd_smi.so for it to load"
        )
        yield env.found("amdsmi-mismatch", [evidence], python=env.python)
    users = [name for name in env.looks_for("amdsmi-missing")["packages"].split() if env.contents.package(name)]
    if users and not smi.importable:
        folder = {"folder": quoted(smi.bundled_bindings)} if smi.bundled_bindings else {}
        yield env.found(
            "amdsmi-missing", ["There is no amdsmi in site-packages"], package=users[0], python=env.python, **folder
        )


def compilers(env: Examined) -> Iterator[Finding]:
    python = env.contents.interpreter
    if python.exists and any(map(env.contents.package, env.catalog.rules.triton_names)):
        yield from triton_build(python, env.machine, env.catalog)
    users = filter(env.contents.package, env.looks_for("deepspeed-cuda-home")["packages"].split())
    if not env.contents.rocm_toolkit and next(users, ""):
        yield env.found(
            "deepspeed-cuda-home", ["ROCM_HOME is not set, hipcc is not on PATH, and /opt/rocm does not exist"]
        )


CHECKS = (found_by_loader, executable_stack, wsl_runtime, libstdcxx, amdsmi, compilers)
