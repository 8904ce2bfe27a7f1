# mypy: allow-untyped-defs, allow-untyped-decorators, allow-incomplete-defs
"""Triton compiles a kernel for this GPU, and the kernel is right."""

# No postponed annotations here: Triton reads `tl.constexpr` from them.
import re
from contextlib import contextmanager
from pathlib import Path
from typing import Iterator

import torch
import triton
import triton.language as tl

from .compare import noise, require_close
from .devices import one_of_each
from .outcome import Expected, Passed, Unavailable


@triton.jit
def _softmax_rows(source, target, width, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    offsets = tl.program_id(0) * width + columns
    row = tl.load(source + offsets, mask=columns < width, other=-1e30)
    powers = tl.exp(row - tl.max(row, axis=0))
    tl.store(target + offsets, powers / tl.sum(powers, axis=0), mask=columns < width)


def kernel(expected: Expected) -> Passed:
    """A reduction, because it crosses the lanes of a wavefront, whose width differs between AMD's families."""
    (rows,) = noise((8, 200))
    for device in one_of_each(expected):
        result = torch.zeros_like(rows).to(device)
        with _if_it_has_a_backend():
            _softmax_rows[(len(rows),)](rows.to(device), result, rows.shape[1], BLOCK=256)
        require_close(f"a Triton softmax on {device}", result, rows.double().softmax(1), 1e-3)
    return Passed(f"Triton {triton.__version__} compiled a softmax, and it is right")


@contextmanager
def _if_it_has_a_backend() -> Iterator[None]:
    """For a GPU that it does not know, Triton raises "PassManager::run failed". Only its stderr, a file, says why."""
    try:
        yield
    except RuntimeError as error:
        refusal = re.search(rb"unsupported target: '(\w+)'", Path("../stderr").read_bytes())
        if refusal:
            raise Unavailable(f"Triton {triton.__version__} cannot compile for {refusal[1].decode()}") from error
        raise
