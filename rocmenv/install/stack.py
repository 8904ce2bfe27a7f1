"""Finds a stack's files on its own index. uv never sees that index, so it cannot take anything else from it."""

import contextlib
import re
import threading
import zipfile
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path, PurePosixPath

from msgspec.structs import replace
from packaging.metadata import RawMetadata, parse_email
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

from rocmenv.base import cache
from rocmenv.base.errors import NotOnIndexError, RocmenvError
from rocmenv.base.files import replace_file, scratch_folder
from rocmenv.base.platform import PLATFORM
from rocmenv.base.requirements import parse_requirements, version_matches
from rocmenv.catalog.rules import Rules
from rocmenv.catalog.stacks import COMPANIONS, Stack
from rocmenv.indexes.client import IndexClient
from rocmenv.indexes.download import download
from rocmenv.indexes.http import with_retries
from rocmenv.indexes.metadata import MetadataUnavailableError
from rocmenv.indexes.pages import IndexFile
from rocmenv.indexes.wheel_cache import StackFile, adopted_file
from rocmenv.install.lockfile import cached_file
from rocmenv.install.resolution import TargetPython, bans
from rocmenv.uv.failures import UnsolvableError
from rocmenv.uv.runner import write_lines

_MAX_VERSIONS_TRIED = 8


