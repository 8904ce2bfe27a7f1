#!/bin/sh
# Installs rocmenv for this user, then runs `rocmenv setup` with these arguments.
#
#   sh scripts/bootstrap.sh axolotl
#   ... | ROCMENV_SOURCE=GIT_URL sh -s -- axolotl
#
# ROCMENV_SOURCE is a clone, a git URL or a wheel. By default it is the clone that holds this script.

# One block, so that the shell runs nothing of a download that was cut short.
{
set -eu

uv_version=0.13.17 # as in pyproject.toml

say() {
    printf '%s\n' "$@" >&2
}

fail() {
    say "error: $2" "hint: $3"
    exit "$1"
}

has() {
    command -v "$1" >/dev/null 2>&1
}

is_clone() {
    grep -qs '^name = "rocmenv"' -- "$1/pyproject.toml"
}

# Sets $requirement, and the $folder in which uv is to read it. Never the bare name: rocmenv is not on PyPI.
find_source() {
    source=${ROCMENV_SOURCE:-}
    if [ -z "$source" ]; then
        source=.
        case $0 in *bootstrap*) source=$(dirname -- "$(readlink -f -- "$0")")/.. ;; esac
    fi
    folder=/
    case $source in
        git+*://*) requirement="rocmenv @ $source" ;;
        *://*.whl) requirement="rocmenv @ $source" ;;
        *://*) requirement="rocmenv @ git+$source" ;;
        *) find_local_source ;;
    esac
}

