"""YAML that is measured as it is read, with each alias counted as all that it stands for."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import yaml

from moorage.inputs.json_text import DEEPEST
from moorage.model.errors import InvalidInput

MOST_VALUES = 250_000
MOST_CHARACTERS = 16 * 2**20
LONGEST_INTEGER = 100  # In characters.


class _Size(NamedTuple):
    values: int
    characters: int
    levels: int


class Loader(yaml.SafeLoader):
    def __init__(self, stream: str | bytes) -> None:
        super().__init__(stream)
        self._values = self._characters = self._depth = self._deepest = 0
        self._anchored: dict[yaml.Node, _Size] = {}

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        event = self.peek_event()  # type: ignore[no-untyped-call]
        if isinstance(event, yaml.AliasEvent):
            if (node := super().compose_node(parent, index)) not in self._anchored:
                raise _fault("an alias is inside its own anchor", event)
            self._count(self._anchored[node], event)
            return node
        values, characters, deepest, self._deepest = self._values, self._characters, self._deepest, self._depth
        is_scalar = isinstance(event, yaml.ScalarEvent)
        self._count(_Size(1, len(event.value), 0) if is_scalar else _Size(1, 0, 1), event)
        self._depth += 1
        node = super().compose_node(parent, index)
        self._depth -= 1
        if event.anchor is not None:
            levels = self._deepest - self._depth
            self._anchored[node] = _Size(self._values - values, self._characters - characters, levels)
        self._deepest = max(self._deepest, deepest)
        return node

    def construct_scalar(self, node: yaml.ScalarNode | yaml.MappingNode) -> str:
        """Joins the two escapes in which JSON writes some characters, and refuses either alone."""
        text = super().construct_scalar(node)
        if node.tag.endswith(":int") and len(text) > LONGEST_INTEGER:
            raise _fault(f"a number is longer than the limit of {LONGEST_INTEGER} characters", node)
        try:
            return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeError:
            raise _fault("an escape stands for no character", node) from None

    def construct_object(self, node: yaml.Node, deep: bool = False) -> Any:
        try:
            return super().construct_object(node, deep)
        except (ArithmeticError, AttributeError, LookupError, ValueError):  # PyYAML trusts a value to suit its tag.
            raise _fault(f"a value is not a valid {node.tag.rpartition(':')[2]}", node) from None

    def _count(self, size: _Size, event: yaml.Event) -> None:
        self._values += size.values
        self._characters += size.characters
        self._deepest = max(self._deepest, self._depth + size.levels)
        if self._deepest > DEEPEST:
            raise _fault(f"it is nested more deeply than the limit of {DEEPEST} levels", event)
        if self._values > MOST_VALUES or self._characters > MOST_CHARACTERS:
            limits = f"{MOST_VALUES:,} values or {MOST_CHARACTERS:,} characters"
            raise _fault(f"it is longer than the limit of {limits}, with its aliases written out", event)


class BadYaml(InvalidInput):
    """It never quotes a line of the text, which may hold secrets."""

    def __init__(self, problem: str, line: int = 0) -> None:
        super().__init__(f"line {line}: {problem}" if line else problem)
        self.problem, self.line = problem, line


def parse_yaml(text: str | bytes, loader: type[Loader] = Loader) -> Iterator[Any]:
    """Its documents, each read when it is asked for. Bytes may be UTF-8, or UTF-16 with its mark."""
    try:
        yield from yaml.load_all(text, loader)
    except yaml.MarkedYAMLError as error:
        raise BadYaml(str(error.problem), error.problem_mark.line + 1 if error.problem_mark else 0) from None
    except (yaml.YAMLError, OverflowError, RecursionError, ValueError) as error:
        raise BadYaml(str(error).partition("\n")[0]) from None


def _fault(problem: str, place: yaml.Event | yaml.Node) -> BadYaml:
    return BadYaml(problem, place.start_mark.line + 1 if place.start_mark else 0)
