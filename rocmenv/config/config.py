"""Where packages come from: the command line, then variables, the config file, and the user's uv or pip settings."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import quote, urlsplit

import platformdirs
from msgspec import Struct, structs

from rocmenv.base.credentials import hide_tokens_of
from rocmenv.base.errors import UsageError
from rocmenv.base.files import config_dir
from rocmenv.base.text import convert, read_text, read_toml
from rocmenv.base.venv import PIP_CONFIG

_UV_KEYS = ("allow-insecure-host", "keyring-provider", "python-downloads", "python-install-mirror")
_SYSTEM_CERTIFICATES = "/etc/ssl/certs"


class IndexConfig(Struct, frozen=True, kw_only=True):
    index_url: str = ""  # for ordinary packages; empty for PyPI; may hold credentials
    extra_index_urls: tuple[str, ...] = ()  # the user's further indexes, tried first; never a CUDA one
    best_match: bool = False  # compare versions across indexes, as pip does with the ones that its settings name
    mirrors: tuple[tuple[str, str], ...] = ()
    uv_options: dict[str, object] = {}  # the user's uv.toml keys that are about access, not about what is installed
    variables: dict[str, str] = {}  # proxies and certificates from those settings, for the command to export

    def mirrored(self, url: str) -> str:
        """A URL from the catalog, with the longest prefix that ends at a slash rewritten."""
        for prefix, replacement in sorted(self.mirrors, key=lambda mirror: -len(mirror[0])):
            if f"{url}/".startswith(f"{prefix.rstrip('/')}/"):
                return replacement + url.removeprefix(prefix)
        return url


class ConfigFile(Struct, frozen=True, forbid_unknown_fields=True):
    index_url: str = ""
    mirror: tuple[str, ...] | str = ()


def load_config(index_url: str, mirrors: Sequence[str], is_cuda_url: Callable[[str], bool]) -> IndexConfig:
    """Combine --index-url and --mirror with the user's settings."""
    file = _read_config()
    configured = file.mirror.split() if isinstance(file.mirror, str) else file.mirror
    pairs = tuple(_mirror(text) for text in (*mirrors, *os.environ.get("ROCMENV_MIRROR", "").split(), *configured))
    options, variables = _user_access()
    chosen = (index_url or os.environ.get("ROCMENV_INDEX_URL") or file.index_url).strip()
    indexes = IndexConfig(index_url=_url(chosen, "The index")) if chosen else user_sources(is_cuda_url)
    for url in (indexes.index_url, *indexes.extra_index_urls, *(replacement for _, replacement in pairs)):
        hide_tokens_of(url)
    return structs.replace(indexes, mirrors=pairs, uv_options=options, variables=variables)


def _read_config() -> ConfigFile:
    path = config_dir() / "config.toml"
    if not path.exists():
        return ConfigFile()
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


def _uv_tables() -> Iterator[tuple[Path, dict[str, Any]]]:
    """The user's uv.toml files, strongest first. One that is nearby belongs to some project, and is left out."""
    if chosen := os.environ.get("UV_CONFIG_FILE"):
        paths = [Path(chosen)]
    elif os.environ.get("UV_NO_CONFIG", "").lower() in ("1", "true"):
        paths = []
    else:
        folders = (*_config_folders("uv"), Path("/etc/uv"))
        paths = [folder / "uv.toml" for folder in folders]
    for path in filter(os.path.isfile, paths):
        yield path, read_toml(path)


def _pip_tables() -> Iterator[dict[str, str]]:
    """pip's settings, strongest first: the variables, then each file's [install] and [global]."""
    variables = {name[4:]: value for name, value in os.environ.items() if name.startswith("PIP_")}
    yield _by_option(variables)
    chosen = variables.get("CONFIG_FILE", "")
    users, systems = _config_folders("pip")
    user = [users / PIP_CONFIG, Path.home() / ".pip/pip.conf", Path.home() / "pip/pip.ini"]
    system = [Path("/etc/pip.conf"), systems / PIP_CONFIG]
    paths = [] if chosen == os.devnull else [*([Path(chosen)] if os.path.exists(chosen) else user), *system]
    for path in filter(os.path.isfile, paths):
        yield from _pip_sections(path)


def _config_folders(tool: str) -> tuple[Path, Path]:
    """The user's and the system's."""
    users = platformdirs.user_config_path(tool, appauthor=False, roaming=True)
    return users, platformdirs.site_config_path(tool, appauthor=False)


def _pip_sections(path: Path) -> Iterator[dict[str, str]]:
    import configparser  # noqa: PLC0415

    parser = configparser.RawConfigParser(strict=False)
    try:
        parser.read_string(read_text(path))
    except configparser.Error as error:
        # The parser's own message quotes the line, which may hold a password.
        raise UsageError("invalid-pip-config", f"{path} is not a valid pip.conf.", "Correct it.") from error
    return (_by_option(dict(parser.items(name))) for name in ("install", "global") if parser.has_section(name))


def _by_option(values: dict[str, str]) -> dict[str, str]:
    return {key.lower().replace("_", "-").removeprefix("--"): value for key, value in values.items() if value}


