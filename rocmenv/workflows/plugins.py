"""Resolves an application with its plug-ins, and leaves out each one that cannot be had."""

import copy
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import tee

from msgspec.structs import replace

from rocmenv.base.errors import NetworkError, RocmenvError
from rocmenv.base.requirements import parse_requirements
from rocmenv.base.results import Change, Reporter
from rocmenv.catalog.stacks import Stack
from rocmenv.environment.environment import Environment
from rocmenv.environment.receipt import Plugin, read_receipt
from rocmenv.install.search import one_line
from rocmenv.installables.additions import names_in
from rocmenv.installables.base import Installable
from rocmenv.installables.plugins import PluginNeeds, asking_for
from rocmenv.plan.models import Candidate
from rocmenv.session import Session
from rocmenv.uv.failures import BuildError
from rocmenv.workflows.result import SetupResult
from rocmenv.workflows.state import SetupOptions
from rocmenv.workflows.transaction import Proposal, Resolver, change_environment

_PLACE = re.compile(r"://(?:[^/\s]*@)?([^\s@#?;]+)")  # a URL's host and path
Attempt = Callable[[Installable, Iterable[Candidate], SetupOptions, Session, bool], Proposal | None]


def resolve_with_plugins(
    installable: Installable,
    candidates: Iterable[Candidate],
    attempt: Attempt,
    environment: Environment,
    options: SetupOptions,
    session: Session,
) -> Proposal | None:
    """The application chooses the stack, and the plug-ins have a say in the Python.

    `attempt` resolves; its last argument lets a pin on torch lead to a stack that is not among the candidates.
    """
    trials = _Trials(installable, candidates, attempt, options, session)
    previous = read_receipt(environment.path)
    working = {plugin.name for plugin in (previous.plugins if previous else ()) if not plugin.left_out}
    # Of two that conflict, the newcomer is left out.
    chosen = sorted((it for it in installable.plugins if not it.problem), key=lambda it: it.name not in working)
    try:
        proposal = trials.resolve(chosen)
    except RocmenvError as error:
        if not _may_be_from(chosen, error):
            raise
        session.reporter.step("Finding out whether a plug-in is at fault")
        trials.choose_stack()
        if previous:
            trials.stay_for([it for it in chosen if it.name in working], previous.candidate.stack)
        chosen = trials.sift([], chosen)
        proposal = trials.resolve(chosen)
    return proposal and _with_askers(proposal, installable, chosen)


class _Trials:
    def __init__(
        self,
        installable: Installable,
        candidates: Iterable[Candidate],
        attempt: Attempt,
        options: SetupOptions,
        session: Session,
    ) -> None:
        self._installable, self._attempt, self._options, self._session = installable, attempt, options, session
        self._candidates = tee(candidates, 1)[0]  # each copy of it starts from the first
        self._first = next(copy.copy(self._candidates))
        self._left_out = {it.name: it.problem for it in installable.plugins if it.problem}

    def resolve(self, plugins: Sequence[PluginNeeds]) -> Proposal | None:
        installable = self._with(plugins)
        return self._buildable(self._attempt(installable, self._on_stack(), self._options, self._session, False))

    def choose_stack(self) -> None:
        """Resolve the application alone. If that fails, no plug-in is to blame."""
        if alone := self._quietly([], copy.copy(self._candidates), rerank=True):
            self._first = alone.resolution.candidate

    def stay_for(self, working: list[PluginNeeds], present: Stack) -> None:
        """Keep the present stack if a newer one would cost a plug-in that works on it."""
        newer = self._first
        if not working or newer.stack == present or self._resolves(working, self._on_stack()):
            return
        same = [it for it in copy.copy(self._candidates) if it.stack == present]
        if same and self._resolves(working, same):
            warning = f"torch stays at {present.name}, since a plug-in's requirements rule out {newer.stack.name}."
            self._first = replace(same[0], warnings=(*same[0].warnings, warning))

    def _resolves(self, plugins: list[PluginNeeds], candidates: Iterable[Candidate]) -> bool:
        try:
            self._quietly(plugins, candidates, rerank=False)
        except RocmenvError as error:
            if not _may_be_from(plugins, error):
                raise
            return False
        return True

    def sift(self, good: list[PluginNeeds], doubtful: list[PluginNeeds]) -> list[PluginNeeds]:
        """`good`, and each of the doubtful that can join it. Halving finds one among fifty in a dozen tries."""
        try:
            self._quietly(good + doubtful, self._on_stack(), rerank=False)
        except RocmenvError as error:
            if not _may_be_from(doubtful, error):
                raise
            if half := len(doubtful) // 2:
                return self.sift(self.sift(good, doubtful[:half]), doubtful[half:])
            self._left_out[doubtful[0].name] = _reason(error, good)
            return good
        return good + doubtful

    def _on_stack(self) -> Iterator[Candidate]:
        first = self._first
        yield first
        yield from (it for it in copy.copy(self._candidates) if it.stack == first.stack and it.python != first.python)

    def _with(self, plugins: Sequence[PluginNeeds]) -> Installable:
        states = tuple(Plugin(it.name, self._left_out.get(it.name, "")) for it in self._installable.plugins)
        return self._installable.with_plugins(sorted(plugins, key=lambda it: it.name), states)

    def _quietly(self, plugins: list[PluginNeeds], candidates: Iterable[Candidate], *, rerank: bool) -> Proposal | None:
        session = copy.copy(self._session)
        session.reporter = Reporter()
        options = replace(self._options, dry_run=True)
        return self._buildable(self._attempt(self._with(plugins), candidates, options, session, rerank))

    def _buildable(self, proposal: Proposal | None) -> Proposal | None:
        for package in proposal.resolution.locked if proposal else ():
            if error := self._options.failed_builds.get(package.name):
                raise error
        return proposal


