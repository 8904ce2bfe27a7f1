"""What a profile may say. The manual's page on profiles describes each key."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta, field

from rocmenv.base.requirements import glob_matches
from rocmenv.base.system import System
from rocmenv.catalog.load import Table

Name = Annotated[str, Meta(pattern=r"^[a-z0-9]+(-[a-z0-9]+)*\Z")]
Value = str | bool | int | float
EXTRA = "${extra}"


class When(Table, frozen=True, kw_only=True):
    """A condition. It holds if every key that is given holds, and a list holds if any of its items does."""

    gpus: tuple[str, ...] = ()  # globs on the selected GPUs' true targets; "cpu" under --gpu cpu
    systems: tuple[System, ...] = ()
    integrated: bool | None = None  # every selected GPU is an iGPU
    multi_gpu: bool | None = None
    version: str = ""  # version specifiers
    python: str = ""
    torch: str = ""
    rocm: str = ""
    system_rocm: str = ""
    stacks: tuple[str, ...] = ()  # globs such as "2.9.*+rocm6.4"
    extras: tuple[str, ...] = ()  # the variant in use counts as one
    installed: tuple[str, ...] = ()  # packages
    passed: tuple[str, ...] = ()  # globs on check ids
    lacking: tuple[str, ...] = ()  # checks that failed, or found the feature unavailable
    says: dict[str, str] = {}  # check id -> a glob on what it reported
    unless: "tuple[When, ...]" = ()  # quoted whole, or Python 3.10 cannot resolve it


class Conditional(Table, frozen=True, kw_only=True):
    when: When = When()
    otherwise: bool = False  # only where the entries just above it, back to one without this key, do not apply


class Install(Conditional, frozen=True, kw_only=True):
    requirements: tuple[str, ...] = ()
    constraints: tuple[str, ...] = ()
    overrides: tuple[str, ...] = ()
    drop: dict[str, str] = {}  # package -> why
    without_dependencies: tuple[str, ...] = ()  # each `name @ URL`
    from_stack_index: tuple[str, ...] = ()
    builds: tuple[str, ...] = ()  # recipes in builds.toml
    env: dict[Annotated[str, Meta(pattern=r"^[A-Za-z_]\w*\Z")], str] = {}
    warning: str = ""


class Plugins(Table, frozen=True, kw_only=True):
    """Where an application looks for plug-ins, each of which is a folder."""

    folder: str  # from the checkout's root
    requirements: str = "requirements.txt"  # from each plug-in's root
    disabled: tuple[str, ...] = ()  # globs on the names of folders that the application does not load

    def enabled_in(self, checkout: Path) -> list[Path]:
        found = (path for path in sorted((checkout / self.folder).glob("*")) if path.is_dir())
        return [path for path in found if not glob_matches(path.name, self.disabled)]


class Checkout(Table, frozen=True, kw_only=True):
    url: str
    ref: str = ""  # a branch or a tag; empty for the default branch
    tag: str = ""  # the ref for `==VERSION`, such as "v${version}"
    requirements: tuple[str, ...] = ()  # files, from the checkout's root
    optional_requirements: tuple[str, ...] = ()
    editable: str = ""  # a project in it to install, such as "." or ".[gui]"
    default_extra: str = ""  # for ${extra} in those paths
    unpin: tuple[str, ...] = ()  # packages whose versions in those files are ignored
    plugins: Plugins | None = None

    @property
    def takes_extra(self) -> bool:
        return any(EXTRA in path for path in self.requirements)


class ProfileLimits(Table, frozen=True, kw_only=True):
    """A profile's limits that its metadata does not state."""

    python: str = ""  # version specifiers
    torch: str = ""
    rocm: str = ""
    stacks: tuple[str, ...] = ()  # only these, by name, such as "2.9.0+rocm6.4"
    prefer_stacks: tuple[str, ...] = ()  # what the application tests on; any other is reported as untested
    prefer_python: tuple[str, ...] = ()
    targets: tuple[str, ...] = ()  # only these; globs such as "gfx11*"
    why: str = ""  # shown when these limits leave nothing
    instead: str = ""  # the nearest thing that works then


