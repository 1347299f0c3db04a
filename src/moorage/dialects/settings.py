"""Reads a YAML configuration, bare or in its ConfigMap, into typed sections."""

from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Any, TypeVar

import msgspec
import yaml

from moorage.inputs.yaml_text import BadYaml, Loader, parse_yaml
from moorage.model.errors import InvalidInput

T = TypeVar("T")


class _Loader(Loader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        """Refuses a repeated key, of which PyYAML would silently keep the last."""
        seen = set()
        for key, _ in node.value if isinstance(node, yaml.MappingNode) else ():
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise InvalidInput(f"the key {key.value} on line {key.start_mark.line + 1} is given twice")
                seen.add(key.value)
        # A key with no value is as good as none, which is how a chart writes an unset one.
        return {key: value for key, value in super().construct_mapping(node, deep).items() if value is not None}


def load(text: str | bytes, name: str) -> dict[str, Any]:
    """`name` is the file's key in a ConfigMap. Bytes may be UTF-8, or UTF-16 with its mark."""
    document = _parse(text)
    if document.get("kind") != "ConfigMap":
        return document
    data = document.get("data")
    if not (isinstance(data, dict) and isinstance(data.get(name), str)):
        raise InvalidInput(f"the ConfigMap has no text under data.{name}")
    return _parse(data[name])


def typed(value: object, type: type[T]) -> T:
    try:
        return msgspec.convert(value, type, strict=False)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$")
        raise InvalidInput(f"{path.strip('.`') or 'the file'} cannot be read: {problem}") from None


def check_unique(names: Iterable[str], what: str) -> None:
    for name, times in Counter(names).items():
        if times > 1:
            raise InvalidInput(f"{what} {name!r} is given {times} times")


def _parse(text: str | bytes) -> dict[str, Any]:
    try:
        documents = [document for document in parse_yaml(text, _Loader) if document is not None]
    except BadYaml as error:
        raise InvalidInput(f"it is not YAML{f' on line {error.line}' if error.line else ''}: {error.problem}") from None
    if len(documents) != 1 or not isinstance(documents[0], dict):
        raise InvalidInput("it must be one YAML mapping, with a key for each section")
    return {str(key): value for key, value in documents[0].items()}