class StackIndex:
    def __init__(self, client: IndexClient, rules: Rules, target: TargetPython, *, refresh: bool = False) -> None:
        """With `refresh`, the index is asked again even where an earlier answer's wheels are all at hand."""
        self._refresh = refresh
        self._client, self._rules, self._target = client, rules, target
        self._stack, self._python = target.candidate.stack, target.candidate.python
        self._url = client.config.mirrored(self._stack.index)
        self._adopted = {package.name: adopted_file(package) for package in self._stack.adopted}
        self._index_of: dict[str, str] = {}
        self._already_read: dict[str, tuple[StackFile, RawMetadata]] = {}
        self._reading: dict[str, threading.Lock] = {}

    def owns(self, name: str) -> bool:
        """Whether only the stack's index may serve this package."""
        return self._rules.is_family(name) or (name in self._rules.triton_names and bool(self._stack.triton))

    def serves(self, text: str, index: str = "") -> bool:
        """Whether an index has this requirement. From now on, `index` takes the stack's place for that package."""
        need = self._requirement(text)
        if need.name in self._adopted:
            return True
        self._index_of[need.name] = self._client.config.mirrored(index) if index else self._url
        try:
            return bool(self._index_of[need.name] and self._pick(need))
        except NotOnIndexError:
            return False

    def archive(self, name: str, version: str, url: str) -> StackFile | None:
        """A zip of other builds of the ordinary index's wheels, whose metadata serves. None if it is absent."""
        ordinary = (it for it in self._client.ordinary_files(name) if it.version == version and it.is_wheel)
        twin = next((it for it in ordinary if PLATFORM.supports(it.wheel_tags, self._python)), None)
        url = self._client.transport.remember_credentials(self._client.config.mirrored(url))
        file = cached_file(name, IndexFile(filename=url.rpartition("/")[2], url=url, version=version))
        size = file.download_path.stat().st_size if file.download_path.exists() else self._size_at(url)
        if twin is None or size is None:
            return None
        return self._with_requires(replace(file, size=size), self._client.metadata(twin), set(), set())

    def _size_at(self, url: str) -> int | None:
        def ask() -> int | None:
            with self._client.transport.open(url, stop=1, expect=(403, 404)) as reply:
                return reply.total if reply.status < 300 else None

        return with_retries(ask)

    def files(self, wanted: Sequence[str]) -> tuple[tuple[StackFile, ...], tuple[StackFile, ...]]:
        """Torch, `wanted` and all that they need from this index; and then the companions that nothing asked for."""
        if self._adopted:
            lacking = self._closure([need for need in map(self._requirement, wanted) if need.name not in self._adopted])
            return (*self._adopted.values(), *(file for file in lacking if file.name not in self._adopted)), ()
        key = repr((self._url, self._stack, self._python, self._target.candidate.kernel_targets, sorted(wanted)))
        entry = cache.entry_path("stacks", key)
        known = cache.load(entry, tuple[tuple[StackFile, ...], tuple[StackFile, ...]])
        if known and not self._refresh and all(file.wheel.exists() for file in known[0]):
            return known
        roots = list(map(self._requirement, [*self._stack.root_requirements(), *wanted]))
        with ThreadPoolExecutor(16) as pool:
            self._look_ahead(pool)
            files = self._with_vision(roots)
        found = files, self._spare_companions({file.name for file in files})
        cache.store(entry, found)
        return found

    def _look_ahead(self, pool: ThreadPoolExecutor) -> None:
        """Start to read what torch will probably ask for, which would take several round trips for each level.

        Only the metadata decides, so a guess that is wrong or fails is never looked at.
        """
        stack, targets = self._stack, self._target.candidate.kernel_targets
        if not (stack.has_torch and self._choices(self._requirement("torch"))):
            return
        if stack.layout == "per-gpu":
            parts = ("core", "libraries", *(f"device-{target}" for target in targets))
            for name in ("rocm", *(f"rocm-sdk-{part}" for part in parts)):
                pool.submit(self._pick, Requirement(f"{name}=={stack.rocm}"))
        for name in filter(None, (stack.triton, *stack.companions)):
            pool.submit(self._choices, Requirement(name))

    def _with_vision(self, roots: list[Requirement]) -> tuple[StackFile, ...]:
        # A later `pip install torchvision` could not know to add this GPU's kernels.
        if self._stack.has_torch and self._stack.layout == "per-gpu":
            try:
                return self._closure([*roots, self._requirement("torchvision")])
            except NotOnIndexError:
                pass
        return self._closure(roots)

    def _spare_companions(self, bound: set[str]) -> tuple[StackFile, ...]:
        names = [name for name in COMPANIONS if name not in bound and name in self._stack.companions]
        choices = ((name, self._choices(self._requirement(name))) for name in names)
        return tuple(
            StackFile(name=name, version=file.version, filename=file.filename, url=file.url, sha256=file.sha256)
            for name, files in choices
            for file in files[:1]
        )

    def _requirement(self, text: str) -> Requirement:
        """Parse a requirement, and add the stack's version and this GPU's extras to it."""
        root, stack = Requirement(text), self._stack
        root.name = name = canonicalize_name(root.name)
        if version := stack.versions.get(name):
            root.specifier &= f"=={version}+{stack.local}" if stack.local else f"=={version}"
        if stack.layout == "per-gpu" and name in ("torch", "torchvision"):
            root.extras = {f"device-{target}" for target in self._target.candidate.kernel_targets}
        return root

    def _closure(self, roots: list[Requirement]) -> tuple[StackFile, ...]:
        """The files of `roots`, and of all that they need from this index."""
        own = {root.name for root in roots}
        # Torch's own pins decide which Triton and which ROCm it is.
        late = [root for root in roots if self.owns(root.name) and root.name not in ("torch", *COMPANIONS)]
        bound: dict[str, tuple[StackFile, RawMetadata]] = {}
        extras: dict[str, set[str]] = {}
        with ThreadPoolExecutor(8) as pool:
            for level in ([root for root in roots if root not in late], late):
                while level:
                    new = {need.name: need for need in reversed(level) if need.name not in bound}
                    bound |= dict(zip(new, pool.map(self._pick, new.values()), strict=True))
                    level = [need for asked in level for need in self._follow(asked, *bound[asked.name], extras, own)]
        return tuple(self._with_requires(*bound[name], extras[name], own) for name in sorted(bound))

    def _follow(
        self, asked: Requirement, file: StackFile, metadata: RawMetadata, extras: dict[str, set[str]], own: set[str]
    ) -> list[Requirement]:
        """The further requirements that `asked` brings. Its extras are added to `extras`, those already followed."""
        if not version_matches(file.version, str(asked.specifier)):
            summary = f"{asked} is required, but {self._stack.name} comes with {file.name} {file.version}."
            raise UnsolvableError("unsolvable", summary, "Choose another stack with --torch or --rocm.")
        if asked.name in extras and asked.extras <= extras[asked.name]:
            return []
        extras.setdefault(asked.name, set()).update(asked.extras)
        needs = [need for need in _needs(metadata) if self.owns(need.name) or need.name in own]
        plain = [need for need in needs if PLATFORM.applies(need, self._python)]
        for device in (extra for extra in asked.extras if extra.startswith("device-") and file.name not in COMPANIONS):
            if not any(need not in plain and PLATFORM.applies(need, self._python, [device]) for need in needs):
                raise self._missing(f"{file.name} {file.version} with kernels for {device.removeprefix('device-')}")
        active = [need for need in needs if PLATFORM.applies(need, self._python, extras[asked.name])]
        tritons = self._rules.triton_names
        return [need for need in active if file.name == "torch" or need.name not in tritons or not self._stack.triton]

    def _with_requires(self, file: StackFile, metadata: RawMetadata, extras: set[str], own: set[str]) -> StackFile:
        """The file with the requirements that the ordinary index serves."""
        ordinary = [need for need in _needs(metadata) if not self.owns(need.name) and need.name not in own]
        for need in ordinary:
            if PLATFORM.applies(need, self._python, extras):
                need.marker = None
        return replace(file, requires=tuple(map(str, ordinary)))

    def _pick(self, need: Requirement) -> tuple[StackFile, RawMetadata]:
        for file in self._choices(need)[:_MAX_VERSIONS_TRIED]:
            with self._reading.setdefault(file.url, threading.Lock()):
                if file.url not in self._already_read:
                    self._already_read[file.url] = self._read(need.name, file)
            if self._suits_torch(self._already_read[file.url][1]):
                return self._already_read[file.url]
        raise self._missing(f"{need.name}{need.specifier} for Python {self._python}")

    def _read(self, name: str, found: IndexFile) -> tuple[StackFile, RawMetadata]:
        """Read a file's metadata: from the index where it can, and else by downloading the file."""
        file = cached_file(name, found)
        metadata = None
        if found.is_wheel and not file.download_path.exists():
            with contextlib.suppress(MetadataUnavailableError):
                metadata = self._client.metadata(found)
        if metadata is None:
            download(self._client, file.url, file.download_path, sha256=file.sha256, reporter=self._target.uv.reporter)
            file = built_as_wheel(file, self._rules, self._target)
            metadata = _wheel_metadata(file.wheel)
        size = file.download_path.stat().st_size if file.download_path.exists() else self._client.size(found)
        return replace(file, size=size, requires_python=metadata.get("requires_python", "")), metadata

    def _choices(self, need: Requirement) -> list[IndexFile]:
        """The files that meet a requirement, best first: one index can hold the same release for several ROCms."""
        url = self._index_of.get(need.name, self._url)
        if not url and self._adopted:
            summary = f"{need.name} must match torch {self._stack.name}, and rocmenv knows of no index for that build."
            hint = "Install it from where torch came, with uv and without activating the venv. Then adopt it anew."
            raise RocmenvError("not-on-index", summary, hint)
        if not url:
            raise UnsolvableError("unsolvable", f"{need.name} is required, but this environment has no ROCm stack.")
        files = self._client.files(url, need.name)
        usable = (it for it in files if not it.is_wheel or PLATFORM.supports(it.wheel_tags, self._python))
        suitable = [file for file in usable if version_matches(file.version, str(need.specifier))]
        if need.name in COMPANIONS or (need.name in self._index_of and _is_built_per_rocm(suitable)):
            suitable = [file for file in suitable if file.version.partition("+")[2] == self._stack.local]
        return sorted(
            suitable,
            key=lambda f: (not f.yanked, _is_of_stack(f.version, self._stack), Version(f.version), f.is_wheel),
            reverse=True,
        )

    def _suits_torch(self, metadata: RawMetadata) -> bool:
        pins = (need for need in _needs(metadata) if need.name == "torch" and PLATFORM.applies(need, self._python))
        torch = self._stack.name.removesuffix("+")
        return not self._stack.has_torch or all(version_matches(torch, str(pin.specifier)) for pin in pins)

    def _missing(self, what: str) -> NotOnIndexError:
        return NotOnIndexError("not-on-index", f"{self._url} has no {what}.", "Try another --rocm or --torch.")


