"""Real output from public bug reports, kept outside the repository, and the answers that its index lists."""

import re
from pathlib import Path

import pytest

CAPTURES = Path(__file__).parents[3] / "shared/captures"
NO_CAPTURES = "needs the captured reports, which are not part of the repository"
NO_HISTORY = "needs the released commit, which this clone lacks"
needs_captures = pytest.mark.skipif(not CAPTURES.is_dir(), reason=NO_CAPTURES)
_GPU = re.compile(r'(?:(\d+)x )?(gfx\w+)(?: \(really (gfx\w+)\))? "([^"]*)" (0x\w+) \W*(discrete|integrated)')


def rocminfo_files() -> list[str]:
    return sorted(path.name for path in CAPTURES.glob("rocminfo/*.txt"))


def listed_gpus(file: str) -> list[tuple[str, str, int, bool]]:
    """The true target, name, PCI id and whether it is integrated, for each GPU in a rocminfo capture."""
    [row] = [
        line for line in (CAPTURES / "rocminfo/INDEX.md").read_text().splitlines() if line.startswith(f"| {file} ")
    ]
    answer = row.split(" | ")[3]
    gpus = [
        (really or gfx, name, int(pci_id, 16), kind == "integrated")
        for count, gfx, really, name, pci_id, kind in _GPU.findall(answer)
        for _ in range(int(count or 1))
    ]
    assert gpus or answer == "no GPU" or file.startswith("err-"), answer
    return gpus
