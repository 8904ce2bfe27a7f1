"""Written by rocmenv. Runs when this environment's Python starts, and sets its variables. Those already set win.

It runs on Python 3.8 and later, and imports nothing slow. Its copy in a venv stands alone: there, the text of
`kfd_nodes` takes the place of that import.
"""

import os
import stat
import sys

from rocmenv.host.kfd_nodes import is_gpu, read_nodes, target_of, uuid_of

TYPE_CHECKING = False  # importing `typing` would slow every start
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec

_ROCR, _HIP, _CUDA, _ORDINAL = _MASKS = (
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "CUDA_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
)
# One setting: torch reads the first of these that is set (c10/cuda/CUDAAllocatorConfig.h).
_ALLOCATOR = ("PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF", "PYTORCH_ALLOC_CONF")
_SCHEDULERS = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID")
_CACHES = {
    "MIOPEN_USER_DB_PATH": "miopen-db",
    "MIOPEN_CUSTOM_CACHE_DIR": "miopen",
    "TRITON_CACHE_DIR": "triton",
}
_started: "set[str]" = set()


class Settings:
    def __init__(
        self,
        venv: str,
        site: str,
        targets: "tuple[str, ...]",
        pci_ids: "dict[int, str]",
        override: str,
        env: "dict[str, str]",
        wsl_env: "dict[str, str]",
        guard: "dict[str, str]",
        node_caches: bool,
    ) -> None:
        self.venv = venv
        self.site = site
        self.targets = targets
        self.pci_ids = pci_ids
        self.override = override
        self.env = env
        self.wsl_env = wsl_env
        self.guard = guard
        self.node_caches = node_caches


def start(settings: Settings) -> None:
    if settings.venv not in _started:  # a venv's Python reads each .pth file twice
        _started.add(settings.venv)
        hold(settings.venv)
        sys.meta_path.insert(0, ReplacedPackages(settings.venv, settings.site))
        if settings.guard:
            sys.meta_path.insert(0, UsersConstraints())
    before = dict(os.environ)
    after = with_variables(settings, before)
    os.environ.update(after.items() - before.items())
    for name in before.keys() - after.keys():
        del os.environ[name]


def hold(venv: str) -> int:
    """Marks this venv as in use while the process runs. Gives the descriptor, or -1 if the file system cannot."""
    try:
        if sys.platform == "win32":  # as in base/windows.py
            return os.open(os.path.join(venv, ".lock"), os.O_RDONLY | os.O_CREAT)
        import fcntl  # noqa: PLC0415

        descriptor = os.open(venv, os.O_RDONLY)
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError:
        return -1
    return descriptor


class ReplacedPackages:
    """Lets a process go on with the version of a package that it imported before rocmenv replaced it.

    The old files are in a record of the store. A package is known again by the inode of its `__init__.py`.
    """

    def __init__(self, venv: str, site: str) -> None:
        self._venv, self._site = venv, site
        self._imported: dict[str, int] = {}
        self._told: set[str] = set()

    def find_spec(self, name: str, path: "Sequence[str] | None" = None, target: object = None) -> "ModuleSpec | None":
        top = name.partition(".")[0]
        now = _inode(self._site, top)
        if path is None:
            if top not in sys.modules:  # else it is only looked up, or reloaded
                self._imported[top] = now
            return None
        then = self._imported.get(top)
        old = self._old_site(top, then) if then and then != now else ""
        if not old:
            return None
        if top not in self._told:
            self._told.add(top)
            sys.stderr.write(f"warning: rocmenv has replaced {top}. This process keeps the old one until it ends.\n")
        from importlib.machinery import PathFinder  # noqa: PLC0415

        spec = PathFinder.find_spec(name, [old + part[len(self._site) :] for part in path if self._site in part])
        if spec is None and any(self._site in part for part in path) and PathFinder.find_spec(name, path):
            raise ModuleNotFoundError(f"Only the new {top} has {name}. Start this process again.", name=name)
        return spec

    def _old_site(self, top: str, inode: int) -> str:
        home, name = os.path.split(self._venv)
        stores = (os.path.join(folder, ".rocmenv", name) for folder in (home, self._venv))
        records = (os.path.join(store, one) for store in stores if os.path.isdir(store) for one in os.listdir(store))
        sites = (os.path.join(record, "files") + self._site[len(self._venv) :] for record in records)
        return next((site for site in sites if _inode(site, top) == inode), "")


