"""Asks before a name without a profile installs a package that the user may not have meant."""

import difflib

from rocmenv.base.errors import UsageError
from rocmenv.base.platform import PLATFORM
from rocmenv.base.requirements import name_of, parse_requirements
from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.profiles import profile_name
from rocmenv.install.compile import locked_metadata
from rocmenv.install.resolution import Resolution
from rocmenv.session import Session
from rocmenv.workflows.state import SetupOptions

_LIKENESS = 0.8  # one wrong letter in five


def near_profile(typed: str, catalog: Catalog) -> str:
    """The profile whose name or alias this could be a slip for. A name that the catalog knows is no slip."""
    name = profile_name(typed)
    if name in catalog.profiles or name in catalog.rules.packages or catalog.rules.is_family(name):
        return ""
    letters = name.replace("-", "")
    known = {each.replace("-", ""): app for each, app in catalog.profiles.names.items()}
    as_long = [each for each in known if abs(len(each) - len(letters)) <= 1]
    close = difflib.get_close_matches(letters, as_long, n=1, cutoff=_LIKENESS)
    return known[close[0]] if close and name not in catalog.profiles[known[close[0]]].relatives else ""


def confirm_near_name(typed: str, options: SetupOptions, session: Session) -> None:
    """Comes before the resolution, which may run a package's own code."""
    if not (meant := near_profile(typed, session.catalog)) or not session.index.ordinary_files(typed):
        return
    said = f"{typed} has no profile, and would come from the package index. Did you mean `rocmenv setup {meant}`?"
    session.reporter.note(f"warning: {said}")
    if not options.dry_run:
        options.consent(f"Install {typed}, not {meant}?")


def needs_framework(resolution: Resolution, session: Session) -> bool:
    """Whether the package, with any of its extras, or one of its dependencies asks for something that uses a GPU."""
    catalog, python = session.catalog, resolution.candidate.python

    def is_for_gpu(name: str) -> bool:
        return name in (*catalog.frameworks.torch.asked_by, *catalog.rules.packages) or catalog.frameworks.concerns(
            name
        )

    release = resolution.candidate.release
    if any(map(is_for_gpu, (release.name, *map(name_of, release.requires_dist)))):
        return True
    for package in resolution.locked:
        needs = parse_requirements((locked_metadata(package, session.index) or {}).get("requires_dist") or ())
        if any(is_for_gpu(need.name) and PLATFORM.applies(need, python) for need in needs):
            return True
    return False


def confirm_framework(typed: str, resolution: Resolution, options: SetupOptions, session: Session) -> None:
    if near_profile(typed, session.catalog) or needs_framework(resolution, session):
        return
    said = f"{typed} has no profile, and the package of that name needs no GPU framework, so it may be something else."
    session.reporter.note(f"warning: {said}\nhint: `rocmenv profiles` lists the applications.")
    try:
        if not options.dry_run:
            options.consent(f"Install {typed} all the same?")
    except UsageError as error:
        if error.id != "needs-consent":  # a script names its package on purpose
            raise
