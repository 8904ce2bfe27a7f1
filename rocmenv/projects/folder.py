"""Which of a folder's files make up its project."""

from collections.abc import Iterator
from pathlib import Path

from rocmenv.base import shell
from rocmenv.base.errors import RocmenvError, UsageError
from rocmenv.base.requirements import name_of
from rocmenv.projects.formats import Lists, format_of, is_for_users, lists_in, side_files
from rocmenv.projects.metadata import ProjectMetadata, display_path
from rocmenv.projects.pyproject import is_project
from rocmenv.projects.reader import Reader
from rocmenv.session import Session


def require_project(folder: Path) -> None:
    lists = lists_in(folder)
    if is_project(folder) or lists.rocm or lists.general:
        return
    if lists.every:
        names = ", ".join(map(display_path, lists.every))
        raise UsageError(
            "not-a-project", f"{folder} has several lists of requirements: {names}.", "Choose with -r FILE."
        )
    summary = f"{folder} has no pyproject.toml, setup.py, requirements.txt or environment.yml."
    raise UsageError("not-a-project", summary, "Give the project's top folder, or a requirements file with -r.")


def read_project(
    reader: Reader, metadata: ProjectMetadata, extras: tuple[str, ...], session: Session
) -> tuple[Path, ...]:
    """Read the metadata, the lists that go with it, the lock and .python-version. Returns the other lists."""
    folder, lists = metadata.folder, lists_in(metadata.folder)
    reader.read_folder(folder, extras)
    chosen = list(_chosen(lists, metadata, session))
    for path in (*chosen, *side_files(folder)):
        reader.read_file(path, folder)
    if not _computes(reader.names, session) and (useful := list(_computing_extras(metadata, session))):
        example = shell.quote(f"{display_path(folder)}[{useful[0]}]")
        reader.warn(f"What uses the GPU is in its extras ({', '.join(useful)}). To get one, set up {example}.")
    unread = (path for path in lists.every if path not in reader.inputs)
    return tuple(path for path in unread if chosen or not _only_repeats(path, reader.names, folder, session))


def _computes(names: set[str], session: Session) -> bool:
    frameworks = session.catalog.frameworks
    return bool(frameworks.asked_for(names) or names.intersection(frameworks.torch.asked_by))


def _computing_extras(metadata: ProjectMetadata, session: Session) -> Iterator[str]:
    for extra, needs in metadata.extras.items():
        marked = (need for need in metadata.dependencies if f'extra == "{extra}"' in str(need).replace("_", "-"))
        if is_for_users(extra) and _computes({name_of(str(need)) for need in (*needs, *marked)}, session):
            yield extra


def _only_repeats(path: Path, names: set[str], folder: Path, session: Session) -> bool:
    """Whether a list adds nothing to the metadata, as when setup.py reads it."""
    try:
        return not format_of(path).module and _names(path, folder, session) <= names
    except RocmenvError:
        return False


def _chosen(lists: Lists, metadata: ProjectMetadata, session: Session) -> Iterator[Path]:
    """The list for ROCm takes the general one's place, unless it is too short to be more than an addition."""
    general, folder = lists.general, metadata.folder
    if general and metadata.states_dependencies:
        # A conda project's setup.py leaves most to its environment.yml.
        general = general if format_of(general).module == "conda" and metadata.file.name != "pyproject.toml" else None
    if lists.rocm and general:
        own, others = _names(lists.rocm, folder, session), _names(general, folder, session)
        general = general if len(own & others) * 2 < len(others) else None
    return filter(None, (lists.rocm, general))


def _names(path: Path, folder: Path, session: Session) -> set[str]:
    reader = Reader(session)
    reader.read_file(path, folder)
    return reader.names
