"""The settings in an application's config file that cannot work in an environment, from its profile."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

import yaml
from msgspec import Struct
from msgspec.structs import replace
from packaging.utils import canonicalize_name

from rocmenv.base.errors import UsageError
from rocmenv.base.results import Check, Finding
from rocmenv.base.text import read_text
from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.profile_schema import Profile, Setting, Value
from rocmenv.doctor.config_edits import PARSERS, KeyPath, Syntax
from rocmenv.environment.receipt import Receipt
from rocmenv.plan.conditions import (
    ProfileContext,
    applicable,
    fill,
    fix_of,
    hardware_context,
    profile_context,
    spelled_value,
)
from rocmenv.plan.models import Hardware

MAX_CONFIG_BYTES = 1 << 20
# As pydantic and argparse front ends read them, quoted or not.
_TRUTH = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)
_SYNTAXES: dict[str, Syntax] = {".json": "json", ".toml": "toml"}

Config = Mapping[object, object]


class ConfigFile(Struct, frozen=True):
    path: Path
    text: str

    @classmethod
    def read(cls, path: Path) -> "ConfigFile":
        config = cls(path, read_text(path, MAX_CONFIG_BYTES))
        if not config.keys():
            hint = "Is it the application's config?"
            raise UsageError("invalid-config", f"{path} holds no `key: value` lines.", hint)
        return config

    @property
    def syntax(self) -> Syntax:
        return _SYNTAXES.get(self.path.suffix.lower(), "yaml")

    def keys(self) -> Config:
        try:
            keys = PARSERS[self.syntax](self.text)
            return keys if isinstance(keys, dict) else {}
        except yaml.MarkedYAMLError as error:
            place = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
            problem = f"{error.problem}{place}"
        except (yaml.YAMLError, ValueError) as error:
            problem = str(error).splitlines()[0]
        except RecursionError:
            problem = "it is nested too deeply"
        id = "invalid-toml" if self.syntax == "toml" else "invalid-config"
        raise UsageError(id, f"{self.path} cannot be read: {problem}.", "The application would refuse it too.")


class ConfigRules(Struct, frozen=True):
    """The settings of a profile that cannot work in one environment."""

    settings: tuple[Setting, ...]
    context: ProfileContext

    def findings(self, path: Path) -> tuple[Finding, ...]:
        """Those that a file uses. The ones that stop the application come first."""
        keys = ConfigFile.read(path).keys()
        findings = [
            Finding(
                "config-setting",
                "error" if setting.fatal else "warning",
                f"{used}: {fill(setting.problem, self.context)}",
                (f"{path} has {used}",),
                fix_of(setting, self.context),
            )
            for setting in self.settings
            for used in itertools.starmap(_spelled, uses(setting, keys))
        ]
        return tuple(sorted(dict.fromkeys(findings), key=lambda finding: finding.severity != "error"))


def config_rules(
    catalog: Catalog,
    installed: Mapping[str, str],
    targets: tuple[str, ...],
    env: str,
    *,
    app: Profile | None = None,
    receipt: Receipt | None = None,
    checks: Iterable[Check] = (),
) -> ConfigRules:
    """For any venv. `installed` maps names to versions, and no targets means the CPU.

    A receipt gives the GPUs and what setup's checks learnt. `checks` are newer results.
    """
    versions: dict[str, str] = {canonicalize_name(name): version for name, version in installed.items()}
    app = app or _installed_app(catalog, versions)
    if receipt:
        checkout = Path(receipt.checkout) if receipt.checkout else None
        context = profile_context(catalog, receipt.candidate, receipt.hardware, checkout=checkout)
    else:
        torch, _, local = (stack := versions.get("torch", "")).partition("+")
        context = hardware_context(catalog, Hardware(targets=targets))
        context = replace(context, torch=torch, rocm=local.removeprefix("rocm"), stack=stack)
    # A check that fails today, say for want of memory, does not undo what it once learnt about the card.
    results = sorted([*(receipt.checks if receipt else ()), *checks], key=lambda check: check.status == "passed")
    context = replace(
        context,
        version=versions.get(canonicalize_name(app.package), context.version),
        packages=frozenset(versions),
        checks=tuple({check.id: check for check in results}.values()),
        env=env,
    )
    return ConfigRules(tuple(applicable(app.settings, context)), context)


def _installed_app(catalog: Catalog, versions: Mapping[str, str]) -> Profile:
    """The installed application. Of a trainer and the library under it, the one whose profile knows more settings."""
    profiles = [app for app in catalog.profiles.values() if app.settings and canonicalize_name(app.package) in versions]
    if not profiles:
        hint = "--config needs an environment that holds one of the applications in `rocmenv profiles`."
        raise UsageError("no-profile", "No application with known settings is installed here.", hint)
    return max(profiles, key=lambda app: len(app.settings))


def uses(setting: Setting, keys: Config) -> list[tuple[KeyPath, object]]:
    """Where a config uses a setting, and with what value."""

    def has(key: str, values: tuple[Value, ...]) -> bool:
        return any(_matches(value, values) for _, value in entries_at(keys, key))

    needed = all(has(key, values) for key, values in setting.only_with.items())
    if not needed or any(has(key, values) for key, values in setting.except_with.items()):
        return []
    return [(path, value) for path, value in entries_at(keys, setting.key) if _matches(value, setting.values)]


def entries_at(keys: Config, dotted: str) -> Iterator[tuple[KeyPath, object]]:
    """Each key that matches a dotted glob, with its value. Each item of a list counts as a value of its key."""
    first, _, rest = dotted.partition(".")
    for key, held in keys.items():
        if fnmatchcase(_plain(str(key)), _plain(first)):
            items: list[tuple[KeyPath, object]]
            items = [((key, n), item) for n, item in enumerate(held)] if isinstance(held, list) else [((key,), held)]
            for path, value in items:
                if not rest:
                    yield path, value
                elif isinstance(value, dict):
                    yield from (((*path, *inner), found) for inner, found in entries_at(value, rest))


def _spelled(path: KeyPath, value: object) -> str:
    key = ".".join(part for part in path if isinstance(part, str))
    return f"{key}: {spelled_value(value)}" if isinstance(value, Value) else key


def _plain(key: str) -> str:
    """A key as a file spells it: the flag `--load-in-4bit` is `load_in_4bit`."""
    return key.removeprefix("--").replace("-", "_")


def _matches(value: object, wanted: tuple[Value, ...]) -> bool:
    if value is None:
        return "null" in wanted
    if not isinstance(value, Value):
        return bool(value) and not wanted
    text = spelled_value(value).strip().lower()
    if not wanted:
        return _TRUTH.get(text, text not in ("", "none"))
    return any(
        _TRUTH.get(text) is one if isinstance(one, bool) else fnmatchcase(text, str(one).lower()) for one in wanted
    )
