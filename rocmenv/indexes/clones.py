"""A git clone that already exists: what is newer upstream, and moving it between two commits."""

import os
import time
from pathlib import Path

from rocmenv.base import process
from rocmenv.base.credentials import without_credentials
from rocmenv.base.errors import RocmenvError
from rocmenv.base.files import scratch_folder
from rocmenv.base.results import Reporter
from rocmenv.indexes.git import Mirrors, fetch_commit, git_environ, git_hint, git_output

_SECONDS_FOR_A_STRAY_GIT = 5
_FILES_NAMED = 3


class Clone:
    def __init__(self, folder: Path, mirrors: Mirrors = ()) -> None:
        self.folder, self._mirrors = folder, mirrors

    @property
    def head(self) -> str:
        """Empty if the folder is not the top of a clone."""
        return git_output(self.folder, "rev-parse", "--verify", "HEAD")

    @property
    def branch(self) -> str:
        return git_output(self.folder, "symbolic-ref", "--quiet", "--short", "HEAD")

    @property
    def upstream(self) -> tuple[str, str] | None:
        """The remote and the ref that the branch follows."""
        branch = self.branch
        remote, ref = (git_output(self.folder, "config", f"branch.{branch}.{key}") for key in ("remote", "merge"))
        return (remote, ref) if remote and ref else None

    def fetch(self, remote: str, ref: str) -> str:
        """Add the ref's objects to the clone, and give its commit. No file or branch of the clone changes."""
        self._git("fetch", "--quiet", "--no-recurse-submodules", "--", remote, ref or "HEAD")
        return self._git("rev-parse", "FETCH_HEAD^{commit}").strip()

    def leads_to(self, commit: str) -> bool:
        return git_output(self.folder, "merge-base", "HEAD", commit) == self.head

    def obstacle_to(self, commit: str) -> str:
        """Which of the user's work a move to that commit would touch. Empty if none."""
        status = self._git("status", "--porcelain", "-z", "--no-renames", "--untracked-files=no")
        if changed := [entry[3:] for entry in _split(status)]:
            return f"you have changed {_some(changed)}"
        # git itself would overwrite a file that it ignores.
        added = self._differing("HEAD", commit, "--diff-filter=A")
        in_the_way = [name for name in added if os.path.isfile(self.folder / name)]
        return f"your {_some(in_the_way)} would be overwritten" if in_the_way else ""

    def export(self, commit: str, remote: str, draft: Path) -> None:
        """Write the commit's files into a new folder."""
        if self._git("ls-tree", commit, ".gitmodules"):
            url = git_output(self.folder, "remote", "get-url", "--", remote) or remote
            fetch_commit(url, commit, draft, Reporter(), self._mirrors)
            return
        draft.mkdir(parents=True)
        reading = (f"--work-tree={draft}", "read-tree", "--reset", "-u", commit)
        self._git(*reading, GIT_INDEX_FILE=f"{draft}.index", GIT_LFS_SKIP_SMUDGE="1")

    def move_to(self, commit: str) -> None:
        self._git("reset", "--quiet", "--keep", commit)
        self._update_submodules()

    def mend(self, commit: str, other: str) -> None:
        """Go to `commit` after a move between the two was cut short. Only files in which they differ are written."""
        lock = self.folder / self._git("rev-parse", "--git-path", "index.lock").strip()
        deadline = time.monotonic() + _SECONDS_FOR_A_STRAY_GIT
        while lock.exists() and time.monotonic() < deadline:
            time.sleep(0.1)
        lock.unlink(missing_ok=True)
        self._git("read-tree", other)
        if names := self._differing(commit, other):
            with scratch_folder() as scratch:
                (scratch / "names").write_text("\0".join(names), encoding="utf-8")
                listed = (f"--pathspec-from-file={scratch / 'names'}", "--pathspec-file-nul")
                self._git("--literal-pathspecs", "restore", f"--source={commit}", "--staged", "--worktree", *listed)
        self._git("reset", "--quiet", commit)
        self._update_submodules()

    def _update_submodules(self) -> None:
        if (self.folder / ".gitmodules").exists():
            self._git("submodule", "--quiet", "update", "--init", "--recursive")

    def _differing(self, one: str, other: str, *options: str) -> list[str]:
        return _split(self._git("diff", "--name-only", "-z", "--no-renames", *options, one, other, "--"))

    def _git(self, *args: str, **variables: str) -> str:
        done = process.run(["git", *args], cwd=self.folder, env=git_environ(self._mirrors) | variables)
        if done.returncode:
            said = " ".join(without_credentials(done.stderr).strip().splitlines()[:2])
            raise RocmenvError("git-failed", f"git failed in {self.folder}: {said}", git_hint(said))
        return done.stdout


def _split(listing: str) -> list[str]:
    return listing.split("\0")[:-1]


def _some(names: list[str]) -> str:
    more = f" and {len(names) - _FILES_NAMED} more" if names[_FILES_NAMED:] else ""
    return ", ".join(names[:_FILES_NAMED]) + more
