"""Makes text safe to show or store, by taking logins and tokens out of its URLs."""

import os
import re
from urllib.parse import quote

MASK = "****"
SECRET_WORDS = r"token|secret|passw|credential|api_?key|access_?key|_key\b|authorization"

_USERINFO = re.compile(
    r"(?<=://)(?!git@)(?:[^/\s]+@"
    # A password with a slash leaves something before that slash which is no host and port.
    r"|[^/\s:\[]{0,200}:(?!\d+(?![^/\s])|\d+[^\w/@]{1,3}(?!\S))\S{0,500}@"
    r"|(?!localhost)[^/\s.\[]{1,200}/\S{0,500}@(?=[\w-]+(?:\.[\w-]+)+(?::\d+)?/))"
)
_QUERY = re.compile(r"\?[\w.-]{1,60}[=&][^#\s'\"`]*")
_PAIR = re.compile(r"([?&][^=&]*=)([^&]+)")
_SECRET_KEY = re.compile(r"(?i)token|key|secret|sig|pass|pwd|credential|auth|jwt|code|session|access")
_WEB_PATH = re.compile(r"(https?://[^/\s]+)(/\S*)")
# What people name a folder: pypi, Nightly, PyPI, rocm7, gfx110X, cu121torch2, 2024.
_WORD = re.compile(r"(?:[A-Z]?[a-z]{2,14}){1,3}\d{0,4}|(?:[a-z]{2,14}\d{1,4}){1,3}[A-Za-z]?|\d{1,8}|.{0,4}")
_SHORTEST_TOKEN = 6
_path_tokens: set[str] = set()


def looks_random(text: str) -> bool:
    return not all(map(_WORD.fullmatch, re.split(r"[\W_]+", text)))


def hide_in_urls(token: str) -> None:
    """Mask this text from now on, wherever it is part of a URL's path or query."""
    if len(token) >= _SHORTEST_TOKEN:
        _path_tokens.update((token, quote(token, safe="")))


def hide_tokens_of(index_url: str) -> None:
    """Learn the tokens in the path of a user's index. Its files' URLs repeat them among hashes that are no secret."""
    secrets = [value for name, value in os.environ.items() if re.search(SECRET_WORDS, name, re.IGNORECASE)]
    for _, path in _WEB_PATH.findall(index_url):
        for part in path.partition("?")[0].split("/"):
            if looks_random(part) or part in secrets or re.search(rf"(?i)(?:{SECRET_WORDS}).*\d", part):
                hide_in_urls(part)


def without_credentials(text: str) -> str:
    """The text with no login in any URL, and a mask in place of each token."""
    text = _QUERY.sub(lambda query: _PAIR.sub(_masked_value, query[0]), _USERINFO.sub("", text))
    return _WEB_PATH.sub(_masked_path, text) if _path_tokens else text


def _masked_path(url: re.Match[str]) -> str:
    path = url[2]
    for token in sorted(_path_tokens, key=len, reverse=True):
        path = path.replace(token, MASK)
    return url[1] + path


def _masked_value(pair: re.Match[str]) -> str:
    return pair[1] + MASK if _SECRET_KEY.search(pair[1]) or looks_random(pair[2]) else pair[0]


def scrubbed(value: object) -> object:
    """Plain data, with the credentials taken out of every string."""
    if isinstance(value, dict):
        return {key: scrubbed(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [scrubbed(item) for item in value]
    return without_credentials(value) if isinstance(value, str) and "://" in value else value
