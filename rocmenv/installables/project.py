"""Opens whatever was asked for. Requirement files and project folders are read here."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from packaging.utils import canonicalize_name

from rocmenv.base.errors import UsageError
from rocmenv.catalog.profile_schema import ProfileLimits
from rocmenv.environment.receipt import Request
from rocmenv.installables.application import open_application, open_project_as
from rocmenv.installables.base import Installable
from rocmenv.plan.candidates import rank_candidates
from rocmenv.plan.models import Candidate, Hardware, Pythons, RequirementSet, StackRequest
from rocmenv.plan.profile import own_extras
from rocmenv.projects.backend import inspector
from rocmenv.projects.project import Project
from rocmenv.projects.pyproject import REQUIREMENTS_FILE, checkout_profile, is_project, package_profile
from rocmenv.projects.reader import Reader, read_requirement_lines
from rocmenv.session import Session


def open_requirements(paths: Sequence[Path], session: Session) -> Installable:
    return InstallableProject(read_requirement_lines((), session, files=paths), session)


def open_folder(path: Path, extras: Iterable[str], session: Session) -> Installable:
    """A clone of an application that has a profile gets that profile."""
    folder, profiles = path.resolve(), session.catalog.profiles
    if app := checkout_profile(folder, profiles):
        session.reporter.note(f"{path} is a checkout of {app.name}, so that profile applies.")
        return open_application(app, app.name, extras, "", session, checkout=folder)
    project = read_folder(path, extras, session)
    if project.recipe.projects and (app := package_profile(project.release.name, profiles)):
        session.reporter.note(f"{path} is a clone of {app.name}, so that profile applies.")
        return open_project_as(app, project, folder, session)
    return InstallableProject(project, session)


def read_folder(path: Path, extras: Iterable[str], session: Session) -> Project:
    if not is_project(path) and not (path / REQUIREMENTS_FILE).is_file():
        summary = f"{path} has no pyproject.toml, setup.py or {REQUIREMENTS_FILE}."
        raise UsageError("not-a-project", summary, "Give the project's top folder, or a requirements file with -r.")
    wanted = tuple(sorted({canonicalize_name(extra) for extra in extras}))
    reader = Reader(session.catalog.rules, inspector(session))
    declared = reader.declared(path.resolve())
    app = package_profile(declared.name, session.catalog.profiles)
    for_profile = set(own_extras(app) if app else ()) - set(declared.extras)
    reader.read_folder(declared.folder, tuple(extra for extra in wanted if extra not in for_profile))
    return reader.finish(declared.name or declared.folder.name, wanted)


class InstallableProject(Installable):
    def __init__(self, project: Project, session: Session) -> None:
        recipe = project.recipe
        if not (recipe.requirements or recipe.projects or recipe.changes):
            summary = f"{project.release.name} lists nothing to install on this system."
            raise UsageError("no-requirements", summary, "Is it the right file, and is it complete?")
        self.inputs = project.inputs
        self._project, self._session = project, session

    def candidates(self, hardware: Hardware, wishes: StackRequest, pythons: Pythons) -> Iterator[Candidate]:
        return rank_candidates(
            self._session.catalog, [self._project.release], ProfileLimits(), hardware, wishes, pythons
        )

    def recipe(self, candidate: Candidate) -> RequirementSet:
        return self._project.recipe


def open_installable(request: Request, session: Session) -> Installable:
    paths = list(map(Path, request.paths))
    if request.kind in ("application", "profile"):
        checkout = Path(request.checkout) if request.checkout else None
        name = request.name or request.paths[0]
        return open_application(None, name, request.extras, request.specifier, session, checkout)
    return (
        open_folder(paths[0], request.extras, session)
        if request.kind == "folder"
        else open_requirements(paths, session)
    )
