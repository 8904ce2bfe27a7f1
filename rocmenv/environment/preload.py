"""Part of the start-up hook: loads the libraries that a framework cannot find, just before it is imported.

The loader reads LD_LIBRARY_PATH only when a process starts, but a library that is already loaded is found by its name.
"""

import os
import sys


class Preloads:
    def __init__(self, modules: "dict[str, tuple[tuple[str, ...], dict[str, str]]]") -> None:
        """For each module: globs on its libraries, and variables that name folders. Both are from site-packages."""
        self._modules = modules

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        libraries, folders = self._modules.pop(name, ((), {}))
        for variable, pattern in folders.items():
            for folder in _in_site(pattern):
                if variable == "PATH":
                    os.environ[variable] = os.pathsep.join([*os.get_exec_path(), folder])
                os.environ.setdefault(variable, folder)
        waiting = [file for pattern in libraries for file in _in_site(pattern)]
        # One may need another that comes later. What never loads is left to the import, whose error names the cause.
        while waiting != (waiting := [file for file in waiting if not _loads(file)]):
            pass


def _in_site(pattern: str) -> "list[str]":
    import glob  # noqa: PLC0415

    sites = (folder for folder in sys.path if str(folder).endswith("site-packages"))
    return next(filter(None, (sorted(glob.glob(os.path.join(glob.escape(site), pattern))) for site in sites)), [])


def _loads(library: str) -> bool:
    import ctypes  # noqa: PLC0415

    try:
        ctypes.CDLL(library)
    except OSError:
        return False
    return True
