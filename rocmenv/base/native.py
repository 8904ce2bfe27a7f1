"""`native` is this system's module: `posix` or `windows`. Both have the same functions."""

import sys

if sys.platform == "win32":
    from rocmenv.base import windows as native
else:
    from rocmenv.base import posix as native

__all__ = ["native"]
