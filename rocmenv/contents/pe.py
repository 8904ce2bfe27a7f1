"""What a Windows DLL imports and which sections it has, read without loading it."""

import mmap
import os
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

_NAME_CHARACTERS = 8


class Pe(Struct, frozen=True):
    needed: tuple[str, ...]  # in lower case, as Windows ignores it; without those that are loaded on first use
    sections: dict[str, range]

    def section(self, name: str) -> range:
        """The section's bytes in the file: none, if it is absent. The format cuts long names short."""
        return self.sections.get(name[:_NAME_CHARACTERS], range(0))


def read_pe(path: Path) -> Pe | None:
    """How a DLL or a .pyd links; None for any other file, and for one that is missing or damaged."""
    if not os.path.isfile(path):  # a FIFO must not block
        return None
    with suppress(OSError, ValueError), path.open("rb") as file:
        if file.read(2) == b"MZ":
            with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
                return _parsed(data)
    return None


def _parsed(data: mmap.mmap) -> Pe | None:
    import pefile  # noqa: PLC0415  # slow to import, and Linux never needs it

    # It is given the data and not the path, since its own `close` collects garbage each time.
    with suppress(pefile.PEFormatError):
        image = pefile.PE(data=data, fast_load=True)
        imports = pefile.DIRECTORY_ENTRY["IMAGE_DIRECTORY_ENTRY_IMPORT"]
        image.parse_data_directories([imports], import_dllnames_only=True)
        spans = ((_text(each.Name), each.PointerToRawData, each.SizeOfRawData) for each in image.sections)
        return Pe(
            needed=tuple(_text(entry.dll).lower() for entry in getattr(image, "DIRECTORY_ENTRY_IMPORT", ())),
            sections={name: range(start, min(start + size, len(data))) for name, start, size in spans},
        )
    return None


def _text(name: bytes) -> str:
    return name.rstrip(b"\0").decode(errors="replace")
