"""Recognises ZLUDA and DirectML, with which people ran torch on Windows before ROCm did."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from rocmenv.contents.binaries import needed_by
from rocmenv.contents.distributions import Distribution

DIRECTML = "torch-directml"
_ZLUDA_FOLDERS = (".zluda", "zluda")  # SD.Next's and ComfyUI-Zluda's, beside the venv


def workarounds(venv: Path, site: Path, distributions: Iterable[Distribution]) -> dict[str, str]:
    """Each that a venv uses, with how that shows."""
    directml = (f"{found.name} {found.version} is installed" for found in distributions if found.name == DIRECTML)
    signs = {"DirectML": next(directml, ""), "ZLUDA": next(_zluda_signs(venv, site), "")}
    return {kind: sign for kind, sign in signs.items() if sign}


def _zluda_signs(venv: Path, site: Path) -> Iterator[str]:
    for cublas in site.glob("torch/lib/cublas64_*.dll"):  # only a CUDA torch has one
        yield from (f"{name} lies beside the venv" for name in _ZLUDA_FOLDERS if (venv.parent / name).is_dir())
        if "rocblas.dll" in needed_by(cublas):
            yield f"torch/lib/{cublas.name} was replaced by one that calls rocBLAS"
