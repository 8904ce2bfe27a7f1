"""Resolves one candidate, and applies the package rules to whatever turns out to be asked for."""

from collections.abc import Callable, Iterable, Mapping
from functools import partial

from msgspec.structs import replace
from packaging.requirements import Requirement

from rocmenv.base.cache import cached
from rocmenv.base.errors import RocmenvError
from rocmenv.base.platform import PLATFORM
from rocmenv.base.requirements import parse_requirements
from rocmenv.base.results import Change
from rocmenv.catalog.rules import Rules
from rocmenv.environment.receipt import Package
from rocmenv.indexes.wheel_cache import StackFile
from rocmenv.install.compile import DIRECT, Inputs, confirmed, requesters, resolve, with_hashes
from rocmenv.install.installer import Installer
from rocmenv.install.resolution import SHIM_LOCAL, Locked, Resolution, TargetPython, files_of
from rocmenv.install.stack import StackIndex
from rocmenv.plan.bitsandbytes import BITSANDBYTES
from rocmenv.plan.builds import expected_wheel
from rocmenv.plan.models import BuildRequest, RequirementSet
from rocmenv.plan.packages import Decision, decide, translate_extras
from rocmenv.session import Session
from rocmenv.uv.failures import UnsolvableError, pinned_to_cuda


def resolve_candidate(
    recipe: RequirementSet,
    preferences: Mapping[str, str],
    installer: Installer,
    on_stack: Callable[[Resolution], None],
    session: Session,
    *,
    refresh: bool,
) -> Resolution:
    """Resolve again and again, until no package asks for anything new that the rules cover.

    `on_stack` is told of the stack before each round, and may refuse it or start its download.
    """
    target, rules = installer.target, session.catalog.rules
    index = StackIndex(session.index, rules, target, refresh=refresh)
    demands = ResolverState(recipe, target, index, session)
    plan = Resolution(candidate=target.candidate, recipe=recipe, python=target.python)
    while True:
        plan = _with_stack(plan, demands, index, session)
        on_stack(plan)
        inputs = _inputs(plan, demands, preferences, session)
        try:
            entries, plan = installer.with_builds(plan, partial(resolve, target, inputs=inputs))
        except UnsolvableError as error:
            if not demands.take_cuda_pins(pinned_to_cuda(error, plan.candidate.stack)):
                raise
            continue
        names = {entry["name"] for entry in entries}
        if demands.take_strangers(names - {file.name for file in plan.stack}):
            continue
        key = (entries, inputs, recipe, plan.candidate.python)
        asking = cached("asking", key, dict[str, set[str]], partial(_asking, target, plan, inputs, entries, session))
        if not demands.take(asking):
            return _finished(plan, demands, entries, inputs, asking, session)


def _asking(
    target: TargetPython, plan: Resolution, inputs: Inputs, entries: list[Locked], session: Session
) -> dict[str, set[str]]:
    """For each package that a stand-in replaced, who wants it."""
    stood_in = {entry["name"] for entry in entries} & {*inputs.absent, *(file.name for file in inputs.imposed)}
    claimed = requesters(target, plan, inputs, entries) if stood_in else {}
    wanting = {name: claimed.get(name, {DIRECT}) for name in stood_in}
    return confirmed(wanting, entries, plan.candidate.python, session.index)


