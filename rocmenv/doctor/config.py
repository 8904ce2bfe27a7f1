"""The settings in an application's config file that cannot work in an environment, from its profile."""

import json
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from pathlib import Path

import yaml
from msgspec.structs import replace
from packaging.utils import canonicalize_name

from rocmenv.base.errors import UsageError
from rocmenv.base.results import Check, Finding
from rocmenv.base.text import read_text, read_toml
from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.profile_schema import Profile, Setting, Value
from rocmenv.plan.conditions import ProfileContext, applicable, fill, fix_of, hardware_context, spelled_value
from rocmenv.plan.models import Hardware

MAX_CONFIG_BYTES = 1 << 20
# As pydantic and argparse front ends read them, quoted or not.
_TRUTH = dict.fromkeys(("true", "yes", "on", "1"), True) | dict.fromkeys(("false", "no", "off", "0"), False)

Config = Mapping[object, object]


def check_config(
    config: Path,
    catalog: Catalog,
    installed: Mapping[str, str],
    targets: tuple[str, ...],
    env: str,
    *,
    app: Profile | None = None,
    checks: Iterable[Check] = (),
) -> tuple[Finding, ...]:
    """Judge a config file for any venv. `installed` maps names to versions, and no targets means the CPU."""
    versions: dict[str, str] = {canonicalize_name(name): version for name, version in installed.items()}
    app = app or _installed_app(catalog, versions)
    torch, _, local = versions.get("torch", "").partition("+")
    context = replace(
        hardware_context(catalog, Hardware(targets=targets)),
        version=versions.get(canonicalize_name(app.package), ""),
        torch=torch,
        rocm=local.removeprefix("rocm"),
        stack=versions.get("torch", ""),
        packages=frozenset(versions),
        checks=tuple(checks),
        env=env,
    )
    return config_findings(config, app, context)


def config_findings(config: Path, app: Profile, context: ProfileContext) -> tuple[Finding, ...]:
    """The file's settings that cannot work here. Those that stop the application come first."""
    keys = _read_config(config)
    findings = [
        Finding(
            "config-setting",
            "error" if setting.fatal else "warning",
            f"{used}: {fill(setting.problem, context)}",
            (f"{config} has {used}",),
            fix_of(setting, context),
        )
        for setting in applicable(app.settings, context)
        for used in _uses(setting, keys)
    ]
    return tuple(sorted(dict.fromkeys(findings), key=lambda finding: finding.severity != "error"))


def _read_config(path: Path) -> Config:
    keys = read_toml(path) if path.suffix.lower() == ".toml" else _parse(path, read_text(path, MAX_CONFIG_BYTES))
    if not isinstance(keys, dict):
        raise UsageError("invalid-config", f"{path} holds no `key: value` lines.", "Is it the application's config?")
    return keys


def _parse(path: Path, text: str) -> object:
    try:
        return json.loads(text) if path.suffix.lower() == ".json" else yaml.safe_load(text)
    except yaml.MarkedYAMLError as error:
        place = f" on line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = f"{error.problem}{place}"
    except (yaml.YAMLError, ValueError) as error:
        problem = str(error).splitlines()[0]
    except RecursionError:
        problem = "it is nested too deeply"
    raise UsageError("invalid-config", f"{path} cannot be read: {problem}.", "The application would refuse it too.")


def _installed_app(catalog: Catalog, versions: Mapping[str, str]) -> Profile:
    """The installed application. Of a trainer and the library under it, the one whose profile knows more settings."""
    profiles = [app for app in catalog.profiles.values() if app.settings and canonicalize_name(app.package) in versions]
    if not profiles:
        hint = "--config needs an environment that holds one of the applications in `rocmenv profiles`."
        raise UsageError("no-profile", "No application with known settings is installed here.", hint)
    return max(profiles, key=lambda app: len(app.settings))


def _uses(setting: Setting, keys: Config) -> Iterator[str]:
    def has(key: str, values: tuple[Value, ...]) -> bool:
        return any(_matches(value, values) for _, value in _values(keys, key))

    needed = all(has(key, values) for key, values in setting.only_with.items())
    if needed and not any(has(key, values) for key, values in setting.except_with.items()):
        for key, value in _values(keys, setting.key):
            if _matches(value, setting.values):
                yield f"{key}: {spelled_value(value)}" if isinstance(value, Value) else key


def _values(keys: Config, dotted: str) -> Iterator[tuple[str, object]]:
    """Each key that matches a dotted glob, with its value. Each item of a list counts as a value of its key."""
    first, _, rest = dotted.partition(".")
    for key, held in keys.items():
        if fnmatchcase(_plain(str(key)), _plain(first)):
            for value in held if isinstance(held, list) else [held]:
                if not rest:
                    yield str(key), value
                elif isinstance(value, dict):
                    yield from ((f"{key}.{inner}", found) for inner, found in _values(value, rest))


def _plain(key: str) -> str:
    """A key as a file spells it: the flag `--load-in-4bit` is `load_in_4bit`."""
    return key.removeprefix("--").replace("-", "_")


def _matches(value: object, wanted: tuple[Value, ...]) -> bool:
    if not isinstance(value, Value):
        return bool(value) and not wanted
    text = spelled_value(value).strip().lower()
    if not wanted:
        return _TRUTH.get(text, text not in ("", "none"))
    return any(
        _TRUTH.get(text) is one if isinstance(one, bool) else fnmatchcase(text, str(one).lower()) for one in wanted
    )