class Route(Install, frozen=True, kw_only=True):
    """Where the application comes from. A variant's keys replace the profile's, and its install keys add to them."""

    package: str = ""
    versions: str = ""  # a specifier for the package's releases that can run on ROCm
    index: str = ""  # the package's own index, which also serves the torch that it was built for
    version_index: str = ""  # the same for `==VERSION`, where each release has an index to itself
    checkout: Checkout | None = None
    needs: ProfileLimits | None = None
    torch: bool | None = None  # false: ROCm's libraries without torch
    rocm: bool | None = None  # false: neither


class Variant(Route, frozen=True, kw_only=True):
    """One way to install, chosen by its name as an extra, or else by `when`."""

    name: Name
    why: str
    on_request: bool = False


class Unsupported(Conditional, frozen=True, kw_only=True):
    """A refusal. Its condition sees only the GPUs and the extras, since no stack has been chosen yet."""

    why: str
    instead: str


class File(Conditional, frozen=True, kw_only=True):
    """A file to write. Entries with one path are joined, and a file that the checkout has already is kept."""

    path: str  # under ${venv} or ${checkout}
    content: str


class Launcher(Conditional, frozen=True, kw_only=True):
    """A shell script of the checkout's that would build its own environment, and is made to use this one."""

    path: Annotated[str, Meta(pattern=r"^(\w[\w.-]*/)*\w[\w.-]*\Z")]  # from the checkout's root
    script: str = ""  # runs first, with the environment active


class Run(Conditional, frozen=True, kw_only=True):
    """Arguments for the environment's Python, run once the packages are installed."""

    why: str
    python: Annotated[tuple[str, ...], Meta(min_length=1)]


class ProfileCheck(Table, frozen=True, kw_only=True):
    id: Name
    script: str
    include: tuple[Annotated[str, Meta(pattern=r"^\w+\Z")], ...] = ()  # files in apps/include/, put before the script
    timeout: Annotated[int, Meta(gt=0)] = 300
    needs_gpu: bool = True


class Step(Conditional, frozen=True, kw_only=True):
    text: str = ""
    commands: tuple[str, ...] = ()


class Start(Conditional, frozen=True, kw_only=True):
    """What `rocmenv start` runs. The first entry that applies is used."""

    command: Annotated[tuple[str, ...], Meta(min_length=1)]  # "python", or another of the venv's programs, comes first
    cwd: str = ""  # empty for the user's own folder
    url: str = ""  # where it then answers


class Setting(Conditional, frozen=True, kw_only=True):
    """A config key or a command-line flag that cannot work where `when` holds."""

    key: str  # dotted for a nested key; may be a glob
    values: tuple[Value, ...] = ()  # strings are globs; empty for any value that turns it on
    only_with: dict[str, tuple[Value, ...]] = {}  # all of these other keys must match too
    except_with: dict[str, tuple[Value, ...]] = {}  # none of these may
    problem: str
    fix: str
    fatal: bool = True  # false: it runs, but not as asked, or nobody knows
    quiet: bool = False  # left out of the list that setup ends with
    set: dict[str, Value] = {}  # the correction: keys to give these values
    remove: tuple[str, ...] = ()  # and keys to take out; of `key` itself, only what matches `values`


class Profile(Route, frozen=True, kw_only=True):
    name: Name
    summary: str
    source: str = ""  # where these facts come from, and how far they were checked
    aliases: tuple[str, ...] = ()
    relatives: tuple[str, ...] = ()  # other projects, whose names look like a slip for this one
    config_commands: tuple[str, ...] = ()  # globs on the command lines whose config files `run` judges first
    variants: tuple[Variant, ...] = field(default=(), name="variant")
    refusals: tuple[Unsupported, ...] = field(default=(), name="refusal")
    installs: tuple[Install, ...] = field(default=(), name="install")
    files: tuple[File, ...] = field(default=(), name="file")
    launchers: tuple[Launcher, ...] = field(default=(), name="launcher")
    runs: tuple[Run, ...] = field(default=(), name="run")
    checks: tuple[ProfileCheck, ...] = field(default=(), name="check")
    steps: tuple[Step, ...] = field(default=(), name="step")
    starts: tuple[Start, ...] = field(default=(), name="start")
    settings: tuple[Setting, ...] = field(default=(), name="setting")
    read_from: tuple[str, ...] = ()  # the profile's files; set by the loader
