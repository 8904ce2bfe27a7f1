"""What rocmenv knows about an environment that it built, and what has changed since."""

import os
import re
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from rocmenv.base.credentials import scrubbed
from rocmenv.base.errors import RocmenvError
from rocmenv.base.files import replace_file, url_path
from rocmenv.base.requirements import canonicalize_name
from rocmenv.base.results import Change, Check, Framework, Note
from rocmenv.base.venv import Venv
from rocmenv.environment.environment import RECEIPT_NAME, link_of
from rocmenv.plan.models import Candidate, Hardware, RequirementSet, StackRequest

FORMAT = 2
Status = Literal["verified", "unverified", "failed"]
SettingState = Literal["on", "untried", "failed"]


class Request(Struct, frozen=True, kw_only=True):
    """What the user asked setup for."""

    kind: Literal["application", "profile", "folder", "requirements", "lock", "repair", "adopt"]
    name: str = ""  # of an application
    paths: tuple[str, ...] = ()  # absolute
    extras: tuple[str, ...] = ()
    specifier: str = ""
    checkout: str = ""  # the user's own clone, for an application that runs from one
    also: tuple[str, ...] = ()  # what else was named, as lines of a requirements file


class Package(Struct, frozen=True):
    name: str
    version: str


class Setting(Struct, frozen=True, kw_only=True):
    """An entry of the catalog's settings.toml that applies to an environment."""

    id: str
    env: dict[str, str]
    why: str
    state: SettingState = "on"
    proved_by: tuple[str, ...] = ()
    env_if_failed: dict[str, str] = {}
    warning: str = ""  # about the results of the checks

    @property
    def in_force(self) -> dict[str, str]:
        return {"on": self.env, "untried": {}, "failed": self.env_if_failed}[self.state]


class Plugin(Struct, frozen=True):
    """A plug-in of the application that lists requirements."""

    name: str
    left_out: str = ""  # why they were not installed


class StartCommand(Struct, frozen=True):
    """A profile's [[start]] entry, with its placeholders filled."""

    command: tuple[str, ...] = ()  # empty if there is nothing to start
    cwd: str = ""
    url: str = ""


