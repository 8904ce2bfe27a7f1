"""Recognises ZLUDA and DirectML, with which people ran torch on Windows before ROCm did."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from rocmenv.contents.binaries import needed_by
from rocmenv.contents.distributions import Distribution

DIRECTML = "torch-directml"
_ZLUDA_FOLDERS = (".zluda", "zluda")  # SD.Next's and ComfyUI-Zluda's, beside the venv


def workarounds(venv: Path, site: Path, distributions: Iterable[Distribution]) -> dict[str, str]:
    """Each that a venv uses, with how that shows."""
    found = {"DirectML": f"{each.name} {each.version} is installed" for each in distributions if each.name == DIRECTML}
    return found | {"ZLUDA": sign for sign in _zluda_signs(venv, site)}


def _zluda_signs(venv: Path, site: Path) -> Iterator[str]:
    for cublas in site.glob("torch/lib/cublas64_*.dll"):  # only a CUDA torch has one
        yield from (f"{name} lies beside the venv" for name in _ZLUDA_FOLDERS if (venv.parent / name).is_dir())
        if "rocblas.dll" in needed_by(cublas):
            yield f"torch/lib/{cublas.name} was replaced by one that calls rocBLAS"