def _inode(site: str, package: str) -> int:
    try:
        return os.stat(os.path.join(site, package, "__init__.py")).st_ino
    except (OSError, ValueError):
        return 0


class UsersConstraints:
    """Adds the constraints of the user's pip.conf to the guard's variables, which would otherwise hide them.

    It is a finder only to learn that pip starts, so no other program pays for reading those files.
    """

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name != "pip._internal":
            return
        for variable, key in (("PIP_CONSTRAINT", "constraint"), ("PIP_BUILD_CONSTRAINT", "build-constraint")):
            value = os.environ.get(variable, "")
            if value and not _without_guards(value):  # the user's own variable wins over the files, as in pip
                os.environ[variable] = " ".join([*_pip_setting(key), value])


def _without_guards(value: str) -> "list[str]":
    return [word for word in value.split() if "/rocmenv-guard/" not in word]


def _pip_setting(key: str) -> "list[str]":
    """What pip's files would give this command without the guard (pip/_internal/configuration.py)."""
    import configparser  # noqa: PLC0415

    by_section = {}
    for file in _pip_files():
        parser = configparser.RawConfigParser()
        try:
            parser.read(file)
        except (configparser.Error, UnicodeError):  # pip reports it
            continue
        for section in parser.sections():
            for name, value in parser.items(section):
                if name.replace("_", "-").lstrip("-") == key and (_without_guards(value) or not value):
                    by_section[section] = _without_guards(value)
    command = next((word for word in sys.argv[1:] if word in ("install", "download", "wheel", "lock")), "")
    return by_section.get(command) or by_section.get("global", [])


