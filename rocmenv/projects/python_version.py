"""The `.python-version` file of pyenv and uv."""

import re
from pathlib import Path

from rocmenv.base.text import read_text
from rocmenv.projects.listing import Listing
from rocmenv.projects.metadata import display_path
from rocmenv.session import Session

_VERSION = re.compile(r"(?mi)^\s*(?:c?python[-@]?)?([23]\.\d{1,2})(?!\d)")


def read(path: Path, session: Session) -> Listing:
    """The first version counts. pyenv also takes "system" and the names of its environments."""
    if found := _VERSION.search(read_text(path).replace("\r", "\n")):
        return Listing(python=f"=={found[1]}.*")
    return Listing(warnings=(f"{display_path(path)} names no version of Python, so it is not used.",))