class ResolverState:
    def __init__(self, recipe: RequirementSet, target: TargetPython, index: StackIndex, session: Session) -> None:
        self._target, self._index, self._session = target, index, session
        self._candidate, self._rules = target.candidate, session.catalog.rules
        self.requirements: list[str] = []
        self.from_stack: list[str] = list(recipe.from_stack_index)
        self.builds: dict[str, BuildRequest] = {}
        self.built_versions: dict[str, str] = {}
        self.env = dict(recipe.env)
        self.changes: list[Change] = []
        self.unpinned: set[str] = set()  # of the family, where a dependency pins a CUDA build of the same release
        self._origins: dict[str, str] = {}
        self._taken = {need.name for need in parse_requirements(recipe.from_stack_index)}
        self._strangers: set[str] = set()
        direct = self._require(recipe.requirements)
        self._direct = {need.name for need in direct}
        self.decisions = self._decide(recipe, direct)
        for job in recipe.builds:
            name = self._build(job)
            self.decisions[name] = Decision(action="build", reason="No wheel of it suits this stack.", build=job)
        # Known in advance, these save a second resolution.
        self.take(need.name for need in (*direct, *self._of_release(self._candidate.release.extras)))

    def _require(self, lines: Iterable[str]) -> list[Requirement]:
        direct: list[Requirement] = []
        for line, changes in (translate_extras(self._session.catalog, line) for line in lines):
            self.changes += changes
            need = next(parse_requirements([line]), None)
            if need is None or PLATFORM.applies(need, self._candidate.python):
                direct += filter(None, [need])
                self.requirements.append(self._for_stack(need) if need and self._index.owns(need.name) else line)
        return direct

    def _for_stack(self, need: Requirement) -> str:
        """The stack's index serves it, whatever URL was given."""
        if self._rules.is_family(need.name) and need.name != "torch":
            self._taken.add(need.name)
            self.from_stack.append(f"{need.name}[{','.join(sorted(need.extras))}]{need.specifier}")
        return f"{need.name}{need.specifier}"

    def _of_release(self, extras: Iterable[str]) -> list[Requirement]:
        release = self._candidate.release
        needs = parse_requirements(release.requires_dist) if release.version else ()
        return [need for need in needs if PLATFORM.applies(need, self._candidate.python, extras)]

    def _decide(self, recipe: RequirementSet, direct: list[Requirement]) -> dict[str, Decision]:
        extras, rules = self._candidate.release.extras, self._rules
        by_extra = {n.name for n in self._of_release(extras)} - {n.name for n in self._of_release(())} if extras else ()
        decisions = decide(self._session.catalog, self._candidate, {*self._direct, *by_extra} - {*recipe.carried})
        # Someone has chosen the very build of these.
        chosen = {need.name for need in (*direct, *parse_requirements(recipe.overrides)) if need.url}
        for name in {*chosen, *self._taken, *(project.name for project in recipe.projects)}:
            if not (rules.is_cuda_runtime(name) or name in rules.triton_names):
                decisions.pop(name, None)
        return decisions | {name: Decision(action="drop", reason=why) for name, why in recipe.drop.items()}

    @property
    def absent(self) -> set[str]:
        """What uv must not look for on the ordinary index."""
        ruled = {name for name, it in self.decisions.items() if it.action != "keep" or _is_bound(it)}
        return ruled | {*self._rules.family_names, *self._strangers}

    @property
    def unwelcome(self) -> set[str]:
        """What neither a build nor a later install may fetch. A user may still compile what rocmenv would."""
        buildable = {name for name, it in self.decisions.items() if it.action == "build"}
        # bitsandbytes is built because PyPI's wheels are flawed or useless here, and a later install would take one.
        return self.absent - (buildable - ({BITSANDBYTES} - self.builds.keys()))

    @property
    def limits(self) -> tuple[str, ...]:
        kept = ((name, it) for name, it in self.decisions.items() if it.action == "keep" and not _is_bound(it))
        return tuple(name + it.constraint for name, it in kept if it.constraint)

    def env_of(self, name: str) -> dict[str, str]:
        return self.decisions[name].env if name in self.decisions else {}

    def origin(self, name: str) -> str:
        return self._origins.get(name) or self._candidate.release.name

    def take_strangers(self, resolved: Iterable[str]) -> bool:
        """Names that the rules know only by a pattern. True if there were any."""
        rules, absent = self._rules, self.absent
        new = {name for name in resolved if rules.is_cuda_runtime(name) or rules.is_family(name)} - absent
        self._strangers |= new
        decided = decide(self._session.catalog, self._candidate, new) if new else {}
        self.decisions |= {name: decided[name] for name in new if name in decided}
        return bool(new)

    def take_cuda_pins(self, names: set[str]) -> bool:
        is_new = not names <= self.unpinned
        self.unpinned |= names
        return is_new

    def take(self, names: Iterable[str]) -> bool:
        """True if the resolution has to be repeated."""
        names = sorted(set(names) - self._taken)
        self.take_strangers(names)
        before = (len(self.requirements), len(self.from_stack), len(self.builds))
        for name in names:
            self._taken.add(name)
            self._follow(name)
        return before != (len(self.requirements), len(self.from_stack), len(self.builds))

    def _follow(self, name: str) -> None:
        decision, stack = self.decisions.get(name), self._candidate.stack
        if decision is None:
            comes_anyway = name == "torch" and stack.torch
            self.from_stack += [name] if self._rules.is_family(name) and not comes_anyway else []
        elif decision.build:
            self._build(decision.build)
        elif _is_bound(decision) and name not in self._rules.triton_names:
            self._bind(name, decision)
        elif decision.replacement and not decision.from_stack_index:
            self.requirements.append(decision.replacement)
        if decision and decision.action != "keep":
            self.env = decision.env | self.env

    def _bind(self, name: str, decision: Decision) -> None:
        wanted = decision.replacement or name + decision.constraint
        if self._index.serves(wanted, decision.index):
            self.from_stack.append(wanted)
        else:
            reason = (
                f"PyPI's build is for CUDA, and {decision.index or 'the ROCm index'} has no {wanted} for this stack."
            )
            self.decisions[name] = Decision(action="drop", reason=reason)

    def _build(self, job: BuildRequest) -> str:
        needed = expected_wheel(job, self._candidate, self._session.catalog)
        self._taken.add(needed.name)
        self.builds[needed.name], self.built_versions[needed.name] = job, needed.version
        self.from_stack += needed.from_stack_index
        self._origins |= {need.name: needed.name for need in self._require(needed.requires)}
        self.env = needed.env | self.env
        return needed.name


