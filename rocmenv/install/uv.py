"""Runs uv, shut off from every setting of the user's that could change what it installs."""

import fcntl
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import tomli_w

from rocmenv import process
from rocmenv.folders import cache_dir, home_override
from rocmenv.git_access import git_variables
from rocmenv.install.failures import error_from
from rocmenv.progress import Progress
from rocmenv.settings import Sources
from rocmenv.uv_binary import UV

_STEERING = re.compile(r"UV_|PIP_|PYTHON(PATH|HOME)$|VIRTUAL_ENV$|CONDA_PREFIX$|(CLI)?COLOR_?FORCE$|FORCE_COLOR$")
_ABOUT_ACCESS = re.compile(
    r"UV_(HTTP_\w+|CONCURRENT_\w+|NATIVE_TLS|SYSTEM_CERTS|INSECURE_HOST|KEYRING_PROVIDER|CREDENTIALS_DIR|OFFLINE"
    r"|LINK_MODE|GIT_LFS|NO_GITHUB_FAST_PATH|PYTHON_DOWNLOADS|PYTHON_INSTALL_(DIR|MIRROR))$"
)
_PYTHON_BUILDS = "https://github.com/astral-sh/python-build-standalone/releases/download"


def scratch_root() -> Path:
    return cache_dir() / "scratch"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Private, since the files that uv is given can hold credentials."""
    parent = scratch_root()
    parent.mkdir(parents=True, exist_ok=True)
    held = os.open(parent, os.O_RDONLY)
    try:
        with suppress(OSError):  # some cluster file systems have no locks
            fcntl.flock(held, fcntl.LOCK_SH)  # against `prune`
        with TemporaryDirectory(dir=parent, ignore_cleanup_errors=True) as folder:
            yield Path(folder)
    finally:
        os.close(held)


def write_lines(path: Path, lines: Sequence[str]) -> str:
    """Write a requirements file, and give the URL for it: uv splits a plain path at spaces."""
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path.as_uri()


class Uv:
    def __init__(self, sources: Sources, progress: Progress) -> None:
        self.sources = sources
        self.progress = progress

    def run(
        self,
        args: Sequence[str | Path],
        *,
        env: Mapping[str, str] | None = None,
        doing: str = "running uv",
        options: Mapping[str, object] | None = None,
        first_indexes: Sequence[Mapping[str, object]] = (),
        cwd: Path | None = None,
    ) -> str:
        """uv's output. `options` are uv.toml keys; `doing` completes "Failed while ...". Paths must be absolute."""
        sources = self.sources
        indexes = [*first_indexes, *({"url": url} for url in sources.extra_index_urls)]
        settings = {
            **sources.uv_options,
            "index": [*indexes, {"url": sources.main_index, "default": True}],
            "index-strategy": "unsafe-best-match" if sources.best_match else "first-index",
            # Not the user's cache: it can hold wheels that were built against CUDA torch.
            "cache-dir": str(cache_dir() / "uv"),
            **(options or {}),
        }
        with scratch_folder() as scratch:
            config = scratch / "uv.toml"
            config.write_text(tomli_w.dumps(settings), encoding="utf-8")
            command: list[str | Path] = [UV, "--config-file", config, "--no-progress", *args]
            done = process.run(
                command, env=_environment(sources) | dict(env or {}), cwd=cwd or scratch, on_line=self.progress.detail
            )
        if done.returncode:
            raise error_from(done.stdout, doing)
        return done.stdout


def _environment(sources: Sources) -> dict[str, str]:
    kept = {name: value for name, value in os.environ.items() if not _STEERING.match(name) or _ABOUT_ACCESS.match(name)}
    if home := home_override():
        kept["UV_PYTHON_INSTALL_DIR"] = str(home / "pythons")
    # The fast path asks GitHub's API, past any mirror that rocmenv or git has been given.
    kept.setdefault("UV_NO_GITHUB_FAST_PATH", "1")
    if (mirror := sources.mirrored(_PYTHON_BUILDS)) != _PYTHON_BUILDS:
        kept.setdefault("UV_PYTHON_INSTALL_MIRROR", str(sources.uv_options.get("python-install-mirror", mirror)))
    return kept | git_variables(sources.mirrors) | {"NO_COLOR": "1", "UV_NO_WRAP": "1"}
