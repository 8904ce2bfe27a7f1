"""What rocmenv knows about an environment that it built. Each generation has its own."""

from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from rocmenv.environment.moved import following
from rocmenv.errors import RocmenvError
from rocmenv.files import replace_file
from rocmenv.plan.recipe import Recipe
from rocmenv.plan.values import Candidate, Hardware, Wishes
from rocmenv.results import Change, Check
from rocmenv.text import scrubbed

RECEIPT_NAME = "rocmenv-receipt.json"
LOCK_NAME = "pylock.rocmenv.toml"  # the files that the packages came from
FORMAT = 1
Status = Literal["verified", "unverified", "failed"]
SettingState = Literal["on", "untried", "failed"]


class Request(Struct, frozen=True, kw_only=True):
    """What the user asked setup for."""

    kind: Literal["application", "profile", "folder", "requirements", "lock", "repair"]
    name: str = ""  # of an application
    paths: tuple[str, ...] = ()  # absolute
    extras: tuple[str, ...] = ()
    specifier: str = ""
    checkout: str = ""  # the user's own clone, for an application that runs from one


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


class Receipt(Struct, frozen=True, kw_only=True):
    format: int = FORMAT
    path: str = ""  # of the generation, which works nowhere else
    request: Request
    wishes: Wishes
    hardware: Hardware
    explicit_gpu: bool = False  # the targets came from --gpu
    candidate: Candidate
    recipe: Recipe
    added: Recipe = Recipe()  # by `add`
    kept: tuple[str, ...] = ()  # installed by the user's pip or uv, and carried over from an earlier generation
    packages: tuple[Package, ...]
    guarded: tuple[str, ...] = ()  # installed packages that nothing may replace
    banned: tuple[str, ...] = ()  # packages that nothing may bring in
    guard: bool = True
    changes: tuple[Change, ...] = ()
    env: dict[str, str] = {}  # set on any machine; the settings' variables are among them
    settings: tuple[Setting, ...] = ()
    settings_digest: str = ""  # of the catalog's files that the settings were chosen from
    wsl_env: dict[str, str] = {}  # set under WSL, where the GPUs cannot be read at start-up
    node_caches: bool = False
    app: str = ""  # a profile's name, or the path of its file
    checkout: str = ""
    inputs: dict[str, str] = {}  # file -> sha256
    lost_credentials: bool = False  # the recipe had some, so its files must be read again
    written: tuple[str, ...] = ()  # the profile's files in the venv, which no package owns
    checks: tuple[Check, ...] = ()
    status: Status = "unverified"
    next_steps: tuple[str, ...] = ()
    previous: str = ""  # the generation that `rollback` returns to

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
        if header.path.startswith("/") and Path(header.path) != venv.resolve():
            content = following(content, Path(header.path), venv.resolve())
        return msgspec.convert(content, Receipt)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except (msgspec.MsgspecError, UnicodeError, RecursionError) as error:
        hint = "Run `rocmenv remove` on this environment, then set it up again."
        raise RocmenvError("damaged-receipt", f"{path} is damaged: {error}.", hint) from error


def write_receipt(venv: Path, receipt: Receipt) -> None:
    content = msgspec.json.encode(scrubbed(msgspec.to_builtins(receipt)))
    replace_file(venv / RECEIPT_NAME, msgspec.json.format(content) + b"\n")
