"""`rocmenv self update`: installs rocmenv again from where it came, and never by its bare name."""

import sys
from pathlib import Path

from msgspec import Struct
from packaging.direct_url import DirectUrl

from rocmenv.base.errors import RocmenvError
from rocmenv.base.files import url_path
from rocmenv.contents.distributions import Distribution, distributions_in
from rocmenv.contents.records import rows_of
from rocmenv.indexes.git import git_output
from rocmenv.session import Session

_NAME = "rocmenv"
_BOOTSTRAP = "Run the bootstrap script of a newer clone, or with ROCMENV_SOURCE set."


class Updated(Struct, frozen=True):
    version: str
    source: str
    changed: bool


def update_rocmenv(session: Session) -> Updated:
    before = _installed()
    if not (before and (origin := before.direct_url)):
        raise RocmenvError("unknown-source", "Nothing records where this rocmenv was installed from.", _BOOTSTRAP)
    folder = url_path(origin.url) if origin.url.startswith("file:") and not origin.vcs_info else None
    if folder and not folder.exists():
        raise RocmenvError("unknown-source", f"rocmenv was installed from {folder}, which is gone.", _BOOTSTRAP)
    files, has_moved = _file_hashes(before), bool(folder and _pull(folder, session))

    session.reporter.step(f"Installing rocmenv from {folder or origin.url}")
    options = ["--python", sys.executable, "--reinstall-package", _NAME, "--link-mode=copy", "--compile-bytecode"]
    session.uv.run(["pip", "install", *options, *_requirement(origin)], doing="updating rocmenv")
    after = _installed() or before
    return Updated(after.version, str(folder or origin.url), has_moved or _file_hashes(after) != files)


def _installed() -> Distribution | None:
    return next((found for found in distributions_in(Path(sys.prefix)) if found.name == _NAME), None)


def _file_hashes(found: Distribution) -> set[str]:
    return {row.digest for row in rows_of(found) if Path(row.path).is_relative_to(found.path.parent / _NAME)}


def _pull(clone: Path, session: Session) -> bool:
    """Bring a clean clone forward to its upstream branch. True if it moved."""
    commit = git_output(clone, "rev-parse", "HEAD")
    if not git_output(clone, "rev-parse", "@{upstream}"):
        return False
    if git_output(clone, "status", "--porcelain", "--untracked-files=no"):
        session.reporter.note(f"{clone} has changes of yours, so it is installed as it is, and not pulled.")
    elif not git_output(clone, "pull", "--ff-only"):
        hint = f"Run `git pull` in {clone} to see why, and then this command again."
        raise RocmenvError("git-failed", f"Could not bring {clone} forward.", hint)
    return git_output(clone, "rev-parse", "HEAD") != commit


def _requirement(origin: DirectUrl) -> list[str]:
    if origin.dir_info and origin.dir_info.editable:
        return ["-e", origin.url]
    if vcs := origin.vcs_info:
        revision = f"@{vcs.requested_revision}" if vcs.requested_revision else ""
        return ["--upgrade-package", _NAME, f"{_NAME} @ {vcs.vcs}+{origin.url}{revision}"]
    return [f"{_NAME} @ {origin.url}"]
