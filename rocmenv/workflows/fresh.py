"""A setup that has work to do: gathers what the transaction needs."""

import os
from collections.abc import Iterator
from pathlib import Path

from msgspec.structs import replace

from rocmenv.checks.host import preflight
from rocmenv.environment.generations import Generations
from rocmenv.environment.receipt import Receipt, Request, read_receipt
from rocmenv.errors import NetworkError, RocmenvError
from rocmenv.install import pythons
from rocmenv.plan.values import Candidate, Hardware, Pythons, Wishes
from rocmenv.workflows import unchanged
from rocmenv.workflows.context import Context
from rocmenv.workflows.outcome import Outcome
from rocmenv.workflows.request import open_subject
from rocmenv.workflows.setup import Options, hardware_of, is_as_asked, require_usable_path, wishes_of
from rocmenv.workflows.subject import Subject
from rocmenv.workflows.transaction import Job, carry_out, interpreters_for, rebuild


def set_up_afresh(request: Request, generations: Generations, options: Options, context: Context) -> Outcome:
    venv = generations.current
    earlier = read_receipt(venv) if venv else None
    if request.kind == "lock":
        from rocmenv.workflows.from_lock import set_up_from_lock

        return set_up_from_lock(request, generations, options, context)
    if venv and earlier and _needs_only_repair(request, venv, earlier, options, context):
        context.progress.note(f"Repairing the environment: {'; '.join(unchanged.damage(venv, earlier))}.")
        return rebuild(generations, options.conduct, context)
    if earlier and unchanged.covers(earlier, request):
        specifier = request.specifier if options.upgrade else request.specifier or earlier.request.specifier
        request = replace(earlier.request, specifier=specifier)
    subject = open_subject(request, context)
    choice = hardware_of(request, options, earlier, context)
    require_usable_path(generations.link, on_gpu=bool(choice.hardware.targets))
    warnings = () if choice.explicit else host_warnings(context)
    if earlier and set(earlier.hardware.targets) != set(choice.hardware.targets):
        was, now = (", ".join(each.targets) or "the CPU" for each in (earlier.hardware, choice.hardware))
        context.progress.note(f"The environment was built for {was}, so it is planned anew for {now}.")
    wishes, interpreters = with_interpreters(wishes_of(options, earlier), venv)
    job = Job(
        request=request,
        subject=subject,
        hardware=choice.hardware,
        explicit_gpu=choice.explicit,
        wishes=wishes,
        interpreters=interpreters,
        upgrade=options.upgrade,
        warnings=warnings,
    )
    available = pythons.available(interpreters, context.sources)
    staying = earlier if earlier and not options.upgrade and unchanged.granted(earlier, wishes) else None
    candidates = _candidates(subject, choice.hardware, wishes, available, staying, context)
    return carry_out(job, candidates, generations, options.conduct, context)


def _needs_only_repair(request: Request, venv: Path, earlier: Receipt, options: Options, context: Context) -> bool:
    is_whole = (venv / "bin" / "python").exists() and Path(earlier.checkout or "/").exists()
    return is_whole and is_as_asked(request, venv, earlier, options, context)


def host_warnings(context: Context) -> tuple[str, ...]:
    return tuple(f"{found.summary} {found.fix}".strip() for found in preflight(context.machine, context.catalog))


def with_interpreters(wishes: Wishes, venv: Path | None) -> tuple[Wishes, dict[str, Path]]:
    interpreters = interpreters_for(venv)
    if "/" not in wishes.python:
        return wishes, interpreters
    path = Path(os.path.expanduser(wishes.python)).absolute()
    version = pythons.describe(path)
    return replace(wishes, python=version), {version: path}


def _candidates(
    subject: Subject, hardware: Hardware, wishes: Wishes, available: Pythons, staying: Receipt | None, context: Context
) -> Iterator[Candidate]:
    """Only an upgrade moves to another stack while the present one will still do."""
    if staying and set(staying.hardware.targets) == set(hardware.targets) and staying.candidate.stack.torch:
        same = replace(wishes, python=staying.candidate.python, torch=staying.candidate.stack.name)
        try:
            yield next(ranked(subject, hardware, same, available, context))
        except NetworkError:
            raise
        except RocmenvError:
            pass
    yield from ranked(subject, hardware, wishes, available, context)


def ranked(
    subject: Subject, hardware: Hardware, wishes: Wishes, available: Pythons, context: Context
) -> Iterator[Candidate]:
    if wishes.rocm or wishes.torch:
        from rocmenv.indexes.holdings import torch_builds
        from rocmenv.plan.beyond import stacks_beyond

        context.catalog.stacks += stacks_beyond(
            context.catalog,
            wishes,
            lambda url: torch_builds(context.index, context.sources.mirrored(url)),
            cpu=not hardware.targets,
        )
    return subject.candidates(hardware, wishes, available)
