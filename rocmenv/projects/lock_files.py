"""The versions in uv's, Poetry's and PDM's locks. Which packages are needed is for pyproject.toml to say."""

from collections.abc import Iterator
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from msgspec import Struct
from packaging.utils import canonicalize_name

from rocmenv.base.text import convert, read_toml
from rocmenv.projects.entries import parse_entry
from rocmenv.projects.listing import Listing
from rocmenv.projects.metadata import DependencySource, display_path
from rocmenv.session import Session

MAX_LOCK_BYTES = 64 << 20


class _Source(Struct, frozen=True, kw_only=True):
    registry: str = ""
    git: str = ""  # uv's: URL?rev=...&subdirectory=...#COMMIT
    type: str = ""  # from here on, Poetry's
    url: str = ""
    resolved_reference: str = ""
    subdirectory: str = ""


class _Package(Struct, frozen=True, kw_only=True, rename="kebab"):
    name: str
    version: str = ""
    source: _Source | None = None
    resolution_markers: tuple[str, ...] = ()  # uv's, for a package that has several versions
    markers: str | dict[str, str] = ""  # Poetry's; a table has one for each group

    @property
    def is_from_index(self) -> bool:
        return not self.source or bool(self.source.registry) or self.source.type == "legacy"

    @property
    def commit(self) -> str:
        source = self.source or _Source()
        if source.git:
            parts = urlsplit(source.git)
            inside = parse_qs(parts.query).get("subdirectory", [""])[0]
            url = source.git.partition("#")[0].partition("?")[0]
            return DependencySource(git=url, rev=parts.fragment, subdirectory=inside).location
        git = source.url if source.type == "git" else ""
        return DependencySource(git=git, rev=source.resolved_reference, subdirectory=source.subdirectory).location

    def pins(self) -> Iterator[str]:
        own = self.markers.values() if isinstance(self.markers, dict) else [self.markers]
        for marker in self.resolution_markers or own:
            # Extras decide whether it is installed, not in which version.
            tail = f" ; {marker}" if marker and "extra" not in marker else ""
            yield f"{self.name}=={self.version.partition('+')[0]}{tail}"


class _Lock(Struct, frozen=True):
    package: tuple[_Package, ...] = ()


def read(path: Path, session: Session) -> Listing:
    packages, where = convert(read_toml(path, MAX_LOCK_BYTES), _Lock, path).package, display_path(path)
    pins = (pin for package in packages if package.version and package.is_from_index for pin in package.pins())
    return Listing(
        versions=tuple(parse_entry(pin, where).text for pin in dict.fromkeys(pins)),
        commits={canonicalize_name(package.name): package.commit for package in packages if package.commit},
        warnings=() if packages else (f"{where} lists no packages, so it is not used.",),
    )
