"""Every index of the catalog, and a PyPI, on one loopback port. docs/development.md shows how to use it."""

import html
import json
import shutil
import tempfile
import threading
from collections import defaultdict
from functools import cache, cached_property
from pathlib import Path
from urllib.parse import quote, urlsplit

from packaging.utils import canonicalize_name

from rocmenv.base.errors import RocmenvError
from rocmenv.catalog.catalog import Catalog
from rocmenv.catalog.load import SHIPPED_FOR
from rocmenv.config.config import IndexConfig
from tests.bench import index_frameworks, index_pypi, index_stacks
from tests.bench.index_files import Generated, OnDisk, name_and_version
from tests.bench.index_server import Answer, Request, Server
from tests.bench.index_upstream import Forwarded, forwarded
from tests.bench.wheels import Package, make_sdist, make_wheel

__all__ = ["BenchIndex", "Request", "make_sdist", "make_wheel"]

_PYPI = "/pypi/simple"
_JSON = "application/vnd.pypi.simple.v1+json"


@cache
def shipped_stacks(system="linux"):
    return Catalog(SHIPPED_FOR[system]).stacks


class BenchIndex(Server):
    """`https://HOST/PATH` of the catalog is served at `/HOST/PATH`. Use it as a context manager.

    With `real_pypi`, its PyPI passes on the real one's packages in place of small copies.
    Its stacks are those of `system`. Methods that take a stack take a `Stack` or its name.
    """

    def __init__(self, *, real_pypi=False, stacks=None, pep658=True, system="linux", **options):
        super().__init__(**options)
        self.real_pypi, self.pep658, self.system = real_pypi, pep658, system
        self.stacks = list(shipped_stacks(system) if stacks is None else stacks)
        self._generated, self._published, self._removed = {}, defaultdict(dict), set()
        self._linked = {}
        self._generating = threading.Lock()

    def __exit__(self, *error):
        super().__exit__(*error)
        if "folder" in vars(self):
            shutil.rmtree(self.folder, ignore_errors=True)

    @cached_property
    def folder(self):
        """Scratch space that lasts as long as the server."""
        return Path(tempfile.mkdtemp(prefix="bench-index-"))

    # Where it is.

    @property
    def url(self):
        login = "{}:{}@".format(*(quote(part, safe="") for part in self.auth)) if self.auth else ""
        return f"http://{login}{self.address}"

    @property
    def pypi_url(self):
        return self.url + _PYPI

    def index_url(self, stack):
        return self.url + self._root(stack)

    @property
    def mirrors(self):
        urls = (url for stack in (*shipped_stacks(), *self.stacks) for url in (stack.index, stack.nightly_index))
        hosts = dict.fromkeys(urlsplit(url).netloc for url in urls if url)
        roots = (*(f"/{host}" for host in hosts), *index_frameworks.MIRRORED)
        return tuple((f"https:/{root}", self.url + root) for root in roots)

    def environ(self):
        """The variables that send rocmenv here."""
        return {"ROCMENV_INDEX_URL": self.pypi_url, "ROCMENV_MIRROR": " ".join(map("=".join, self.mirrors))}

    def sources(self):
        return IndexConfig(index_url=self.pypi_url, mirrors=self.mirrors)

    # What it holds.

    def stack(self, stack):
        return {known.name: known for known in self.stacks}[stack] if isinstance(stack, str) else stack

    def add(self, name, version="1.0", requires=(), *, stack=None, yanked=False, uploaded="", **fields):
        """A made-up wheel, on PyPI or on a stack's index. `uploaded` is a day; `fields` are `wheels.Package`'s."""
        package = Package(name, version, requires, **fields)
        file = OnDisk(package.save(self.folder)) if package.padding else Generated(package)
        file.uploaded = uploaded and f"{uploaded}T12:00:00Z"
        return self._list(file, stack, yanked)

    def add_sdist(self, name, version="1.0", requires=(), *, stack=None, **options):
        """`options` are those of `make_sdist`."""
        return self.publish(make_sdist(self.folder, name, version, requires, **options), stack)

    def publish(self, path, stack=None):
        """Serve a file as it is. On a stack's index it replaces the generated wheel of that version and Python."""
        return self._list(OnDisk(Path(path)), stack, yanked=False)

    def remove(self, name, stack=None):
        """Take a project off PyPI, or off a stack's index."""
        self._removed.add((self._root(stack), canonicalize_name(name)))

    def link(self, name, stack, to):
        """On the index of `stack`, a project's page links to the files on the index of the stack `to`."""
        self._linked[self._root(stack), canonicalize_name(name)] = self._root(to)

    def add_stack(self, stack):
        """One that the catalog lacks, such as a nightly: make it with `msgspec.structs.replace`."""
        self.stacks.append(stack)
        self._generated.clear()

    def remove_stack(self, stack):
        self.stacks.remove(self.stack(stack))
        self._generated.clear()

    def pad(self, stack, python, gfx="", scale=1.0):
        """Give a stack's wheels for one Python and one GPU the size that the catalog states, times `scale`."""
        for package in index_stacks.padded(self.stack(stack), python, gfx, scale):
            file = self.publish(package.save(self.folder), stack)
            file.sha256  # noqa: B018  # hashed now, not while a benchmark's clock runs

    # What was fetched.

    def downloads(self):
        """The requests that were sent some part of a wheel or an sdist."""
        return [request for request in self.requests if request.filename and request.sent]

    def cuda_downloads(self):
        """Names of the CUDA builds of which any byte was sent. Pages and metadata files do not count."""
        names = {request.filename for request in self.downloads() if request.path.startswith(_PYPI)}
        return sorted(name for name in names if index_pypi.is_cuda(name_and_version(name)[0]))

    def rocm_downloads(self):
        return sorted({request.filename for request in self.downloads() if not request.path.startswith(_PYPI)})

    def bytes_sent(self):
        return sum(request.sent for request in self.requests)

    # Serving.

    def answer(self, request):
        root, _, last = request.path.rstrip("/").rpartition("/")
        if archive := index_frameworks.release_zip(request.path):
            return Answer.of(archive, "application/octet-stream")
        try:
            if request.filename or last.endswith(".whl.metadata"):
                found = self._file(root, last)
            else:
                found = self._page(root, last, request)
        except RocmenvError as error:
            return Answer(502, Answer.of(error.summary.encode()).body)
        return found or Answer(404 if root == _PYPI else 403)

    def _root(self, stack):
        return _PYPI if stack is None else self.stack(stack).index.removeprefix("https:/")

    def _list(self, file, stack, yanked):
        file.yanked = yanked
        self._published[self._root(stack), name_and_version(file.filename)[0]][file.filename] = file
        return file

    def _files(self, root, name):
        if (root, name) in self._removed:
            return {}
        published = self._published.get((root, name), {})
        if not published:
            return self._ordinary(root, name)
        if root == _PYPI:  # hides any other package of that name
            return published
        replaced = {_release_and_python(filename) for filename in published}
        ordinary = self._ordinary(root, name)
        return {key: file for key, file in ordinary.items() if _release_and_python(key) not in replaced} | published

    def _ordinary(self, root, name):
        with self._generating:
            if root not in self._generated:
                self._generated[root] = defaultdict(dict)
                for name_of_file, file in self._generate(root):
                    self._generated[root][name_of_file][file.filename] = file
            projects = self._generated[root]
        if root == _PYPI and name not in projects and (self.real_pypi or name in index_pypi.REAL):
            return forwarded(name, self.system)
        return forwarded(name) if projects and name == "setuptools" else projects.get(name, {})

    def _generate(self, root):
        if root == _PYPI:
            copies = [] if self.real_pypi else index_pypi.imitations(shipped_stacks(), self.system)
            files = [*index_pypi.inventions(), *copies, *([] if self.real_pypi else index_frameworks.imitations())]
        else:
            files = [file for stack in self.stacks if self._root(stack) == root for file in _stack_files(stack)]
            files += index_frameworks.files_at(root, self.real_pypi)
        return ((canonicalize_name(file.package.name), file) for file in files)

    def _is_amds(self, root):
        """AMD's indexes publish neither hashes nor metadata files."""
        return any(stack.layout == "per-gpu" and self._root(stack) == root for stack in self.stacks)

    def _file(self, root, last):
        filename = last.removesuffix(".metadata")
        try:
            file = self._files(root, name_and_version(filename)[0])[filename]
        except (KeyError, ValueError):
            return None
        if filename != last:
            return Answer.of(file.metadata(), "text/plain") if self.pep658 and not self._is_amds(root) else None
        headers = {"Content-Type": "application/octet-stream", "ETag": f'"{file.sha256[:16]}"'}
        if root == _PYPI:
            headers["Cache-Control"] = "max-age=365000000, immutable, public"
        return Answer(200, file.open(), headers)

    def _page(self, root, name, request):
        home = self._linked.get((root, canonicalize_name(name)), root)
        files, plain = self._files(home, canonicalize_name(name)).values(), self._is_amds(root)
        links = [
            _link(file, ".." if home == root else f"https:/{home}", hashed=not plain, pep658=self.pep658 and not plain)
            for file in files
        ]
        if not links:
            return None
        if root == _PYPI and _JSON in request.headers.get("accept", ""):
            page = Answer.of(json.dumps({"meta": {"api-version": "1.0"}, "name": name, "files": links}).encode(), _JSON)
        else:
            page = Answer.of(
                "\n".join(["<!DOCTYPE html><html><body>", *map(_anchor, links), "</body></html>"]).encode()
            )
        if self.real_pypi and root == _PYPI and isinstance(next(iter(files)), Forwarded):
            page.headers["Cache-Control"] = "max-age=600, public"  # as the real one says
        return page


