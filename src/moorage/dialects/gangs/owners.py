"""The objects besides its pods that say what a gang is, each reduced to the few facts that matter."""

from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec import Struct

from moorage.dialects.catalog import DEFAULT_CATALOG, Catalog
from moorage.model.errors import InvalidInput


class OwnerKey(NamedTuple):
    kind: str
    namespace: str
    name: str


class OwnerName(Struct, frozen=True, kw_only=True):
    noun: str  # For people, and unique.
    group: str
    version: str
    plural: str

    def key(self, namespace: str, name: str) -> OwnerKey:
        return OwnerKey(self.noun, namespace, name)


class OwnerKind(OwnerName, frozen=True, kw_only=True):
    type: type[Any]  # A wire Struct with `metadata`.
    # Gives facts that compare by value, or None if no gang depends on the object.
    distil: Callable[..., object]
    reads_requests: bool = False  # `distil` takes the catalog after the object.


class Fault(Struct, frozen=True):
    """Stands in for the facts of an object that cannot be understood."""

    problem: str


class Owners:
    """Each change returns the object's key if declarations that depend on it must be read again."""

    def __init__(
        self, installed: Callable[[OwnerName], bool] = lambda kind: True, catalog: Catalog = DEFAULT_CATALOG
    ) -> None:
        self._catalog = catalog
        self.installed = installed
        self._facts: dict[OwnerKey, object] = {}

    def apply(self, kind: OwnerKind, obj: Any) -> OwnerKey | None:
        key = kind.key(obj.metadata.namespace, obj.metadata.name)
        try:
            return self._store(key, kind.distil(obj, self._catalog) if kind.reads_requests else kind.distil(obj))
        except InvalidInput as error:
            return self._store(key, Fault(f"in the {kind.noun} {key.name}, {error}"))

    def remove(self, kind: OwnerKind, namespace: str, name: str) -> OwnerKey | None:
        return self._store(kind.key(namespace, name), None)

    def unreadable(self, kind: OwnerKind, namespace: str, name: str, error: str) -> OwnerKey | None:
        return self._store(kind.key(namespace, name), Fault(f"the {kind.noun} {name} cannot be read ({error})."))

    def facts(self, key: OwnerKey) -> object:
        return self._facts.get(key)

    def absence(self, kind: OwnerName, name: str) -> str:
        """Why there are no facts about an object."""
        if self.installed(kind):
            return f"the {kind.noun} {name} does not exist"
        return f"the {kind.noun} {name} cannot be read, since Moorage cannot list {kind.plural}.{kind.group}"

    def _store(self, key: OwnerKey, facts: object) -> OwnerKey | None:
        if self._facts.get(key) == facts:
            return None
        if facts is None:
            del self._facts[key]
        else:
            self._facts[key] = facts
        return key
