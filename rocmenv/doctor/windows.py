"""Checks of an environment on native Windows."""

from collections.abc import Iterator

from rocmenv.base.requirements import version_matches
from rocmenv.base.results import Finding
from rocmenv.doctor.context import DoctorContext, quoted
from rocmenv.host.checks import windows


def workaround(env: DoctorContext) -> Iterator[Finding]:
    """A GPU that ROCm does not support has nothing better to move to."""
    found = env.contents.workarounds
    if found and not env.torch.hip and env.machine.system == "windows":
        has_rocm = any(not env.target(gfx).unsupported for gfx in env.targets) or not env.targets
        values = {"kind": " and ".join(found), "old": quoted(env.contents.path), "new": quoted(_fresh_path(env))}
        yield env.found("zluda-or-directml", found.values(), case="" if has_rocm else "stay", **values)


def _fresh_path(env: DoctorContext) -> str:
    """Beside the old venv, or else at the top of its drive, where any user may make a folder."""
    path, ending = env.contents.path, "-rocm"
    if env.contents.has_space or any(windows.path_length(env, env.contents.path_length + len(ending))):
        path = f"{path[0] if path[1:2] == ':' else 'C'}:\\venv"
    return path + ending


def host_needs(env: DoctorContext) -> Iterator[Finding]:
    yield from windows.path_length(env, env.contents.path_length)
    brought = env.contents.interpreter.runtime
    yield from windows.vc_runtime(env, brought)
    yield from windows.driver_age(env, env.rocm)
    if any(map(env.contents.package, env.catalog.rules.triton_names)):
        yield from windows.triton_build(env, brought)


def early_wheels(env: DoctorContext) -> Iterator[Finding]:
    if env.torch.lacks_distributed:
        yield env.found("torch-lacks-distributed", [f"torch {env.torch_version} was built without it"])
    if version_matches(env.hip, env.looks_for("miopen-lacks-headers")["hip"]):
        yield env.found("miopen-lacks-headers", [f"torch is for ROCm {env.rocm}"])


def old_sdk(env: DoctorContext) -> Iterator[Finding]:
    if " " in env.machine.variables.get("HIP_PATH", ""):
        yield env.found("stale-hip-path", env.assignments("HIP_PATH"), **env.where_set("HIP_PATH"))


WINDOWS_CHECKS = (host_needs, early_wheels, old_sdk)
