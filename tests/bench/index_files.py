"""What an index of the bench can list: a made-up package, or a file on disk."""

import hashlib
import io
import zipfile
from email.parser import BytesHeaderParser
from functools import cached_property

from packaging.utils import parse_sdist_filename, parse_wheel_filename


def name_and_version(filename):
    return (parse_wheel_filename if filename.endswith(".whl") else parse_sdist_filename)(filename)[:2]


class Listed:
    """Subclasses give `filename` and `open()`."""

    yanked = False
    requires_python = uploaded = ""

    @property
    def version(self):
        return name_and_version(self.filename)[1]

    @cached_property
    def size(self):
        with self.open() as file:
            return file.seek(0, io.SEEK_END)

    @cached_property
    def sha256(self):
        digest = hashlib.sha256()
        with self.open() as file:
            while block := file.read(1 << 20):
                digest.update(block)
        return digest.hexdigest()

    def metadata(self):
        with self.open() as file, zipfile.ZipFile(file) as wheel:
            path = next(p for p in wheel.namelist() if p.endswith(".dist-info/METADATA") and p.count("/") == 1)
            return wheel.read(path)


class Generated(Listed):
    """Built when first asked for. With `sdist`, the options of `Package.sdist`, it is one."""

    def __init__(self, package, sdist=None):
        self.package, self._sdist = package, sdist
        self.filename = package.wheel_name if sdist is None else f"{package.stem}.tar.gz"
        self.requires_python = package.requires_python

    @cached_property
    def _content(self):
        return self.package.wheel() if self._sdist is None else self.package.sdist(**self._sdist)

    def open(self):
        return io.BytesIO(self._content)


class OnDisk(Listed):
    def __init__(self, path):
        self.path, self.filename = path, path.name
        if path.suffix == ".whl" and zipfile.is_zipfile(path):
            self.requires_python = BytesHeaderParser().parsebytes(self.metadata()).get("Requires-Python", "")

    def open(self):
        return self.path.open("rb")
