"""Which stacks run on some GPUs, and which of those the profile and the command line allow."""

import re
from collections.abc import Iterable, Iterator

from msgspec import Struct
from msgspec.structs import replace

from rocmenv.base.errors import UsageError
from rocmenv.base.requirements import distance, glob_matches, named_version, numbers, typed_range, version_matches
from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.gpus import Combination, GpuTarget, KnownBad, matching, override_value
from rocmenv.catalog.profile_schema import ProfileLimits
from rocmenv.catalog.stacks import Stack
from rocmenv.plan.limits import typed_python
from rocmenv.plan.models import Candidate, Hardware, StackRequest

NIGHTLY = "nightly"

_MODEL_NUMBER = re.compile(r"\d{3,}")


class Compatible(Struct, frozen=True, kw_only=True):
    stack: Stack
    kernel_targets: tuple[str, ...] = ()
    override: str = ""
    warnings: tuple[str, ...] = ()
    avoided: bool = False  # a known fault makes it the last resort


class Incompatible(Struct, frozen=True):
    stack: Stack
    why: str  # a sentence, without its full stop
    instead: str = ""


def compatibility(catalog: Catalog, stack: Stack, hardware: Hardware) -> Compatible | Incompatible:
    if (stack.layout == "cpu") == bool(hardware.targets):
        return Incompatible(stack, "CPU torch is used with --gpu cpu, and only then")
    if hardware.glibc and numbers(hardware.glibc) < numbers(stack.glibc):
        why = f"{stack.name} needs glibc {stack.glibc}, and this system has {hardware.glibc}"
        return Incompatible(stack, why, "A container with a newer distribution can run it.")
    uncovered = [target for target in hardware.targets if not has_kernels(stack, target)]
    stand_in = next(_stand_ins(catalog, stack, hardware.targets), "") if uncovered else ""
    entries = _known_bad(catalog, stack, hardware, overridden=bool(stand_in))
    if fatal := next((entry for entry in entries if entry.effect == "exclude"), None):
        return Incompatible(stack, fatal.summary, fatal.instead)
    if uncovered and not stand_in:
        return Incompatible(stack, _lack(stack, uncovered), _facts(catalog, uncovered[0]).unsupported)
    warnings = [f"{entry.summary}. {entry.instead}".strip() for entry in entries]
    warnings += filter(None, (_facts(catalog, target).override_warning for target in uncovered))
    return Compatible(
        stack=stack,
        kernel_targets=(stand_in,) if stand_in else hardware.targets,
        override=override_value(stand_in) if stand_in else "",
        warnings=tuple(warnings),
        avoided=any(entry.effect == "avoid" for entry in entries),
    )


def has_kernels(stack: Stack, target: str) -> bool:
    return target in stack.targets and target in stack.math_targets


def _facts(catalog: Catalog, target: str) -> GpuTarget:
    return catalog.targets.get(target) or GpuTarget()


def _stand_ins(catalog: Catalog, stack: Stack, targets: tuple[str, ...]) -> Iterator[str]:
    """The override applies to every GPU, so all of them must be able to run as the same target."""
    choices = [(target, *_facts(catalog, target).overrides) for target in targets]
    return (other for other in choices[0] if has_kernels(stack, other) and all(other in choice for choice in choices))


def _known_bad(catalog: Catalog, stack: Stack, hardware: Hardware, *, overridden: bool) -> list[KnownBad]:
    now = Combination(
        targets=hardware.targets,
        torch=stack.torch,
        rocm=stack.rocm,
        overridden=overridden,
        gpu_count=max(hardware.gpu_count, len(hardware.targets)),
        other_targets=hardware.other_targets,
        glibc=hardware.glibc,
        wsl=hardware.wsl,
    )
    return list(matching(catalog.known_bad, now).values())


def _lack(stack: Stack, uncovered: list[str]) -> str:
    names = ", ".join(uncovered)
    if all(target in stack.targets for target in uncovered):
        return f"{stack.name} lists {names}, but its math libraries have no kernels for it"
    return f"{stack.name} has no kernels for {names}"


class StackFilter(Struct, frozen=True, kw_only=True):
    torch: str = ""  # version ranges
    rocm: str = ""
    nightly: bool = False
    typed: str = ""  # the options as the user gave them

    def holds(self, stack: Stack) -> bool:
        return (
            stack.nightly == self.nightly
            and version_matches(stack.torch, self.torch)
            and version_matches(stack.rocm, self.rocm)
        )

    def is_exactly(self, stack: Stack) -> bool:
        """--rocm 6.2 also holds 6.2.4, but means 6.2 where there is one."""
        named = named_version(self.rocm)
        return self.rocm.endswith("*") and "." in named and numbers(named) == numbers(stack.rocm)


def stack_filter(wishes: StackRequest, *, cpu: bool) -> StackFilter:
    torch, _, local = wishes.torch.strip().lower().partition("+")
    if local and not (local == "cpu" if cpu else local.startswith("rocm")):
        summary = f"--torch {wishes.torch} is not a {'CPU' if cpu else 'ROCm'} build."
        raise UsageError("invalid-version", summary, f"Leave out +{local}. CPU torch goes with --gpu cpu.")
    rocm = wishes.rocm.strip().lower() or local.removeprefix("cpu")
    options = (f"--{name} {text}" for name, text in (("rocm", wishes.rocm), ("torch", wishes.torch)) if text)
    return StackFilter(
        torch="" if torch == NIGHTLY else typed_range(torch, "torch"),
        rocm="" if rocm == NIGHTLY else typed_range(rocm, "rocm"),
        nightly=NIGHTLY in (torch, rocm) or ".dev" in torch,
        typed=" ".join(options),
    )


