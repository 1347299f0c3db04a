"""Reads a command line as kubectl does: shared flags may come before the command, and -o=json is -o json."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from typer.main import get_command

from moorage.cli.commands import build_app

SHARED_WITH_VALUE = ("--kubeconfig", "--context", "--namespace", "-n", "--output", "-o")
_WHOLE = re.compile(r"--all-namespaces|-A|--(kubeconfig|context|namespace|output)=.*|-[no].+")


@dataclass(frozen=True, slots=True)
class Line:
    # The commands are Click's, which some versions of Typer keep private.
    root: Any
    command: Any  # The innermost that is named.
    path: list[str]  # The names that lead to it.
    arguments: list[str]


def read_line(words: Sequence[str]) -> Line:
    """Imports the one command that `words` name."""
    flags, rest = _split_shared(words)
    if rest[:1] == ["help"]:
        rest = [*rest[1:], "--help"]
    root = command = get_command(build_app([word for word in rest if not word.startswith("-")][:1]))
    path: list[str] = []
    while subcommands(command):
        more, rest = _split_shared(rest)
        flags += more
        if not rest or rest[0] not in subcommands(command):
            # With no command to take them, the flags would only hide the help or the misspelt name.
            return Line(root, command, path, [*rest, *flags] if path else rest)
        path.append(rest.pop(0))
        command = subcommands(command)[path[-1]]
    return Line(root, command, path, _without_equals(command, [*flags, *rest]))


def subcommands(command: Any) -> dict[str, Any]:
    return getattr(command, "commands", {})


def valued_options(command: Any) -> dict[str, Any]:
    """The options that take a value, by each of their names."""
    options = (each for each in command.params if each.param_type_name == "option" and not each.is_flag)
    return {name: option for option in options for name in option.opts}


def _split_shared(words: Sequence[str]) -> tuple[list[str], list[str]]:
    end = 0
    while end < len(words) and (words[end] in SHARED_WITH_VALUE or _WHOLE.fullmatch(words[end])):
        end += 2 if words[end] in SHARED_WITH_VALUE else 1
    return list(words[:end]), list(words[end:])


def _without_equals(command: Any, words: list[str]) -> list[str]:
    valued, result = valued_options(command), list[str]()
    for word in words:
        is_value = "--" in result or (result and result[-1] in valued)
        result += [word[:2], word[3:]] if word[:2] in valued and word[2:3] == "=" and not is_value else [word]
    return result
