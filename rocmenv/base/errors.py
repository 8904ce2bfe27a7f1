"""The failures that users see. `cli.main` is their one handler."""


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
