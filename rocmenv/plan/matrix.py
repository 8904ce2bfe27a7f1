"""The valid combinations of ROCm, torch and Python."""

import re
from collections.abc import Iterator, Sequence

from msgspec import Struct

from rocmenv.base.errors import UsageError
from rocmenv.base.requirements import distance, numbers, typed_range, version_matches
from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.stacks import Stack
from rocmenv.plan.models import Hardware
from rocmenv.plan.stacks import Compatible, Incompatible, compatibility, has_kernels

_NUMBER = r"\d{1,4}(?:\.\d{1,4}){1,3}"
_PAIRS = (
    re.compile(rf"(?:rocm)?(?P<rocm>{_NUMBER}) *[:/=] *(?:torch)?(?P<torch>{_NUMBER})"),
    re.compile(rf"rocm(?P<rocm>{_NUMBER})[.-]torch(?P<torch>{_NUMBER})"),
    re.compile(rf"(?P<torch>{_NUMBER})\+rocm(?P<rocm>{_NUMBER})"),
)


class Filters(Struct, frozen=True, kw_only=True):
    """The options as typed. A row must pass every kind of filter, and any one of each kind."""

    rocm: Sequence[str] = ()
    torch: Sequence[str] = ()
    python: Sequence[str] = ()
    pairs: Sequence[str] = ()
    targets: tuple[str, ...] = ()
    free_threaded: bool = False


class Row(Struct, frozen=True):
    rocm: str
    torch: str
    python: str
    index: str
    layout: str
    gpus: str  # comma-separated, as --gpu takes them: those asked for, or else all that the stack covers
    override: str  # HSA_OVERRIDE_GFX_VERSION, where the GPUs asked for need it


def matrix(catalog: Catalog, filters: Filters) -> list[Row]:
    """The rows that pass, oldest first. Having none is an error, or a workflow would build nothing in silence."""
    stacks = [stack for stack in catalog.stacks if stack.layout != "cpu"]
    if filters.pairs:
        stacks = list({stack.name: stack for stack in (_paired(stacks, pair) for pair in filters.pairs)}.values())
    rocm, torch = _ranges(filters.rocm, "rocm"), _ranges(filters.torch, "torch")
    stacks = [stack for stack in stacks if _in_any(stack.rocm, rocm) and _in_any(stack.torch, torch)]
    stacks.sort(key=lambda stack: (numbers(stack.rocm), numbers(stack.torch)))
    results = [_fit(catalog, stack, filters.targets) for stack in stacks]
    rows = [row for each in results if isinstance(each, Compatible) for row in _rows(each, filters)]
    if not rows:
        why = f" {results[-1].why}." if results and isinstance(results[-1], Incompatible) else ""
        raise UsageError("empty-matrix", f"No combination passes those filters.{why}", "Drop one to see what exists.")
    return rows


def _paired(stacks: list[Stack], text: str) -> Stack:
    match = next(filter(None, (pattern.fullmatch(text.strip().lower()) for pattern in _PAIRS)), None)
    if match is None:
        raise UsageError("invalid-pair", f"{text!r} is not a pair.", "Write it as ROCM:TORCH, with both versions.")

    def gap(stack: Stack) -> tuple[int, ...]:
        return (*distance(stack.torch, match["torch"]), *distance(stack.rocm, match["rocm"]))

    stack = min(stacks, key=lambda stack: (gap(stack), stack.rocm != match["rocm"]))
    if any(gap(stack)):
        summary = f"The catalog has no torch {match['torch']} for ROCm {match['rocm']}."
        raise UsageError("unknown-stack", summary, f"The nearest pair is {stack.rocm}:{stack.torch}.")
    return stack


def _ranges(texts: Sequence[str], option: str) -> list[str]:
    """The ranges that an option names. Commas join the halves of a range, or else separate choices."""
    choices = (part for text in texts for part in ([text] if re.search("[<>=]", text) else text.split(",")))
    return [typed_range(choice, option) for choice in choices if choice.strip()]


def _in_any(version: str, ranges: list[str]) -> bool:
    return not ranges or any(version_matches(version, each) for each in ranges)


def _fit(catalog: Catalog, stack: Stack, targets: tuple[str, ...]) -> Compatible | Incompatible:
    if targets:
        return compatibility(catalog, stack, Hardware(targets=targets))
    covered = tuple(target for target in stack.targets if has_kernels(stack, target))
    return Compatible(stack=stack, kernel_targets=covered)


def _rows(each: Compatible, filters: Filters) -> Iterator[Row]:
    stack, gpus = each.stack, ",".join(filters.targets or each.kernel_targets)
    for python in _pythons(stack, filters):
        yield Row(stack.rocm, stack.torch, python, stack.index, stack.layout, gpus, each.override)


def _pythons(stack: Stack, filters: Filters) -> list[str]:
    """The stack's Pythons that pass. A free-threaded one passes only if it is named, or with --free-threaded."""
    named = {name for text in filters.python for name in re.findall(r"3\.\d+t\b", text)}
    ranges = _ranges([re.sub(r"3\.\d+t\b", "", text) for text in filters.python], "python")
    offered = (*stack.pythons, *(stack.free_threaded if filters.free_threaded else ()))
    in_range = (python for python in offered if (ranges or not named) and _in_any(python.removesuffix("t"), ranges))
    return sorted({*in_range, *named.intersection(stack.free_threaded)}, key=lambda python: (numbers(python), python))
