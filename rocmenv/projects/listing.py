"""What a file in any format but pip's says, in common terms."""

from collections.abc import Iterable

from msgspec import Struct

from rocmenv.base.results import Change
from rocmenv.projects.metadata import ProjectMetadata
from rocmenv.projects.requirements_txt import Line


class Listing(Struct, frozen=True, kw_only=True):
    lines: Iterable[Line] = ()
    metadata: ProjectMetadata | None = None
    python: str = ""  # a range to keep to, or near, as far as the stacks allow
    versions: tuple[str, ...] = ()  # "name==1.2 ; marker", to keep where the stack allows
    commits: dict[str, str] = {}  # package -> the git URL of the commit that was locked
    changes: tuple[Change, ...] = ()
    warnings: tuple[str, ...] = ()
