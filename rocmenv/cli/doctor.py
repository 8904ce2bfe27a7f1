"""rocmenv doctor"""

import argparse
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from msgspec import Struct, structs

from rocmenv.base import shell
from rocmenv.base.errors import RocmenvError, UsageError
from rocmenv.base.results import Check, Finding
from rocmenv.catalog.catalog import Catalog
from rocmenv.cli.console import ConsoleReporter, add_json_option, confirm, show, tell
from rocmenv.cli.layout import printable
from rocmenv.cli.options import add_environment_argument, add_source_options, add_yes_option, session_from
from rocmenv.cli.render import exit_code, finding_lines, plan_lines
from rocmenv.doctor.context import Repairable
from rocmenv.doctor.corrections import Correction, correct_config
from rocmenv.doctor.diagnosis import Facts, diagnose
from rocmenv.doctor.examine import environment_to_examine, gather, rules_for_config
from rocmenv.doctor.modified import FILES_MODIFIED
from rocmenv.doctor.report import read_report, recent_logs, write_report
from rocmenv.workflows.repair import repair_for, repair_venv, setup_receipt
from rocmenv.workflows.result import SetupResult
from rocmenv.workflows.state import SetupOptions

_GUARD = {
    True: "A guard will stop later pip and uv installs from replacing ROCm's packages. --no-guard leaves it out.",
    False: "There will be no guard, so a later install can bring CUDA back.",
}


class Diagnosis(Struct, frozen=True):
    findings: tuple[Finding, ...]
    examined: tuple[str, ...]
    checks: tuple[Check, ...]
    repaired: tuple[str, ...] = ()  # the ids of the findings that --fix removed
    corrected: Correction | None = None  # the copy of --config that --fix wrote; the findings are then the copy's


def configure(parser: argparse.ArgumentParser) -> None:
    add_environment_argument(parser)
    parser.add_argument("--quick", action="store_true", help="read files only; skip the self-test")
    parser.add_argument("--config", type=Path, metavar="FILE", help="also check an application's config file")
    parser.add_argument("--report", type=Path, metavar="FILE", help="save the facts, without names or secrets")
    source = parser.add_mutually_exclusive_group()
    source.add_argument("--from-report", type=Path, metavar="FILE", help="judge a saved report, not this machine")
    source.add_argument("--fix", action="store_true", help="repair the venv after asking; correct a copy of --config")
    parser.add_argument("--no-guard", action="store_true", help="with --fix: let later installs replace ROCm again")
    parser.add_argument("--gpu", metavar="gfxNNNN[,...]", help="with --fix: repair for these GPUs, not this machine's")
    add_yes_option(parser)
    add_source_options(parser)
    add_json_option(parser)


def execute(args: argparse.Namespace) -> int:
    if args.from_report and args.env:
        raise UsageError("usage", "--from-report takes no environment.", "The report holds the one that was examined.")
    if (args.gpu or args.no_guard) and not args.fix:
        raise UsageError("usage", "--gpu and --no-guard go with --fix.", "See `rocmenv doctor --help`.")
    catalog = Catalog()
    venv = None if args.from_report else environment_to_examine(args.env)
    if args.fix and not venv:
        raise UsageError("no-environment", "--fix repairs a venv, and none is active here.", "Name one.")
    facts = _facts(args, venv, catalog)
    if args.report:
        write_report(args.report, facts, {} if args.from_report else recent_logs())
        tell(f"Saved {args.report}, without user names, host names, serial numbers or credentials.")
    result = _diagnosis(facts, Catalog(system=facts.machine.system) if args.from_report else catalog)
    if args.fix and venv and _can_repair(facts, result, quiet=bool(args.config)):
        facts, result = _repaired(args, venv, facts, result, catalog)
    if args.fix and args.config:
        result = _corrected(args.config, venv, facts, result, catalog)
    show(result, _as_text, as_json=args.json)
    return exit_code(result.findings)


def _facts(args: argparse.Namespace, venv: Path | None, catalog: Catalog) -> Facts:
    if args.from_report:
        facts = read_report(args.from_report)
    else:
        facts = gather(venv, catalog, ConsoleReporter(), quick=args.quick)
    if not args.config:
        return facts
    return structs.replace(facts, config=rules_for_config(facts, catalog, venv).findings(args.config))


def _corrected(config: Path, venv: Path | None, facts: Facts, before: Diagnosis, catalog: Catalog) -> Diagnosis:
    rules = rules_for_config(facts, catalog, venv)
    correction = correct_config(config, rules)
    if not correction:
        tell(f"No copy was written: there is nothing that --fix can correct in {config}.")
        return before
    after = diagnose(structs.replace(facts, config=rules.findings(Path(correction.path))), catalog)
    return structs.replace(before, findings=after, corrected=correction)


