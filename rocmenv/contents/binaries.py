"""One way to ask about a library, whether it is an ELF file or a DLL."""

from contextlib import suppress
from pathlib import Path

from rocmenv.contents.elf import Damaged, find_section, open_binary, read_elf
from rocmenv.contents.pe import read_pe


def needed_by(path: Path) -> tuple[str, ...]:
    """The libraries without which it does not load; none if it is missing or damaged."""
    linked = read_elf(path) or read_pe(path)
    return linked.needed if linked else ()


def section_of(path: Path, name: str) -> range:
    """A section's bytes in the file: none, if it is absent or the file is damaged."""
    with suppress(Damaged), open_binary(path) as binary:
        return find_section(binary, name)
    image = read_pe(path)
    return image.section(name) if image else range(0)


def constants(path: Path) -> bytes:
    """Its read-only data, which holds its strings."""
    with suppress(Damaged), open_binary(path) as binary:
        return binary.whole(section_of(path, ".rodata") or section_of(path, ".rdata"))
    return b""
