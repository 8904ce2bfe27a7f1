"""A project that is named by its repository's address, and so is cloned into the current folder."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import parse_qs, unquote

from msgspec import Struct

from rocmenv.base.credentials import without_credentials
from rocmenv.base.errors import UsageError
from rocmenv.base.files import scratch_folder
from rocmenv.indexes.git import clone, fetch_commit, git_output, landing
from rocmenv.session import Session

_ADDRESS = re.compile(
    r"(?:git\+)?(?P<host>[a-z]+://[^/\s]*/|[\w.-]+@[\w.-]+:)(?P<path>[^@#?\[]+)(?:@(?P<ref>[^#?\[]+))?"
    r"(?:\?[^#\[]*)?(?:#(?P<fragment>[^\[]*))?(?P<extras>\[[^\]]*\])?"
)
# The address of a page: GitHub's /tree/REF/FOLDER, /blob/REF/FILE and /commit/ID, and GitLab's with /-/.
_PAGE = re.compile(r"(?P<path>[^/]+/.+?)(?:/-)?/(?:tree|blob|commit|releases/tag)/(?P<ref>[^/]+)/?(?P<inside>.*)")


class Repository(Struct, frozen=True, kw_only=True):
    url: str
    ref: str = ""
    inside: str = ""  # the project's folder or file, where that is not the top
    extras: str = ""  # with their brackets

    @property
    def name(self) -> str:
        return unquote(re.split(r"[/:]", self.url)[-1]).removesuffix(".git")


def parse_repository(typed: str) -> Repository:
    text = typed.strip()
    found = _ADDRESS.fullmatch(f"https://{text}" if text.startswith(("github.com/", "www.")) else text)
    if found:
        path, ref = found["path"].rstrip("/"), found["ref"] or ""
        inside = parse_qs(found["fragment"] or "").get("subdirectory", [""])[0]
        if page := found["host"].startswith("http") and _PAGE.fullmatch(path):
            path, ref, inside = page["path"], unquote(page["ref"]), unquote(page["inside"])
        host = found["host"].replace("//www.github.com", "//github.com")
        repository = Repository(url=host + path, ref=ref, inside=inside.strip("/"), extras=found["extras"] or "")
        if re.fullmatch(r"\w[\w .+-]*", repository.name) and ".." not in re.split(r"[/\\]", inside):
            return repository
    hint = "Write it like https://github.com/OWNER/NAME, with @REF for a branch, a tag or a commit."
    raise UsageError("invalid-repository", f"{without_credentials(typed)!r} is not a repository's address.", hint)


@contextmanager
def cloned(repository: Repository, session: Session, *, dry_run: bool) -> Iterator[Path]:
    """The clone, which is the user's from then on. A dry run makes only a temporary one."""
    home, url, ref = Path.cwd() / repository.name, repository.url, repository.ref
    reporter, mirrors = session.reporter, session.config.mirrors
    if home.exists():
        _require_same(repository, home)
        reporter.note(f"{home} is a clone of it, and is used as it is.")
        yield home
    elif dry_run:
        reporter.step(f"Fetching {without_credentials(url)}, which a real run clones into {home}")
        with scratch_folder() as scratch:
            fetch_commit(url, ref, scratch / home.name, reporter, mirrors)
            yield scratch / home.name
    else:
        reporter.step(f"Cloning {without_credentials(url)} into {home}")
        with landing(home) as draft:
            clone(url, ref, draft, reporter, mirrors)
        yield home


def _require_same(repository: Repository, home: Path) -> None:
    hint = f"Run this in another folder, or set up what is there: rocmenv setup ./{home.name}"
    if _identity(git_output(home, "config", "remote.origin.url")) != _identity(repository.url):
        summary = f"{home} exists, and is not a clone of {without_credentials(repository.url)}."
        raise UsageError("folder-exists", summary, hint)
    wanted = git_output(home, "rev-parse", "--verify", "--end-of-options", f"{repository.ref or 'HEAD'}^{{commit}}")
    if wanted != git_output(home, "rev-parse", "HEAD"):
        raise UsageError("folder-exists", f"The clone {home} is not at {repository.ref}.", hint)


def _identity(url: str) -> str:
    """The host and path, which are the same over HTTPS and SSH."""
    return re.sub(r"^(\w+://)?([^/]*@)?|(\.git)?/*$", "", url.lower()).replace(":", "/")