class Receipt(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    path: str = ""  # where it was made; its scripts work nowhere else
    request: Request
    wishes: StackRequest
    hardware: Hardware
    explicit_gpu: bool = False  # the targets came from --gpu
    candidate: Candidate
    recipe: RequirementSet
    added: RequirementSet = RequirementSet()  # by `add`
    kept: tuple[str, ...] = ()  # installed by the user's pip or uv
    packages: tuple[Package, ...]
    sizes: dict[str, tuple[int, int]] = {}  # package -> its bytes, and those of them that are shared
    guarded: tuple[str, ...] = ()  # installed packages that nothing may replace
    banned: tuple[str, ...] = ()  # packages that nothing may bring in
    guard: bool = True
    changes: tuple[Change, ...] = ()
    frameworks: tuple[Framework, ...] = ()
    notes: tuple[Note, ...] = ()  # of the plan
    file_notes: tuple[Note, ...] = ()  # of the packages' own files
    env: dict[str, str] = {}  # set on any machine; the settings' variables are among them
    settings: tuple[Setting, ...] = ()
    settings_digest: str = ""  # of the catalog's files that the settings were chosen from
    wsl_env: dict[str, str] = {}  # set under WSL, where the GPUs cannot be read at start-up
    node_caches: bool = False
    app: str = ""  # a profile's name, or the path of its file
    checkout: str = ""
    inputs: dict[str, str] = {}  # file -> sha256
    plugins: tuple[Plugin, ...] = ()
    plugin_files: str = ""  # a glob in the checkout; a match that is not among the inputs is a new plug-in's
    commits: tuple[str, ...] = ()  # those to which an upgrade brought the checkout and its plug-ins
    lost_credentials: bool = False  # the recipe had some, so its files must be read again
    written: tuple[str, ...] = ()  # the profile's files in the venv, which no package owns
    own_files: dict[str, str] = {}  # each file that rocmenv wrote and no package owns -> what it held then
    checks: tuple[Check, ...] = ()
    status: Status = "unverified"
    next_steps: tuple[str, ...] = ()
    start: StartCommand | None = None  # None: the receipt is older than this field, so the profile must say
    previous: str = ""  # in format 1, the copy that `rollback` returns to

    @property
    def settings_env(self) -> dict[str, str]:
        return {name: value for setting in self.settings for name, value in setting.in_force.items()}

    @property
    def own_env(self) -> dict[str, str]:
        """The variables that the profile, the project or a build asked for."""
        return {name: value for name, value in self.env.items() if name not in self.settings_env}


class _Header(Struct):
    format: int
    path: str = ""


def read_receipt(venv: Path) -> Receipt | None:
    """None for a venv that rocmenv did not make."""
    path = venv / RECEIPT_NAME
    try:
        data = path.read_bytes()
        header = msgspec.json.decode(data, type=_Header)
        if header.format > FORMAT:
            raise RocmenvError("newer-format", f"{venv} was made by a newer rocmenv.", "Upgrade rocmenv.")
        content = msgspec.json.decode(data)
        if os.path.isabs(header.path) and Path(header.path) != venv.resolve():
            content = relocate_paths(content, Path(header.path), venv.resolve())
        return msgspec.convert(content, Receipt)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        hint = "Run `rocmenv remove` on this environment, then set it up again."
        raise RocmenvError("damaged-receipt", f"{path} is damaged: {error}.", hint) from error


def write_receipt(venv: Path, receipt: Receipt) -> Path:
    content = msgspec.json.encode(scrubbed(msgspec.to_builtins(receipt)))
    replace_file(venv / RECEIPT_NAME, msgspec.json.format(content) + b"\n")
    return venv / RECEIPT_NAME


def relocate_paths(value: object, built_at: Path, venv: Path) -> object:
    """Plain data, in which each path that has moved with the environment names its new place."""
    old, new = link_of(built_at).parent, link_of(venv).parent

    def path(word: str) -> str:
        moved = new / Path(word).relative_to(old) if Path(word).is_relative_to(old) else None
        return str(moved) if moved and os.path.exists(moved) else word

    def url(match: re.Match[str]) -> str:
        place = str(url_path(match[0]))
        return match[0] if path(place) == place else Path(path(place)).as_uri()

    def text(word: str) -> str:
        return path(word) if os.path.isabs(word) else re.sub(r"file:///[^\s#]*", url, word)

    def walk(item: object) -> object:
        if isinstance(item, dict):
            return {text(key): each if key == "path" else walk(each) for key, each in item.items()}
        if isinstance(item, list):
            return list(map(walk, item))
        return text(item) if isinstance(item, str) else item

    return walk(value)


def installed_versions(site_packages: Path) -> dict[str, str]:
    entries = os.listdir(site_packages) if site_packages.is_dir() else []
    found = (re.fullmatch(r"([^\W_].*?)-(\d[^-]*)(-py[\d.]+)?\.(dist|egg)-info", entry) for entry in sorted(entries))
    return {canonicalize_name(match[1]): match[2] for match in found if match}


def versions_in(venv: Path | None) -> dict[str, str]:
    """Of any venv, whatever its Python."""
    return installed_versions(Venv(venv).site_packages) if venv and Venv(venv).sites else {}


def is_moved(venv: Path, receipt: Receipt) -> bool:
    """Whether the venv is a copy, or has left the path that its scripts name."""
    return os.path.realpath(venv) != os.path.realpath(receipt.path)


def drift(venv: Path, receipt: Receipt) -> tuple[str, ...]:
    """The changes since the receipt was written that can break ROCm. Other packages are the user's to change."""
    now = installed_versions(Venv(venv).site_for(receipt.candidate.python))
    then = {package.name: package.version for package in receipt.packages}
    replaced = (
        f"{name} is now {now[name]}, not {then[name]}" if name in now else f"{name} {then[name]} has been removed"
        for name in receipt.guarded
        if name in then and now.get(name) != then[name]
    )
    stack = receipt.candidate.stack
    strays = (name for name in stack.companions if now.get(name, "").partition("+")[2] != stack.local)
    unwelcome = (name for name in dict.fromkeys((*receipt.banned, *strays)) if name in now and name not in then)
    intruders = (f"{name} {now[name]} has been installed" for name in unwelcome)
    dead = () if Venv(venv).interpreter.exists() else ("its Python is gone",)
    moved = (f"it was built at {receipt.path}, and still names that path",) if is_moved(venv, receipt) else ()
    return (*dead, *moved, *replaced, *intruders)
