"""Where packages come from: the command line, then variables, the config file, and the user's uv or pip settings."""

import os
from collections.abc import Callable, Sequence
from urllib.parse import urlsplit

from msgspec import Struct, structs

from rocmenv.errors import UsageError
from rocmenv.folders import config_dir
from rocmenv.text import hide_tokens_of


class Sources(Struct, frozen=True, kw_only=True):
    index_url: str = ""  # for ordinary packages; empty for PyPI; may hold credentials
    extra_index_urls: tuple[str, ...] = ()  # the user's further indexes, tried first; never a CUDA one
    best_match: bool = False  # compare versions across indexes, as pip does with the ones that its settings name
    mirrors: tuple[tuple[str, str], ...] = ()
    uv_options: dict[str, object] = {}  # the user's uv.toml keys that are about access, not about what is installed

    @property
    def main_index(self) -> str:
        from rocmenv.default_index import default_index

        return self.index_url or default_index()

    def mirrored(self, url: str) -> str:
        """A URL from the catalog, with the longest prefix that ends at a slash rewritten."""
        for prefix, replacement in sorted(self.mirrors, key=lambda mirror: -len(mirror[0])):
            if f"{url}/".startswith(f"{prefix.rstrip('/')}/"):
                return replacement + url.removeprefix(prefix)
        return url


class ConfigFile(Struct, frozen=True, forbid_unknown_fields=True):
    index_url: str = ""
    mirror: tuple[str, ...] | str = ()


def load_sources(index_url: str, mirrors: Sequence[str], is_cuda_url: Callable[[str], bool]) -> Sources:
    """It also puts the user's proxies and certificates into this process's variables."""
    from rocmenv.user_access import user_access

    config = _read_config()
    configured = config.mirror.split() if isinstance(config.mirror, str) else config.mirror
    pairs = [_mirror(text) for text in (*mirrors, *os.environ.get("ROCMENV_MIRROR", "").split(), *configured)]
    options, variables = user_access()
    os.environ.update(variables)
    chosen = (index_url or os.environ.get("ROCMENV_INDEX_URL") or config.index_url).strip()
    sources = structs.replace(_indexes(chosen, is_cuda_url), mirrors=tuple(pairs), uv_options=options)
    for url in (sources.index_url, *sources.extra_index_urls, *(replacement for _, replacement in pairs)):
        hide_tokens_of(url)
    return sources


def _indexes(chosen: str, is_cuda_url: Callable[[str], bool]) -> Sources:
    if chosen:
        return Sources(index_url=_url(chosen, "The index"))
    from rocmenv.user_indexes import user_sources

    return user_sources(is_cuda_url)


def _read_config() -> ConfigFile:
    path = config_dir() / "config.toml"
    if not path.exists():
        return ConfigFile()
    from rocmenv.tomlfile import convert, read_toml

    return convert({key.replace("-", "_"): value for key, value in read_toml(path).items()}, ConfigFile, path)


def _mirror(text: str) -> tuple[str, str]:
    prefix, equals, replacement = (part.strip() for part in text.partition("="))
    if not equals:
        shown = text.rpartition("@")[2]
        raise UsageError("invalid-mirror", f"The mirror {shown!r} has no `=`.", "Write it as PREFIX=REPLACEMENT.")
    # A slash on one side only would otherwise glue two path parts together.
    return _url(prefix, "A mirror's prefix").rstrip("/"), _url(replacement, "A mirror's replacement").rstrip("/")


def _url(text: str, what: str) -> str:
    try:
        parts = urlsplit(text)
        valid = parts.scheme == "file" or (parts.scheme in ("http", "https") and parts.hostname and parts.port != 0)
    except ValueError:
        valid = False
    if not valid or len(text.split()) != 1:
        shown = text.rpartition("@")[2]
        raise UsageError("invalid-url", f"{what} is not a URL: {shown}", "Start it with https://, http:// or file://.")
    return text