def _pip_files() -> "list[str]":
    """Each wins over those before it."""
    named = os.environ.get("PIP_CONFIG_FILE", "")
    if named == os.devnull:
        return []
    if sys.platform == "win32":
        system = [os.path.expandvars("%ProgramData%/pip")]
        user = [] if os.path.exists(named) else [os.path.expanduser("~/pip"), os.path.expandvars("%AppData%/pip")]
        return [*(f"{folder}/pip.ini" for folder in (*system, *user, sys.prefix)), named]
    system = [f"{folder}/pip" for folder in (os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(os.pathsep)]
    user = [] if os.path.exists(named) else ["~/.pip", (os.environ.get("XDG_CONFIG_HOME") or "~/.config") + "/pip"]
    return [*(os.path.expanduser(f"{folder}/pip.conf") for folder in (*system, "/etc", *user, sys.prefix)), named]


def with_variables(settings: Settings, environ: "dict[str, str]") -> "dict[str, str]":
    """`environ` as a program in this environment should have it, on this machine."""
    wanted = {**gpu_variables(settings, environ), **settings.env}
    if settings.node_caches or any(name in environ for name in _SCHEDULERS):
        wanted = {**_node_caches(environ), **wanted}
    result = {**wanted, **environ, **_allocator_options(settings.env, environ)}
    for name, url in settings.guard.items():
        # Another environment's guard would contradict this one.
        result[name] = " ".join([*_without_guards(environ.get(name, "")), url])
    return _for_ray(result) if _ROCR in result and os.path.isdir(f"{settings.site}/ray") else result


def _allocator_options(defaults: "dict[str, str]", environ: "dict[str, str]") -> "dict[str, str]":
    """The user's options, then the defaults that they leave open, under each name that holds a default.

    Left alone, a default would hide the user's options. Left unset, its name would be filled by axolotl.
    """
    ours = {name: defaults[name] for name in _ALLOCATOR if name in defaults}
    # A value that is the default has come from a parent process in this environment.
    users = [name for name in _ALLOCATOR if name in environ and environ[name] != ours.get(name)]
    if not users:
        return {}
    options = environ[users[0]].strip(", ")

    def merged(default: str) -> str:
        left_open = [
            part for part in default.split(",") if f"{part.partition(':')[0]}:" not in options.replace(" ", "")
        ]
        return ",".join(filter(None, [options, *left_open]))

    return {name: merged(default) for name, default in ours.items() if name not in users}


def _for_ray(environ: "dict[str, str]") -> "dict[str, str]":
    """The same GPUs, masked in the way that ray needs.

    ray refuses ROCr's mask without HIP's. It then narrows only HIP's for each task, and from ROCm 7.14 to 10.1 a
    process aborts if another mask disagrees. So the masks that only repeat HIP's, as Slurm's do, are dropped.
    """
    mask = environ.get(_HIP, environ.get(_CUDA, _all_of(environ[_ROCR])))
    kept = {name: value for name, value in environ.items() if name not in (_CUDA, _ORDINAL) or value != mask}
    return {**kept, _HIP: mask}


def _all_of(rocr_mask: str) -> str:
    """HIP counts among the GPUs that ROCr's mask leaves."""
    return ",".join(str(index) for index, entry in enumerate(rocr_mask.split(",")) if entry)


def gpu_variables(settings: Settings, environ: "dict[str, str]", root: str = "/") -> "dict[str, str]":
    if not settings.targets:
        return {}
    if sys.platform == "win32":  # only HIP could list the GPUs, so the mask is the one that setup chose
        return {} if environ.get(_HIP) or environ.get(_CUDA) else settings.wsl_env
    gpus = present_gpus(settings.pci_ids, root)
    ours = [address for target, address in gpus if target in settings.targets]
    under_wsl = not gpus and os.path.exists(os.path.join(root, "dev/dxg"))
    # WSL has no list of GPUs, and a sandbox may hide it. Then they are taken to be the planned ones.
    unlisted = under_wsl or (not gpus and os.path.exists(os.path.join(root, "dev/kfd")))
    found = {"HSA_ENABLE_DXG_DETECTION": "1", **settings.wsl_env} if under_wsl else {}
    if settings.override and (ours or unlisted):
        found["HSA_OVERRIDE_GFX_VERSION"] = settings.override
    if 0 < len(ours) < len(gpus):
        found[_ROCR] = ",".join(ours)
    # Two masks can hide every GPU.
    if any(name in environ for name in _MASKS):
        found.pop(_ROCR, None)
    # For a ray that is installed elsewhere. With several GPUs, it would overrule a program that sets CUDA's mask.
    if _all_of(found.get(_ROCR, "")) == "0":
        found[_HIP] = "0"
    return found


def present_gpus(pci_ids: "dict[int, str]", root: str = "/") -> "list[tuple[str, str]]":
    """The target of each GPU that the runtime is given, or "" if that is unknown, with its name in a mask."""
    gpus = [node for node in read_nodes(root).values() if is_gpu(node) and _is_given(node, root)]
    targets = [target_of(gpu) or pci_ids.get(gpu.get("device_id", 0), "") for gpu in gpus]
    uuids = [uuid_of(gpu) for gpu in gpus]  # the partitions of a card share one
    return [
        (targets[index], uuid if uuid and uuids.count(uuid) == 1 else str(index)) for index, uuid in enumerate(uuids)
    ]


def _is_given(node: "dict[str, int]", root: str) -> bool:
    minor = node.get("drm_render_minor")  # the oldest kernels do not say
    return not minor or os.path.exists(os.path.join(root, f"dev/dri/renderD{minor}"))


def _node_caches(environ: "dict[str, str]") -> "dict[str, str]":
    """On a shared home folder, nodes corrupt each other's kernel caches."""
    if sys.platform == "win32":
        return {}
    folder = os.path.join(environ.get("SLURM_TMPDIR") or environ.get("TMPDIR") or "/tmp", f"rocmenv-{os.getuid()}")
    caches = {name: os.path.join(folder, part) for name, part in _CACHES.items() if name not in environ}
    try:
        os.makedirs(folder, mode=0o700, exist_ok=True)
        found = os.lstat(folder)
        # These caches hold code, so the folder must be this user's alone.
        if not stat.S_ISDIR(found.st_mode) or found.st_uid != os.getuid() or found.st_mode & 0o022:
            return {}
        for path in caches.values():
            os.makedirs(path, exist_ok=True)
    except OSError:
        return {}
    return caches
