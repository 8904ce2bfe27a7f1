"""The failures that users see. `cli.main` is their one handler."""

import errno

from rocmenv.base.system import SYSTEM

# Windows' numbers, from winerror.h. It says "access denied" for a folder that holds an open file.
_IN_USE, _ACCESS_DENIED, _NOT_FOUND, _NAME_TOO_LONG = (32, 33), 5, (2, 3), 206
_LONGEST_PATH = 259


class RocmenvError(Exception):
    """The job could not be done."""

    exit_code = 1
    output = ""  # all that the failed program printed, less credentials; the summary is cut for display
    retry: tuple[str, ...] = ()  # options with which setup gets further; it ends the hint with the whole command

    def __init__(self, id: str, summary: str, hint: str = "") -> None:
        super().__init__(summary)
        self.id = id
        self.summary = summary
        self.hint = hint


class UsageError(RocmenvError):
    """The command line or an input file is wrong."""

    exit_code = 2


class NetworkError(RocmenvError):
    """An index did not answer, which says nothing about what it holds."""


class CandidateError(RocmenvError):
    """One choice of release, stack and Python failed, and another may work. Any other error ends the search."""


class NotOnIndexError(CandidateError):
    """An index answered that it lacks something."""


class PythonUnavailableError(CandidateError):
    """A Python is not installed, and could not be fetched."""


def disk_full(summary: str) -> RocmenvError:
    hint = "Free some space (`rocmenv prune` may help), or set ROCMENV_HOME to a folder on a larger disk."
    return RocmenvError("no-disk-space", summary, hint)


def require_linux(doing: str) -> None:
    """`doing` completes "On native Windows, rocmenv cannot ..."."""
    if SYSTEM != "linux":
        hint = "Use WSL2: run `wsl --install`, and then rocmenv inside it."
        raise RocmenvError("needs-linux", f"On native Windows, rocmenv cannot {doing}.", hint)


def from_os_error(error: OSError) -> RocmenvError:
    where, number = f": {error.filename}" if error.filename else "", getattr(error, "winerror", None)
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return disk_full(f"The disk is full{where}.")
    if number in _IN_USE or (number == _ACCESS_DENIED and error.filename2):
        summary = f"Another program is using {error.filename or 'a file'}, or a file in it."
        return RocmenvError("in-use", summary, "Close that program, then try again.")
    longest = max(str(error.filename), str(error.filename2), key=len)
    # Python's `open` gives no number of Windows'.
    is_missing = number in _NOT_FOUND or (error.errno == errno.ENOENT and SYSTEM == "windows")
    if number == _NAME_TOO_LONG or (is_missing and len(longest) > _LONGEST_PATH):
        summary = f"This path has {len(longest)} characters, which is too long for Windows: {longest}"
        return RocmenvError("path-too-long", summary, "Choose a shorter folder with --venv or ROCMENV_HOME.")
    return RocmenvError("os-error", f"{error.strerror or error}{where}.", "Check that path and its permissions.")