def _diagnosis(facts: Facts, catalog: Catalog) -> Diagnosis:
    return Diagnosis(diagnose(facts, catalog), tuple(_examined(facts)), facts.checks)


def _repaired(
    args: argparse.Namespace, venv: Path, facts: Facts, before: Diagnosis, catalog: Catalog
) -> tuple[Facts, Diagnosis]:
    repair(args, venv, facts, before.findings)
    facts = _facts(args, venv, catalog)
    after = _diagnosis(facts, catalog)
    left = {found.id for found in after.findings}
    if any(found.id == FILES_MODIFIED and isinstance(found, Repairable) for found in after.findings):
        tell("The files that you changed were left as they are. With nothing else to repair, --fix restores them.")
    gone = (found.id for found in before.findings if found.id not in left)
    return facts, structs.replace(after, repaired=tuple(dict.fromkeys(gone)))


def _can_repair(facts: Facts, result: Diagnosis, *, quiet: bool) -> bool:
    if facts.contents and facts.contents.conda:
        tell("Nothing was changed: conda environments are only diagnosed.")
        return False
    # Drift may be meant, so doctor suggests no repair. It stops `lock`, though, whose hint is --fix.
    if not any(isinstance(found, Repairable) or found.id == "environment-drift" for found in result.findings):
        if not quiet:
            tell("Nothing was changed: there is nothing that --fix can repair inside this venv.")
        return False
    return True


def _examined(facts: Facts) -> Iterator[str]:
    gpus = Counter(f"{gpu.name} ({gpu.gfx})".lstrip() for gpu in facts.machine.selected)
    names = ", ".join(name if count == 1 else f"{count} x {name}" for name, count in gpus.items())
    yield f"GPU: {names or 'none that ROCm can use'}"
    if not facts.contents:
        yield "Environment: none was named or active, so only the host was checked"
        return
    torch = f", torch {facts.contents.torch.version}" if facts.contents.torch else ""
    yield f"Environment: {facts.contents.name} (Python {facts.contents.interpreter.version}{torch})"
    counts = Counter("unavailable" if check.unavailable else check.status.replace("-", " ") for check in facts.checks)
    yield f"Self-test: {', '.join(f'{count} {status}' for status, count in counts.items()) or 'not run'}"


def _as_text(result: Diagnosis) -> Iterator[str]:
    yield from map(printable, result.corrected.diff if result.corrected else ())
    for found in result.findings:
        yield from finding_lines(found, f"{found.severity}:")
    yield from map(printable, result.examined)
    if result.repaired:
        yield f"Repaired: {', '.join(result.repaired)}"
    if result.corrected:
        yield printable(f"Corrected copy, to use from now on: {result.corrected.path}")
    counts = Counter(found.severity for found in result.findings if found.severity != "info")
    totals = (f"{count} {severity}{'s' if count > 1 else ''}" for severity, count in counts.items())
    yield f"{', '.join(totals) or 'No problems found'}."


def repair(args: argparse.Namespace, venv: Path, facts: Facts, findings: Sequence[Finding]) -> None:
    for found in findings:
        tell("\n".join(finding_lines(structs.replace(found, fix=""), f"{found.severity}:")))
    session = session_from(args)

    def ask(planned: SetupResult) -> None:
        undo = f"`rocmenv rollback {shell.quote(planned.environment)}` undoes the repair."
        cautions = (f"warning: {caution}" for caution in planned.cautions)
        warnings = (f"warning: {warning}" for warning in planned.warnings if warning not in planned.cautions)
        guard = _GUARD[not args.no_guard or bool(setup_receipt(venv))]
        tell("\n".join([*cautions, *plan_lines(planned), *warnings, guard, undo]))
        confirm(f"Repair {venv}?", yes=args.yes)

    options = SetupOptions(gpu=args.gpu, verify=not args.quick, approve=ask, consent=partial(confirm, yes=args.yes))
    outcome = repair_venv(venv, repair_for(facts, findings, session.catalog, guard=not args.no_guard), options, session)
    if outcome.error:
        for check in outcome.checks:
            if check.status == "failed":
                tell(f"FAILED {check.id}: {check.detail}")
        raise RocmenvError(outcome.error.id, outcome.error.summary, outcome.error.hint)
    tell("Repaired. To guard `uv pip` in a shell where it is active, activate it again.")
