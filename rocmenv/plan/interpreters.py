"""The Python rule: an installed one first, with its headers if possible, then one that uv can fetch."""

import re
from functools import lru_cache

from packaging.specifiers import InvalidSpecifier

from rocmenv.catalog.conditions import within
from rocmenv.catalog.stacks import Stack
from rocmenv.errors import UsageError
from rocmenv.plan.values import Needs, Pythons
from rocmenv.plan.versions import minor_of

_TYPED = re.compile(r"(?:c?python-?)?(3\.\d{1,2})(?:\.\d{1,2})?(t?)")
_PATCHES = range(40)


def typed_python(text: str) -> str:
    """The minor version, with its "t" if it is free-threaded."""
    if not text:
        return ""
    if match := _TYPED.fullmatch(text.strip().lower()):
        return match[1] + match[2]
    raise UsageError("invalid-python", f"{text!r} is not a Python version.", "Write it like 3.12.")


def by_preference(stack: Stack, needs: Needs, pythons: Pythons, wished: str) -> list[str]:
    """The stack's Pythons, best first. A free-threaded one is used only on request."""
    if wished:
        return [wished] if wished in (*stack.pythons, *stack.free_threaded) else []
    order = (*needs.prefer_python, *stack.python_preference, *stack.pythons)

    def rank(python: str) -> tuple[bool, bool, int]:
        installed = installed_version(python, pythons)
        return not installed, installed in pythons.without_headers, order.index(python)

    return sorted(stack.pythons, key=rank)


def installed_version(python: str, pythons: Pythons) -> str:
    return next((version for version in pythons.installed if minor_of(version) == python), "")


def is_available(python: str, pythons: Pythons) -> bool:
    return pythons.can_fetch or bool(installed_version(python, pythons))


def accepts(specifier: str, python: str, pythons: Pythons) -> bool:
    """By the installed patch release where that is known and no other can be fetched; else by any patch release."""
    installed = installed_version(python, pythons)
    exact = installed.count(".") > 1 and not pythons.can_fetch
    return _accepts(specifier, installed if exact else python.removesuffix("t"))


@lru_cache(maxsize=256)
def _accepts(specifier: str, version: str) -> bool:
    versions = [version] if version.count(".") > 1 else [f"{version}.{patch}" for patch in _PATCHES]
    try:
        return any(within(full, specifier) for full in versions)
    except InvalidSpecifier:
        return True  # as pip does with old metadata such as ">=3.6.*"
