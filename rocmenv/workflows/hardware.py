"""The GPUs that an environment is for, and whether this machine has them."""

import os
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from rocmenv.environment.drift import site_of
from rocmenv.environment.receipt import Receipt
from rocmenv.environment.wsl import link_dxg_library
from rocmenv.errors import UsageError
from rocmenv.host.machine import Gpu, Machine
from rocmenv.host.selection import mask_for
from rocmenv.host.variables import MASKS, ROCR_MASK
from rocmenv.plan.targets import typed_targets
from rocmenv.plan.values import Hardware
from rocmenv.workflows.context import Context


class Choice(Struct, frozen=True):
    hardware: Hardware
    explicit: bool


def choose_hardware(typed: str | None, earlier: Receipt | None, context: Context) -> Choice:
    if typed is not None:
        return Choice(_typed(typed, context), explicit=True)
    machine = context.machine
    targets = tuple(dict.fromkeys(gpu.gfx for gpu in machine.selected))
    # One environment may serve several kinds of node, and a scheduler may show a job only some of the GPUs.
    built_for = set(earlier.hardware.targets) if earlier else set()
    if (
        earlier
        and built_for
        and (set(targets) <= built_for if earlier.explicit_gpu else set() < set(targets) < built_for)
    ):
        return Choice(earlier.hardware, earlier.explicit_gpu)
    return Choice(_here(machine, targets, len(machine.selected)), explicit=False)


def _typed(typed: str, context: Context) -> Hardware:
    if typed.strip().lower() == "cpu":
        return Hardware(targets=(), glibc=context.machine.glibc)
    targets = typed_targets(typed, context.catalog)
    if not targets:
        raise UsageError("unknown-target", "--gpu names no target.", "Write it like --gpu gfx1100, or --gpu cpu.")
    present = present_gpus(targets, context.machine)
    if {gpu.gfx for gpu in present} == set(targets):
        return _here(context.machine, targets, len(present))
    return Hardware(targets=targets, gpu_count=len(targets))


def _here(machine: Machine, targets: tuple[str, ...], count: int) -> Hardware:
    return Hardware(
        targets=targets,
        gpu_count=count,
        other_targets=tuple(dict.fromkeys(gpu.gfx for gpu in machine.gpus if gpu.gfx not in targets)),
        glibc=machine.glibc,
        kernel=machine.kernel,
        wsl=machine.wsl,
        system_rocm=machine.system_rocm,
    )


def present_gpus(targets: tuple[str, ...], machine: Machine) -> list[Gpu]:
    """Those that the environment's torch will see. Without a mask, that includes an iGPU that --gpu named."""
    masked = any(name in os.environ for name in MASKS)
    return [gpu for gpu in machine.gpus if gpu.gfx in targets and (gpu.selected if masked else gpu.index is not None)]


def wsl_variables(hardware: Hardware, override: str, machine: Machine) -> dict[str, str]:
    if not hardware.wsl:
        return {}
    listed = [gpu for gpu in machine.gpus if gpu.index is not None]
    ours = [gpu for gpu in listed if gpu.gfx in hardware.targets]
    variables = {
        "HSA_ENABLE_DXG_DETECTION": "1",
        "HSA_OVERRIDE_GFX_VERSION": override,
        ROCR_MASK: mask_for(ours) if len(ours) < len(listed) else "",
    }
    return {name: value for name, value in variables.items() if value}


def with_runtimes_order(receipt: Receipt, venv: Path, context: Context) -> Receipt:
    """Under WSL, takes the mask from the venv's own rocminfo. Call it before the hook is written.

    Which adapters a runtime lists depends on its version, and their order is not the one that Windows gives.
    """
    if not (receipt.hardware.wsl and receipt.hardware.other_targets and (venv / "bin/rocminfo").exists()):
        return receipt
    from rocmenv.host.detect import read_machine

    link_dxg_library(site_of(venv, receipt.candidate.python))
    path = os.pathsep.join([str(venv / "bin"), *os.get_exec_path()])
    machine = read_machine(context.catalog, environ=os.environ | {"PATH": path})
    if machine.rocminfo != "whole" or all(gpu.index is None for gpu in machine.gpus):
        return receipt
    return replace(receipt, wsl_env=wsl_variables(receipt.hardware, receipt.candidate.override, machine))
