"""`moorage completion`, and the answers to its scripts.

They run `moorage __complete WORDS`, whose last word is the one being typed. That prints a candidate a line and then a
directive, which is also what kubectl expects of a plugin's completer.
"""

from collections.abc import Sequence
from enum import StrEnum
from typing import Annotated, Any

import typer

from moorage.cli.words import SHARED_WITH_VALUE, read_line, subcommands, valued_options

_OFFER_FILES, _NO_FILES = ":0", ":4"


class Shell(StrEnum):
    BASH = "bash"
    ZSH = "zsh"
    FISH = "fish"


# Candidates come from the cluster, so no script evaluates or expands one.
_SCRIPTS = {
    Shell.BASH: r"""_moorage() {
    local words line before=${COMP_LINE:0:COMP_POINT}
    read -ra words <<<"$before"  # Not COMP_WORDS, which is also split at = and :
    [[ $before == *" " ]] && words+=("")
    local typed=${words[${#words[@]}-1]}
    local kept=${typed%"$2"}
    COMPREPLY=()
    while IFS= read -r line; do
        case $line in
            :0) compopt -o default 2>/dev/null ;;
            :4) ;;
            *) [[ $typed == -*=* ]] && line=${typed%%=*}=$line
               printf -v line %q "${line#"$kept"}"
               COMPREPLY+=("$line") ;;
        esac
    done < <("$1" __complete "${words[@]:1}" 2>/dev/null)
}
complete -F _moorage moorage
""",
    Shell.ZSH: r"""#compdef moorage
_moorage() {
    local -a lines=("${(@f)$("${words[1]}" __complete "${(@Q)words[2,CURRENT]}" 2>/dev/null)}")
    [[ $PREFIX == -*=* ]] && compset -P 1 '*='
    if [[ $lines[-1] == :0 ]]; then _files; else compadd -- "${(@)lines[1,-2]}"; fi
}
if [[ $funcstack[1] == _moorage ]]; then _moorage; else compdef _moorage moorage; fi
""",
    Shell.FISH: r"""function __moorage_complete
    set -l words (commandline -opc)
    set -l typed (commandline -ct)
    set -l lines (moorage __complete $words[2..] "$typed" 2>/dev/null)
    set -l flag (string match -r -- '^-[^=]*=' "$typed")
    if test "$lines[-1]" = :0
        __fish_complete_path "$typed"
    else
        string join \n -- "$flag"$lines[..-2]
    end
end
complete --command moorage --no-files --arguments '(__moorage_complete)'
""",
}


def completion(shell: Annotated[Shell, typer.Argument(help="Your shell.")]) -> None:
    """Print a completion script. For bash and zsh: source <(moorage completion SHELL). For fish, pipe it to source."""
    print(_SCRIPTS[shell], end="")


def print_candidates(words: Sequence[str]) -> None:
    *before, typed = words or [""]
    if typed.startswith("-") and "=" in typed:
        flag, _, typed = typed.partition("=")
        before.append(flag)
    found = _candidates(before, typed)
    matching = {name for name in found or () if name.startswith(typed) and name.isprintable()}
    print(*sorted(matching), _OFFER_FILES if found is None else _NO_FILES, sep="\n")


def _candidates(before: list[str], typed: str) -> list[str] | None:
    """None where a file's name may do."""
    line = read_line(before)
    if line.command is line.root and (typed.startswith("-") or (before and before[-1] in SHARED_WITH_VALUE)):
        line = read_line(["status", *before])  # It takes all the flags that may come before a command.
    command, arguments = line.command, line.arguments
    option = valued_options(command).get(arguments[-1]) if arguments else None
    if option is None and typed.startswith("-"):
        options = [each for each in command.params if each.param_type_name == "option"]
        return ["--help", *(name for each in options for name in (*each.opts, *each.secondary_opts))]
    if option is None and subcommands(command):
        return list(subcommands(command))
    if not command.params:
        return None
    invocation = command.make_context("", arguments[:-1] if option else arguments, resilient_parsing=True)
    if (parameter := option or _next_argument(command, invocation.params)) is None:
        return []
    found = [item.value for item in parameter.shell_complete(invocation, typed) if item.type == "plain"]
    return found or None


def _next_argument(command: Any, given: dict[str, Any]) -> Any:
    arguments = (each for each in command.params if each.param_type_name == "argument")
    return next((each for each in arguments if each.nargs == -1 or not given.get(each.name)), None)
