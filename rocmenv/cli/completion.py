"""rocmenv completion"""

import argparse
import shlex
from collections.abc import Iterable

from rocmenv.base.errors import RocmenvError
from rocmenv.catalog.catalog import Catalog
from rocmenv.cli.main import COMMANDS, configure_command
from rocmenv.environment.locate import known_environments, name_of

# Each asks rocmenv about the line so far, and offers file names where it has no answer.
_SCRIPTS = {
    "bash": """\
_rocmenv() {
    local word
    COMPREPLY=()
    while IFS= read -r word; do
        COMPREPLY+=("$(printf %q "$word")")
    done < <(rocmenv completion bash --line="${COMP_LINE:0:COMP_POINT}" 2>/dev/null)
}
complete -o default -F _rocmenv rocmenv""",
    "zsh": """\
_rocmenv() {
    local -a found
    found=(${(f)"$(rocmenv completion zsh --line="${words[1,CURRENT-1]} $PREFIX" 2>/dev/null)"})
    compadd -a found || _files
}
(( $+functions[compdef] )) || { autoload -Uz compinit && compinit }
compdef _rocmenv rocmenv""",
    "fish": """\
complete -c rocmenv -a '(rocmenv completion fish --line=(commandline -cp) 2>/dev/null)'""",
    "powershell": """\
Register-ArgumentCompleter -Native -CommandName rocmenv -ScriptBlock {
    param($word, $command, $cursor)
    $length = $cursor - $command.Extent.StartOffset
    $line = $command.Extent.Text.PadRight($length).Substring(0, $length).Replace('\\', '/').Replace('"', "'")
    rocmenv completion powershell "--line=$line" 2>$null | ForEach-Object {
        if ($_ -match '^[\\w.:/\\\\-]+$') { $_ } else { "'" + $_.Replace("'", "''") + "'" }
    }
}""",
}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=list(_SCRIPTS))
    parser.add_argument("--line", help=argparse.SUPPRESS)
    parser.epilog = (
        'Put `eval "$(rocmenv completion bash)"` into ~/.bashrc, or the like into ~/.zshrc. '
        "For fish it is `rocmenv completion fish | source`, "
        "and for PowerShell `rocmenv completion powershell | Out-String | Invoke-Expression`."
    )


def execute(args: argparse.Namespace) -> int:
    for line in [_SCRIPTS[args.shell]] if args.line is None else completions(args.line):
        print(line)
    return 0


def completions(line: str) -> list[str]:
    """The words that could finish a command line."""
    try:
        *before, typed = shlex.split(f"{line}\0")[1:] or ["\0"]  # the mark keeps a last word that is still empty
        typed = typed.removesuffix("\0")
        return sorted({word for word in _candidates(before, typed) if word.startswith(typed) and word.isprintable()})
    except (ValueError, RocmenvError):  # an open quote, or a mistake in the user's catalog
        return []


def _candidates(before: list[str], typed: str) -> Iterable[str]:
    if not before:
        return ("--help", "--version") if typed.startswith("-") else COMMANDS
    if before[0] not in COMMANDS or "--" in before:
        return ()
    parser = argparse.ArgumentParser()
    configure_command(before[0], parser)
    actions = [action for action in parser._actions if action.help != argparse.SUPPRESS]
    options = {name: action for action in actions for name in action.option_strings}
    positionals = [action for action in actions if not action.option_strings]
    pending = None
    for word in before[1:]:
        if word in options:
            pending = options[word] if options[word].nargs != 0 else None
        elif pending:
            pending = None
        elif positionals and positionals[0].nargs == argparse.REMAINDER:
            return ()  # the rest is another program's
        elif positionals and positionals[0].nargs not in ("*", "+") and not word.startswith("-"):
            del positionals[0]
    if typed.startswith("-") and not pending:
        return options
    action = pending or next(iter(positionals), None)
    return _values(before[0], action) if action else ()


def _values(command: str, action: argparse.Action) -> Iterable[str]:
    if action.choices:
        return map(str, action.choices)
    if action.metavar == "ENV":
        return (name_of(environment.path) for environment in known_environments())
    if action.dest == "gpu":
        return (*Catalog().targets, "cpu")
    return Catalog().profiles if command in ("setup", "profiles") and not action.option_strings else ()
