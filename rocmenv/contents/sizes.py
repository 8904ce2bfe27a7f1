"""How much of the disk an installed package takes."""

import contextlib
import os

from rocmenv.contents.distributions import Distribution
from rocmenv.contents.records import rows_of

_LARGE = 1 << 20  # rocmenv shares no smaller file


def size_of(found: Distribution) -> tuple[int, int]:
    """Its bytes by its RECORD, and how many of them are hard links, which are stored once for all environments."""
    total = shared = 0
    for row in rows_of(found):
        total += (size := int(row.size) if row.size.isdecimal() else 0)
        with contextlib.suppress(OSError):
            shared += size if size >= _LARGE and os.stat(row.path).st_nlink > 1 else 0
    return total, shared