def _may_be_from(plugins: Iterable[PluginNeeds], error: RocmenvError) -> bool:
    """A full disk is no plug-in's fault, nor is a failure of the network, but at an address that the plug-in gives."""
    if not isinstance(error, NetworkError):
        return error.id != "no-disk-space"
    lines = (line for it in plugins for line in (*it.recipe.requirements, *it.recipe.index_urls, *it.recipe.find_links))
    places = (place.removesuffix(".git") for line in lines for place in _PLACE.findall(line))
    return any(place in error.summary for place in places)


def _reason(error: RocmenvError, others: Sequence[PluginNeeds]) -> str:
    cause = error.__cause__ if isinstance(error.__cause__, RocmenvError) else error
    if isinstance(cause, BuildError):
        return f"It needs {cause.package}, which does not build here."
    named = getattr(cause, "names", ())
    limits = {it.name: parse_requirements(it.recipe.requirements) for it in others}
    rivals = [name for name, needs in limits.items() if any(need.specifier and need.name in named for need in needs)]
    return one_line(cause) + (f" The other side is {', '.join(rivals)}." if rivals else "")


def _with_askers(proposal: Proposal, installable: Installable, plugins: Sequence[PluginNeeds]) -> Proposal:
    """The resolver puts every top-level requirement down to the application."""
    candidate = proposal.resolution.candidate
    app, own = candidate.release.name, names_in(installable.requirements(candidate))

    def blamed(change: Change) -> Change:
        if not (app in change.required_by and (askers := asking_for(change.package, plugins))):
            return change
        others = (who for who in change.required_by if who != app or change.package in own)
        return replace(change, required_by=(*others, *askers))

    changes = tuple(map(blamed, proposal.receipt.changes))
    resolution, receipt = replace(proposal.resolution, changes=changes), replace(proposal.receipt, changes=changes)
    return replace(proposal, resolution=resolution, receipt=receipt)


def change_despite_builds(
    environment: Environment, resolve: Resolver, options: SetupOptions, session: Session
) -> SetupResult:
    """Make a change. A package may resolve and then not compile, and the plug-ins that need it are then left out."""
    has_plugins = False

    def noting(environment: Environment, options: SetupOptions, session: Session) -> Proposal | None:
        nonlocal has_plugins
        has_plugins = False
        proposal = resolve(environment, options, session)
        has_plugins = bool(proposal and proposal.receipt.plugins)
        return proposal

    while True:
        try:
            return change_environment(environment, noting, options, session)
        except BuildError as error:
            if not has_plugins or error.package in options.failed_builds:
                raise
            session.reporter.note(error.summary)
            options = replace(options, failed_builds=options.failed_builds | {error.package: error})