def unmet_options(candidate: Candidate, wishes: StackRequest) -> list[str]:
    """Those of --python, --rocm and --torch that the candidate does not meet. `wishes.python` is no path."""
    stack = candidate.stack
    wish = stack_filter(wishes, cpu=stack.layout == "cpu")
    met = {
        "--python": typed_python(wishes.python) in ("", candidate.python),
        "--rocm": not wishes.rocm or replace(wish, torch="").holds(stack),
        "--torch": not wishes.torch or (replace(wish, rocm="") if wishes.rocm else wish).holds(stack),
    }
    return [option for option, is_met in met.items() if not is_met]


def meets_needs(stack: Stack, needs: ProfileLimits) -> bool:
    on_cpu = stack.layout == "cpu"
    return (
        version_matches(stack.torch, needs.torch)
        and (on_cpu or version_matches(stack.rocm, needs.rocm))
        and (not needs.stacks or place_among(stack, needs.stacks) < len(needs.stacks))
    )


def place_among(stack: Stack, globs: tuple[str, ...]) -> int:
    """Past the end if it is not there. CPU torch stands for any stack with the same torch."""
    if stack.layout == "cpu":
        places = (place for place, glob in enumerate(globs) if glob_matches(stack.torch, [glob.partition("+")[0]]))
    else:
        places = (place for place, glob in enumerate(globs) if glob_matches(stack.name, [glob]))
    return next(places, len(globs))


def options_for(stack: Stack) -> str:
    return f"--torch {stack.torch}" if stack.layout == "cpu" else f"--rocm {stack.rocm} --torch {stack.torch}"


class StackChoices(Struct, frozen=True, kw_only=True):
    """Each list of fits is a part of the one before it, best first."""

    hardware: Hardware
    needs: ProfileLimits
    wish: StackFilter
    misfits: tuple[Incompatible, ...]  # newest first
    runnable: tuple[Compatible, ...]  # on this hardware
    allowed: tuple[Compatible, ...]  # by the profile
    wished: tuple[Compatible, ...]  # by the user

    @property
    def gpus(self) -> str:
        return " and ".join(self.hardware.targets) or "the CPU"


def filter_stacks(catalog: Catalog, needs: ProfileLimits, hardware: Hardware, wish: StackFilter) -> StackChoices:
    stacks = (stack for stack in catalog.stacks if (stack.layout == "cpu") != bool(hardware.targets))
    newest_first = sorted(stacks, key=lambda stack: (numbers(stack.torch), numbers(stack.rocm)), reverse=True)
    results = [compatibility(catalog, stack, hardware) for stack in newest_first]
    runnable = sorted(
        (each for each in results if isinstance(each, Compatible)), key=lambda each: rank(each, needs, wish)
    )
    allowed = [each for each in runnable if meets_needs(each.stack, needs)]
    return StackChoices(
        hardware=hardware,
        needs=needs,
        wish=wish,
        misfits=tuple(each for each in results if isinstance(each, Incompatible)),
        runnable=tuple(runnable),
        allowed=tuple(allowed),
        wished=tuple(each for each in allowed if wish.holds(each.stack)),
    )


def rank(each: Compatible, needs: ProfileLimits, wish: StackFilter, *, compiles: bool = False) -> tuple[int, ...]:
    """Lowest is best. Ties are left in their order, which is newest first."""
    stack = each.stack
    # Building for a bundled stack needs a system ROCm that few have, so being tested does not count.
    needs_toolchain = compiles and stack.layout == "bundled"
    return (
        not wish.is_exactly(stack),
        len(needs.prefer_stacks) if needs_toolchain else place_among(stack, needs.prefer_stacks),
        bool(each.override),
        compiles,
        stack.layout != "per-gpu",
        not stack.documented,
    )


def nearest(fits: Iterable[Compatible], versions: dict[str, str]) -> Compatible | None:
    """By "torch", "rocm" or a companion's name, in the order given; native kernels first among equals."""

    def gap(each: Compatible) -> list[tuple[int, ...]]:
        own = {"torch": each.stack.torch, "rocm": each.stack.rocm, **each.stack.companions}
        return [distance(own.get(name, ""), version) for name, version in versions.items() if version]

    return min((each for each in fits if not each.stack.nightly), key=gap, default=None)


def typed_targets(text: str, catalog: Catalog) -> tuple[str, ...]:
    """Distinct, in order. Takes "gfx1100,gfx1030", "1100" and rocminfo's "gfx90a:sramecc+:xnack-"."""
    words = (word.partition(":")[0] for word in re.split(r"[\s,;]+", text.lower()) if word)
    typed = {f"gfx{word}" if word[:1].isdigit() else word: word for word in words}
    for target, word in typed.items():
        if target not in catalog.targets:
            known = _by_model_number(text, catalog) or f"The known ones are {', '.join(catalog.targets)}."
            hint = f"{known} `rocmenv detect` shows this machine's."
            raise UsageError("unknown-target", f"There is no GPU target named {word!r}.", hint)
    return tuple(typed)


def _by_model_number(text: str, catalog: Catalog) -> str:
    """People know their card's name, and seldom its target."""
    numbers = set(_MODEL_NUMBER.findall(text))
    return " ".join(
        f"{product} is {gfx}."
        for gfx, target in catalog.targets.items()
        for product in target.products
        if numbers.intersection(_MODEL_NUMBER.findall(product))
    )
