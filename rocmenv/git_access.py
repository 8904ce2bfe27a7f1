"""How git reaches a repository, whether rocmenv or uv runs it, and what to check when it cannot."""

import os
import re
from collections.abc import Iterator, Sequence
from urllib.parse import urlsplit

Mirrors = Sequence[tuple[str, str]]
NO_SUCH_REF = re.compile(r"couldn't find remote ref|not our ref|unadvertised object|unknown revision|not a tree")
_HINTS = {
    r"Git executable not found": "Install your distribution's git package.",
    r"Authentication failed|returned error: 401": "Check the user name and the password or token for the repository.",
    # GitHub also asks for a login where there is no such repository.
    r"could not read (Username|Password)": "Check the repository's address. If it is private, give git a login for it.",
    r"Permission denied \(|Host key verification failed": "Check your SSH key, and that ssh knows the host.",
    NO_SUCH_REF.pattern: "Name a branch, tag or commit that the repository has.",
    r"not found|does not appear to be a git repository": "Check the repository's address, and any mirror of it.",
}


def git_hint(output: str) -> str:
    hints = (hint for pattern, hint in _HINTS.items() if re.search(pattern, output))
    return next(hints, "Check the repository's address, your access to it and the connection.")


def git_variables(mirrors: Mirrors) -> dict[str, str]:
    """Sends git to the mirrors, and keeps it from prompting. A command line would show a password to every user."""
    variables = {"GIT_TERMINAL_PROMPT": "0"}
    settings = [(f"url.{replacement}.insteadOf", prefix) for prefix, replacement in _rewrites(mirrors)]
    if any(replacement.startswith("file:") for _, replacement in mirrors):
        settings.append(("protocol.file.allow", "always"))  # for submodules
    for number, (key, value) in enumerate(settings, int(os.environ.get("GIT_CONFIG_COUNT") or 0)):
        variables |= {f"GIT_CONFIG_KEY_{number}": key, f"GIT_CONFIG_VALUE_{number}": value}
        variables["GIT_CONFIG_COUNT"] = f"{number + 1}"
    return variables


def _rewrites(mirrors: Mirrors) -> Iterator[tuple[str, str]]:
    """Git takes the longest prefix too, but lets it end anywhere."""
    chosen: dict[str, str] = {}
    for prefix, replacement in mirrors:
        end = "" if urlsplit(prefix).path.count("/") > 1 else "/"  # OWNER/NAME may be a whole repository
        chosen.setdefault(prefix + end, replacement + end)
    for prefix, replacement in chosen.items():
        yield prefix, replacement
        if replacement.startswith(prefix):  # an address that is already mirrored stays as it is
            yield replacement, replacement
