"""--rocm and --torch, and a profile's limits, as tests on a stack."""

from msgspec import Struct
from msgspec.structs import replace

from rocmenv.catalog.conditions import among, within
from rocmenv.catalog.stacks import Stack
from rocmenv.errors import UsageError
from rocmenv.plan.interpreters import typed_python
from rocmenv.plan.values import Candidate, Needs, Wishes
from rocmenv.plan.versions import named_version, numbers, typed_range

NIGHTLY = "nightly"


class StackWish(Struct, frozen=True, kw_only=True):
    torch: str = ""  # version ranges
    rocm: str = ""
    nightly: bool = False
    typed: str = ""  # the options as the user gave them

    def holds(self, stack: Stack) -> bool:
        return stack.nightly == self.nightly and within(stack.torch, self.torch) and within(stack.rocm, self.rocm)

    def is_exactly(self, stack: Stack) -> bool:
        """--rocm 6.2 also holds 6.2.4, but means 6.2 where there is one."""
        named = named_version(self.rocm)
        return self.rocm.endswith("*") and "." in named and numbers(named) == numbers(stack.rocm)


def stack_wish(wishes: Wishes, *, cpu: bool) -> StackWish:
    torch, _, local = wishes.torch.strip().lower().partition("+")
    if local and not (local == "cpu" if cpu else local.startswith("rocm")):
        summary = f"--torch {wishes.torch} is not a {'CPU' if cpu else 'ROCm'} build."
        raise UsageError("invalid-version", summary, f"Leave out +{local}. CPU torch goes with --gpu cpu.")
    rocm = wishes.rocm.strip().lower() or local.removeprefix("cpu")
    options = (f"--{name} {text}" for name, text in (("rocm", wishes.rocm), ("torch", wishes.torch)) if text)
    return StackWish(
        torch="" if torch == NIGHTLY else typed_range(torch, "torch"),
        rocm="" if rocm == NIGHTLY else typed_range(rocm, "rocm"),
        nightly=NIGHTLY in (torch, rocm) or ".dev" in torch,
        typed=" ".join(options),
    )


def unmet_options(candidate: Candidate, wishes: Wishes) -> list[str]:
    """Those of --python, --rocm and --torch that the candidate does not meet. `wishes.python` is no path."""
    stack = candidate.stack
    wish = stack_wish(wishes, cpu=stack.layout == "cpu")
    met = {
        "--python": typed_python(wishes.python) in ("", candidate.python),
        "--rocm": not wishes.rocm or replace(wish, torch="").holds(stack),
        "--torch": not wishes.torch or (replace(wish, rocm="") if wishes.rocm else wish).holds(stack),
    }
    return [option for option, is_met in met.items() if not is_met]


def meets_needs(stack: Stack, needs: Needs) -> bool:
    on_cpu = stack.layout == "cpu"
    return (
        within(stack.torch, needs.torch)
        and (on_cpu or within(stack.rocm, needs.rocm))
        and (not needs.stacks or place_among(stack, needs.stacks) < len(needs.stacks))
    )


def place_among(stack: Stack, globs: tuple[str, ...]) -> int:
    """Past the end if it is not there. CPU torch stands for any stack with the same torch."""
    if stack.layout == "cpu":
        places = (place for place, glob in enumerate(globs) if among(stack.torch, [glob.partition("+")[0]]))
    else:
        places = (place for place, glob in enumerate(globs) if among(stack.name, [glob]))
    return next(places, len(globs))


def options_for(stack: Stack) -> str:
    return f"--torch {stack.torch}" if stack.layout == "cpu" else f"--rocm {stack.rocm} --torch {stack.torch}"
