"""bitsandbytes, which imports without complaint when its native library is missing."""

from __future__ import annotations

import contextlib
import importlib
import io
import logging
import os
import re
import sys
from pathlib import Path
from typing import Any

import torch

from .compare import noise, require_close
from .devices import one_of_each
from .outcome import Expected, Failed, Passed, Unavailable, optional

_LIBRARY = re.compile(r" (/.*/libbitsandbytes[^/\n]*\.so)$", re.MULTILINE)
_NF4_WIDEST_GAP = 0.304  # between neighbouring codes, as a share of the block's largest value


def library(expected: Expected) -> Passed:
    bitsandbytes, complaint = _import()
    if not expected.targets and "cpu" not in getattr(bitsandbytes, "supported_torch_devices", ()):
        raise Unavailable(f"bitsandbytes {bitsandbytes.__version__} does not run on the CPU")
    mapped = _loaded_library(bitsandbytes)
    if not mapped:
        raise Failed(f"bitsandbytes loaded no native library: {complaint or 'it gives no reason'}")
    name = os.path.basename(mapped)
    loaded = f"bitsandbytes {bitsandbytes.__version__} loaded {name}"
    if not expected.targets:
        return Passed(loaded)
    if not re.search("rocm|hip", name):
        raise Failed(f"{loaded}, which is not a ROCm library\n{complaint}")
    if not getattr(bitsandbytes.cextension.lib, "compiled_with_cuda", True):
        raise Failed(f"{loaded}, but cannot use it on a GPU\n{complaint}")
    return Passed(loaded, library=mapped)


def _loaded_library(bitsandbytes: Any) -> str:
    if sys.platform == "win32":  # its wrapper keeps the ctypes library, and the stand-in for a failed load has none
        wrapper = getattr(bitsandbytes.cextension, "lib", None)
        return str(getattr(getattr(wrapper, "__dict__", {}).get("_lib"), "_name", ""))
    mapped = _LIBRARY.search(os.fsdecode(Path("/proc/self/maps").read_bytes()))
    return mapped[1] if mapped else ""


def four_bit(expected: Expected) -> Passed:
    bitsandbytes, _ = _import()
    weight, rows = (tensor.half() for tensor in noise((128, 256), (16, 256)))
    for device in one_of_each(expected):
        with optional(device == "cpu"):
            packed, state = bitsandbytes.functional.quantize_4bit(weight.to(device), quant_type="nf4")
            restored = bitsandbytes.functional.dequantize_4bit(packed, state, quant_type="nf4").cpu()
            error = require_close(f"the 4-bit round trip on {device}", restored, weight, _NF4_WIDEST_GAP / 2 + 0.01)
            _require_rounding_only(restored, weight, device)
            for batch in (rows[:1], rows):  # a single row, as in decoding, has a kernel of its own
                product = bitsandbytes.matmul_4bit(batch.to(device), packed.t(), quant_state=state)
                what = f"the {len(batch)}-row 4-bit product on {device}"
                require_close(what, product, batch.double() @ restored.double().t(), 3e-2)
    return Passed(f"NF4 comes back within {error:.2f}, and its products are right")


def optimizer(expected: Expected) -> Passed:
    bitsandbytes, _ = _import()
    # Smaller tensors would be given 32-bit state. From the second step on, the quantized state is read back.
    gradients = noise(*[(64, 128)] * 3)
    for device in one_of_each(expected):
        parameter = torch.nn.Parameter(torch.zeros(64, 128).to(device))
        adam = bitsandbytes.optim.Adam8bit([parameter], lr=1.0)
        with optional(device == "cpu"):
            for gradient in gradients:
                parameter.grad = gradient.clone().to(device)
                adam.step()
        if adam.state[parameter]["state1"].dtype != torch.uint8:
            raise Failed("the 8-bit optimizer does not keep its state in 8 bits")
        error = require_close(f"the 8-bit Adam update on {device}", parameter, _adam(gradients), 0.2)
    return Passed(f"{len(gradients)} steps of 8-bit Adam are within {error:.2f} of exact Adam")


def _require_rounding_only(restored: Any, weight: Any, device: str) -> None:
    """The widest gap is a loose bound for any one value. Over all of them, NF4 loses 9% of normal data."""
    lost = float((restored.double() - weight.double()).norm() / weight.double().norm())
    if lost > 0.11:
        raise Failed(f"the 4-bit round trip on {device} loses {lost:.0%} of the data; NF4 loses 9%")


def _adam(gradients: list[Any]) -> Any:
    parameter = mean = variance = torch.zeros_like(gradients[0])
    for step, gradient in enumerate(gradients, 1):
        mean, variance = 0.9 * mean + 0.1 * gradient, 0.999 * variance + 0.001 * gradient**2
        parameter = parameter - mean / (1 - 0.9**step) / ((variance / (1 - 0.999**step)).sqrt() + 1e-8)
    return parameter


def _import() -> tuple[Any, str]:
    """The module, and what it logged or printed while it loaded."""
    os.environ["HF_HUB_OFFLINE"] = "1"  # beside the `kernels` package, it would ask the hub for a kernel
    said = io.StringIO()
    handler = logging.StreamHandler(said)
    handler.setLevel(logging.WARNING)
    logging.getLogger("bitsandbytes").addHandler(handler)
    try:
        with contextlib.redirect_stdout(said):
            module = importlib.import_module("bitsandbytes")
    finally:
        logging.getLogger("bitsandbytes").removeHandler(handler)
    return module, said.getvalue().partition("Traceback")[0].strip()
