"""The thing that setup installs: an application, a package, a project, requirement files or an existing venv."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from pathlib import Path

from rocmenv.catalog.profile_schema import Profile
from rocmenv.config.config import IndexConfig
from rocmenv.host.checks.preflight import has_headers, prefix_of
from rocmenv.plan.models import Candidate, Hardware, Pythons, RequirementSet, StackRequest
from rocmenv.uv.pythons import can_fetch_python


class Installable(ABC):
    app: Profile | None = None
    inputs: tuple[Path, ...] = ()  # files that were read; setup has work to do when one changes
    checkout: Path | None = None  # the application's own folder, which rocmenv never deletes

    @abstractmethod
    def candidates(self, hardware: Hardware, wishes: StackRequest, pythons: Pythons) -> Iterator[Candidate]:
        """Best first. Raises, with the nearest thing that works, where there is none."""

    @abstractmethod
    def recipe(self, candidate: Candidate) -> RequirementSet: ...

    def prepare(self) -> None:  # noqa: B027
        """Runs just before the install. A dry run never gets here."""


def available_pythons(interpreters: Mapping[str, Path], sources: IndexConfig) -> Pythons:
    bare = (version for version, path in interpreters.items() if not has_headers(prefix_of(path), version))
    return Pythons(tuple(interpreters), can_fetch_python(sources), tuple(bare))
