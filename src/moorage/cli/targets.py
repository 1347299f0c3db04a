"""kubectl's ways to name an object: NAME, KIND/NAME and KIND NAME."""

from collections.abc import Sequence
from typing import NamedTuple

import typer

_SPELLINGS = {
    "pod": ("pod", "pods", "po"),
    "node": ("node", "nodes", "no"),
    "gang": ("gang", "gangs"),
    "instance": ("instance", "instances"),
}
_GROUPS = ("", "moorage.dev", "v1alpha1.moorage.dev")


class Target(NamedTuple):
    kind: str
    name: str


def kind_of(spelling: str) -> str | None:
    word, _, group = spelling.lower().partition(".")
    return next((kind for kind, spellings in _SPELLINGS.items() if word in spellings and group in _GROUPS), None)


def read_target(words: Sequence[str], *kinds: str) -> Target:
    """A bare name is of the first of `kinds`."""
    *spelling, name = words[0].split("/", 1) if len(words) == 1 else words
    kind = kind_of(spelling[0]) if spelling else kinds[0]
    if kind is None or kind not in kinds or len(spelling) > 1 or not name:
        forms = ", ".join(f"{kind}/NAME" for kind in kinds)
        raise typer.BadParameter(f"{' '.join(words)!r} does not name one object. Write {forms} or just NAME.")
    return Target(kind, name)