def _stack_files(stack):
    for python in (*stack.pythons, *stack.free_threaded):
        yield from map(Generated, index_stacks.wheels_of(stack, python))
    for package in index_stacks.sdk_of(stack):
        yield Generated(package, sdist={} if package.name == "rocm" else None)
    for name, version in index_stacks.MIRRORED.items():
        yield Generated(Package(name, version))


def _release_and_python(filename):
    return filename.rpartition("-")[0] if filename.endswith(".whl") else filename


def _link(file, folder, hashed, pep658):
    size = file.listed_size if isinstance(file, Forwarded) else hashed and file.size
    return {
        "filename": file.filename,
        "url": f"{folder}/{quote(file.filename)}",
        "hashes": {"sha256": file.sha256} if hashed and file.sha256 else {},
        "requires-python": file.requires_python or None,
        "core-metadata": pep658 and file.filename.endswith(".whl"),
        "yanked": file.yanked,
    } | {key: value for key, value in (("size", size), ("upload-time", file.uploaded)) if value}


def _anchor(link):
    attributes = f'href="{link["url"]}{"".join(f"#{name}={digest}" for name, digest in link["hashes"].items())}"'
    attributes += f' data-requires-python="{html.escape(link["requires-python"])}"' if link["requires-python"] else ""
    attributes += ' data-core-metadata="true"' * link["core-metadata"] + ' data-yanked=""' * link["yanked"]
    return f"<a {attributes}>{link['filename']}</a><br/>"
