"""Gives each framework that a resolution turns out to hold the newest ROCm build that its requirements allow."""

from collections.abc import Collection, Iterator, Mapping, Sequence

from msgspec import Struct
from packaging.requirements import Requirement

from rocmenv.base.errors import RocmenvError
from rocmenv.base.requirements import name_of, numbers, parse_requirements
from rocmenv.base.results import Change
from rocmenv.catalog.catalog import Catalog
from rocmenv.indexes.wheel_cache import StackFile
from rocmenv.install.stack import StackIndex
from rocmenv.plan.frameworks import Offer, allowed, is_pinned_out, offers, overrides_for, pins_on, why_no_offer
from rocmenv.plan.models import Candidate, ChosenFramework
from rocmenv.plan.packages import Decision

_MAX_TRIES = 3  # for one framework; each costs a resolution


class StackNeededError(RocmenvError):
    """The packages need a torch or a ROCm that the candidate lacks."""

    def __init__(self, candidate: Candidate, names: Collection[str]) -> None:
        summary = f"{', '.join(sorted(names))} needs a stack that this environment lacks."
        super().__init__("stack-needed", summary, "Set up a new environment with it.")
        self.candidate = candidate
        self.names = names


class _Taken(Struct, frozen=True):
    offer: Offer
    archive: StackFile | None

    @property
    def packages(self) -> list[str]:
        build = self.offer.build
        return [*map(name_of, (*build.requirements, *build.from_index)), *([self.archive.name] if self.archive else [])]


