"""What an informer has told its callbacks: each object's identity and version, and nothing more."""

import logging
from collections.abc import Callable, Container
from typing import Generic, Protocol, TypeVar, TypeVarTuple

from moorage.kube.decoding import Bookmark, Event, Unreadable
from moorage.kube.resources import Ref, Resource

log = logging.getLogger(__name__)


class Metadata(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def namespace(self) -> str: ...
    @property
    def uid(self) -> str: ...
    @property
    def resource_version(self) -> str: ...


class HasMetadata(Protocol):
    @property
    def metadata(self) -> Metadata: ...


T = TypeVar("T", bound=HasMetadata)
Arguments = TypeVarTuple("Arguments")
News = Event[T] | Event[Unreadable] | Bookmark
Key = tuple[str, str]  # Namespace and name.


class Known(Generic[T]):
    def __init__(
        self,
        resource: Resource,
        on_change: Callable[[T], None],
        on_delete: Callable[[Ref], None],
        on_unreadable: Callable[[Ref, bytes, str], None],
    ) -> None:
        self._resource = resource
        self._on_change = on_change
        self._on_delete = on_delete
        self._on_unreadable = on_unreadable
        self._states: dict[Key, tuple[str, str]] = {}  # Uid and version.

    def __len__(self) -> int:
        return len(self._states)

    def __contains__(self, key: Key) -> bool:
        return key in self._states

    def other_than(self, keys: Container[Key]) -> list[Key]:
        return [key for key in self._states if key not in keys]

    def deliver(self, event: News[T]) -> str:
        """Returns the version that the watch has reached."""
        if isinstance(event, Bookmark):
            return event.resource_version
        if event.type == "DELETED":
            self.forget(key_of(event.object))
        else:
            self.observe(event.object)
        return event.object.metadata.resource_version

    def observe(self, item: T | Unreadable) -> None:
        metadata = item.metadata
        key, state = (metadata.namespace, metadata.name), (metadata.uid, metadata.resource_version)
        known = self._states.get(key)
        if known == state:
            return
        if known is not None and known[0] != metadata.uid:
            self.forget(key)
        self._states[key] = state
        if isinstance(item, Unreadable):
            self.call(key, self._on_unreadable, item.ref, item.raw, item.error)
        else:
            self.call(key, self._on_change, item)

    def forget(self, key: Key) -> None:
        if known := self._states.pop(key, None):
            self.call(key, self._on_delete, Ref(*key, uid=known[0]))

    def call(self, key: Key, callback: Callable[[*Arguments], None], *arguments: *Arguments) -> None:
        """One object must not stop the others, so what a callback raises is only logged."""
        try:
            callback(*arguments)
        except Exception:
            fields = {"resource": str(self._resource), "object": str(Ref(*key, uid=""))}
            log.exception("failed to handle a change", extra=fields)


def key_of(item: HasMetadata) -> Key:
    return item.metadata.namespace, item.metadata.name
