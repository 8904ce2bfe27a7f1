"""Options of a requirements file, and a project's indexes. None is ever passed on as an option."""

import re

from rocmenv.catalog.rules import Rules
from rocmenv.projects.declared import Index
from rocmenv.projects.facts import is_default_index
from rocmenv.projects.lines import Line, excerpt, expand_variables, invalid
from rocmenv.projects.places import Scope, choices
from rocmenv.projects.project import Draft
from rocmenv.projects.translate import serves_other_builds
from rocmenv.text import hide_tokens_of, without_credentials

_HASH = re.compile(r"sha256:[0-9a-f]{64}|sha384:[0-9a-f]{96}|sha512:[0-9a-f]{128}")
_ADDRESS = re.compile(r"https?://[^\s/?#]+\S*|file:///\S*")
_FORMATS = {"--index-url": "simple", "--extra-index-url": "simple", "--find-links": "flat"}
_NEEDS_NO_ACTION = ("--requirement", "--constraint", "--editable", "--hash", "--require-hashes")
_INSTEAD = {
    "--pre": "; to get a pre-release, name it in the requirement",
    "--trusted-host": "; to trust that host, set UV_INSECURE_HOST",
    "--no-index": "; to use one index alone, pass --index-url",
}


def hashes_of(line: Line) -> tuple[str, ...]:
    hashes = tuple(value.lower() for name, value in line.options if name == "--hash")
    for value in hashes:
        if not _HASH.fullmatch(value):
            raise invalid(line.where, f"{excerpt(value)} is not a hash", "Write it as sha256: and 64 hex digits.")
    return hashes


def apply_options(line: Line, scope: Scope, draft: Draft, rules: Rules) -> None:
    for name, value in line.options:
        if name in _FORMATS:
            add_index(Index(url=value, format=_FORMATS[name]), line.where, scope, draft, rules)
        elif name not in _NEEDS_NO_ACTION:
            draft.leave_out(name, "this option is not applied" + _INSTEAD.get(name, ""), line.where)


def add_index(index: Index, where: str, scope: Scope, draft: Draft, rules: Rules) -> None:
    # One that is left out anyway needs no token.
    url = index.url if serves_other_builds(index.url, rules) else expand_variables(index.url, where)
    hide_tokens_of(url)
    if serves_other_builds(url, rules):
        draft.leave_out(index.url, "it serves builds for another GPU or another torch", where)
    elif not is_default_index(url):
        _require_host(url, where)
        found = draft.find_links if index.format == "flat" else draft.index_urls
        found.append(
            url if _ADDRESS.fullmatch(url) and url.isprintable() else _folder_url(url, index.url, where, scope)
        )


def _require_host(url: str, where: str) -> None:
    """Stop at a login that ends early, since its first part would be looked up as a host, and be shown."""
    if "://" in url and "@" in url.split("/", 3)[-1] and "@" not in without_credentials(url):
        hint = "In a user name or password, write / as %2F."
        raise invalid(where, f"the login for {excerpt(url)} holds a slash", hint)


def _folder_url(path: str, written: str, where: str, scope: Scope) -> str:
    found = choices(path, scope.bases) if path else []
    if not found:
        raise invalid(where, f"{excerpt(written)} is neither a URL nor a folder that exists")
    return found[0].as_uri()
