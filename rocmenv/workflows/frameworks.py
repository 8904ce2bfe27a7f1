"""Fits the stack to the frameworks: no torch where nothing needs it, and a ROCm that has builds of the others."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice, tee

from msgspec.structs import replace

from rocmenv.base.errors import NetworkError, RocmenvError
from rocmenv.base.platform import PLATFORM
from rocmenv.base.requirements import parse_requirements
from rocmenv.base.results import Note
from rocmenv.catalog.profile_schema import ProfileLimits
from rocmenv.install.frameworks import StackNeededError
from rocmenv.install.resolution import Resolution
from rocmenv.install.search import Search
from rocmenv.installables.base import Installable, available_pythons
from rocmenv.plan.candidates import rank_candidates
from rocmenv.plan.frameworks import each_without_torch, is_pinned_out, overrides_for, unserved, without_rocm
from rocmenv.plan.models import Candidate, RequirementSet

_ON_CPU = "It can be set up without the GPU."
_NO_FRAMEWORK = (
    "Nothing in it computes with torch or another GPU framework, so no ROCm is installed. "
    "`rocmenv add torch` brings both."
)


@dataclasses.dataclass(kw_only=True)
class FrameworkSearch:
    search: Search
    installable: Installable
    requirements: Callable[[Candidate], RequirementSet]
    with_torch: Callable[[str], Iterable[Candidate]] | None
    has_torch: bool  # the environment, which then keeps it
    may_move: bool  # to another stack or Python than the first that resolves

    def resolve(self, candidates: Iterable[Candidate]) -> Resolution:
        try:
            found = self._leanest(candidates)
        except RocmenvError as error:
            if self.may_move and error.id == "unsolvable":
                error.retry = error.retry or self._past_pins(error)
            raise
        if self.may_move:
            found = self._with_more_on_gpu(found)
            self._require_some_on_gpu(found)
        return self._with_note(found)

    def _past_pins(self, error: RocmenvError) -> tuple[str, ...]:
        """The options that replace a framework which is so old that it neither resolves nor has a ROCm build."""
        catalog, made = (
            self.search.session.catalog,
            next(self.installable.candidates(self.installable.goal.wishes, uncatalogued=True)),
        )
        needs = list(parse_requirements(self.requirements(made).requirements))
        named = catalog.frameworks.asked_for(need.name for need in needs if need.name in error.summary)
        old = (name for name in named if made.kernel_targets and is_pinned_out(catalog, name, made, needs))
        return _as_options(line for name in old for line in overrides_for(catalog, name, made, needs))

    def _first(self, candidates: Iterable[Candidate]) -> Resolution:
        """The first that resolves, by a search that knows nothing of earlier failures."""
        self.search = dataclasses.replace(self.search)
        return self.search.resolve_first(candidates, self.requirements, self.with_torch)

    def _leanest(self, candidates: Iterable[Candidate]) -> Resolution:
        remaining = iter(candidates)
        best = list(islice(remaining, 1))
        lean, whole = tee(chain(best, remaining))
        if best and not best[0].stack.has_torch:
            try:
                return self._first(whole)
            except StackNeededError as need:
                return self._lean_or_whole(self._wider(need))
        if not best or self._keeps_torch:
            return self._first(whole)
        if self._is_read_whole or self.search.session.catalog.frameworks.asked_for(self._direct(best[0])):
            return self._lean_or_whole(whole)
        found = self._first(whole)
        if any(it.device == "gpu" for it in found.candidate.frameworks):
            with contextlib.suppress(StackNeededError):
                return self._without_torch(lean)
        return found

    @property
    def _keeps_torch(self) -> bool:
        return self.has_torch or bool(self.installable.goal.wishes.torch or self.installable.profile)

    @property
    def _is_read_whole(self) -> bool:
        """Whether its code was searched for imports. A published package may import a torch that it leaves unsaid."""
        goal = self.installable.goal
        return goal.request.kind not in ("application", "profile") and not goal.wishes.rocm

    def _direct(self, candidate: Candidate) -> list[str]:
        needs = parse_requirements((*candidate.release.requires_dist, *self.requirements(candidate).requirements))
        return [need.name for need in needs if PLATFORM.applies(need, candidate.python, candidate.release.extras)]

    def _lean_or_whole(self, candidates: Iterable[Candidate]) -> Resolution:
        lean, whole = tee(candidates)
        try:
            return self._without_torch(lean)
        except StackNeededError:
            return self._first(whole)

    def _without_torch(self, candidates: Iterator[Candidate]) -> Resolution:
        best = next(candidates)
        if set(self._direct(best)).intersection(self.search.session.catalog.frameworks.torch.asked_by):
            raise StackNeededError(best, ["torch"])
        found = self._first(each_without_torch(chain([best], candidates)))
        if found.stack or found.builds:
            return found
        return replace(found, candidate=without_rocm(found.candidate, self.installable.goal.hardware.targets))

    def _wider(self, need: StackNeededError) -> list[Candidate]:
        """Whole stacks for a candidate that has too little: with its Python, and its ROCm where that will do."""
        goal, session, made = self.installable.goal, self.search.session, need.candidate
        release = replace(made.release, requires_dist=self.requirements(made).requirements)
        wishes = replace(goal.wishes, python=made.python, frameworks=tuple(need.names))
        pythons = available_pythons(self.search.interpreters, session.config)
        ranked = rank_candidates(session.catalog, [release], ProfileLimits(), goal.hardware, wishes, pythons)
        wider = (replace(each, release=made.release) for each in ranked)
        keeps_rocm = made.stack.layout != "bundled"
        return sorted(wider, key=lambda each: keeps_rocm and each.stack.rocm != made.stack.rocm)

    def _with_more_on_gpu(self, found: Resolution) -> Resolution:
        """Plan again for the frameworks that only dependencies ask for, since the planner could not know of them."""
        catalog, made = self.search.session.catalog, found.candidate
        if not _stranded(made):
            return found
        wanted = (it.name for it in made.frameworks if it.wanted or it.device == "gpu")
        names = tuple(catalog.frameworks.entries[name].asked_by[0] for name in wanted)
        needs = list(parse_requirements(names))
        try:
            best = next(self.installable.candidates(replace(self.installable.goal.wishes, frameworks=names)))
            if best.release != made.release or unserved(catalog, best, needs) >= unserved(catalog, made, needs):
                return found
            self.search.session.downloads.abandon()
            other = self._leanest([best])
        except NetworkError:
            raise
        except RocmenvError:
            return found
        return other if _stranded(other.candidate) < _stranded(made) else found

    def _require_some_on_gpu(self, found: Resolution) -> None:
        """Stop where nothing at all would run on the GPU, and the user can change that."""
        made, entries = found.candidate, self.search.session.catalog.frameworks.entries
        if made.stack.has_torch or any(it.device == "gpu" for it in made.frameworks):
            return
        for it in (it for it in made.frameworks if it.wanted):
            title = entries[it.name].title
            if it.overrides:
                summary = f"{made.release.name} needs {title} {it.version}, which has no ROCm build for this GPU."
                error = RocmenvError(
                    "no-rocm-build", summary, "A newer release has one. --gpu cpu does without the GPU."
                )
                error.retry = _as_options(it.overrides)
                raise error
            if instead := entries[it.name].instead:
                raise RocmenvError("unsupported", f"{title} cannot use the GPU on this system.", instead)
            if self.installable.profile:  # it was asked for only to use the GPU
                error = RocmenvError("unsupported-gpu", it.note.replace(" runs on ", " would run on ", 1), _ON_CPU)
                error.retry = ("--gpu", "cpu")
                raise error

    def _with_note(self, found: Resolution) -> Resolution:
        made = found.candidate
        if made.stack.rocm or made.frameworks or found.builds or not made.kernel_targets:
            return found
        return replace(found, notes=(*found.notes, Note(made.release.name, _NO_FRAMEWORK)))


def _as_options(overrides: Iterable[str]) -> tuple[str, ...]:
    return tuple(word for line in overrides for word in ("--override", line))


def _stranded(candidate: Candidate) -> int:
    return sum(it.wanted for it in candidate.frameworks)
