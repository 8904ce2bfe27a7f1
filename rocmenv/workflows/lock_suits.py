"""Whether a lock suits this machine and the command line."""

from msgspec.structs import replace

from rocmenv.builds.inspection import glibc_allows
from rocmenv.environment.receipt import Receipt
from rocmenv.errors import RocmenvError, UsageError
from rocmenv.install.lock_table import Tool
from rocmenv.plan.values import Hardware, Wishes
from rocmenv.plan.wishes import unmet_options
from rocmenv.workflows.context import Context
from rocmenv.workflows.fresh import host_warnings
from rocmenv.workflows.hardware import Choice, choose_hardware


def hardware_for(tool: Tool, typed: str | None, earlier: Receipt | None, context: Context) -> Choice:
    """The environment serves all of the lock's GPUs, whichever of them this machine has."""
    if typed is None and not context.machine.selected:
        was_named = earlier and earlier.explicit_gpu and set(earlier.hardware.targets) == set(tool.gpus)
        if not tool.gpus or was_named:
            return Choice(Hardware(targets=tool.gpus, gpu_count=len(tool.gpus) or 1), explicit=True)
        _explain_no_gpu(tool, context)
    choice = choose_hardware(typed, None, context)
    here, stack = choice.hardware, tool.candidate.stack
    if not set(here.targets) <= set(tool.gpus) or bool(here.targets) != bool(tool.gpus):
        raise _other_gpus(here.targets, tool.gpus)
    if stack.torch and not glibc_allows(here.glibc, stack.glibc):
        summary = f"The lock's torch {stack.name} needs glibc {stack.glibc}, and this machine has {here.glibc}."
        raise RocmenvError(
            "lock-for-other-system", summary, "Set up on this machine and lock that, or use a container."
        )
    return Choice(replace(here, targets=tool.gpus), explicit=choice.explicit or set(here.targets) != set(tool.gpus))


def _explain_no_gpu(tool: Tool, context: Context) -> None:
    try:
        host_warnings(context)
    except RocmenvError as error:
        hint = f"{error.hint}\nTo install this lock for another machine, add `--gpu {','.join(tool.gpus)}`."
        raise RocmenvError(error.id, error.summary, hint) from error


def _other_gpus(here: tuple[str, ...], made_for: tuple[str, ...]) -> RocmenvError:
    ours, theirs = (", ".join(targets) or "the CPU" for targets in (here, made_for))
    wanted = ",".join(dict.fromkeys((*made_for, *here))) if here else "cpu"
    anyway = f"To install this one all the same, add `--gpu {','.join(made_for) or 'cpu'}`."
    summary = f"The lock is for {theirs}, and its wheels were not chosen for {ours}."
    return RocmenvError("lock-for-other-gpus", summary, f"Set up with `--gpu {wanted}` and lock that. {anyway}")


def require_granted(tool: Tool, wishes: Wishes, *, upgrade: bool) -> None:
    candidate, stack = tool.candidate, tool.candidate.stack
    agrees = {"--bitsandbytes": wishes.bitsandbytes == tool.bitsandbytes, "--upgrade": not upgrade}
    if against := [*unmet_options(candidate, wishes), *(option for option, holds in agrees.items() if not holds)]:
        torch = f"torch {stack.name}, " if stack.torch else ""
        summary = f"The lock fixes {torch}Python {candidate.python} and every other version."
        hint = f"Leave out {' and '.join(against)}, or set up from the requirements and lock that."
        raise UsageError("usage", summary, hint)
