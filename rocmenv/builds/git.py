"""Fetches one commit of a repository, with its submodules."""

import os
import re
import shutil
from pathlib import Path

from rocmenv import process
from rocmenv.errors import NetworkError, RocmenvError, UsageError
from rocmenv.git_access import NO_SUCH_REF, Mirrors, git_hint, git_variables
from rocmenv.progress import Progress
from rocmenv.text import without_credentials

_REF = re.compile(r"\w[\w./+@-]*")
_COMMIT = re.compile(r"[0-9a-f]{40}|[0-9a-f]{64}")
_SHORT_COMMIT = re.compile(r"[0-9a-f]{7,39}")
# Set while a git hook runs; they would turn these commands on the user's own repository.
_LOCATING = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR")


def fetch_commit(url: str, ref: str, folder: Path, progress: Progress, mirrors: Mirrors = ()) -> str:
    """Check out a branch, a tag or a commit (empty: the default branch) in a new folder. Returns the commit."""
    repository = _Repository(url, ref, folder, progress, mirrors)
    folder.mkdir(parents=True)
    repository.git("init", "--quiet")
    repository.git("remote", "add", "--", "origin", url)
    repository.git("checkout", "--quiet", "--detach", repository.fetch(), "--")
    repository.git("submodule", "update", "--init", "--recursive")
    # The build can read this folder, and may print what it finds.
    repository.git("remote", "set-url", "--", "origin", without_credentials(url))
    return repository.git("rev-parse", "HEAD").split()[-1]


def current_commits(url: str, ref: str, progress: Progress, mirrors: Mirrors = ()) -> str:
    """What the ref stands for now, learnt without fetching it."""
    repository = _Repository(url, ref, None, progress, mirrors)
    if _COMMIT.fullmatch(ref):
        return ref
    listed = re.findall(r"(?m)^([0-9a-f]{40,})\t", repository.git("ls-remote", "--", url, repository.ref))
    if not listed and not _SHORT_COMMIT.fullmatch(ref):
        raise repository.unknown_ref()
    return " ".join(dict.fromkeys(listed)) or ref


class _Repository:
    def __init__(self, url: str, ref: str, folder: Path | None, progress: Progress, mirrors: Mirrors) -> None:
        if ref and not _REF.fullmatch(ref):
            raise UsageError("invalid-ref", f"{ref!r} is not a branch, a tag or a commit.", "Write it as git+URL@REF.")
        if not shutil.which("git"):
            raise RocmenvError("toolchain-missing", "git is not installed.", "Install your distribution's git package.")
        self.ref, self._url, self._folder, self._progress = ref or "HEAD", without_credentials(url), folder, progress
        self._environ = {name: value for name, value in os.environ.items() if name not in _LOCATING}
        self._environ |= git_variables(mirrors) | {"LC_ALL": "C"}

    def fetch(self) -> str:
        """What to check out. A server hands out a single commit only by its full name."""
        if _SHORT_COMMIT.fullmatch(self.ref):
            self.git("fetch", "--tags", "origin")
            return self.git("rev-parse", f"{self.ref}^{{commit}}").split()[-1]
        self.git("fetch", "--depth=1", "--", "origin", self.ref)
        return "FETCH_HEAD"

    def git(self, *args: str) -> str:
        done = process.run(["git", *args], env=self._environ, cwd=self._folder, on_line=self._progress.detail)
        if done.returncode:
            raise self.unknown_ref() if NO_SUCH_REF.search(done.stdout) else self._failure(done.stdout)
        return done.stdout

    def unknown_ref(self) -> RocmenvError:
        return UsageError("unknown-ref", f"{self._url} has no {self.ref}.", "Name a branch, tag or commit that it has.")

    def _failure(self, output: str) -> RocmenvError:
        cause = "\n".join(f"  {line}" for line in without_credentials(output).splitlines()[-6:] if line.strip())
        return NetworkError("git-failed", f"Cannot fetch {self._url}:\n{cause}", git_hint(output))