def _is_of_stack(version: str, stack: Stack) -> bool:
    """Whether a version is of that stack's ROCm. Torch's family says so in its local part, and ROCm in its own."""
    return version.endswith(stack.local) or f"{version}.".startswith(f"{stack.rocm}.")


def _is_built_per_rocm(files: Sequence[IndexFile]) -> bool:
    """Whether each file is for one release of ROCm in full, as on AMD's indexes."""
    return all(re.search(r"\+rocm\d+\.\d+\.\d+$", file.version) for file in files)


def _needs(metadata: RawMetadata) -> Iterable[Requirement]:
    return parse_requirements(metadata.get("requires_dist", ()))


def built_as_wheel(file: StackFile, rules: Rules, target: TargetPython) -> StackFile:
    """Build a downloaded sdist into a wheel, or take one out of a zip of wheels, once. A wheel stays as it is."""
    if file.filename.endswith(".whl"):
        return file
    if file.filename.endswith(".zip"):
        return _unzipped(file, target.candidate.python)
    folder = file.download_path.parent / "-".join(("for", *target.candidate.kernel_targets[:1]))
    if not any(folder.glob("*.whl")):
        with scratch_folder() as scratch:
            banned = write_lines(scratch / "bans.txt", bans(sorted(rules.kept_from_builds)))
            options: list[str | Path] = ["--python", target.interpreter, "-b", banned, "-o", scratch / "out"]
            command: list[str | Path] = ["build", "--wheel", *options, file.download_path]
            target.uv.run(command, env=target.build_variables, doing=f"building {file.filename}")
            folder.mkdir(exist_ok=True)
            for wheel in scratch.glob("out/*.whl"):
                wheel.replace(folder / wheel.name)
    return replace(file, built=f"{folder.name}/{min(folder.glob('*.whl')).name}")


def _unzipped(file: StackFile, python: str) -> StackFile:
    with zipfile.ZipFile(file.download_path) as archive:
        for member in archive.namelist():
            wheel = IndexFile(filename=PurePosixPath(member).name, url="", version=file.version)
            is_ours = wheel.filename.startswith(f"{file.name.replace('-', '_')}-{file.version}-") and wheel.is_wheel
            if is_ours and PLATFORM.supports(wheel.wheel_tags, python):
                file = replace(file, built=wheel.filename)
                if not file.wheel.exists():
                    replace_file(file.wheel, archive.read(member))
                return file
    summary = f"{file.url} holds no wheel of {file.name} {file.version} for Python {python}."
    raise RocmenvError("no-wheel", summary, "Choose another Python with --python.")


def _wheel_metadata(wheel: Path) -> RawMetadata:
    with zipfile.ZipFile(wheel) as archive:
        member = min((name for name in archive.namelist() if name.endswith(".dist-info/METADATA")), key=len)
        return parse_email(archive.read(member))[0]
