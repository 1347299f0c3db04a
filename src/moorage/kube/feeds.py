"""A collection and who wants to hear of it, so that one description serves both a watch and a single list."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from moorage.kube.client import Client
from moorage.kube.errors import ApiError
from moorage.kube.informer import ABSENT, Informer
from moorage.kube.resources import Ref, Resource


@dataclass(frozen=True, slots=True)
class Feed:
    """The callbacks are an Informer's."""

    resource: Resource
    type: type[Any]
    on_change: Callable[[Any], None]
    on_delete: Callable[[Ref], None]
    on_unreadable: Callable[[Ref, bytes, str], None]
    optional: bool = True
    on_listed: Callable[[bool], None] = lambda _available: None

    def informer(self, client: Client) -> Informer[Any]:
        return Informer(
            client,
            self.resource,
            self.type,
            on_change=self.on_change,
            on_delete=self.on_delete,
            on_unreadable=self.on_unreadable,
            optional=self.optional,
            on_listed=self.on_listed,
        )

    async def list_once(self, client: Client) -> None:
        """A person may lack rights that the scheduler has, so here every feed is optional."""
        try:
            async for obj in client.list_each(self.resource, type=self.type, on_unreadable=self.on_unreadable):
                self.on_change(obj)
        except ApiError as error:
            if error.status not in ABSENT:
                raise
            self.on_listed(False)
        else:
            self.on_listed(True)
