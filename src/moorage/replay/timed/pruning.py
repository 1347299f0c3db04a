"""Cuts an object down to what scheduling reads, so that a snapshot holds no secrets.

Decoding has dropped every field that no wire type names, such as commands and images. This drops the rest.
"""

import functools
from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import FieldInfo

from moorage.dialects import objects
from moorage.dialects.catalog import Catalog
from moorage.dialects.storage.sources import read_mounts
from moorage.inputs.json_text import parse_json

_UNREAD_FIELDS = frozenset({"env", "lastFailure", "message", "podIP", "resourceVersion"})
_READ_DOMAINS = ("moorage.dev", "hami.io", "volcano.sh", "k8s.io", "x-k8s.io", "kubernetes.io")
_UNREAD_DOMAINS = ("kubectl.kubernetes.io", "kubernetes.io")  # They hold whole manifests, and command lines.


class Pruner:
    def __init__(self, catalog: Catalog) -> None:
        vendors = {vendor.count.partition("/")[0] for vendor in catalog.vendors}
        self._suffixes = tuple(f".{domain}" for domain in (*_READ_DOMAINS, *vendors))
        self._keys = catalog.node_keys | catalog.output_keys

    def prune(self, value: Any) -> Any:
        """Plain data that decodes to the same, as far as scheduling can tell."""
        if isinstance(value, Raw):
            return self.prune(parse_json(bytes(value), prune=True))
        if isinstance(value, Struct):
            pairs = ((field, getattr(value, field.name)) for field in _fields(type(value)))
            value = {field.encode_name: each for field, each in pairs if not _is_default(field, each)}
        if isinstance(value, dict):
            return {key: self._field(key, each) for key, each in value.items() if key not in _UNREAD_FIELDS}
        return list(map(self.prune, value)) if isinstance(value, list | tuple) else value

    def _field(self, name: str, value: Any) -> Any:
        if name in ("labels", "labelSelector", "matchLabels", "nodeSelector") and isinstance(value, dict):
            return value  # Their keys are the user's, and one may well be "env".
        if name == "annotations" and isinstance(value, dict):
            return {key: text for key, text in value.items() if self._is_read(key)}
        if name == "volumes" and isinstance(value, tuple):
            value = list(filter(_is_placed, value))
        return self.prune(value)

    def _is_read(self, annotation: str) -> bool:
        domain = annotation.partition("/")[0]
        return annotation in self._keys or (f".{domain}".endswith(self._suffixes) and domain not in _UNREAD_DOMAINS)


def _is_placed(volume: dict[str, Raw]) -> bool:
    return read_mounts(objects.Pod(objects.Metadata(), objects.PodSpec(volumes=(volume,)))) is not None


@functools.cache
def _fields(kind: type[Struct]) -> tuple[FieldInfo, ...]:
    return msgspec.structs.fields(kind)


def _is_default(field: FieldInfo, value: object) -> bool:
    return bool(value == (field.default if field.default_factory is msgspec.NODEFAULT else field.default_factory()))