def _with_stack(plan: Resolution, demands: ResolverState, index: StackIndex, session: Session) -> Resolution:
    files, spare = index.files(demands.from_stack)
    plain = session.catalog.rules.triton_names[0]
    triton = next((file for file in files if file.name in session.catalog.rules.triton_names), None)
    shim = (
        Package(plain, f"{triton.version.partition('+')[0]}+{SHIM_LOCAL}") if triton and triton.name != plain else None
    )
    present = {file.name for file in (*files, *spare)} | ({plain} if shim else set())
    return replace(
        plan,
        stack=files,
        spare=spare,
        shim=shim,
        builds=dict(demands.builds),
        built_versions=dict(demands.built_versions),
        banned=tuple(sorted(demands.unwelcome - present)),
        limits=demands.limits,
        env=dict(demands.env),
    )


def _inputs(plan: Resolution, demands: ResolverState, preferences: Mapping[str, str], session: Session) -> Inputs:
    rules = session.catalog.rules
    pinned = tuple(file for file in plan.stack if rules.is_family(file.name) and file.name not in demands.unpinned)
    imposed = tuple(file for file in plan.stack if file not in pinned)
    # Triton is not asked for by name here, so that its presence shows that a package wants it.
    roots = [line for file in plan.stack for line in _root(file, file.name in rules.triton_names)]
    return Inputs(
        requirements=(*roots, *demands.requirements, "pip"),
        pinned=pinned,
        imposed=imposed,
        absent=tuple(sorted(demands.absent - {file.name for file in plan.stack})),
        preferences=preferences,
    )


def _root(file: StackFile, is_triton: bool) -> Iterable[str]:
    return file.requires if is_triton else [file.name] * bool(file.requires)


def _finished(
    plan: Resolution,
    demands: ResolverState,
    entries: list[Locked],
    inputs: Inputs,
    asking: dict[str, set[str]],
    session: Session,
) -> Resolution:
    not_real = {*inputs.absent, *(file.name for file in plan.stack)}
    locked = tuple(with_hashes(entry, plan.recipe.hashes) for entry in entries if entry["name"] not in not_real)
    reject_cuda(replace(plan, locked=locked), session.catalog.rules)
    names = {entry["name"] for entry in locked}
    changes = [*plan.recipe.changes, *demands.changes, *_changes(plan, demands, asking)]
    kept_env = {key: value for name in sorted(names) for key, value in demands.env_of(name).items()}
    return replace(plan, locked=locked, changes=tuple(dict.fromkeys(changes)), env=kept_env | plan.env)


def _changes(plan: Resolution, demands: ResolverState, asking: dict[str, set[str]]) -> Iterable[Change]:
    bound = {file.name: file for file in plan.stack}
    for name in sorted({*asking, *plan.builds}):
        decision = demands.decisions.get(name)
        who = tuple(sorted({each or demands.origin(name) for each in asking.get(name, {DIRECT})}))
        if name in demands.unpinned:
            yield Change(name, "translate", f"A CUDA build was pinned. {bound[name].version} takes its place.", who)
        elif decision is None or (decision.action == "keep" and name not in bound):
            continue
        elif decision.action == "keep":
            yield Change(name, "swap", f"{bound[name].version} takes the place of PyPI's. {decision.reason}", who)
        else:
            instead = f"{decision.replacement} takes its place. " if decision.replacement else ""
            yield Change(name, decision.action, instead + decision.reason, who)


def reject_cuda(plan: Resolution, rules: Rules) -> None:
    """The last line of defence: a dependency or an edited lock may name a CUDA build, or an index may offer one."""
    for entry in plan.locked:
        name, urls = entry["name"], [place.get("url", place.get("path", "")) for place in files_of(entry)[:1]]
        by_file = any(rules.is_cuda_url(url.rpartition("/")[2].partition("-")[2]) for url in urls)
        if by_file or rules.is_family(name) or rules.is_cuda_runtime(name):
            summary = f"{name} resolves to a CUDA build: {' '.join(urls)}"
            raise RocmenvError("cuda-build", summary, "Remove the requirement or the index that brings it.")


def _is_bound(decision: Decision) -> bool:
    return decision.from_stack_index or bool(decision.index)