class _Layer(NamedTuple):
    default: str
    extra: list[str]


class _UvIndex(Struct):
    url: str
    name: str = ""
    default: bool = False
    explicit: bool = False
    format: str = "simple"


class _UvIndexes(Struct, rename="kebab"):
    index: tuple[_UvIndex, ...] = ()
    index_url: str = ""
    extra_index_url: tuple[str, ...] = ()


def user_sources(is_cuda_url: Callable[[str], bool]) -> IndexConfig:
    """The indexes that the user's uv and pip settings name."""

    def ordinary(url: str) -> bool:
        # An index of torch builds holds only old copies of a few other packages.
        return "://" in url and not is_cuda_url(url) and not re.search(r"/whl(-[\w-]+)?(/|$)", url)

    uv_layers = [_uv_variables(), *(layer for path, table in _uv_tables() for layer in _uv_layers(path, table))]
    pip_layers = [
        _Layer(its.get("index-url", "").strip(), its.get("extra-index-url", "").split()) for its in _pip_tables()
    ]
    layers = [uv_layers[0], pip_layers[0], *uv_layers[1:], *pip_layers[1:]]
    default = next((layer.default for layer in layers if ordinary(layer.default)), "")
    from_uv = [url for layer in uv_layers for url in layer.extra if ordinary(url)]
    from_pip = [url for url in next((layer.extra for layer in pip_layers if layer.extra), []) if ordinary(url)]
    return IndexConfig(
        index_url=default,
        extra_index_urls=tuple(dict.fromkeys(from_uv or from_pip)),
        best_match=bool(from_pip and not from_uv),
    )


def _uv_variables() -> _Layer:
    def named(text: str) -> str:
        match = re.fullmatch(r"([\w.-]+)=(.+)", text)
        return with_index_login(match[2], match[1]) if match else text

    default = os.environ.get("UV_DEFAULT_INDEX") or os.environ.get("UV_INDEX_URL", "")
    extra = f"{os.environ.get('UV_INDEX', '')} {os.environ.get('UV_EXTRA_INDEX_URL', '')}".split()
    return _Layer(named(default), [named(url) for url in extra])


def with_index_login(url: str, index_name: str) -> str:
    """A named index's URL with the login from UV_INDEX_<NAME>_*. As in uv, the URL's own login comes first."""
    stem = "UV_INDEX_" + re.sub(r"[^A-Z0-9]", "_", index_name.upper())
    user, password = (quote(os.environ.get(f"{stem}_{part}", ""), safe="") for part in ("USERNAME", "PASSWORD"))
    return re.sub(r"://(?![^/]*@)", f"://{user}:{password}@", url, count=1) if user or password else url


def _uv_layers(path: Path, table: dict[str, Any]) -> Iterator[_Layer]:
    for section in (table.get("pip", {}), table):
        found = convert(section, _UvIndexes, path)
        general = (index for index in found.index if not index.explicit and index.format == "simple")
        urls = [(index.default, with_index_login(index.url, index.name)) for index in general]
        default = next((url for is_default, url in urls if is_default), found.index_url)
        yield _Layer(default, [*(url for is_default, url in urls if not is_default), *found.extra_index_url])


def _user_access() -> tuple[dict[str, object], dict[str, str]]:
    """Keys for uv's settings, and variables that are not yet set. Both uv and rocmenv's own downloads read those."""
    uv = {key: value for _, table in reversed(list(_uv_tables())) for key, value in table.items()}
    pip = {key: value for table in reversed(list(_pip_tables())) for key, value in table.items()}
    options = {"allow-insecure-host": pip["trusted-host"].split()} if "trusted-host" in pip else {}
    wanted = _proxies(uv, pip) | _certificates(uv, pip)
    taken = {name.upper() for name in os.environ}
    return (
        {**options, **{key: uv[key] for key in _UV_KEYS if key in uv}},
        {name: str(value) for name, value in wanted.items() if value and name not in taken},
    )


def _proxies(uv: dict[str, Any], pip: dict[str, str]) -> dict[str, object]:
    exempt = uv.get("no-proxy")
    return {
        "HTTP_PROXY": uv.get("http-proxy") or pip.get("proxy"),
        "HTTPS_PROXY": uv.get("https-proxy") or pip.get("proxy"),
        "NO_PROXY": ",".join(map(str, exempt)) if isinstance(exempt, list) else exempt,
    }


def _certificates(uv: dict[str, Any], pip: dict[str, str]) -> dict[str, object]:
    own = "" if "SSL_CERT_FILE" in os.environ else os.path.expanduser(pip.get("cert", ""))
    return {
        "SSL_CERT_FILE": own,
        # pip trusts its `cert` on top of the system's, which the ROCm index needs.
        "SSL_CERT_DIR": own and os.path.isdir(_SYSTEM_CERTIFICATES) and _SYSTEM_CERTIFICATES,
        "SSL_CLIENT_CERT": os.path.expanduser(pip.get("client-cert", "")),
        "UV_SYSTEM_CERTS": (uv.get("system-certs") or uv.get("native-tls")) and "1",
    }
