"""`rocmenv upgrade`: the checkout, its plug-ins and the packages, as one change."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from rocmenv.base import shell
from rocmenv.base.errors import RocmenvError, UsageError
from rocmenv.base.files import data_dir, scratch_folder
from rocmenv.base.results import Move
from rocmenv.catalog.profile_schema import Checkout
from rocmenv.catalog.profiles import recorded_profile
from rocmenv.environment import commits
from rocmenv.environment.environment import Environment
from rocmenv.environment.locate import name_of, own_receipt
from rocmenv.environment.receipt import Receipt
from rocmenv.environment.standby import standing_by
from rocmenv.indexes.clones import Clone
from rocmenv.plan.conditions import checkout_of
from rocmenv.session import Session
from rocmenv.workflows.create import resolve_recorded, resolve_request
from rocmenv.workflows.plugins import change_despite_builds
from rocmenv.workflows.result import SetupResult
from rocmenv.workflows.state import SetupOptions
from rocmenv.workflows.transaction import Proposal

_FETCHES_AT_ONCE = 8


def upgrade(path: Path, options: SetupOptions, session: Session) -> SetupResult:
    """Everything moves to its newest version, within those that were typed at setup."""
    environment = Environment(path)
    receipt = own_receipt(environment)
    options = replace(options, upgrade=True, torch=receipt.wishes.torch, rocm=receipt.wishes.rocm)
    if limits := _typed_limits(receipt):
        freeing = f"rocmenv setup --upgrade --venv {shell.quote(str(path))}"
        session.reporter.note(f"It stays within what was asked for: {limits}. `{freeing}` lets that go.")
    checkout = _checkout_of(receipt, session)
    if not checkout:
        if receipt.checkout:
            session.reporter.note(f"{receipt.checkout} stays at its commit.")
        return change_despite_builds(environment, _resolve, options, session)
    with scratch_folder() as scratch, standing_by(environment, session.reporter):
        pull = _Pull(receipt, checkout, scratch, session)
        showing = replace(options, approve=lambda plan: options.approve(pull.shown_in(plan)))
        return pull.shown_in(change_despite_builds(environment, pull.resolve, showing, session))


def upgrade_packages(path: Path, options: SetupOptions, session: Session) -> SetupResult:
    """`setup --upgrade` for whatever the environment was set up for. Its checkout stays as it is."""
    return change_despite_builds(Environment(path), partial(_resolve, any_release=True), options, session)


def _typed_limits(receipt: Receipt) -> str:
    request, wishes = receipt.request, receipt.wishes
    release = [request.name + request.specifier] if request.specifier and not receipt.checkout else []
    torch = "" if receipt.recipe.unpinned else wishes.torch  # in place of a pin, it never goes
    stack = (f"--{name} {value}" for name, value in (("torch", torch), ("rocm", wishes.rocm)) if value)
    return " ".join([*release, *stack])


def _resolve(
    environment: Environment, options: SetupOptions, session: Session, *, any_release: bool = False
) -> Proposal | None:
    receipt = own_receipt(environment)
    request = receipt.request
    if request.kind == "lock":
        summary = f"{name_of(environment.path)} was set up from a lock, which fixes every version."
        raise UsageError("follows-a-lock", summary, "Upgrade where the lock was made, and lock that again.")
    if request.kind in ("adopt", "repair"):  # no file says what it needs, so its stack stays
        return resolve_recorded(environment, options, session)
    if options.gpu is None and not receipt.hardware.targets:
        options = replace(options, gpu="cpu")
    # Each version of a checkout has a folder of its own, with the user's models in it.
    if any_release and not receipt.checkout:
        request = replace(request, specifier="")
    return resolve_request(request, environment, options, session)


def _checkout_of(receipt: Receipt, session: Session) -> Checkout | None:
    profile = recorded_profile(session.catalog.profiles, receipt.app)
    has_one = profile and receipt.checkout and Path(receipt.checkout).is_dir() and receipt.request.kind != "lock"
    return checkout_of(profile, receipt.candidate.release.extras) if profile and has_one else None


def _left_out(receipt: Receipt) -> set[str]:
    return {plugin.name for plugin in receipt.plugins if plugin.left_out}


class _Pull:
    """What is newer for a checkout and its plug-ins. It is read from drafts, and moved only by a run that installs."""

    def __init__(self, receipt: Receipt, checkout: Checkout, scratch: Path, session: Session) -> None:
        self._receipt, self._checkout, self._scratch, self._session = receipt, checkout, scratch, session
        self._home = Path(receipt.checkout)
        self._found: list[Move] | None = None

    def resolve(self, environment: Environment, options: SetupOptions, session: Session) -> Proposal | None:
        if self._found is None:
            self._found = self._look()
        moves = [move for move in self._found if move.before != move.after]
        drafts = {Path(move.path): self._draft(Path(move.path)) for move in moves}
        proposal = _resolve(environment, replace(options, drafts=drafts), session)
        if not (proposal and moves):
            return proposal
        if broken := _left_out(proposal.receipt) & {move.name for move in moves} - _left_out(self._receipt):
            why = "the requirements of its newest commit cannot be met. "
            reasons = {it.name: why + it.left_out.rstrip(".") for it in proposal.receipt.plugins}
            self._found = [
                replace(move, after=move.before, held=reasons[move.name]) if move.name in broken else move
                for move in self._found
            ]
            return self.resolve(environment, options, session)

        def prepare() -> None:
            commits.begin(environment.moves, environment.records(), moves, session.config.mirrors)

        receipt = replace(proposal.receipt, commits=tuple(move.after for move in moves))
        return replace(proposal, receipt=receipt, prepare=prepare)

    def shown_in(self, result: SetupResult) -> SetupResult:
        return replace(result, checkouts=tuple(self._found or ()))

    def _look(self) -> list[Move]:
        plugins = self._checkout.plugins.enabled_in(self._home) if self._checkout.plugins else []
        self._session.reporter.step(f"Looking for newer commits of {self._home}" + " and its plug-ins" * bool(plugins))
        with ThreadPoolExecutor(_FETCHES_AT_ONCE) as pool:
            return list(pool.map(self._newest, [self._home, *plugins]))

    def _newest(self, folder: Path) -> Move:
        clone, is_app = Clone(folder, self._session.config.mirrors), folder == self._home
        name, head = self._receipt.candidate.release.name if is_app else folder.name, clone.head
        stays = partial(Move, name, str(folder), head, head)
        if not head:
            return stays("it is not a git clone")
        if is_app and (version := self._receipt.candidate.release.version):
            return stays(f"it was set up as version {version}")
        source = clone.upstream
        if is_app and not clone.branch and folder.parent == (data_dir() / "checkouts").resolve():  # rocmenv's own
            source = (self._session.config.mirrored(self._checkout.url), self._checkout.ref)
        if not source:
            return stays("it is on no branch that follows another")
        try:
            if (newest := clone.fetch(*source)) == head:
                return stays()
            if not clone.leads_to(newest):
                return stays("it has commits that its origin lacks")
            if obstacle := clone.obstacle_to(newest):
                return stays(obstacle)
            clone.export(newest, source[0], self._draft(folder))
        except RocmenvError as error:
            if is_app:
                raise
            return stays(error.summary.rstrip("."))
        return Move(name, str(folder), head, newest)

    def _draft(self, folder: Path) -> Path:
        return self._scratch.resolve() / ("application" if folder == self._home else "plug-ins") / folder.name
