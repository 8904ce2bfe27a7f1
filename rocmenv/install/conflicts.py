"""What a failed resolution tells of the torch that the dependencies want, which the planner cannot see."""

import re
from collections.abc import Iterable

from packaging.requirements import Requirement

from rocmenv.catalog.stacks import Stack
from rocmenv.errors import RocmenvError
from rocmenv.install.failures import own_lines
from rocmenv.install.markers import parsed
from rocmenv.plan.versions import numbers

_PIN = re.compile(r"(?:depends? on|you require) (torch(?:vision|audio)?)(?:\{[^}]*\})?((?:,?[=<>~!]=?\d[\w.*+]*)+)")
_CUDA_LOCAL = re.compile(r"\+(cu\d+|cpu)\w*")


def unmet_pins(error: RocmenvError, stack: Stack) -> list[Requirement]:
    """On torch and its companions, less any `+cu121`."""
    pins = parsed(dict.fromkeys(_CUDA_LOCAL.sub("", line) for line in _pins(error)))
    return [pin for pin in pins if not meets(stack, pin)]


def pinned_to_cuda(error: RocmenvError, stack: Stack) -> set[str]:
    """Names of which the stack has the very release that is asked for, only not the CUDA build of it."""
    pins = parsed(_CUDA_LOCAL.sub("", line) for line in _pins(error) if _CUDA_LOCAL.search(line))
    return {pin.name for pin in pins if meets(stack, pin)}


def pins_cuda_build(error: RocmenvError) -> bool:
    return any(map(_CUDA_LOCAL.search, _pins(error)))


def _pins(error: RocmenvError) -> list[str]:
    return [name + specifier.rstrip(".") for name, specifier in _PIN.findall(own_lines(error.output))]


def meets(stack: Stack, pin: Requirement) -> bool:
    version = {"torch": stack.torch, **stack.companions}.get(pin.name)
    return not version or pin.specifier.contains(f"{version}+{stack.local or 0}", prereleases=True)


def torch_range(pin: Requirement, stacks: Iterable[Stack]) -> str:
    """As --torch takes it. Empty if no known torch goes with that companion."""
    if pin.name == "torch":
        return str(pin.specifier)
    versions = sorted(
        (stack.torch for stack in stacks if stack.companions.get(pin.name) and meets(stack, pin)), key=numbers
    )
    return f">={versions[0]},<={versions[-1]}" if versions else ""
