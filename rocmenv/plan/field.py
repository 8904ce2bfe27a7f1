"""The stacks that could serve, whichever release is taken."""

from collections.abc import Iterable

from msgspec import Struct

from rocmenv.catalog.catalog import Catalog
from rocmenv.plan.coverage import Fit, Misfit, fit
from rocmenv.plan.values import Hardware, Needs
from rocmenv.plan.versions import distance, numbers
from rocmenv.plan.wishes import StackWish, meets_needs, place_among


class Field(Struct, frozen=True, kw_only=True):
    """Each list of fits is a part of the one before it, best first."""

    hardware: Hardware
    needs: Needs
    wish: StackWish
    misfits: tuple[Misfit, ...]  # newest first
    runnable: tuple[Fit, ...]  # on this hardware
    allowed: tuple[Fit, ...]  # by the profile
    wished: tuple[Fit, ...]  # by the user

    @property
    def gpus(self) -> str:
        return " and ".join(self.hardware.targets) or "the CPU"


def survey(catalog: Catalog, needs: Needs, hardware: Hardware, wish: StackWish) -> Field:
    stacks = (stack for stack in catalog.stacks if (stack.layout == "cpu") != bool(hardware.targets))
    newest_first = sorted(stacks, key=lambda stack: (numbers(stack.torch), numbers(stack.rocm)), reverse=True)
    results = [fit(catalog, stack, hardware) for stack in newest_first]
    runnable = sorted((each for each in results if isinstance(each, Fit)), key=lambda each: rank(each, needs, wish))
    allowed = [each for each in runnable if meets_needs(each.stack, needs)]
    return Field(
        hardware=hardware,
        needs=needs,
        wish=wish,
        misfits=tuple(each for each in results if isinstance(each, Misfit)),
        runnable=tuple(runnable),
        allowed=tuple(allowed),
        wished=tuple(each for each in allowed if wish.holds(each.stack)),
    )


def rank(each: Fit, needs: Needs, wish: StackWish, *, compiles: bool = False) -> tuple[int, ...]:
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


def nearest(fits: Iterable[Fit], versions: dict[str, str]) -> Fit | None:
    """By "torch", "rocm" or a companion's name, in the order given; native kernels first among equals."""

    def gap(each: Fit) -> list[tuple[int, ...]]:
        own = {"torch": each.stack.torch, "rocm": each.stack.rocm, **each.stack.companions}
        return [distance(own.get(name, ""), version) for name, version in versions.items() if version]

    return min((each for each in fits if not each.stack.nightly), key=gap, default=None)
