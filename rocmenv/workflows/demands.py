"""What a resolution must be given. It grows as packages turn out to ask for names that the rules cover."""

from collections.abc import Iterable

from packaging.requirements import Requirement

from rocmenv.install.markers import applies, parsed
from rocmenv.install.stack import StackIndex
from rocmenv.install.target import Target
from rocmenv.plan.bitsandbytes_route import NAME as BITSANDBYTES
from rocmenv.plan.packages import Decision, decide, translate_extras
from rocmenv.plan.recipe import BuildJob, Recipe
from rocmenv.results import Change
from rocmenv.workflows.context import Context


class Demands:
    def __init__(self, recipe: Recipe, target: Target, index: StackIndex, context: Context) -> None:
        self._target, self._index, self._context = target, index, context
        self._candidate, self._rules = target.candidate, context.catalog.rules
        self.requirements: list[str] = []
        self.from_stack: list[str] = list(recipe.from_stack_index)
        self.builds: dict[str, BuildJob] = {}
        self.built_versions: dict[str, str] = {}
        self.env = dict(recipe.env)
        self.changes: list[Change] = []
        self.unpinned: set[str] = set()  # of the family, where a dependency pins a CUDA build of the same release
        self._origins: dict[str, str] = {}
        self._taken = {need.name for need in parsed(recipe.from_stack_index)}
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
        for line, changes in (translate_extras(self._context.catalog, line) for line in lines):
            self.changes += changes
            need = next(parsed([line]), None)
            if need is None or applies(need, self._candidate.python):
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
        needs = parsed(release.requires_dist) if release.version else ()
        return [need for need in needs if applies(need, self._candidate.python, extras)]

    def _decide(self, recipe: Recipe, direct: list[Requirement]) -> dict[str, Decision]:
        extras, rules = self._candidate.release.extras, self._rules
        by_extra = {n.name for n in self._of_release(extras)} - {n.name for n in self._of_release(())} if extras else ()
        decisions = decide(self._context.catalog, self._candidate, {*self._direct, *by_extra} - {*recipe.carried})
        # Someone has chosen the very build of these.
        chosen = {need.name for need in (*direct, *parsed(recipe.overrides)) if need.url}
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
        decided = decide(self._context.catalog, self._candidate, new) if new else {}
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

    def _build(self, job: BuildJob) -> str:
        from rocmenv.builds.jobs import needs

        needed = needs(job, self._candidate, self._context.catalog)
        self._taken.add(needed.name)
        self.builds[needed.name], self.built_versions[needed.name] = job, needed.version
        self.from_stack += needed.from_stack_index
        self._origins |= {need.name: needed.name for need in self._require(needed.requires)}
        self.env = needed.env | self.env
        return needed.name


def _is_bound(decision: Decision) -> bool:
    return decision.from_stack_index or bool(decision.index)