find_local_source() {
    if is_clone "$source"; then
        folder=$(readlink -f -- "$source") requirement=.
    elif [ -f "$source" ] && [ "${source%.whl}" != "$source" ]; then
        folder=$(dirname -- "$(readlink -f -- "$source")") requirement=./${source##*/}
    elif [ "${source#*@*:}" != "$source" ]; then
        requirement="rocmenv @ git+ssh://${source%%:*}/${source#*:}"
    else
        fail 2 "There is no rocmenv here to install." \
            "Run this from a clone, or set ROCMENV_SOURCE to a clone, a git URL or a wheel."
    fi
}

# Sets $index to the one that setup will use, or to nothing where uv finds it unaided.
find_index() {
    index=${ROCMENV_INDEX_URL:-${UV_DEFAULT_INDEX:-${UV_INDEX_URL:-${PIP_INDEX_URL:-}}}}
    previous=
    for argument in "$@"; do
        case $argument in --index-url=*) index=${argument#*=} ;; esac
        [ "$previous" != --index-url ] || index=$argument
        previous=$argument
    done
    if [ -z "$index" ] && [ ! -f "${XDG_CONFIG_HOME:-$HOME/.config}/uv/uv.toml" ]; then
        index=$(python3 -I -m pip config get global.index-url 2>/dev/null) || index=
    fi
    [ -z "$index" ] || export UV_DEFAULT_INDEX="$index"
}

# Sets $uv. One that is fetched stays in rocmenv's cache, off the PATH.
find_uv() {
    cache=${XDG_CACHE_HOME:-$HOME/.cache}/rocmenv
    [ -z "${ROCMENV_HOME:-}" ] || cache=$ROCMENV_HOME/cache
    cache=$(readlink -m -- "$cache/bootstrap")
    for uv in "$(command -v uv || true)" "$HOME/.local/bin/uv" "$cache/uv"; do
        if "$uv" tool dir --bin >/dev/null 2>&1; then
            return
        fi
    done
    say "Fetching uv"
    mkdir -p "$cache"
    draft=$(mktemp -d "$cache/draft.XXXXXX")
    trap 'rm -rf "$draft"' EXIT
    trap 'exit 130' HUP INT TERM
    fetch_uv || fail 1 "Cannot fetch uv." \
        "Check the network, name a mirror with --index-url, or install uv yourself. Then run this again."
    mv "$draft/bin/uv" "$uv"
}

fetch_uv() {
    if has python3 && fetch_uv_with_pip python3 2>/dev/null; then
        return
    elif has python3 && [ -n "$index" ]; then
        fetch_uv_without_pip
    elif has python3 && python3 -I -m venv "$draft/pip" >/dev/null 2>&1; then
        fetch_uv_with_pip "$draft/pip/bin/python"
    else
        fetch_uv_from_its_makers
    fi
}

fetch_uv_from_its_makers() {
    installer=https://astral.sh/uv/$uv_version/install.sh
    if has curl; then
        curl -fsSL "$installer" -o "$draft/install.sh"
    elif has wget; then
        wget -q -O "$draft/install.sh" "$installer"
    else
        fail 1 "This needs uv, pip, curl or wget." "Install one of them, or name an index with --index-url."
    fi && UV_UNMANAGED_INSTALL=$draft/bin sh "$draft/install.sh" >&2
}

fetch_uv_with_pip() (
    [ -z "$index" ] || export PIP_INDEX_URL="$index"
    "$1" -I -m pip install --quiet --no-input --no-cache-dir --retries 1 --only-binary :all: --target "$draft" \
        "uv==$uv_version"
)

# Debian's and Ubuntu's python3 come without pip. This runs on Python 3.6 too.
fetch_uv_without_pip() {
    INDEX=$index python3 -I - "$draft/bin" "$uv_version" <<'PYTHON'
import base64, hashlib, html, io, os, platform, re, sys, zipfile
from urllib.parse import unquote, urljoin, urlsplit
from urllib.request import Request, urlopen

index = urlsplit(os.environ["INDEX"].rstrip("/") + "/uv/")
login, _, host = index.netloc.rpartition("@")


def fetch(url):
    request = Request(url)
    if login and urlsplit(url).netloc == host:
        request.add_unredirected_header("Authorization", b"Basic " + base64.b64encode(unquote(login).encode()))
    with urlopen(request, timeout=30) as reply:
        return reply.geturl(), reply.read()


try:
    page_url, page = fetch(index._replace(netloc=host).geturl() + "index.html" * (index.scheme == "file"))
    pattern = r'href="([^"]*?uv-%s-[^"/]*manylinux[^"/]*%s[^"/]*\.whl[^"]*)"' % (sys.argv[2], platform.machine())
    link = re.search(pattern, page.decode())
    if not link:
        sys.exit("The index has no uv %s for this machine." % sys.argv[2])
    url, _, sha256 = urljoin(page_url, html.unescape(link.group(1))).partition("#sha256=")
    content = fetch(url)[1]
    if sha256 not in ("", hashlib.sha256(content).hexdigest()):
        sys.exit("uv's wheel does not have the hash that the index gives.")
    wheel = zipfile.ZipFile(io.BytesIO(content))
    os.makedirs(sys.argv[1], exist_ok=True)
    with open(os.path.join(sys.argv[1], "uv"), "wb") as program:
        program.write(wheel.read(next(name for name in wheel.namelist() if name.endswith("/scripts/uv"))))
    os.chmod(program.name, 0o755)
except Exception as error:
    sys.exit(str(error))
PYTHON
}

# A subshell, so that setup sees the user's own folder and variables. Prints the folder of the command.
install_rocmenv() (
    find_index "$@"
    find_uv
    say "Installing rocmenv"
    cd "$folder"
    "$uv" tool install --quiet --force --no-cache --compile-bytecode --python '>=3.10' "$requirement" >&2 ||
        fail 1 "Cannot install rocmenv." "uv's message is above. It needs PyPI or --index-url, and git for a git URL."
    readlink -f -- "$(NO_COLOR=1 "$uv" tool dir --bin)"
)

main() {
    [ "$(uname -s)" = Linux ] || fail 1 "rocmenv runs on Linux." "On Windows, run this inside WSL2."
    [ -n "${HOME:-}" ] || fail 2 "HOME is not set." "Set it to a folder that you can write to."
    find_source
    bin=$(install_rocmenv "$@" </dev/null)
    status=0
    if [ $# -gt 0 ]; then
        "$bin/rocmenv" setup "$@" || status=$?
    else
        say "rocmenv is installed. Next: rocmenv setup APPLICATION"
    fi
    if [ "$(readlink -f -- "$(command -v rocmenv || true)")" != "$(readlink -f -- "$bin/rocmenv")" ]; then
        quoted=$(printf '%s\n' "$bin" | sed "s/'/'\\\\''/g")
        say "" "rocmenv is not on your PATH yet. Run this, and add it to your shell's profile:" \
            "  export PATH='$quoted':\"\$PATH\""
    fi
    exit "$status"
}

main "$@"
}