class FrameworkChoices:
    """Each framework is first resolved as the ordinary index has it, which shows the newest release that fits.

    Its ROCm builds up to that release are then tried in turn, so a conflict is always the last try's.
    """

    def __init__(
        self,
        catalog: Catalog,
        candidate: Candidate,
        index: StackIndex,
        direct: Sequence[Requirement],
        carried: Collection[str],
    ) -> None:
        """`carried` names the packages that the user has installed by hand."""
        self._catalog, self._candidate, self._index, self._direct = catalog, candidate, index, direct
        self._entries = catalog.frameworks.entries
        # Someone has chosen the very build of these.
        self._by_address = {need.name for need in direct if need.url}
        self._users = {*self._by_address, *carried}
        self._taken: dict[str, _Taken] = {}
        self._untried: dict[str, Iterator[_Taken]] = {}
        self._why_not: dict[str, str] = {}
        self._overrides: dict[str, tuple[str, ...]] = {}
        self._limits: list[str] = []
        self._trying = ""

    def decisions(self) -> dict[str, Decision]:
        """What becomes of a ROCm build that is asked for by name, until the one that suits is known."""
        reason = "Each ROCm build suits one release of ROCm, so rocmenv chooses it."
        return {
            package: Decision(action="swap", reason=reason, replacement=entry.packages[0])
            if entry.has_cpu_build
            else Decision(action="drop", reason=reason)
            for entry in self._entries.values()
            for package in entry.rocm_names
            if package not in self._users and not self._candidate.stack.adopted
        }

    @property
    def unruled(self) -> set[str]:
        """The ROCm builds that a user may still install by hand, since rocmenv has put none in their place."""
        return {it for name, entry in self._entries.items() if name not in self._taken for it in entry.rocm_names}

    def settled(self, preferences: Mapping[str, str]) -> dict[str, str]:
        """The versions to keep, less that of a framework which only a newer release can put on the GPU."""
        loose: set[str] = set()
        for name, entry in self._entries.items():
            version, offered = preferences.get(entry.packages[0]), offers(self._catalog, name, self._candidate)
            if version and offered and entry.is_asked_by(preferences) and version not in (it.version for it in offered):
                loose |= {*entry.packages, *entry.asked_by}
        return {name: version for name, version in preferences.items() if name not in loose}

    # What uv and the stack's index are asked for.

    @property
    def packages(self) -> set[str]:
        return {name for taken in self._taken.values() for name in taken.packages}

    @property
    def requirements(self) -> list[str]:
        return [line for it in self._taken.values() for line in it.offer.filled(it.offer.build.requirements)]

    @property
    def constraints(self) -> list[str]:
        """The requirements are among them, since an override would take the place of one."""
        return [*self.requirements, *self._limits]

    @property
    def from_stack(self) -> list[str]:
        stack, targets = self._candidate.stack, self._candidate.kernel_targets
        lines = [line for it in self._taken.values() for line in it.offer.filled(it.offer.build.from_index)]
        if self._taken and not stack.has_torch:
            version = stack.rocm if stack.layout == "per-gpu" else f"{stack.rocm}.*"
            lines.append(f"rocm[libraries,{','.join(f'device-{target}' for target in targets)}]=={version}")
        return lines

    @property
    def archives(self) -> tuple[StackFile, ...]:
        return tuple(taken.archive for taken in self._taken.values() if taken.archive)

    @property
    def stand_ins(self) -> tuple[StackFile, ...]:
        """The packages whose files a build holds, at its version, so that a requirement on one is still checked."""
        pairs = ((name, it.offer.version) for it in self._taken.values() for name in it.offer.build.stands_for)
        return tuple(StackFile(name=name, version=version, filename="", url="") for name, version in pairs)

    def replacement_for(self, package: str) -> str:
        """The ROCm build that has taken this package's place; empty if none has."""
        for name, taken in self._taken.items():
            entry, own = self._entries[name], taken.packages
            if package in taken.offer.build.stands_for or (package not in own and entry.is_asked_by([package])):
                return next((it for it in own if it in entry.rocm_names), own[0])
        return ""

    # Choosing.

    def try_next(self, asked: Collection[str], versions: Mapping[str, str]) -> bool:
        """Accept the last try, and begin one for a framework that has had none. True if there is one to resolve."""
        self._trying = ""
        is_limited = self._limit(versions)
        for name in self._catalog.frameworks.asked_for(asked) if self._candidate.kernel_targets else ():
            if name not in self._untried and not self._is_own(name, versions):
                if not self._candidate.stack.rocm:
                    raise StackNeededError(self._candidate, [self._entries[name].asked_by[0]])
                self._untried[name] = self._available(name, versions.get(self._entries[name].packages[0], ""))
                if self._take_next(name):
                    return True
        return is_limited

    def _limit(self, versions: Mapping[str, str]) -> bool:
        """Take up the limits of the packages that are there. True if a resolved version fails a new one."""
        lines = (
            line
            for limit in self._catalog.frameworks.limits
            if any(name in versions and limit.matches(versions=versions[name]) for name in limit.packages)
            for line in limit.constraints
        )
        pinned = {need.name for need in self._direct if str(need.specifier).startswith("==")}  # the user knows best
        new = [line for line in lines if line not in self._limits and name_of(line) not in pinned]
        self._limits += new
        return any(it.name in versions and not allowed(versions[it.name], [it]) for it in parse_requirements(new))

    def step_back(self) -> bool:
        """Give up the last try, with which uv found no solution. False if the fault cannot be a try's."""
        name, self._trying = self._trying, ""
        if name:
            version = self._taken.pop(name).offer.version
            self._why_not.setdefault(name, f"Its ROCm build, {version}, conflicts with the other requirements.")
            self._take_next(name)
        return bool(name)

    def _take_next(self, name: str) -> bool:
        if taken := next(self._untried[name], None):
            stack = self._candidate.stack
            if stack.layout == "bundled" and not stack.has_torch:  # ROCm is inside torch's wheel
                raise StackNeededError(self._candidate, ["torch"])
            self._taken[name], self._trying = taken, name
        return bool(taken)

    def _is_own(self, name: str, versions: Mapping[str, str]) -> bool:
        """Whether a ROCm build is there that rocmenv did not choose."""
        entry = self._entries[name]
        return name not in self._taken and not versions.keys().isdisjoint((*entry.rocm_names, *entry.own_names))

    def _available(self, name: str, resolved: str) -> Iterator[_Taken]:
        """The offers worth a try that their indexes confirm. Records why there is none."""
        entry, offered = self._entries[name], offers(self._catalog, name, self._candidate)
        pins = pins_on(self._catalog, name, self._direct)
        fitting = [it for it in offered if not resolved or numbers(it.version) <= numbers(resolved)]
        fitting = [it for it in fitting if allowed(it.version, pins)]
        if self._by_address.intersection(entry.packages):
            self._why_not[name] = "It is your own build, or comes from an address, so it is left as it is."
            return
        if (offered and not fitting) or is_pinned_out(self._catalog, name, self._candidate, pins):
            self._overrides[name] = overrides_for(self._catalog, name, self._candidate, pins)
            options = " ".join(f"--override {line}" for line in self._overrides[name])
            self._why_not[name] = f"The requirements allow no release that has a ROCm build. `{options}` takes one."
        elif not offered:
            self._why_not[name] = why_no_offer(self._catalog, name, self._candidate)
        for offer in fitting[:_MAX_TRIES]:
            if taken := self._confirmed(name, offer):
                yield taken

    def _confirmed(self, name: str, offer: Offer) -> _Taken | None:
        build, package = offer.build, self._entries[name].packages[0]
        for line, index in zip(offer.filled(build.from_index), build.from_index.values(), strict=True):
            if not self._index.serves(line, index):
                self._why_not.setdefault(name, f"{index} has no {line} for Python {self._candidate.python}.")
                return None
        if not build.archive:
            return _Taken(offer, None)
        url = offer.filled([build.archive])[0]
        if archive := self._index.archive(package, offer.version, url):
            return _Taken(offer, archive)
        self._why_not.setdefault(name, f"{url} was not found.")
        return None

    # The outcome.

    def chosen(self, versions: Mapping[str, str]) -> Iterator[ChosenFramework]:
        """What became of each framework. `versions` are those of every package that will be installed."""
        for name, entry in self._entries.items():
            version = next((versions[it] for it in entry.packages if it in versions), "")
            if taken := self._taken.get(name):
                build = taken.offer.build
                yield ChosenFramework(
                    name=name,
                    version=version,
                    device="gpu",
                    note=build.note,
                    packages=tuple(taken.packages),
                    preload=build.preload,
                    folders=build.folders,
                )
            elif version and self._candidate.kernel_targets and self._is_own(name, versions):
                yield ChosenFramework(name=name, version=version, device="gpu")
            elif version or name in self._why_not:
                wanted, overrides = name in self._why_not, self._overrides.get(name, ())
                note = self._note(name, is_installed=bool(version)) if self._candidate.kernel_targets else ""
                yield ChosenFramework(name=name, version=version, note=note, wanted=wanted, overrides=overrides)

    def changes(self) -> Iterator[Change]:
        for name, taken in self._taken.items():
            package, version = self._entries[name].packages[0], taken.offer.version
            others = [it for it in taken.packages if it != package]
            if taken.archive:
                yield Change(package, "swap", f"The ROCm build of {version} takes the place of PyPI's.")
            elif package not in taken.packages and others:
                yield Change(package, "swap", f"{others[0]} {version} takes its place.")
            elif others:
                yield Change(package, "translate", f"It is held at {version}, which goes with {', '.join(others)}.")

    def _note(self, name: str, *, is_installed: bool) -> str:
        entry = self._entries[name]
        why = self._why_not.get(name, "Only its CPU build is asked for.")
        fate = "runs on the CPU" if is_installed else "is left out"
        return f"{entry.title} {fate}. {why} {entry.on_cpu}".strip()
